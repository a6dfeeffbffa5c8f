"""A bandit's table without proxies: a context, an action and an outcome in each row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ivope.data import limits
from ivope.data.logs import propensities
from ivope.data.tables import cells
from ivope.data.tables.columns import Column, Source, is_names, named_arrays, similar_labels
from ivope.data.tables.table import MIN_ROWS, flag
from ivope.errors import InputError, Notice

_SINGLE = ("outcome", "cluster", "propensity_column")
_MOST_AMOUNTS = 50  # Fractions that take so few values, such as discounts, are choices.


@dataclass(frozen=True, eq=False)
class Decisions:
    """Logged decisions. No row is left out: a missing covariate is a value of its own.

    Attributes:
        frame: The whole table, which may hold policies as columns.
        outcome: The outcome's column.
        treatment: One category if the actions are discrete, or else a number for each part.
        covariates: What the models read, which includes the context.
        context: What the policies read.
        groups: Each row's cluster, numbered from 0.
        propensity: The logger's probability, or density, of each row's action, if it was logged.
    """

    frame: pd.DataFrame
    outcome: Column
    treatment: tuple[Column, ...]
    covariates: tuple[Column, ...]
    context: tuple[Column, ...]
    groups: np.ndarray
    propensity: Column | None

    def __len__(self) -> int:
        return len(self.groups)

    @property
    def labels(self) -> tuple[str, ...]:
        """The names of the discrete actions, in sorted order. Empty if they are continuous."""
        return self.treatment[0].levels

    @property
    def actions(self) -> np.ndarray:
        """Places in `labels`, or amounts of shape (n, parts)."""
        parts = [column.values for column in self.treatment]
        return parts[0] if self.labels else np.column_stack(parts)

    def notices(self) -> list[Notice]:
        """What looks amiss in the labels."""
        columns = (*self.treatment, *self.covariates)
        return [notice for c in columns for notice in similar_labels(c.name, c.levels)]

    def inputs(self) -> list[np.ndarray]:
        """The covariates as codes and numbers, with a flag beside each number that has gaps."""
        found = []
        for column in self.covariates:
            missing = column.missing()
            if column.levels or not missing.any():
                found.append(column.values)
            elif not missing.all():
                found += [np.nan_to_num(column.values, nan=np.nanmean(column.values)), missing]
        return found

    def facts(self) -> dict[str, Any]:
        """What was read, as JSON can hold it."""
        clusters = int(self.groups.max()) + 1
        return {
            "rows": len(self),
            **({"actions": len(self.labels)} if self.labels else {}),
            **({"clusters": clusters} if clusters < len(self) else {}),
            "outcome": self.outcome.name,
            "treatment": [column.name for column in self.treatment],
            "covariates": [column.name for column in self.covariates],
            "propensity": self.propensity.name if self.propensity else None,
        }


def read_decisions(
    source: Any,
    specs: Mapping[str, Any],
    categorical: str | Sequence[str] | None,
    action_type: str | None,
    options: Mapping[str, Any],
) -> Decisions:
    """Reads the columns that each role names, or takes the role's own array.

    Raises:
        InputError: If a role is missing or misplaced, or a row lacks its action, outcome, cluster
            or propensity.
    """
    specs = {
        role: spec
        for role, spec in specs.items()
        if spec is not None and not (is_names(spec) and len(spec) == 0)
    }
    arrays = {r: named_arrays(spec, r) for r, spec in specs.items() if not is_names(spec)}
    if source is None and len(arrays) < len(specs):
        raise InputError("Columns are named, but there is no table. Give one, or give arrays.")
    data = Source(source, {k: v for named in arrays.values() for k, v in named.items()}, options)
    names = _names(data, specs | {role: list(named) for role, named in arrays.items()})
    if len(data.frame) < MIN_ROWS:
        raise InputError(f"The table has {len(data.frame)} rows. Give at least {MIN_ROWS}.")
    categories = data.resolve(categorical or (), "--categorical")
    treatment = _treatment(data, names["treatment"], categories, action_type)
    seen = list(dict.fromkeys(names["covariates"] + names["context"]))
    covariates = dict(zip(seen, data.columns(seen, categories), strict=True))
    groups = np.arange(len(data.frame))
    for name in names["cluster"]:
        groups = _whole(data, data.column(name, True)).values
        if groups.max() < 1:
            raise InputError("--cluster has one value, so there is one cluster. Name another.")
    logged = [_propensity(data, n, bool(treatment[0].levels)) for n in names["propensity_column"]]
    return Decisions(
        data.frame,
        _whole(data, Column(names["outcome"][0], data.numbers(names["outcome"])[:, 0])),
        treatment,
        tuple(covariates.values()),
        tuple(covariates[name] for name in names["context"] or names["covariates"]),
        groups,
        logged[0] if logged else None,
    )


def _names(data: Source, specs: dict[str, Any]) -> dict[str, list[str]]:
    """The columns of every role. Propensities under a usual name need no flag."""
    by_case = {name.lower(): name for name in data.frame.columns}
    usual = [by_case[name] for name in propensities.NAMES if name in by_case]
    if specs.get("propensity_column") == propensities.NONE:
        specs, usual = specs | {"propensity_column": ()}, []
    roles = (*_SINGLE, "treatment", "covariates", "context")
    names = {role: data.resolve(specs.get(role, ()), flag(role)) for role in roles}
    if "propensity_column" not in specs:
        given = {name for role in ("outcome", "treatment") for name in names[role]}
        names["propensity_column"] = [name for name in usual if name not in given][:1]
    for role in ("outcome", "treatment"):
        if not names[role]:
            raise InputError(f"No {role} was given. Name it with {flag(role)}.")
    for role in _SINGLE:
        if len(names[role]) > 1:
            listed = ", ".join(names[role][:8])
            raise InputError(f"{flag(role)} names several columns ({listed}). Give exactly one.")
    owners: dict[str, str] = {}
    for role in ("outcome", "treatment", "propensity_column", "covariates", "context"):
        for name in names[role]:
            if owners.setdefault(name, role) not in (role, "covariates"):
                raise InputError(
                    f"Column `{name}` has two roles, {flag(owners[name])} and {flag(role)}. "
                    "Without proxies, the context holds only what was known before the action. "
                    "Keep it in one role; if a glob caught it, narrow the glob."
                )
    return names


def _whole(data: Source, column: Column) -> Column:
    missing = column.missing()
    if missing.any():
        raise InputError(
            f"Column `{column.name}` is empty in {missing.sum():,} row(s), first in "
            f"{cells.where(data.frame, int(missing.argmax()))}. Fill them in, or remove them."
        )
    return column


def _propensity(data: Source, name: str, discrete: bool) -> Column:
    def where(flagged: np.ndarray) -> str:
        return cells.where(data.frame, int(flagged.argmax()))

    values = cells.numeric_column(data.frame, name, allow_missing=True)
    values = propensities.from_column(values, name)
    return Column(name, propensities.check_propensities(values, name, discrete, where))


def _are_choices(values: np.ndarray) -> bool:
    distinct = np.unique(values)
    return not (distinct % 1).any() or len(distinct) <= min(_MOST_AMOUNTS, len(values) // 5)


def _treatment(
    data: Source, names: Sequence[str], categories: Sequence[str], action_type: str | None
) -> tuple[Column, ...]:
    if action_type not in (None, "discrete", "continuous"):
        raise InputError(f"The action type is {action_type!r}. Give discrete or continuous.")
    if action_type == "continuous":
        return tuple(_whole(data, data.column(name, False)) for name in names)
    columns = tuple(_whole(data, column) for column in data.columns(names, categories))
    if any(column.kind == "image" for column in columns):
        raise InputError("The treatment holds images, which no propensity can weigh. Give proxies.")
    choices = [bool(c.levels or action_type) or _are_choices(c.values) for c in columns]
    if not all(choices) and not any(column.levels for column in columns):
        return columns
    if len(names) > 1:
        raise InputError(
            f"--treatment names {len(names)} columns of choices ({', '.join(names[:8])}). Join "
            "them into one for the whole action, or pass --action-type continuous for amounts."
        )
    column = data.column(names[0], True).only(np.arange(len(data.frame)))
    if len(column.levels) > limits.MAX_ACTIONS:
        raise InputError(
            f"Column `{column.name}` has {len(column.levels):,} actions, past the limit of "
            f"{limits.MAX_ACTIONS:,}. Group them, or pass --action-type continuous for amounts."
        )
    return (column,)
