"""A table's cross-fitted nuisance models, which a bandit and an effect share."""

import functools
from dataclasses import dataclass

import numpy as np

from ivope.data.tables.table import Table
from ivope.inference.response import least_chance
from ivope.inference.units import Units
from ivope.nuisance import CrossFitted, outcome_model, propensity_model
from ivope.training.runner import Runner


@dataclass(frozen=True, eq=False)
class Arms:
    """The models of a table with one treatment. Each is fitted when it is first needed."""

    table: Table
    runner: Runner

    @classmethod
    def of(cls, table: Table, runner: Runner) -> "Arms":
        """Those that the runner keeps."""
        return runner.once("arms", lambda: cls(table, runner))

    @functools.cached_property
    def units(self) -> Units:
        return Units.of(self.table)

    @functools.cached_property
    def frequencies(self) -> np.ndarray:
        """Each action's share of the population."""
        table = self.table
        return np.bincount(table.actions, self.units.weights, len(table.labels)) / len(table)

    @functools.cached_property
    def propensities(self) -> CrossFitted:
        table, runner = self.table, self.runner
        facts = table.inputs(), table.actions, len(table.labels), table.groups, runner.seed
        learner = runner.learners.propensity
        return propensity_model(*facts, weights=self.units.weights, learner=learner)

    @functools.cached_property
    def least(self) -> np.ndarray:
        """Each action's least chance.

        For a rare action, it is a tenth of its share.
        """
        return np.minimum(least_chance(len(self.table)), self.frequencies / 10).clip(1e-12)

    @functools.cached_property
    def taken(self) -> np.ndarray:
        """The chance of each row's own action."""
        return np.maximum(self.propensities.at(self.table.actions), self.least[self.table.actions])

    @functools.cached_property
    def chances(self) -> np.ndarray:
        """That of every action, shape (rows, actions). It is for tables with few."""
        return self.propensities.table()

    def ratios(self, treated: int | None) -> np.ndarray:
        """What makes the rows of each arm resemble all rows, or those that got a `treated` arm."""
        if treated is None:
            return 1 / self.taken
        return np.maximum(self.chances[:, treated], self.least[treated]) / self.taken

    @property
    def heads(self) -> np.ndarray:
        """Which of the outcome model's predictions is each row's own."""
        return self.table.actions if self.table.labels else np.zeros(len(self.table), int)

    @functools.cached_property
    def outcomes(self) -> tuple[CrossFitted, np.ndarray]:
        """The outcome model, and its residuals, which are 0 where there is no outcome.

        A continuous action is its last column.
        """
        table, runner = self.table, self.runner
        runner.progress("modelling the outcome", 0.0)
        columns, actions, outcomes = table.inputs(), self.heads, table.outcome.values
        columns = columns if table.labels else [*columns, table.actions]
        facts = columns, actions, len(table.labels) or 1, outcomes, table.groups, runner.seed
        model = outcome_model(*facts, weights=self.units.weights, learner=runner.learners.outcome)
        return model, np.nan_to_num(outcomes - model.at(actions))
