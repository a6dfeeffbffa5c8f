"""Spreads the policies of a job over Dask workers.

The job, with its logs, is sent once. Workers first divide the fits that all policies share, and get
each other's once. Then each takes a policy whenever it is free.
"""

import ctypes
import os
import platform
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from ivope.api.finished import source_fingerprint
from ivope.api.job import Job, Outcome
from ivope.data.files import require
from ivope.data.policies.policy import Policy
from ivope.errors import FitError, InputError
from ivope.process import share_gpu
from ivope.training.runner import Runner

_Packed = tuple[Any, list[bytes]]
_SHARED_TASKS = 2
# M_TRIM_THRESHOLD and M_MMAP_THRESHOLD, at the most that glibc raises them to by itself.
_MALLOC_OPTIONS = {-1: 2**26, -3: 2**25}
_LOOK_SECONDS = 2  # Between looks for workers that have joined.
# Loading a policy changes the import path, which a worker's threads share.
_ONE_AT_A_TIME = threading.Lock()
_RUNNERS: "WeakKeyDictionary[Job, list[Runner]]" = WeakKeyDictionary()  # On a worker.


def worth_spreading(client: Any, job: Job, policies: int) -> bool:
    """Otherwise the workers are better used to sum over the files, for one policy at a time."""
    if policies < 2 or not hasattr(client, "nthreads"):
        return False
    archive = job.archive
    return archive.complete or policies >= min(len(archive.sources), len(client.nthreads()))


def spread(
    client: Any, job: Job, policies: Mapping[str, Policy], runner: Runner
) -> Iterator[tuple[str, Outcome]]:
    """Yields each policy as it is done, and warns of any that the workers can't value."""
    dask, woken = require("dask", "dask"), threading.Event()
    folder, failures = runner.checkpoints and runner.checkpoints.resolve(), dict[str, Exception]()
    waiting: dict[str, _Packed] = {}
    for name, policy in policies.items():
        try:
            waiting[name] = _packed(policy)
        except TypeError as error:
            failures[name] = error
    try:
        packed = _packed(_with_full_paths(job))
    except TypeError as error:
        waiting, failures = {}, dict.fromkeys(policies, error)
    running: dict[Any, tuple[str, str]] = {}
    shared: list[Any] = []

    def submit(worker: str, *call: Any) -> Any:
        return client.submit(*call, workers=[worker], allow_other_workers=True, pure=False)

    try:
        if waiting:
            runner.progress("waiting for a worker", 0.0)
            client.wait_for_workers(1)
            first, some = next(iter(waiting.values())), list(client.nthreads())[:_SHARED_TASKS]
            with dask.config.set({"distributed.admin.large-graph-warning-threshold": "100GB"}):
                sent = submit(some[0], _opened, packed, source_fingerprint())
            for k, worker in enumerate(some):
                part = slice(k, None, len(some))
                shared.append(submit(worker, _share, sent, folder, first, part))
        while waiting or running:
            done = len(policies) - len(waiting) - len(running)
            runner.progress(f"{done} of {len(policies)} policies done", done / len(policies))
            busy = {worker for _, worker in running.values()}
            for worker in [each for each in client.nthreads() if each not in busy][: len(waiting)]:
                name = next(iter(waiting))
                future = submit(worker, _value, sent, folder, waiting.pop(name), *shared)
                running[future] = name, worker
                future.add_done_callback(lambda _: woken.set())
            if not running:
                runner.progress("waiting for a worker", done / len(policies))
                client.wait_for_workers(1)
                continue
            woken.wait(_LOOK_SECONDS)
            woken.clear()
            for future in [each for each in running if each.done()]:
                name = running.pop(future)[0]
                try:
                    outcome = future.result()
                except Exception as error:
                    failures[name] = error
                else:
                    yield name, outcome
    finally:
        with suppress(Exception):
            client.cancel([*running, *shared])
    for name, cause in list(failures.items())[:1]:
        warnings.warn(
            f"The workers couldn't value {len(failures)} of the policies, so this process does. "
            f"For {name}: {type(cause).__name__}: {cause}",
            RuntimeWarning,
            stacklevel=1,
        )


def _with_full_paths(job: Job) -> Job:
    sources = (s.resolve() if isinstance(s, Path) else s for s in job.archive.sources)
    return replace(job, archive=replace(job.archive, sources=tuple(sources)))


def _packed(value: Any) -> _Packed:
    """Dask's own form of a value. As that, it isn't opened on the scheduler or beside a task."""
    protocol = require("distributed.protocol", "dask")
    header, frames = protocol.serialize([value], ["pickle"], "raise", iterate_collection=False)
    return header, list(map(bytes, frames))


def _unpacked(packed: _Packed) -> Any:
    share_gpu()  # Opening a policy may start JAX.
    return require("distributed.protocol", "dask").deserialize(*packed)[0]


def _opened(packed: _Packed, source: str) -> Job:
    if source_fingerprint() != source:
        raise InputError("A worker has another copy of ivope. Install the same one there.")
    with _ONE_AT_A_TIME:
        return _unpacked(packed)  # type: ignore[no-any-return]


def _keep_freed_memory() -> None:
    """Dask has glibc give back each array of over 128 kB, which doubles the time of a fit."""
    if "MALLOC_TRIM_THRESHOLD_" in os.environ and platform.libc_ver()[0] == "glibc":
        for option, size in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, size)


def _runners(job: Job, checkpoints: Path | None) -> list[Runner]:
    _keep_freed_memory()
    share_gpu()
    return [Runner(job.seed, checkpoints=checkpoints, learners=job.learners) for _ in job.metrics]


def _share(job: Job, checkpoints: Path | None, policy: _Packed, part: slice) -> list[Any]:
    """Does a part of the shared fits. If this policy is at fault, its own task will say so."""
    runners = _runners(job, checkpoints)
    with _ONE_AT_A_TIME, suppress(InputError):
        for fit in job.shared_work(_unpacked(policy), runners)[part]:
            with suppress(FitError):  # The runner keeps it.
                fit()
    return [runner.shared for runner in runners]


def _value(job: Job, checkpoints: Path | None, policy: _Packed, *shared: list[Any]) -> Outcome:
    with _ONE_AT_A_TIME:
        runners = _RUNNERS.setdefault(job, _runners(job, checkpoints))
        for runner, *parts in zip(runners, *shared, strict=True):
            for part in parts:
                runner.shared.update(part)
        return job.value(_unpacked(policy), runners)
