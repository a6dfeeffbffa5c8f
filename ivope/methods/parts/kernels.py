"""What the closed-form kernel methods share: the choice of bandwidth and ridge, and the solve."""

import abc
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Generic

import numpy as np

from ivope.core.features import DenseFeatures, median_bandwidth
from ivope.core.rows import Query, Space, count, subsample, take
from ivope.methods.parts.base import Fit, Method, Plan, Served, Solved
from ivope.methods.parts.settings import Penalty, Positive, Size
from ivope.methods.parts.two_stage import CrossValidation, moments_of, solve
from ivope.problems.problem import Problem, Split

# The features of f and those of the instrument, at a bandwidth.
Sides = Callable[[float, np.random.Generator], tuple[DenseFeatures, DenseFeatures]]

STAGE1_RIDGE = 1e-7  # About the rounding of float32 features.
_RIDGES = np.geomspace(1e-1, 1e-6, 6)  # Over the squared horizon, as the moments shrink with it.
_SEARCH_ROWS = 40_000  # A budget of time.


def typical_distance(space: Space, query: Query) -> float:
    """The median squared distance between a query's points."""
    index = subsample(np.arange(count(query)), 1000, np.random.default_rng(0))
    return median_bandwidth(space.matrix(take(query, index).draw(0).points()))


class KernelMethod(Method[Served], Generic[Served]):
    """A two-stage solve on fixed features. Settings left at None come from the data.

    Attributes:
        size: The number of random features for each discrete action, or the most landmarks.
        bandwidth: The Gaussian kernel's, as a multiple of the one that distances suggest.
        stage1_ridge: λ₁.
        stage2_ridge: λ₂.
    """

    size: Size | None = None
    bandwidth: Positive | None = None
    stage1_ridge: Penalty | None = None
    stage2_ridge: Penalty | None = None

    @abc.abstractmethod
    def solve(self, problem: Served, seed: int) -> Fit:
        """Chooses what was left open, and solves."""

    def plan(self, problem: Served, split: Split, seed: int) -> Plan[Fit]:
        return Plan((), lambda _: self.solve(problem, seed))

    def width(self, problem: Problem) -> int:
        """The number of features for each head, within what the rows and the solve can bear."""
        heads = problem.x.heads
        return self.size or max(8, min(768 // min(heads, 3), 3000 // heads, len(problem) // heads))


def cross_validated(
    method: KernelMethod[Any],
    problem: Problem,
    sides: Sides,
    bandwidths: Sequence[float],
    seed: int,
) -> Solved:
    """Chooses a bandwidth and a ridge on held-out blocks of a sample, then solves on all rows."""
    validation = CrossValidation(problem, _SEARCH_ROWS, seed)
    first = STAGE1_RIDGE if method.stage1_ridge is None else method.stage1_ridge
    given = method.stage2_ridge
    if given is None and not problem.exogenous:
        # The score can't see what a ridge takes from a weak instrument, which leaves the bias in.
        given = 0.1 / len(problem)
    ridges = list(_RIDGES / problem.horizon**2) if given is None else [given]
    candidates = []
    for bandwidth in [method.bandwidth] if method.bandwidth else bandwidths:
        x, z = sides(bandwidth, np.random.default_rng(seed))
        candidates.append((*validation.ridge(x, z, first, ridges), bandwidth, x, z))
    _, ridge, bandwidth, x, z = min(candidates, key=lambda candidate: candidate[0])
    fit = solve(moments_of(problem, np.arange(len(problem)), x, z), x, z, first, ridge)
    chosen = {"size": x.size, "bandwidth": bandwidth, "stage2_ridge": ridge}
    return replace(fit, diagnostics={"features": type(x).__name__.lower(), **chosen})
