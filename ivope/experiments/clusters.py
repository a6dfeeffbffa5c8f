"""Reaches a Dask cluster: a local one, a running one, or one made of Slurm jobs."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ivope.data.files import require
from ivope.errors import InputError
from ivope.experiments import schema
from ivope.experiments.jobs import ONE_THREAD
from ivope.experiments.toml import read_toml

MAX_WORKERS = 4096
_CONNECT_SECONDS = 10
# Dask serves its status pages even without a dashboard.
_NO_DASHBOARD = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
_CONFIG = {
    "distributed.admin.large-graph-warning-threshold": "100GB",  # Logs travel in the graph.
    "distributed.admin.tick.limit": "10m",
    "distributed.worker.profile.enabled": False,
    **{f"distributed.nanny.pre-spawn-environ.{name}": n for name, n in ONE_THREAD.items()},
}


@dataclass(frozen=True)
class Cluster:
    """Where to run. With neither `scheduler` nor `slurm`, on local processes."""

    workers: int | None
    scheduler: Any
    slurm: schema.Slurm | None

    @classmethod
    def checked(
        cls, workers: int | None, scheduler: Any, slurm: str | os.PathLike[str] | None
    ) -> "Cluster":
        if scheduler is not None and (workers is not None or slurm is not None):
            raise InputError("A scheduler brings its own workers. Leave out `workers` and `slurm`.")
        if workers is not None and not 1 <= workers <= MAX_WORKERS:
            raise InputError(f"`workers` is {workers}. Give from 1 to {MAX_WORKERS:,}.")
        keys = read_toml(Path(slurm).expanduser(), schema.Slurm) if slurm else None
        if keys and (keys.interface is None) == (keys.host is None):
            raise InputError(
                f"{slurm}: Give either `interface` or `host`, the private network or address at "
                "which the jobs reach this machine. The scheduler listens only there."
            )
        return cls(workers, scheduler, keys)

    @contextmanager
    def connect(self, jobs: int) -> Iterator[Any]:
        """Yields a client, and closes whatever was started for it."""
        distributed, dask = require("distributed", "dask"), require("dask", "dask")
        if isinstance(self.scheduler, distributed.Client):
            with dask.config.set(_CONFIG):
                yield self.scheduler
            return
        with ExitStack() as stack:
            stack.enter_context(dask.config.set(_CONFIG))
            stack.enter_context(_environment_kept())
            if not self.scheduler and not self.slurm:
                stack.enter_context(_quiet())
            try:
                cluster = self.scheduler or stack.enter_context(self._start(distributed, jobs))
                client = distributed.Client(cluster, timeout=_CONNECT_SECONDS, set_as_default=False)
            except (OSError, ValueError, RuntimeError) as error:
                raise InputError(self._unreachable(error)) from error
            stack.callback(client.close)
            yield client

    def _start(self, distributed: Any, jobs: int) -> Any:
        if self.slurm is None:
            return distributed.LocalCluster(
                n_workers=min(self.workers or require("dask.system", "dask").CPU_COUNT, jobs),
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                worker_dashboard_address=None,
                scheduler_kwargs=_NO_DASHBOARD | {"allowed_failures": 1},
                # Dask can't spill a fit's memory, so a limit would only pause the worker for good.
                memory_limit=0,
                silence_logs=logging.CRITICAL,
            )
        keys = self.slurm.model_dump(exclude_none=True, exclude={"jobs", "host"})
        host = {"host": self.slurm.host} if self.slurm.host else {}
        cluster = require("dask_jobqueue", "dask").SLURMCluster(
            processes=self.slurm.cores, scheduler_options=_NO_DASHBOARD | host, **keys
        )
        try:
            if self.workers:
                cluster.scale(min(self.workers, jobs))
            else:
                cluster.scale(jobs=min(self.slurm.jobs, jobs))
            cluster.sync(cluster._correct_state)  # Otherwise a refused job is only logged.
        except BaseException:
            cluster.scale(0)
            cluster.close()
            raise
        return cluster

    def _unreachable(self, error: Exception) -> str:
        if self.scheduler:
            return (
                f"Can't reach a Dask scheduler at {self.scheduler}: {error}. Start one with "
                "`dask scheduler`, and give the address that it prints."
            )
        if self.slurm:
            return f"Can't start the Slurm jobs: {error}. Check sbatch and the cluster's file."
        return (
            f"Can't start local workers: {error} In a script, call launch under "
            '`if __name__ == "__main__":`.'
        )


@contextmanager
def _quiet() -> Iterator[None]:
    """Dask's `silence_logs` misses the root logger's handlers, which dm_control may have set up."""
    logger = logging.getLogger("distributed")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


@contextmanager
def _environment_kept() -> Iterator[None]:
    """Dask passes variables to its workers by setting them in this process."""
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
