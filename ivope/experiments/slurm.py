"""Keeps Dask workers running in Slurm jobs, for as long as there is work for them."""

import itertools
import math
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask
from dask_jobqueue.slurm import SLURMJob
from distributed import Security
from distributed.comm import get_address_host

from ivope.errors import InputError
from ivope.experiments import schema
from ivope.experiments.waiting import log

_MOST_FAILURES = 3  # Jobs in a row that were refused, or ended before a worker had joined.
_LONGEST_PAUSE = 30.0  # Seconds between calls of squeue, which is a load on the whole cluster.
_RESTART_SECONDS = 30.0  # A job restarts a worker that crashed well within this.
_NOT_OF_A_JOB = {"jobs", "host", "security", "shared_temp_directory", "worker_extra_args"}
# Connecting a UDP socket sends nothing, but picks the route.
_ROUTE = (
    "import socket, sys; s = socket.socket(type=socket.SOCK_DGRAM); "
    "s.connect((sys.argv[1], 9)); print(s.getsockname()[0])"
)


class _Script(SLURMJob):
    # Slurm still gets --mem. A limit of Dask's would only pause the worker for good.
    worker_process_memory = "0"


@dataclass
class _Job:
    script: _Script
    seen: float | None = None  # When it last had a worker.
    left: int = 0  # The work that was left when it first had one.


@contextmanager
def certificate(keys: schema.Slurm) -> Iterator[Any]:
    """Yields Dask's `Security`, with a new key in a folder that only this user can read."""
    if not keys.security:
        yield None
        return
    try:
        made = Security.temporary()
    except ImportError as error:
        raise InputError(
            "Encrypting the jobs' traffic needs cryptography, of the extra ivope[dask]. Install it "
            "with: pip install cryptography. On a network that you trust, set `security = false`."
        ) from error
    shared = keys.shared_temp_directory or _configured("shared-temp-directory")
    parent = Path(os.path.expandvars(shared or ".")).expanduser().absolute()
    with ExitStack() as stack:
        try:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix=".ivope-", dir=parent))
        except OSError as error:
            raise InputError(
                f"Can't write the jobs' TLS key in {parent}: {error.strerror}. Set "
                "`shared_temp_directory` to a folder of yours that every node sees."
            ) from error
        cert, key = Path(folder, "cert.pem"), Path(folder, "key.pem")
        cert.write_text(made.tls_worker_cert)
        key.write_text(made.tls_worker_key)
        files = {
            f"tls_{role}_{path.stem}": str(path)
            for role in ("client", "scheduler", "worker")
            for path in (cert, key)
        }
        yield Security(require_encryption=True, tls_ca_file=str(cert), **files)


class Jobs:
    """The jobs of one launch. dask-jobqueue writes their scripts, but never sees that one ended."""

    def __init__(self, cluster: Any, keys: schema.Slurm, workers: int | None):
        self._cluster, self._keys = cluster, keys
        self._most = math.ceil(workers / keys.cores) if workers else keys.jobs
        self._jobs: list[_Job] = []
        self._numbers = itertools.count()
        self._failures, self._failure = 0, ""
        self._states: dict[str, str] | None = {}
        self._next_look, self._pause = 0.0, 1.0

    def submit(self, left: int) -> None:
        """Submits the jobs that `left` units of work can use, beyond those there are."""
        while len(self._jobs) < self._wanted(left):
            script = self._script()
            self._cluster.sync(script.start)
            self._jobs.append(_Job(script))

    def cancel(self) -> None:
        while self._jobs:
            self._cancel(self._jobs[-1])

    def attend(self, left: int) -> str | None:
        """Replaces the jobs that ended. Returns what is awaited, if any job has no worker.

        Raises:
            InputError: If no job is left, and new ones keep failing.
        """
        now, joined = time.monotonic(), self._cluster.sync(self._joined)
        for job in self._jobs:
            if job.script.name in joined:
                if job.seen is None:
                    self._failures, job.left = 0, left
                job.seen = now
        if all(job.seen == now for job in self._jobs) and len(self._jobs) >= self._wanted(left):
            self._pause = 1.0
            return None
        if now >= self._next_look:
            self._next_look, self._pause = now + self._pause, min(1.5 * self._pause, _LONGEST_PAUSE)
            self._drop_ended(now, left)
            self._replace(left)
        return self._awaited(now)

    def _wanted(self, left: int) -> int:
        return min(self._most, math.ceil(left / self._keys.cores))

    async def _joined(self) -> set[str]:
        """The jobs that have a worker. Those of a job with several end in -0, -1 and so on."""
        return {str(each.name).split("-")[0] for each in self._cluster.scheduler.workers.values()}

    def _script(self) -> _Script:
        keys, security = self._keys, self._cluster.security
        arguments = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        if keys.security:
            arguments += ["--tls-ca-file", security.tls_ca_file]
            arguments += ["--tls-cert", security.tls_worker_cert]
            arguments += ["--tls-key", security.tls_worker_key]
        own = keys.worker_extra_args or _configured("worker-extra-args") or []
        address, host = self._cluster.scheduler_address, self._own_host(own)
        return _Script(
            address,
            name=f"ivope{next(self._numbers)}",
            processes=keys.cores,
            protocol="tls" if keys.security else "tcp",
            worker_extra_args=[shlex.join(arguments), *host, *own],
            **keys.model_dump(exclude_none=True, exclude=_NOT_OF_A_JOB),
        )

    def _own_host(self, arguments: list[str]) -> list[str]:
        """Has workers listen only at their address towards the scheduler, and not at every one."""
        chosen = re.search("--(interface|host|listen-address)", " ".join(arguments))
        host = get_address_host(self._cluster.scheduler_address)
        if chosen or ":" in host or self._keys.interface or _configured("interface"):
            return []
        python = self._keys.python or _configured("python") or sys.executable
        return ["--host", f'"$({python} -c {shlex.quote(_ROUTE)} {host})"']

    def _cancel(self, job: _Job) -> None:
        self._jobs.remove(job)
        with suppress(OSError):
            self._cluster.sync(job.script.close)

    def _drop_ended(self, now: float, left: int) -> None:
        self._states = states = _queue()
        for job in [job for job in self._jobs if job.seen != now]:
            number = job.script.job_id
            gone = states is not None and number not in states
            if job.seen is None and gone:
                self._failures += 1
                self._failure = (
                    f"Job {number} ended before a worker joined. See its output in "
                    f"{self._keys.log_directory or 'the working folder'}. The nodes need this "
                    "`python` with ivope, a way to this machine, and the `shared_temp_directory`."
                )
                log.warning("Slurm job %s ended before a worker joined.", number)
            elif job.seen is not None and (gone or now - job.seen > _RESTART_SECONDS):
                self._failures = 0
                hint = " No run finished in its time, so `walltime` may be too short."
                hint *= job.left == left
                log.warning("Slurm job %s ended. What it was doing starts again.%s", number, hint)
            else:
                continue
            self._cancel(job)

    def _replace(self, left: int) -> None:
        if self._failures < _MOST_FAILURES:
            try:
                self.submit(left)
            except (OSError, RuntimeError, ValueError) as error:
                self._failures += 1
                self._failure = f"A job was refused: {error}"
                log.warning(self._failure)
        elif not self._jobs:
            raise InputError(
                f"{self._failures} Slurm jobs in a row failed. {self._failure} Finished runs are "
                "kept, so launch again to do the rest."
            )

    def _awaited(self, now: float) -> str | None:
        unknown = "squeue fails" if self._states is None else "submitted"
        states = Counter(
            (self._states or {}).get(job.script.job_id, unknown)
            for job in self._jobs
            if job.seen != now
        )
        listed = ", ".join(f"{count} {state}" for state, count in sorted(states.items()))
        return f"{states.total()} of {len(self._jobs)} Slurm job(s): {listed}" if states else None


def _configured(key: str) -> Any:
    """A default from the user's or the site's jobqueue.yaml."""
    return dask.config.get(f"jobqueue.slurm.{key}", None)


def _queue() -> dict[str, str] | None:
    """The state of each job of this user that is yet to end, or None if Slurm doesn't answer."""
    command = ["squeue", "--all", "--noheader", f"--user={os.getuid()}", "--format=%i %T %r"]
    # SQUEUE_PARTITION and its like would hide jobs, which would then count as ended.
    plain = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    try:
        listing = subprocess.run(
            command, capture_output=True, text=True, check=True, timeout=60, env=plain
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return None
    states = {}
    for number, state, reason in re.findall(r"^\s*(\d+) *(\S*) *(.*)", listing, re.MULTILINE):
        if state == "RUNNING":
            states[number] = "running with no worker"
        elif state != "COMPLETING":
            states[number] = state.lower() + f" ({reason})" * (reason not in ("", "None"))
    return states
