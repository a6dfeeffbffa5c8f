"""Runs jobs on a Dask client, and stores each outcome as it arrives."""

import functools
import time
import uuid
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import distributed

from ivope.errors import InputError
from ivope.experiments.jobs import DaskJob, Given, Outcome, execute, versions
from ivope.experiments.store import Store

# Only so many jobs are submitted ahead, so that the cluster holds only the logs that they need.
_LEAST_AHEAD = 64
_AHEAD_PER_THREAD = 4
_NAP_SECONDS = 0.05


class Dispatcher:
    """Shares inputs among jobs, and tells a job that kills workers from those beside it."""

    def __init__(
        self,
        client: Any,
        store: Store,
        finished: Callable[[DaskJob, Outcome], None],
        idle: Callable[[], None],
    ):
        self._client, self._store, self._finished, self._idle = client, store, finished, idle
        self._completed = distributed.as_completed(
            loop=client.loop, with_results=True, raise_errors=False
        )
        # The jobs whose outcome is awaited, each holding on to the futures of its inputs.
        self._flight: dict[Any, tuple[DaskJob, dict[str, Any]]] = {}
        self._shared: weakref.WeakValueDictionary[Any, Any] = weakref.WeakValueDictionary()

    def run(self, jobs: Sequence[DaskJob]) -> None:
        """Returns once every job has a stored outcome."""
        # Dask blames a death, or the end of a Slurm job, on all that the worker held. So suspects
        # are tried again: together while that clears any, and then each alone.
        while 1 < len(suspects := self._run_together(jobs)) < len(jobs):
            jobs = suspects
        for suspect in suspects:
            for job in self._run_together([suspect]):
                error = (
                    "Its worker died each time. It may crash, run out of memory, or take longer "
                    "than a job's walltime."
                )
                self._keep(job, {"result": None, "error": error, "versions": versions()})

    def _run_together(self, jobs: Sequence[DaskJob]) -> list[DaskJob]:
        """Returns the jobs that were given up because workers died."""
        waiting, suspects, arrived = deque(jobs), [], []
        self._shared.clear()
        try:
            while waiting or self._flight:
                if waiting:
                    ahead = _AHEAD_PER_THREAD * sum(self._client.nthreads().values())
                    while waiting and len(self._flight) < max(ahead, _LEAST_AHEAD):
                        self._submit(waiting.popleft())
                while not self._completed.has_ready():
                    self._idle()
                    time.sleep(_NAP_SECONDS)
                arrived = self._completed.next_batch()
                for future, outcome in arrived:
                    job, _ = self._flight[future]
                    if isinstance(outcome, dict):
                        self._keep(job, outcome)
                    elif not isinstance(error := _error(outcome), distributed.KilledWorker):
                        raise _lost(error)
                    elif job.kind != "logs":
                        suspects.append(job)
                    del self._flight[future]
                    if job.kind != "logs":  # Or Dask does it again if its worker goes.
                        future.release()
        except (OSError, distributed.client.ClosedClientError) as error:
            raise _lost(error) from error
        finally:  # After Ctrl-C or an error, keep what has arrived all the same.
            for future, outcome in [*arrived, *self._completed.next_batch(block=False)]:
                if isinstance(outcome, dict) and future in self._flight:
                    self._keep(self._flight[future][0], outcome)
            self._flight.clear()
        return suspects

    def _keep(self, job: DaskJob, outcome: Outcome) -> None:
        self._store.save(job, outcome)
        self._finished(job, outcome)

    def _submit(self, job: DaskJob) -> Any:
        inputs = {name: self._input(each) for name, each in job.inputs.items()}
        call = functools.partial(execute, versions()["ivope"], job.function, job.config)
        future = self._client.submit(call, inputs, key=f"{job.kind}-{uuid.uuid4().hex}")
        self._flight[future] = job, inputs
        self._completed.add(future)
        return future

    def _input(self, source: DaskJob | Given) -> Any:
        name = source.key if isinstance(source, DaskJob) else source
        if (future := self._shared.get(name)) is not None:
            return future
        if isinstance(source, DaskJob) and (content := self._store.logs(source.key)):
            source = Given(content, None)
        if isinstance(source, DaskJob):
            future = self._submit(source)
        else:  # A task, unlike scattered data, can be done again after its worker dies.
            future = self._client.submit(source.outcome, key=f"input-{uuid.uuid4().hex}")
        self._shared[name] = future
        return future


def _error(outcome: Any) -> BaseException:
    """Dask gives a failure as a type, an exception and a traceback, and a cancellation bare."""
    return outcome[1] if isinstance(outcome, tuple) else outcome


def _lost(error: BaseException) -> InputError:
    return InputError(
        f"The cluster can't go on ({type(error).__name__}: {str(error)[:300]}). Check that the "
        "scheduler is up, and that it and the workers have this release of ivope. Finished runs "
        "are kept, so launch again to do the rest."
    )
