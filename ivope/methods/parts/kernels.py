"""What the closed-form kernel methods share: the choice of bandwidth and ridge, and the solve."""

import abc
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ivope.core.features import DenseFeatures, median_bandwidth
from ivope.core.rows import Query, Space, count, subsample, take
from ivope.methods.parts.base import Fit, Method, Plan
from ivope.methods.parts.two_stage import CrossValidation, Ridge, moments_of, solve
from ivope.problems.problem import Problem, Split

_BANDWIDTHS = (0.1, 0.3, 1.0, 3.0)
_RIDGES = np.geomspace(1e-1, 1e-6, 6)  # Over the squared horizon, as the moments shrink with it.
_SEARCH_ROWS = 40_000


class _Candidate(NamedTuple):
    bandwidth: float
    x: DenseFeatures
    z: DenseFeatures
    ridge: Ridge


def typical_distance(space: Space, query: Query) -> float:
    """The median squared distance between a query's points."""
    index = subsample(np.arange(count(query)), 1000, np.random.default_rng(0))
    return median_bandwidth(space.matrix(take(query, index).draw(0).points()))


@dataclass(frozen=True, kw_only=True)
class KernelMethod(Method):
    """A two-stage solve on fixed features. Settings left at None are cross-validated.

    Attributes:
        size: The number of random features for each discrete action.
        bandwidth: The Gaussian kernel's, as a multiple of the median squared distance.
        stage1_ridge: λ₁.
        stage2_ridge: λ₂.
    """

    size: int | None = None
    bandwidth: float | None = None
    stage1_ridge: float = 1e-7
    stage2_ridge: float | None = None

    @abc.abstractmethod
    def sides(
        self, problem: Problem, bandwidth: float, rng: np.random.Generator
    ) -> tuple[DenseFeatures, DenseFeatures]:
        """The features of f and those of the instrument."""

    def bandwidths(self) -> tuple[float, ...]:
        """The bandwidths to choose from."""
        return (self.bandwidth,) if self.bandwidth else _BANDWIDTHS

    def width(self, problem: Problem) -> int:
        """The number of features for each head, within what the rows and the solve can bear."""
        heads = problem.x.heads
        return self.size or max(8, min(768 // min(heads, 3), 3000 // heads, len(problem) // heads))

    def plan(self, problem: Problem, split: Split, seed: int) -> Plan:
        return Plan((), lambda _: self.solve(problem, seed))

    def solve(self, problem: Problem, seed: int) -> Fit:
        """Chooses what was left open on a sample, and then solves on all rows."""
        validation = CrossValidation(problem, _SEARCH_ROWS, seed)
        given = self.stage2_ridge
        ridges = list(_RIDGES / problem.horizon**2) if given is None else [given]
        candidates = []
        for bandwidth in self.bandwidths():
            x, z = self.sides(problem, bandwidth, np.random.default_rng(seed))
            scored = validation.ridges(validation.moments(x, z), x, self.stage1_ridge, ridges)
            candidates += [_Candidate(bandwidth, x, z, ridge) for ridge in scored]
        bandwidth, x, z, ridge = _choose(candidates)
        moments = moments_of(problem, np.arange(len(problem)), x, z)
        fit = solve(moments, x, z, self.stage1_ridge, ridge.value)
        chosen = {"size": x.size, "bandwidth": bandwidth, "stage2_ridge": ridge.value}
        return replace(fit, diagnostics={"features": type(x).__name__.lower(), **chosen})


def _choose(candidates: list[_Candidate]) -> _Candidate:
    """The best score, or a larger ridge at its bandwidth that does about as well.

    A tiny ridge lets f swing where rows are few, which the score barely sees.
    """
    best = min(candidates, key=lambda c: c.ridge.score.cautious)
    limit = 1.1 * best.ridge.score.cautious
    close = [c for c in candidates if c.x is best.x and c.ridge.score.cautious <= limit]
    return max(close, key=lambda c: c.ridge.value)
