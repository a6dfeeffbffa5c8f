"""One pass over all the logs, for fits that were set up on a sample or on several files.

Each file's sums are made apart from the others', here or on Dask workers, and then added up.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ivope.core.features import Features, Function
from ivope.core.moments import Moments, sum_moments
from ivope.core.rows import Rows, chunks, instrumented, select
from ivope.data.logs.archive import Archive
from ivope.data.logs.logs import Logs
from ivope.data.logs.pieces import pieces
from ivope.problems.bellman import Bellman
from ivope.training.runner import Progress

Probe = tuple[Function, Function]  # A Q and implied weights.
_Sums = TypeVar("_Sums")


def _episode_sums(probes: Sequence[Probe], rows: Rows, piece: Logs) -> np.ndarray:
    """Σ w · residual of each episode. The probes take the episodes in turn."""
    terms = np.zeros(len(piece))
    for k, (q, w) in enumerate(probes):
        for index in chunks(np.flatnonzero(piece.episode % len(probes) == k), 1 << 16):
            chunk = select(rows, index)
            terms[index] = instrumented(chunk, w) * chunk.residual(q)
    return np.bincount(piece.episode, terms)


def _moment_sums(
    x: Features, z: Features, probes: Sequence[Probe], rows: Rows, piece: Logs
) -> tuple[Moments, np.ndarray]:
    return sum_moments(rows, np.arange(len(piece)), x, z), _episode_sums(probes, rows, piece)


def _added(first: Any, second: Any) -> Any:
    """Moments add up, and episodes are listed."""
    if isinstance(first, tuple):
        return tuple(map(_added, first, second))
    return first + second if isinstance(first, Moments) else np.concatenate([first, second])


def _sum_file(
    encode: Callable[[Logs, np.random.Generator], Rows],
    sums: Callable[[Rows, Logs], _Sums],
    options: Mapping[str, Any],
    source: Any,
    seed: tuple[int, int],
) -> _Sums:
    rng = np.random.default_rng(seed)
    return functools.reduce(_added, (sums(encode(p, rng), p) for p in pieces(source, options)))


@dataclass(frozen=True, eq=False)
class Sweep:
    """Carries fits over from an archive's sample to all of it.

    Attributes:
        client: A Dask client, or anything with its `submit`. Its workers must see the files.
    """

    archive: Archive
    seed: int
    progress: Progress
    client: Any = None

    def episodes(self, problem: Bellman, probes: Sequence[Probe]) -> np.ndarray:
        """Σ w · residual for each episode of all the logs."""
        return self._run(problem, functools.partial(_episode_sums, probes))

    def moments(
        self, problem: Bellman, x: Features, z: Features, probes: Sequence[Probe]
    ) -> tuple[Moments, np.ndarray]:
        """The moments of all rows, and in the same pass what `episodes` gives."""
        return self._run(problem, functools.partial(_moment_sums, x, z, probes))

    def _run(self, problem: Bellman, sums: Callable[[Rows, Logs], _Sums]) -> _Sums:
        task = functools.partial(_sum_file, problem.encoder(), sums, self.archive.options)
        sources, remote = self.archive.sources, self.client is not None
        jobs = [functools.partial(task, s, (self.seed, k)) for k, s in enumerate(sources)]
        if remote and isinstance(sources[0], Path):
            futures = [
                self.client.submit(task, s.resolve(), (self.seed, k)) for k, s in enumerate(sources)
            ]
            jobs = [future.result for future in futures]

        def run(k: int) -> _Sums:
            self.progress("summing over all the logs", k / len(jobs))
            return jobs[k]()

        return functools.reduce(_added, map(run, range(len(jobs))))
