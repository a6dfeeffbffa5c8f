"""Ridge regressions on given features, for taking what those predict out of many columns."""

from collections.abc import Callable

import numpy as np

from ivope.core.features import fourier_features
from ivope.core.rows import chunks
from ivope.core.solve import ridge
from ivope.core.tabular import distinct_rows

# Budgets of time: the random Fourier features, and the actions that get a regression each.
_FEATURES, _MOST_HEADS = 96, 8
_SAMPLE, _SVD_NUMBERS = 20_000, 2_000_000  # Budgets of time.
_LEAST_SIZE = 1e-4  # Scaling up a smaller component would blow up the rounding of float32.


def few_columns(values: np.ndarray, most: int = 16) -> np.ndarray:
    """Standardises columns, and keeps only their first principal components if they are many."""
    # Every k-th row could be the same few steps of each episode, so the sample is drawn at random.
    sample = values[np.random.default_rng(0).permutation(len(values))[:_SAMPLE]].astype(float)
    varied = np.ptp(sample, axis=0) > 0
    center, scale = sample.mean(0), np.where(varied, sample.std(0), 1)
    if varied.sum() <= most:
        return ((values - center) / scale)[:, varied].astype(np.float32)
    sample = (sample[: 1 + _SVD_NUMBERS // len(center)] - center) / scale
    _, sizes, axes = np.linalg.svd(sample, full_matrices=False)
    kept = np.flatnonzero(sizes[:most] > _LEAST_SIZE * sizes[0])
    axes = axes[kept].T / (scale[:, None] * sizes[kept] / len(sample) ** 0.5)
    return (values @ axes.astype(np.float32) - center @ axes).astype(np.float32)


def smooth_basis(columns: np.ndarray, size: int = _FEATURES) -> np.ndarray:
    """Indicators if rows take few values, and else 1, the columns and random Fourier features."""
    columns = columns if columns.size else np.zeros((len(columns), 1), np.float32)
    if len(distinct_rows(columns[:: 1 + len(columns) // 2000])[0]) <= size:
        distinct, codes = distinct_rows(columns)
        if len(distinct) <= size:
            return (codes[:, None] == np.arange(len(distinct))).astype(np.float32)
    fourier = fourier_features(columns, np.geomspace(0.25, 4, size)).expand((columns,)) * size**0.5
    return np.hstack([np.ones((len(columns), 1)), columns, fourier], dtype=np.float32)


def common_heads(actions: np.ndarray) -> np.ndarray:
    """Numbers the actions by how common they are. The rarest of many go together."""
    rank = np.argsort(np.argsort(-np.bincount(actions), kind="stable"))
    return np.minimum(rank, _MOST_HEADS - 1)[actions]


class Residualiser:
    """A ridge regression for each head, in float64. Its sums serve any targets and penalties."""

    def __init__(
        self,
        design: np.ndarray | Callable[[np.ndarray], np.ndarray],
        heads: np.ndarray,
        fold: np.ndarray | None = None,
    ) -> None:
        """Sums the features' products.

        Args:
            design: The features, or a function that gives them for some rows.
            heads: Which regression each row belongs to.
            fold: Each row's fold. If given, each is predicted from the others.
        """
        self._design = design if callable(design) else design.__getitem__
        self._crossed, fold = fold is not None, 0 * heads if fold is None else fold
        self._cells = [
            [np.flatnonzero((heads == head) & (fold == k)) for k in range(fold.max() + 1)]
            for head in np.unique(heads)
        ]
        self._grams = [self._sums(cells) for cells in self._cells]

    def _sums(self, cells: list[np.ndarray], targets: np.ndarray | None = None) -> np.ndarray:
        """XᵀX, or Xᵀ targets, over the rows that each of a head's folds is predicted from."""

        def product(rows: np.ndarray) -> np.ndarray:
            x = np.asarray(self._design(rows), float)
            return x.T @ (x if targets is None else targets[rows])

        zero = 0 * product(np.arange(1))
        sums = np.array([sum(map(product, chunks(index)), zero) for index in cells])
        return sums.sum(0) - sums if self._crossed else sums

    def __call__(self, targets: np.ndarray, penalty: float | np.ndarray = 1e-4) -> np.ndarray:
        """The residuals of each column. The usual penalty only keeps the solve regular."""
        residuals = targets.astype(float)
        for cells, grams in zip(self._cells, self._grams, strict=True):
            for index, gram, cross in zip(cells, grams, self._sums(cells, targets), strict=True):
                coefficients = ridge(gram, cross, penalty)
                for rows in chunks(index):
                    residuals[rows] -= self._design(rows) @ coefficients
        return residuals
