"""A treatment with arms, and each row's cross-fitted chance of each."""

from dataclasses import dataclass, replace

import numpy as np

from ivope.data.tables.columns import label
from ivope.data.tables.table import Table
from ivope.errors import InputError
from ivope.inference.averaging import Interventions
from ivope.inference.contrasts import arms_of
from ivope.nuisance import outcome_model, propensity_model

MAX_ARMS = 100


@dataclass(frozen=True, eq=False)
class Arms:
    """The propensities of a table's one treatment.

    Attributes:
        treatment: Its name.
        values: Its arms, as the table codes them.
        names: The same as the user knows them.
        got: Each row's place among them.
        inputs: The covariates, as the models read them.
        chances: Shape (rows, arms).
    """

    treatment: str
    values: np.ndarray
    names: list[str]
    got: np.ndarray
    inputs: list[np.ndarray]
    chances: np.ndarray

    @staticmethod
    def exist(table: Table) -> bool:
        """Whether there is one treatment, with at most `MAX_ARMS` arms."""
        values = arms_of(table["treatment"][0])
        return len(table["treatment"]) == 1 and values is not None and len(values) <= MAX_ARMS

    @classmethod
    def of(cls, table: Table, seed: int) -> "Arms":
        """Fits the propensities."""
        (column,), weights = table["treatment"], table.weights
        values, got = np.unique(column.values, return_inverse=True)
        names = [label(name) for name in replace(column, values=values).raw()]
        inputs = [c.values for c in table["covariates"]]
        chances = np.tile(np.bincount(got) / len(got), (len(got), 1))
        if inputs:
            chances = propensity_model(inputs, got, len(values), table.groups, seed).table()
        if weights:
            chances = _in_population(chances, got, weights.values, inputs, table.groups, seed)
        return cls(column.name, values, names, got, inputs, chances)

    def places(self, at: Interventions) -> np.ndarray:
        """The arm that each point sets."""
        return self._places(at.points[self.treatment].values)

    def treated(self, at: Interventions) -> int | None:
        """The arm whose recipients the points are about, if any."""
        return int(self._places(at.treated[self.treatment].values)[0]) if at.treated else None

    def _places(self, values: np.ndarray) -> np.ndarray:
        matches = values[:, None] == self.values
        if not matches.any(1).all():
            raise InputError(
                f"No row has `{self.treatment}` = {values[matches.any(1).argmin()]:g}. Choose "
                f"from: {', '.join(self.names)}."
            )
        return matches.argmax(1)

    def population(self, treated: int | None) -> np.ndarray:
        """Marks the rows that an effect is about."""
        return np.ones(len(self.got)) if treated is None else 1.0 * (self.got == treated)

    def weights(self, treated: int | None) -> np.ndarray:
        """What makes the rows of each arm resemble that population.

        Chances are held above 5 / (√n log n), as Gruber and others (2022) advise, or above a
        tenth of a rare arm's share.
        """
        rows, shares = len(self.got), np.bincount(self.got) / len(self.got)
        least = np.minimum(5 / (np.sqrt(rows) * np.log(rows)), shares / 10)
        chances = np.maximum(self.chances, least)
        return (1 if treated is None else chances[:, treated]) / chances[np.arange(rows), self.got]


def _in_population(
    chances: np.ndarray,
    got: np.ndarray,
    weights: np.ndarray,
    inputs: list[np.ndarray],
    groups: np.ndarray,
    seed: int,
) -> np.ndarray:
    """Who was sampled may depend on the arm. Each chance is tilted by its rows' expected weight."""
    expected = np.bincount(got, weights) / np.bincount(got)
    if inputs and np.ptp(weights):
        expected = outcome_model(inputs, got, chances.shape[1], weights, groups, seed).table()
    return chances * expected / (chances * expected).sum(1, keepdims=True)
