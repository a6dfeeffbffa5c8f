"""One pass over all the logs, for fits that were set up on a sample or on several files.

Each file's sums are made apart from the others', here or on Dask workers, and then added up.
"""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ivope.core.features import Features, Function
from ivope.core.moments import Moments, sum_moments
from ivope.core.rows import Rows, chunks, take
from ivope.data.logs.archive import Archive
from ivope.data.logs.logs import Logs
from ivope.data.logs.pieces import pieces
from ivope.inference.answer import Answer
from ivope.inference.influence import implied_weights, sandwich
from ivope.methods.parts.base import Fit
from ivope.problems.bellman import Bellman
from ivope.training.runner import Progress

Probe = tuple[Function, Function]  # A Q and implied weights.


class _Sums(NamedTuple):
    """Σ w · residual of each episode, and the moments if they were asked for."""

    episodes: np.ndarray
    moments: Moments | None


def _added(sums: Sequence[_Sums]) -> _Sums:
    moments = [each.moments for each in sums if each.moments]
    total = functools.reduce(operator.add, moments) if moments else None
    return _Sums(np.concatenate([each.episodes for each in sums]), total)


def _sum_file(
    encode: Callable[[Logs, np.random.Generator], Rows],
    probes: Sequence[Probe],
    sides: tuple[Features, Features] | None,
    options: Mapping[str, Any],
    source: Any,
    seed: tuple[int, int],
) -> _Sums:
    """The probes take the episodes in turn."""
    rng, total = np.random.default_rng(seed), list[_Sums]()
    for piece in pieces(source, options):
        rows, terms = encode(piece, rng), np.zeros(len(piece))
        for k, (q, w) in enumerate(probes):
            for index in chunks(np.flatnonzero(piece.episode % len(probes) == k), 1 << 16):
                chunk = take(rows, index)
                terms[index] = w(chunk.instrument) * chunk.residual(q)
        moments = sum_moments(rows, np.arange(len(piece)), *sides) if sides else None
        total = [_added([*total, _Sums(np.bincount(piece.episode, terms), moments)])]
    return total[0]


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

    def solve(self, problem: Bellman, fit: Fit) -> tuple[Fit, Answer | None]:
        """Redoes a closed-form fit on the moments of all rows. Gives its answer, if that is new."""
        if self.archive.complete and len(self.archive.sources) == 1:
            return fit, None
        assert fit.solved is not None
        assert fit.again is not None
        probes = (
            [] if self.archive.complete else [(fit.function, implied_weights(problem, fit.solved))]
        )
        sums = self._run(problem, probes, (fit.solved.x, fit.solved.z))
        assert sums.moments is not None
        fit = replace(fit.again(sums.moments), diagnostics=fit.diagnostics)
        if not probes:
            return fit, None
        return fit, self._answer(problem, [fit.function], sums.episodes)

    def correct(self, problem: Bellman, probes: Sequence[Probe]) -> Answer:
        """The doubly robust estimate over all rows: one step of the solve, from each probe's Q."""
        episodes = self._run(problem, probes, None).episodes
        found = self._answer(problem, [q for q, _ in probes], episodes)
        return replace(found, value=found.value + found.samples["all episodes"].sum())

    def _answer(self, problem: Bellman, qs: Sequence[Function], episodes: np.ndarray) -> Answer:
        by_start = problem.spread * np.mean([q(problem.target) for q in qs], axis=0)
        samples = {
            "all episodes": problem.spread * episodes / self.archive.counts["transitions"],
            "all starts": (by_start - by_start.mean()) / len(by_start),
        }
        return Answer(problem.level + float(by_start.mean()), samples)

    def _run(
        self, problem: Bellman, probes: Sequence[Probe], sides: tuple[Features, Features] | None
    ) -> _Sums:
        task = functools.partial(_sum_file, problem.encoder(), probes, sides, self.archive.options)
        sources, remote = self.archive.sources, self.client is not None
        jobs = [functools.partial(task, s, (self.seed, k)) for k, s in enumerate(sources)]
        if remote and isinstance(sources[0], Path):
            futures = [
                self.client.submit(task, s.resolve(), (self.seed, k)) for k, s in enumerate(sources)
            ]
            jobs = [future.result for future in futures]
        total: list[_Sums] = []
        for k, job in enumerate(jobs):
            self.progress("summing over all the logs", k / len(jobs))
            total = [_added([*total, job()])]
        return total[0]


def closed_form(problem: Bellman, fit: Fit, sweep: Sweep) -> tuple[Fit, Answer, np.ndarray]:
    """A solve on fixed features over all the logs, its answer, and the sample's implied weights."""
    fit, whole = sweep.solve(problem, fit)
    assert fit.solved is not None
    answer, weights = sandwich(problem, fit.solved)
    return fit, whole or answer, weights
