"""Closed-form fits on given features, with settings chosen on held-out blocks."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ivope.core.features import DenseFeatures, Linear
from ivope.core.moments import Moments, sum_moments
from ivope.core.rows import take
from ivope.core.solve import Solution, TwoStage, solve_cells
from ivope.core.tabular import Tabular
from ivope.errors import InputError
from ivope.methods.parts.base import Solved, predictor
from ivope.methods.parts.criterion import Criterion
from ivope.methods.parts.induction import Induction, induct
from ivope.problems.bellman import Bellman
from ivope.problems.problem import Problem

MAX_COEFFICIENTS = 12_000  # A budget of memory: 1.2 GB for each matrix.
_FOLDS = 3  # A budget of time.


@dataclass(frozen=True, eq=False)
class Counted(Solved):
    """An exact solve, with the same indicator features on both sides."""

    z: Tabular


@dataclass(frozen=True, eq=False, kw_only=True)
class Induced(Counted):
    """The exact solve up to a horizon. Its `solution` is Q with all the steps left."""

    induction: Induction


def cell_fit(problem: Problem) -> Counted:
    """The solve with a coefficient for each state and action that was logged."""
    if isinstance(problem, Bellman) and problem.finite_horizon:
        found = induct(problem)
        top = Solution(found.q[-1], np.zeros_like, found.q[-1])
        return Induced(
            found.function(problem),
            found.cells,
            top,
            lambda _: top,
            induction=found,
            diagnostics={"features": "tabular", "size": found.cells.size},
        )
    cells = Tabular.of(problem.rows.instrument)
    solution = solve_cells(sum_moments(problem.rows, np.arange(len(problem)), cells, cells))
    facts = {"features": "tabular", "size": cells.size}
    return Counted(Linear(cells, solution.theta), cells, solution, solve_cells, diagnostics=facts)


def check_size(x: DenseFeatures, z: DenseFeatures) -> None:
    """Refuses features whose matrices would be too large to solve."""
    if max(x.size, z.size) > MAX_COEFFICIENTS:
        raise InputError(
            f"{max(x.width, z.width):,} features for each of {x.space.heads:,} action(s) is past "
            f"the limit of {MAX_COEFFICIENTS:,} coefficients. Lower `size`, `degree` or `widths`."
        )


def moments_of(problem: Problem, index: np.ndarray, x: DenseFeatures, z: DenseFeatures) -> Moments:
    """Sums moments, unless their matrices would be too large to solve."""
    check_size(x, z)
    return sum_moments(problem.rows, index, x, z)


def penalties(x: DenseFeatures, ridge: float) -> np.ndarray:
    """A ridge for each coefficient. The constants all but go free."""
    return np.where(np.arange(x.size) % x.width == 0, 1e-3 * ridge, ridge)


def solve(
    moments: Moments,
    x: DenseFeatures,
    z: DenseFeatures,
    stage1_ridge: float | None,
    stage2_ridge: float,
    prior: np.ndarray | None = None,
) -> Solved:
    """The two-stage fit from summed moments."""

    def again(moments: Moments) -> Solution:
        return TwoStage(moments, stage1_ridge).solve(penalties(x, stage2_ridge), prior)

    solution = again(moments)
    return Solved(Linear(x, solution.theta), z, solution, again, first_stage=predictor(z, solution))


class CrossValidation:
    """Scores ridges by the criterion, each row's residual coming from a fit without its block."""

    def __init__(self, problem: Problem, rows: int, seed: int) -> None:
        """Works on a sample of about `rows` rows."""
        self._problem = problem
        self.index = problem.whole_blocks(np.arange(len(problem)), rows, seed)
        folds = [np.intersect1d(s.held, self.index) for s in problem.folds(_FOLDS, seed)]
        self._folds = [fold for fold in folds if len(fold)]
        self._criterion = Criterion(problem, self.index, limit=rows)

    def ridge(
        self,
        x: DenseFeatures,
        z: DenseFeatures,
        stage1_ridge: float | None,
        offered: Sequence[float],
    ) -> tuple[float, float]:
        """The best score among some stage 2 ridges, and the largest that does about as well.

        A tiny ridge lets f swing where rows are few, which the score barely sees.
        """
        folds = [moments_of(self._problem, fold, x, z) for fold in self._folds]
        scored = self._criterion.index
        residuals = np.zeros((len(scored), len(offered)))
        for k, fold in enumerate(self._folds):
            others = [m for j, m in enumerate(folds) if j != k] or list(folds)
            stages = TwoStage(functools.reduce(operator.add, others), stage1_ridge)
            thetas = np.column_stack([stages.solve(penalties(x, r)).theta for r in offered])
            held = np.isin(scored, fold)
            if held.any():
                rows = take(self._criterion.rows, held)
                residuals[held] = rows.outcome[:, None] - rows.transform(Linear(x, thetas))
        scores = [self._criterion.of_residuals(each).cautious for each in residuals.T]
        close = (r for r, score in zip(offered, scores, strict=True) if score <= 1.1 * min(scores))
        return min(scores), float(max(close))


def refit(
    problem: Problem, x: DenseFeatures, z: DenseFeatures, prior: np.ndarray | None = None
) -> Solved:
    """Solves a network's last layer on all rows in float64, shrunk towards any trained weights.

    Along episodes, the features of Q are their own instruments, and `z` goes unused. Further ones
    would predict the network's own error in the next state, and so flatten Q as least squares does.
    """
    rows, z = len(problem), x if problem.exogenous and problem.rows.traces else z
    moments = moments_of(problem, np.arange(rows), x, z)
    return solve(moments, x, z, 1e-3 / rows, 0.1 / (rows * problem.horizon**2), prior)
