"""The sampling noise of sums over a table's rows, which are independent between clusters."""

import functools
from collections.abc import Callable

import numpy as np

from ivope.core.rows import chunks, take
from ivope.inference.units import Units
from ivope.methods.parts.base import Fit, Solved
from ivope.methods.parts.evidence import Shrunk
from ivope.methods.parts.linearised import Linearised
from ivope.problems.tables import TableProblem

_CHUNK_ROWS = 8192


def scatter(
    groups: np.ndarray, score: Callable[[np.ndarray], np.ndarray], copies: np.ndarray | None = None
) -> np.ndarray:
    """Σ ssᵀ over clusters, with s the sum of a cluster's scores. `score` gets indices of rows."""
    total, carried, last = np.zeros(()), np.zeros(()), -1
    for index in chunks(np.argsort(groups, kind="stable"), _CHUNK_ROWS):
        some = groups[index]
        firsts = np.flatnonzero(np.diff(some, prepend=-1))
        sums = score(index) if copies is None else score(index) / np.sqrt(copies[some, None])
        sums = np.add.reduceat(sums, firsts) if len(firsts) < len(index) else sums
        # A cluster may run on from the chunk before.
        if some[0] == last:
            sums = np.vstack([sums[0] + carried, sums[1:]])
        else:
            total = total + np.outer(carried, carried)
        total, carried, last = total + sums[:-1].T @ sums[:-1], sums[-1], some[-1]
    return total + np.outer(carried, carried)


def clusters(problem: TableProblem) -> int:
    return int(problem.groups.max()) + 1


def small_sample_factor(problem: TableProblem, parameters: float) -> float:
    """The usual correction of a clustered variance. Without clusters it is HC1's."""
    rows, count = len(problem), clusters(problem)
    return count / (count - 1) * (rows - 1) / max(rows - parameters, 1)


def units_of(problem: TableProblem) -> Units:
    return Units("rows", problem.groups, problem.weights, problem.copies)


class Errors:
    """The errors of linear functions νᵀθ of a fit's coefficients. Each ν is a row of a matrix.

    Attributes:
        known: Whether the fit has any. Only one that ends in a solve does.
        freedom: The degrees of freedom with which variances are known.
    """

    def __init__(self, problem: TableProblem, fit: Fit) -> None:
        self._problem, self._fit = problem, fit
        self.known = isinstance(fit, Linearised | Solved)
        self._parameters = fit.parameters if isinstance(fit, Linearised) else 0
        count, spare = clusters(problem), len(problem) - self._parameters
        self.freedom = count - 1 if count < len(problem) else max(spare, 1)

    def _scores(self, index: np.ndarray) -> np.ndarray:
        if isinstance(self._fit, Linearised):
            return self._fit.scores(index)
        if not isinstance(self._fit, Solved):
            return np.empty((len(index), 0))
        rows = take(self._problem.rows, index)
        residuals = rows.residual(self._fit.function)[:, None]
        return self._fit.z.design(rows.instrument) * residuals / len(self._problem)

    def _dual(self, nu: np.ndarray) -> np.ndarray:
        """The weight of each score in each error."""
        if isinstance(self._fit, Linearised):
            return (nu @ self._fit.loading).T
        solved = self._fit if isinstance(self._fit, Solved) else None
        return solved.solution.dual(nu.T) if solved else np.empty((0, len(nu)))

    @functools.cached_property
    def _covariance(self) -> np.ndarray:
        factor = small_sample_factor(self._problem, self._parameters)
        return factor * scatter(self._problem.groups, self._scores, self._problem.copies)

    def variance(self, nu: np.ndarray) -> np.ndarray:
        """The sampling variance of each."""
        dual = self._dual(nu)
        return (dual * (self._covariance @ dual)).sum(0).clip(min=0)

    def scores(self, nu: np.ndarray) -> np.ndarray:
        """What each row adds to each error, shape (rows, functions).

        `Answer` corrects a variance for the number of clusters, and these for the coefficients.
        """
        dual, rows = self._dual(nu), len(self._problem)
        factor = np.sqrt((rows - 1) / max(rows - self._parameters, 1))
        return factor * np.vstack([self._scores(index) @ dual for index in chunks(np.arange(rows))])

    def bias(self, nu: np.ndarray) -> np.ndarray:
        """Independent parts of the error that shrinkage leaves, shape (parts, functions)."""
        if isinstance(self._fit, Linearised):
            return self._fit.bias @ nu.T
        return self._fit.bias(nu.T) if isinstance(self._fit, Shrunk) else np.empty((0, len(nu)))
