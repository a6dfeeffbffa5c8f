"""Closed-form fits on given features, with settings chosen on held-out blocks."""

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ivope.core.features import DenseFeatures, Linear
from ivope.core.moments import Moments, sum_moments
from ivope.core.rows import take
from ivope.core.solve import TwoStage, solve_cells
from ivope.core.tabular import Tabular
from ivope.errors import InputError
from ivope.methods.parts.base import Fit, Solved
from ivope.methods.parts.criterion import Criterion, Score
from ivope.problems.problem import Problem

MAX_COEFFICIENTS = 12_000
_FOLDS = 3


class Ridge(NamedTuple):
    """A stage 2 ridge and how it did on held-out rows."""

    value: float
    score: Score


def cell_fit(problem: Problem) -> Fit:
    """The exact solve with a coefficient for each state and action that was logged."""
    cells = Tabular.of(problem.rows.instrument)

    def solve(moments: Moments) -> Fit:
        solution = solve_cells(moments)
        return Fit(
            Linear(cells, solution.theta),
            Solved(cells, cells, solution),
            diagnostics={"features": "tabular", "size": cells.size},
            again=solve,
        )

    return solve(sum_moments(problem.rows, np.arange(len(problem)), cells, cells))


def moments_of(problem: Problem, index: np.ndarray, x: DenseFeatures, z: DenseFeatures) -> Moments:
    """Sums moments, unless their matrices would be too large to solve."""
    if max(x.size, z.size) > MAX_COEFFICIENTS:
        raise InputError(
            f"{max(x.width, z.width):,} features for each of {x.space.heads:,} action(s) is past "
            f"the limit of {MAX_COEFFICIENTS:,} coefficients. Lower `size`, `degree` or `widths`."
        )
    return sum_moments(problem.rows, index, x, z)


def penalties(x: DenseFeatures, ridge: float) -> np.ndarray:
    """A ridge for each coefficient. The constants all but go free."""
    return np.where(np.arange(x.size) % x.width == 0, 1e-3 * ridge, ridge)


def solve(
    moments: Moments,
    x: DenseFeatures,
    z: DenseFeatures,
    stage1_ridge: float,
    stage2_ridge: float,
    prior: np.ndarray | None = None,
) -> Fit:
    """The two-stage fit from summed moments."""
    solution = TwoStage(moments, stage1_ridge).solve(penalties(x, stage2_ridge), prior)
    assert solution.first_stage is not None
    predicted = Linear(z, solution.first_stage)
    return Fit(
        Linear(x, solution.theta),
        Solved(x, z, solution),
        first_stage=lambda rows: predicted(rows.instrument),
        again=lambda others: solve(others, x, z, stage1_ridge, stage2_ridge, prior),
    )


class CrossValidation:
    """Scores ridges by the criterion, each row's residual coming from a fit without its block."""

    def __init__(self, problem: Problem, rows: int, seed: int) -> None:
        """Works on a sample of about `rows` rows."""
        self._problem = problem
        self.index = problem.whole_blocks(np.arange(len(problem)), rows, seed)
        folds = [np.intersect1d(s.held, self.index) for s in problem.folds(_FOLDS, seed)]
        self._folds = [fold for fold in folds if len(fold)]
        self._criterion = Criterion(problem, self.index, limit=rows)

    def moments(self, x: DenseFeatures, z: DenseFeatures) -> list[Moments]:
        """The moments of each fold."""
        return [moments_of(self._problem, fold, x, z) for fold in self._folds]

    def ridges(
        self,
        folds: Sequence[Moments],
        x: DenseFeatures,
        stage1_ridge: float,
        stage2_ridges: Sequence[float],
    ) -> list[Ridge]:
        """Scores each stage 2 ridge."""
        scored = self._criterion.index
        residuals = np.zeros((len(scored), len(stage2_ridges)))
        for k, fold in enumerate(self._folds):
            others = [m for j, m in enumerate(folds) if j != k] or list(folds)
            stages = TwoStage(functools.reduce(operator.add, others), stage1_ridge)
            thetas = np.column_stack([stages.solve(penalties(x, r)).theta for r in stage2_ridges])
            held = np.isin(scored, fold)
            if held.any():
                rows = take(self._criterion.rows, held)
                residuals[held] = rows.outcome[:, None] - rows.transform(Linear(x, thetas))
        pairs = zip(stage2_ridges, residuals.T, strict=True)
        return [Ridge(float(ridge), self._criterion.of_residuals(r)) for ridge, r in pairs]


def refit(problem: Problem, start: Linear, z: DenseFeatures, ridge: float | None = None) -> Fit:
    """Solves a network's last layer on all rows in float64, shrunk towards its trained weights."""
    x = start.features
    assert isinstance(x, DenseFeatures)
    moments = moments_of(problem, np.arange(len(problem)), x, z)
    ridge = 0.1 / (len(problem) * problem.horizon**2) if ridge is None else ridge
    return solve(moments, x, z, 1e-3 / len(problem), ridge, start.theta)
