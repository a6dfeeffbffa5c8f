"""Reaches a Dask cluster: a local one, a running one, or one made of Slurm jobs."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ivope.data.files import require
from ivope.errors import InputError
from ivope.experiments import schema
from ivope.experiments.jobs import ONE_THREAD
from ivope.experiments.toml import read_toml
from ivope.experiments.waiting import Attend
from ivope.process import SHARED_GPU

MAX_WORKERS = 4096
_CONNECT_SECONDS = 10
# Dask serves its status pages even without a dashboard.
_NO_DASHBOARD = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
_CONFIG = {
    "distributed.admin.large-graph-warning-threshold": "100GB",  # Logs travel in the graph.
    "distributed.admin.tick.limit": "10m",
    "distributed.worker.profile.enabled": False,
    # Dask would have glibc give back each large array at once, which doubles the time of a fit.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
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
        with self.attended(jobs) as (client, _):
            yield client

    @contextmanager
    def attended(self, jobs: int) -> Iterator[tuple[Any, Attend]]:
        """Also yields what to call while waiting. Without that, no Slurm job is replaced."""
        distributed, dask = require("distributed", "dask"), require("dask", "dask")
        if isinstance(self.scheduler, distributed.Client):
            with dask.config.set(_CONFIG):
                yield self.scheduler, partial(_lacks_workers, self.scheduler)
            return
        with ExitStack() as stack:
            stack.enter_context(dask.config.set(_CONFIG))
            stack.enter_context(sharing_gpu())
            if not self.scheduler:
                stack.enter_context(_quiet())
            cluster, attend = self.scheduler, None
            try:
                if self.slurm:
                    cluster, attend = self._start_slurm(distributed, self.slurm, jobs, stack)
                elif not cluster:
                    cluster = stack.enter_context(self._start_local(distributed, jobs))
                client = distributed.Client(cluster, timeout=_CONNECT_SECONDS, set_as_default=False)
            except InputError:
                raise
            except (OSError, ValueError, RuntimeError, TypeError) as error:
                raise InputError(self._unreachable(error)) from error
            stack.callback(client.close)
            yield client, attend or partial(_lacks_workers, client if self.scheduler else None)

    def _start_local(self, distributed: Any, jobs: int) -> Any:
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

    def _start_slurm(
        self, distributed: Any, keys: schema.Slurm, jobs: int, stack: ExitStack
    ) -> tuple[Any, Attend]:
        require("dask_jobqueue", "dask")
        from ivope.experiments import slurm

        security = stack.enter_context(slurm.certificate(keys))
        options = _NO_DASHBOARD | keys.model_dump(include={"host", "interface"})
        options |= {"protocol": "tls" if security else "tcp", "security": security}
        scheduler = {"cls": distributed.Scheduler, "options": options}
        cluster = distributed.SpecCluster(scheduler=scheduler, security=security)
        stack.enter_context(cluster)
        submitted = slurm.Jobs(cluster, keys, self.workers)
        stack.callback(submitted.cancel)
        submitted.submit(jobs)
        return cluster, submitted.attend

    def _unreachable(self, error: Exception) -> str:
        if self.scheduler:
            return (
                f"Can't reach a Dask scheduler at {self.scheduler}: {error}. Start one with "
                "`dask scheduler`, and give the address that it prints."
            )
        if self.slurm:
            reason = " ".join(str(error).split())
            return f"Can't start the Slurm jobs: {reason}. Check sbatch and the cluster's file."
        return (
            f"Can't start local workers: {error} In a script, call launch under "
            '`if __name__ == "__main__":`.'
        )


def _lacks_workers(client: Any, left: int) -> str | None:
    """For the client of a cluster that someone else runs. Dask restarts local workers itself."""
    if client is None or client.nthreads():
        return None
    return f"a worker to join {client.scheduler.address}"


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
def sharing_gpu() -> Iterator[None]:
    """Has this process, and those that it starts, take a GPU's memory only as they need it.

    All of the environment is then put back, since Dask too passes variables by setting them here.
    """
    before = dict(os.environ)
    os.environ.update(SHARED_GPU | before)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
