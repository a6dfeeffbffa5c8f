"""Cross-fitting: each row is predicted by a model that saw nothing of its group."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ivope.core.rows import chunks
from ivope.nuisance.basis import Columns, Model

_FOLDS = 5  # As Chernozhukov and others (2018) advise.
_MANY_ROWS = 50_000  # A budget of time. Half of so many already fill a model, so two folds do.


def assign_folds(groups: np.ndarray, count: int, seed: int | np.random.Generator) -> np.ndarray:
    """Each row's fold, which is that of its group. Groups are numbered from 0.

    Checkpoints are named after this assignment, so it can't change.
    """
    return (np.random.default_rng(seed).permutation(groups.max() + 1) % count)[groups]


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

    def reduce(
        self,
        function: Callable[[np.ndarray, np.ndarray], np.ndarray],
        columns: Columns | None = None,
    ) -> np.ndarray:
        """Gathers `function(rows, predictions)` over chunks, at other inputs if they are given."""
        columns, order, parts = self.columns if columns is None else columns, [], []
        for k, model in enumerate(self.models):
            for rows in chunks(np.flatnonzero(self.fold == k), 8192):
                order.append(rows)
                parts.append(function(rows, model(columns, rows)))
        return np.concatenate(parts)[np.argsort(np.concatenate(order))]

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
    distinct, groups = np.unique(groups, return_inverse=True)
    if len(distinct) == 1:
        groups = np.arange(len(groups)) * min(_FOLDS, len(groups)) // len(groups)
    fold = assign_folds(groups, _FOLDS if len(groups) < _MANY_ROWS else 2, rng)
    outside = (rng.permutation(np.flatnonzero(fold != k)) for k in range(fold.max() + 1))
    return CrossFitted(columns, fold, tuple(fit(rows, rng) for rows in outside))
