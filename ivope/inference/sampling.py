"""The sampling noise of sums over a table's rows, which are independent between clusters."""

from collections.abc import Callable

import numpy as np

from ivope.core.rows import Rows, chunks, take
from ivope.methods.parts.base import Solved
from ivope.problems.tables import TableProblem

_CHUNK_ROWS = 8192


def scatter(problem: TableProblem, score: Callable[[Rows], np.ndarray]) -> np.ndarray:
    """Σ ssᵀ over clusters, with s the sum of `score` over a cluster's rows."""
    total, carried, last = np.zeros(()), np.zeros(()), -1
    for index in chunks(np.argsort(problem.groups, kind="stable"), _CHUNK_ROWS):
        groups = problem.groups[index]
        firsts = np.flatnonzero(np.diff(groups, prepend=-1))
        sums = np.add.reduceat(score(take(problem.rows, index)), firsts)
        # A cluster may run on from the chunk before.
        if groups[0] == last:
            sums[0] += carried
        else:
            total = total + np.outer(carried, carried)
        total, carried, last = total + sums[:-1].T @ sums[:-1], sums[-1], groups[-1]
    return total + np.outer(carried, carried)


def clusters(problem: TableProblem) -> int:
    return int(problem.groups.max()) + 1


def small_sample_factor(problem: TableProblem, parameters: float) -> float:
    """The usual correction of a clustered variance. Without clusters it is HC1's."""
    rows, count = len(problem), clusters(problem)
    return count / (count - 1) * (rows - 1) / max(rows - parameters, 1)


def moment_covariance(problem: TableProblem, solved: Solved, parameters: float) -> np.ndarray:
    """The covariance of mean φe, with e the residuals of a solve."""

    def score(rows: Rows) -> np.ndarray:
        return solved.z.design(rows.instrument) * rows.residual(solved.function)[:, None]

    return scatter(problem, score) * small_sample_factor(problem, parameters) / len(problem) ** 2
