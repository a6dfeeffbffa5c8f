"""What a flexible regression on the present leaves of other columns, for tests of the past."""

import numpy as np

from ivope.core.features import Fourier
from ivope.core.rows import Part, Space
from ivope.core.solve import ridge
from ivope.core.tabular import distinct_rows

_FEATURES = 96
_MOST_HEADS = 8


def few_columns(values: np.ndarray, most: int = 16) -> np.ndarray:
    """Standardises columns, and keeps only their first principal components if they are many."""
    sample = values[:: 1 + len(values) // 20_000].astype(float)
    varied = np.ptp(sample, axis=0) > 0
    center, scale = sample.mean(0), np.where(varied, sample.std(0), 1)
    if varied.sum() <= most:
        return ((values - center) / scale)[:, varied].astype(np.float32)
    sample = ((sample - center) / scale)[:: 1 + sample.size // 2_000_000]
    _, sizes, axes = np.linalg.svd(sample, full_matrices=False)
    axes = axes[:most].T / (scale[:, None] * (sizes[:most] + 1e-6 * sizes[0]) / len(sample) ** 0.5)
    return (values @ axes.astype(np.float32) - center @ axes).astype(np.float32)


def smooth_basis(columns: np.ndarray, size: int = _FEATURES) -> np.ndarray:
    """Indicators if rows take few values, and else the constant, the columns and random waves."""
    columns = columns if columns.size else np.zeros((len(columns), 1), np.float32)
    if len(distinct_rows(columns[:: 1 + len(columns) // 2000])[0]) <= size:
        distinct, codes = distinct_rows(columns)
        if len(distinct) <= size:
            return (codes[:, None] == np.arange(len(distinct))).astype(np.float32)
    space = Space((Part("present", "vector", columns.shape[1:]),))
    widths = 2 * columns.var(0).sum() * np.geomspace(0.25, 4, size)
    waves = Fourier.sample(space, size, widths, np.random.default_rng(0)).expand((columns,))
    return np.column_stack([np.ones(len(columns), np.float32), columns, waves * size**0.5]).astype(
        np.float32
    )


class Regression:
    """Least squares on a basis, apart for each action. The rarest of many actions go together."""

    def __init__(self, basis: np.ndarray, heads: np.ndarray) -> None:
        rank = np.argsort(np.argsort(-np.bincount(heads), kind="stable"))
        groups = np.minimum(rank, _MOST_HEADS - 1)[heads]
        self._rows = [groups == group for group in np.unique(groups)]
        self._bases = [basis[rows].astype(float) for rows in self._rows]
        self._grams = [x.T @ x for x in self._bases]

    def left_of(self, values: np.ndarray) -> np.ndarray:
        """The residuals of each column."""
        left = values.astype(float)
        for rows, x, gram in zip(self._rows, self._bases, self._grams, strict=True):
            left[rows] -= x @ ridge(gram, x.T @ left[rows], 1e-4)
        return left
