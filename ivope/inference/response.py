"""Each row's chance of having its outcome recorded, which makes up for those that don't."""

from dataclasses import replace

import numpy as np

from ivope.data.tables.columns import Column
from ivope.data.tables.table import Table
from ivope.inference.units import Units
from ivope.nuisance import propensity_model
from ivope.training.runner import Runner


def least_chance(rows: int) -> float:
    """5 / (√n log n), below which Gruber and others (2022) advise to trust no estimated chance."""
    return float(5 / (np.sqrt(rows) * np.log(rows)))


def response_chances(table: Table, runner: Runner) -> np.ndarray:
    """They are cross-fitted on the columns of every role, and on the segment."""

    def fitted() -> np.ndarray:
        others = (
            c.values for role, own in table.roles.items() if role != "covariates" for c in own
        )
        segment = np.sum([k * mask for k, mask in enumerate(table.segments().values())], axis=0)
        columns = [*table.inputs(), *others, *([segment] if np.any(segment) else [])]
        facts = columns, 1 * table.seen, 2, table.groups, runner.seed
        weights, learner = Units.of(table).weights, runner.learners.propensity
        return propensity_model(*facts, weights=weights, learner=learner).table()[:, 1]

    return np.ones(len(table)) if table.seen.all() else runner.once("response", fitted)


def response_weights(table: Table, runner: Runner) -> np.ndarray:
    """How many rows each stands for, among those like it. That is 0 if it has no outcome."""
    least = min(least_chance(len(table)), table.seen.mean() / 10)
    return np.asarray(table.seen / response_chances(table, runner).clip(least))


def respondents(table: Table, runner: Runner) -> Table:
    """The rows that have an outcome, weighted to stand for all."""
    weights = (Units.of(table).row_weights * response_weights(table, runner))[table.seen]
    return replace(table.with_outcomes(), weights=Column("response", weights / weights.mean()))
