"""Cross-fitting: each row is predicted by a model that saw nothing of its group."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ivope.core.basis import Columns

_FOLDS = 5
_CHUNK_ROWS = 8192

Model = Callable[[Columns, np.ndarray], np.ndarray]  # From some rows to a number for each action.


@dataclass(frozen=True, eq=False)
class CrossFitted:
    """A model for each fold, which predicts a number for every action.

    Attributes:
        columns: The inputs.
        fold: Each row's fold.
        models: For each fold, the model that was fitted without it.
    """

    columns: Columns
    fold: np.ndarray
    models: tuple[Model, ...]

    def _chunks(self, columns: Columns) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for k, model in enumerate(self.models):
            held = np.flatnonzero(self.fold == k)
            for start in range(0, len(held), _CHUNK_ROWS):
                rows = held[start : start + _CHUNK_ROWS]
                yield rows, model(columns, rows)

    def reduce(
        self,
        function: Callable[[np.ndarray, np.ndarray], np.ndarray],
        columns: Columns | None = None,
    ) -> np.ndarray:
        """Gathers `function(rows, predictions)` over chunks, at other inputs if they are given."""
        chunks = self._chunks(self.columns if columns is None else columns)
        rows, parts = zip(*((rows, function(rows, some)) for rows, some in chunks), strict=True)
        return np.concatenate(parts)[np.argsort(np.concatenate(rows))]

    def table(self, columns: Columns | None = None) -> np.ndarray:
        """All predictions, shape (rows, actions)."""
        return self.reduce(lambda _, predictions: predictions, columns)

    def at(self, actions: np.ndarray) -> np.ndarray:
        """Each row's prediction for one action."""
        return self.reduce(lambda rows, some: some[np.arange(len(rows)), actions[rows]])


def cross_fit(
    columns: Columns,
    groups: np.ndarray,
    seed: int,
    fit: Callable[[np.ndarray, np.random.Generator], Model],
) -> CrossFitted:
    """Calls `fit` on the rows outside each fold, which it gets in random order."""
    rng = np.random.default_rng(seed)
    if groups.max() < 1:
        groups = np.arange(len(groups)) * _FOLDS // len(groups)
    # On large data, half of the rows already fill a model.
    count = _FOLDS if len(groups) < 50_000 else 2
    fold = (rng.permutation(groups.max() + 1) % count)[groups]
    outside = (rng.permutation(np.flatnonzero(fold != k)) for k in range(fold.max() + 1))
    return CrossFitted(columns, fold, tuple(fit(rows, rng) for rows in outside))
