"""Whether a table supports a bandit policy's actions, or an effect's arms."""

from typing import Any

import numpy as np
import pandas as pd

from ivope.checks import log_next, support
from ivope.checks.findings import Findings
from ivope.checks.leaks import check_leak
from ivope.core.rows import chunks
from ivope.data.policies.table import OTHER, TablePolicy
from ivope.data.tables.matching import check_match
from ivope.data.tables.table import Table
from ivope.inference.units import Units
from ivope.nuisance import Columns
from ivope.nuisance.basis import is_category
from ivope.nuisance.residuals import few_columns

_DRAWS = 8  # Of a policy's actions: a budget of time.
_WIDEST = 64
# An outcome that was never seen is taken to lie so many standard deviations from the fit.
_UNSEEN_SIZE = 2


def _sample(table: Table, width: int, seed: int) -> tuple[np.ndarray, Columns, np.ndarray]:
    """Some rows in random order, their covariates, and their folds."""
    limit = support.affordable_rows(width, bool(table.labels))
    rows = np.random.default_rng(seed).permutation(len(table))[:limit]
    inputs = [column[rows] for column in table.inputs()]
    images = [few_columns(x.reshape(len(x), -1), _WIDEST) for x in inputs if x.ndim > 1]
    columns = [x if is_category(x) else x.astype(float) for x in inputs if x.ndim == 1] + images
    return rows, columns, support.folds_of(table.groups, seed)[rows]


def _states(table: Table, rows: np.ndarray) -> pd.DataFrame:
    columns = [column for column in table["covariates"] if column.kind != "image"]
    columns = [column for column in columns if not column.flags]
    frame = table.frame.iloc[rows][[column.name for column in columns]]
    return frame.astype({column.name: object for column in columns if column.levels})


def _size(table: Table) -> float:
    return _UNSEEN_SIZE * float(table.outcomes.std())


def check_policy(table: Table, policy: TablePolicy, seed: int) -> Findings:
    """Checks the actions of a bandit's policy."""
    rng, actions = np.random.default_rng(seed), table.actions
    rows, columns, fold = _sample(table, len(table.labels) or actions.shape[1], seed)
    mass, names = Units.of(table).row_weights[rows], (*table.labels, OTHER)
    mass, scale = mass / mass.sum(), 1 if table.labels else actions.std(0).clip(1e-12)
    chosen = policy.chances(rows, rng, _DRAWS) if table.labels else policy.sample(rows, rng) / scale
    taken, choices = (
        actions[rows] if table.labels else actions[rows] / scale,
        (columns, chosen, fold),
    )
    here = support.Choices(*choices)
    lacking = support.lacking_support(here, taken, here, mass, len(rows) / len(table))
    if table.labels:
        lacking |= np.bincount(actions, minlength=len(names)) == 0
    thin = (chosen * lacking).sum(1) if table.labels else np.asarray(lacking.any(1))

    def places() -> list[dict[str, Any]]:
        if table.labels:
            return log_next.where_to_log(
                _states(table, rows), mass[:, None] * chosen, lacking, names
            )
        return log_next.where_to_log_amounts(_states(table, rows), mass, thin, chosen * scale)

    code, what = "no_support" if table.propensity else "no_overlap", "the policy's choices are"
    found = support.check_support(code, float(mass @ thin), _size(table), f"{what} actions", places)
    if table.masks is not None:
        every = chunks(np.arange(len(table)))
        chances = np.vstack([policy.chances(some, rng)[:, :-1].astype("f4") for some in every])
        found += support.check_masks(table.masks, chances, lambda x: _states(table, x), names)
    if isinstance(policy.source, str):
        outcomes = np.nan_to_num(table.outcome.values[rows], nan=table.outcomes.mean())
        found += check_leak(policy.name, columns, taken, outcomes, chosen)
        if matched := policy.column_actions():
            found.measured["policy_columns"] = matched
            found += Findings.of(() if table.heads else check_match(matched))
    return found


def check_arms(table: Table, treated: int | None, seed: int) -> tuple[Findings, float]:
    """Checks each arm on the rows that the effect is about. Also gives the share that lacks any."""
    rows, columns, fold = _sample(table, len(table.labels), seed)
    got, arms = table.actions[rows], np.arange(len(table.labels))
    population = np.ones(len(rows)) if treated is None else 1.0 * (got == treated)
    mass = Units.of(table).row_weights[rows] * population
    if not mass.any():
        return Findings(), 0.0
    here, mass = (
        support.Choices(columns, np.tile(1.0 * (arms != treated), (len(rows), 1)), fold),
        mass / mass.sum(),
    )
    lacking = support.lacking_support(here, got, here, mass, len(rows) / len(table), apart=True)

    def places() -> list[dict[str, Any]]:
        steps = mass[:, None] * here.actions
        return log_next.where_to_log(_states(table, rows), steps, lacking, table.labels)

    what = f"the rows would need a value of `{table['treatment'][0].name}`"
    found = support.check_support(
        "no_overlap", float(np.max(mass @ lacking)), _size(table), what, places
    )
    return found, float(mass @ lacking.any(1))
