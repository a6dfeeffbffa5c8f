"""Means over independent units, under sampling weights and counts."""

from dataclasses import dataclass, replace

import numpy as np

from ivope.data.tables.table import Table
from ivope.inference.answer import Answer


@dataclass(frozen=True, eq=False)
class Units:
    """How rows, or episodes, fall into independent units.

    Attributes:
        name: What the units are. Two answers are paired by it.
        groups: Each row's unit.
        weights: Each row's weight, with a mean of 1. None counts all alike.
        copies: How many equal units each stands for, which makes its score that much surer.
    """

    name: str
    groups: np.ndarray
    weights: np.ndarray | None = None
    copies: np.ndarray | None = None

    @classmethod
    def of(cls, table: Table) -> "Units":
        """A table's clusters, or its rows."""
        weights = table.weights.values if table.weights else None
        return cls("rows", table.groups, weights, table.copies)

    @property
    def row_weights(self) -> np.ndarray:
        return np.ones(len(self.groups)) if self.weights is None else self.weights

    def scores(self, terms: np.ndarray) -> dict[str, np.ndarray]:
        """Adds up what each row adds to an error."""
        if self.copies is None:
            return {self.name: np.bincount(self.groups, terms)}
        return {self.name: np.bincount(self.groups, terms, len(self.copies)) / np.sqrt(self.copies)}

    def mean(self, terms: np.ndarray, among: np.ndarray | float = 1.0) -> Answer[float]:
        """The mean of a term for each row, under further weights. It is 0 if those all are."""
        weights = self.row_weights * among
        shares = weights / (weights.sum() or 1)
        value = float(shares @ terms)
        return Answer(value, self.scores(shares * (terms - value)))

    def effective_size(self, among: np.ndarray | float = 1.0) -> float:
        """The number of equally weighted rows that would be as informative: (Σw)² / Σw²."""
        weights = self.row_weights * among
        if not weights.any():
            return 0.0
        weights = weights / abs(weights).max()
        copies = 1 if self.copies is None else self.copies[self.groups]
        return float(weights.sum() ** 2 / (weights @ (weights / copies)))


def outcome_range(outcomes: np.ndarray) -> tuple[float, float]:
    """The least and greatest outcome. A column of zeros alone, or of ones, is taken for clicks."""
    low, high = float(outcomes.min()), float(outcomes.max())
    return (0.0, 1.0) if low == high and low in (0, 1) else (low, high)


def within_range(answer: Answer[float], limits: tuple[float, float], size: float) -> Answer[float]:
    """Bounds a mean, and allows for an extreme outcome that `size` effective rows could miss."""
    value, size = float(np.clip(answer.value, *limits)), max(size, 1.0)
    unseen = ((value - limits[0]) / size, (limits[1] - value) / size)
    return replace(answer, unseen=unseen, bounds=limits)
