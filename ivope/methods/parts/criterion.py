"""Scores a fit without the truth, by how far held-out residuals can be predicted from Z.

The mean squared residual would favour the confounded regression. This criterion estimates
E[E[residual | Z]²] instead, which is 0 at the true f however noisy the residual is.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from ivope.core.features import Fourier, Function, median_bandwidth
from ivope.core.rows import Query, count, subsample, take
from ivope.core.tabular import Tabular
from ivope.errors import FitError
from ivope.methods.parts.base import Fit
from ivope.problems.problem import Problem

MAX_ROWS = 12_000  # A budget of time.
_BUCKETS = 64  # A jackknife over so many knows its error to about 9%.
_TEST_FUNCTIONS = 128  # A budget of time.
_CURVE_ROWS = 512  # A budget of time.


class Score(NamedTuple):
    """An unbiased estimate of the moment violation, which may be negative, and its error."""

    violation: float
    stderr: float

    @property
    def cautious(self) -> float:
        """What candidates are ranked by. A wild fit can't win by chance."""
        total = max(self.violation, 0) + self.stderr
        return total if np.isfinite(total) else np.inf


class Criterion:
    """Projects residuals on fixed test functions of Z, pairing rows of different blocks only.

    Attributes:
        index: The rows that are scored, a sample of those offered.
        rows: Those rows.
    """

    def __init__(self, problem: Problem, index: np.ndarray, limit: int = MAX_ROWS) -> None:
        self.index = problem.whole_blocks(index, limit, seed=0)
        self.rows = take(problem.rows, self.index)
        bucket = np.unique(problem.blocks[self.index], return_inverse=True)[1] % _BUCKETS
        if bucket.max() < 3:
            bucket = np.arange(len(bucket)) * min(len(bucket), 8) // len(bucket)
        self._bucket = bucket
        self._sizes = np.bincount(bucket)
        self._tests = _test_functions(problem, self.rows.instrument)

    def __call__(self, function: Function) -> Score:
        return self.of_residuals(self.rows.residual(function))

    def _products(self, residuals: np.ndarray) -> np.ndarray:
        n, buckets = len(residuals), len(self._sizes)
        by_bucket = sparse.csr_array((residuals, (self._bucket, np.arange(n))), (buckets, n))
        products = np.zeros((buckets, buckets))
        for rows, tests in self._tests:
            sums = by_bucket[:, rows] @ tests
            products += sums @ sums.T
        return products

    def of_residuals(self, residuals: np.ndarray, less: np.ndarray | None = None) -> Score:
        """Scores the residuals of `rows`, or how much worse they are than those in `less`.

        The error is a jackknife's, over blocks.
        """
        buckets = len(self._sizes)
        if buckets < 3:
            return Score(float(np.mean(residuals**2 - (0 if less is None else less**2))), 0.0)
        products = self._products(residuals) - (0 if less is None else self._products(less))
        pairs = np.outer(self._sizes, self._sizes).astype(float)
        np.fill_diagonal(products, 0)
        np.fill_diagonal(pairs, 0)
        without = (products.sum() - 2 * products.sum(1)) / (pairs.sum() - 2 * pairs.sum(1))
        return Score(float(products.sum() / pairs.sum()), float(np.sqrt(buckets * without.var())))


def _test_functions(problem: Problem, instrument: Query) -> list[tuple[np.ndarray, np.ndarray]]:
    """Gives rows and their test functions, head by head, nearly orthonormal over the sample."""
    n = count(instrument)
    if problem.finite:
        cells = Tabular.of(instrument).design(instrument)
        return [(np.arange(n), cells @ sparse.diags_array(np.sqrt(n / (cells.sum(0) + 3))))]
    rng = np.random.default_rng(0)
    sample = take(instrument, subsample(np.arange(n), 500, rng)).points()
    widths = median_bandwidth(problem.z.matrix(sample)) * np.geomspace(0.1, 4, _TEST_FUNCTIONS)
    features = Fourier.sample(problem.z, _TEST_FUNCTIONS, widths, rng)
    heads, tests = instrument.weights[:, 0].argmax(1), []
    for head in np.unique(heads):
        rows = np.flatnonzero(heads == head)
        basis = features.basis(take(instrument, rows).points())
        # The ridge keeps a test function from resting on a handful of rows.
        root = linalg.cholesky((basis.T @ basis + np.eye(features.width)) / n, lower=True)
        tests.append((rows, linalg.solve_triangular(root, basis.T, lower=True).T))
    return tests


def learning_curve(problem: Problem, functions: Sequence[Function]) -> tuple[float, ...]:
    """The answer under each function, tracked on a sample of the target and pinned to the last."""
    index = subsample(np.arange(count(problem.target)), _CURVE_ROWS, np.random.default_rng(0))
    means = np.array([function(take(problem.target, index)).mean() for function in functions])
    return tuple((problem.value(functions[-1]) + problem.spread * (means - means[-1])).tolist())


def pick_snapshot(problem: Problem, held: np.ndarray, functions: Sequence[Function]) -> Fit:
    """Keeps the last function, unless an earlier one is clearly better on held-out rows.

    The first half of a run is left out: a fit that has barely moved has small residuals, and so
    a small score, while its answer is still far off.
    """
    criterion = Criterion(problem, held)
    candidates = list(range(len(functions) - 1, len(functions) // 2 - 1, -2))
    scores = [criterion(functions[k]) for k in candidates]
    best = int(np.argmin([score.cautious for score in scores]))
    if not np.isfinite(scores[best].cautious):
        raise FitError("The fit diverged. Lower `learning_rate`.")
    if scores[0].violation - 2 * scores[0].stderr <= scores[best].cautious:
        best = 0
    return Fit(
        functions[candidates[best]],
        curve=learning_curve(problem, functions),
        diagnostics={"stopped_at": (candidates[best] + 1) / len(functions)},
    )
