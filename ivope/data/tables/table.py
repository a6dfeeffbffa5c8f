"""An analyst's table, with its columns sorted by role and its rows grouped into units."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from ivope.core.absorbing import Absorber
from ivope.data.heads import Levels
from ivope.data.tables.columns import ByRole, Column, label, places_of, similar_labels
from ivope.data.tables.copies import check_copies
from ivope.data.tables.redundancy import Redundant, prune
from ivope.data.tables.roles import DESIGN_ROLES
from ivope.data.tables.rows import MIN_ROWS, check_recorded, informative_rows
from ivope.data.tables.segments import segment_masks
from ivope.data.tables.values import check_values, reading_notices
from ivope.errors import InputError, Notice

Design = Literal["instruments", "proxies", "mediators", "covariates"]
MODELLED = ("treatment", "covariates", *DESIGN_ROLES)


@dataclass(frozen=True, eq=False)
class Table:
    """The rows that are used, by role.

    Attributes:
        frame: Those rows of the source, with all its columns, which may hold policies.
        given: The columns of every role in those rows, as they were read. Under `counts` is how
            many rows each stands for.
        outcome: The outcome's column. It is NaN in any row that was kept without one.
        roles: The columns of `treatment`, `covariates` and the roles that identify an effect,
            without redundant ones.
        groups: Each row's independent unit, numbered from 0: its cluster, or else itself.
        unit_ids: Each unit's number in the table that this one was cut from.
        labels: The names of the treatment's arms, in sorted order. Empty if it has none.
        decisions: Whether this is a bandit without proxies. Then no column is left out, the
            covariates include the context, and a missing one is a value of its own.
        context: What policies read.
        redundant: For each column left out, its role, itself, and the columns that determine it.
        dropped: How many rows had a missing value.
        notices: What was left out, or looks amiss.
        weights: Sampling weights times the rows that each stands for, scaled to a mean of 1.
        absorbed: The categories whose fixed effects are taken out.
        propensity: The behaviour policy's probability, or density, of each row's treatment.
        by: The column that tells segments apart.
        heads: The choices of each of the columns that a bandit's treatment was joined from.
        masks: Flags the `labels` that were legal in each row, if that was logged.
    """

    frame: pd.DataFrame
    given: ByRole
    outcome: Column
    roles: ByRole
    groups: np.ndarray
    unit_ids: np.ndarray
    labels: tuple[str, ...] = ()
    decisions: bool = False
    context: tuple[Column, ...] = ()
    redundant: Redundant = ()
    dropped: int = 0
    notices: tuple[Notice, ...] = ()
    weights: Column | None = None
    absorbed: tuple[Column, ...] = ()
    propensity: Column | None = None
    by: str | None = None
    heads: Levels = ()
    masks: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.groups)

    def __getitem__(self, role: str) -> tuple[Column, ...]:
        return self.context if role == "context" else self.roles.get(role, ())

    @property
    def names(self) -> tuple[str, ...]:
        """Every column of the source, used or not."""
        return tuple(self.frame.columns)

    @property
    def design(self) -> Design:
        """What identifies the effect."""
        if self["outcome_proxies"]:
            return "proxies"
        if self["instruments"]:
            return "instruments"
        return "mediators" if self["mediators"] else "covariates"

    @cached_property
    def seen(self) -> np.ndarray:
        """Flags the rows that have an outcome."""
        return ~self.outcome.missing()

    @property
    def outcomes(self) -> np.ndarray:
        """The outcomes of those rows."""
        return np.asarray(self.outcome.values[self.seen])

    def with_outcomes(self) -> "Table":
        """Those rows alone."""
        return self if self.seen.all() else self.only(np.flatnonzero(self.seen))

    @property
    def has_images(self) -> bool:
        return any(column.kind == "image" for role in self.roles.values() for column in role)

    def has_two_levels(self, role: str) -> bool:
        """Whether a role is one column, which takes two values."""
        columns = [column for column in self[role] if column.kind != "image"]
        return len(self[role]) == len(columns) == 1 and len(np.unique(columns[0].values)) == 2

    @cached_property
    def actions(self) -> np.ndarray:
        """Each row's place in `labels` or, without any, its amounts, of shape (n, parts)."""
        parts = [column.values for column in self["treatment"]]
        if not self.labels:
            return np.column_stack(parts)
        return parts[0] if self["treatment"][0].levels else places_of(parts[0], self.labels)

    @property
    def copies(self) -> np.ndarray | None:
        """How many equal units each stands for, unless all are 1. Copies stay in their cluster."""
        left = row_counts(self.given)
        return None if "cluster" in self.given or (left == 1).all() else left

    def inputs(self) -> list[np.ndarray]:
        """The covariates as codes and numbers, with a flag beside each number that has gaps."""
        found = []
        for column in self["covariates"]:
            missing = column.missing()
            if column.levels or not missing.any():
                found.append(column.values)
            elif not missing.all():
                found += [np.nan_to_num(column.values, nan=np.nanmean(column.values)), missing]
        return found

    def segments(self) -> dict[str, np.ndarray]:
        """A mask of the rows with each label of `by`. Empty if there is no such column."""
        return segment_masks(self.frame, self.by)[1] if self.by else {}

    def only(self, rows: np.ndarray) -> "Table":
        """The same columns, with the same levels, on some of the rows."""

        def some(columns: Sequence[Column]) -> tuple[Column, ...]:
            return tuple(column.take(rows) for column in columns)

        unit_ids, groups = np.unique(self.groups[rows], return_inverse=True)
        return replace(
            self,
            frame=self.frame.iloc[rows],
            given={role: some(columns) for role, columns in self.given.items()},
            outcome=self.outcome.take(rows),
            roles={role: some(columns) for role, columns in self.roles.items()},
            groups=groups,
            unit_ids=unit_ids,
            context=some(self.context),
            redundant=tuple((role, c.take(rows), why) for role, c, why in self.redundant),
            weights=self.weights and self.weights.take(rows),
            absorbed=some(self.absorbed),
            propensity=self.propensity and self.propensity.take(rows),
            masks=None if self.masks is None else self.masks[rows],
        )

    def within(self, mask: np.ndarray) -> "Table":
        """A segment as if it had been read alone, but with this table's arms and context.

        Its notices are those that this table doesn't have.

        Raises:
            InputError: If the segment can't be analysed.
        """
        rows = np.flatnonzero(mask)
        if len(rows) < MIN_ROWS:
            raise InputError(
                f"The segment has {len(rows)} rows, and at least {MIN_ROWS} are needed. Join it "
                "with another."
            )
        rows, idle = informative_rows(self.frame, self.given, rows)
        for column in self["treatment"] if not self.decisions else ():
            codes = np.arange(len(column.levels))
            for code in codes[~np.isin(codes, column.values[rows])] if column.levels else ():
                raise InputError(
                    f"No row of the segment has `{column.name}` = {column.levels[code]}, so it "
                    "can't show that effect. Join it with another."
                )
        own, cut = of_rows(self.frame, self.given, rows, self.decisions, self.by), self.only(rows)
        return replace(
            own,
            roles=own.roles | {"treatment": cut["treatment"]},
            unit_ids=cut.unit_ids,
            labels=self.labels,
            context=cut.context,
            notices=(*idle, *(notice for notice in own.notices if notice not in self.notices)),
            by=self.by,
            heads=self.heads,
            masks=cut.masks,
        )

    def facts(self) -> dict[str, Any]:
        """What was read, as JSON can hold it."""
        rows, clusters = round(row_counts(self.given).sum()), len(self.unit_ids)
        named = {role: [c.name for c in self[role] if not c.flags] for role in self.roles}
        facts: dict[str, Any] = {"rows": rows}
        if self.decisions:
            facts |= {"actions": len(self.labels)} if self.labels else {}
        else:
            facts["dropped_rows"] = self.dropped
        empty = {"missing_outcomes": [~self.seen]}
        empty["missing_cells"] = [gap.values for gap in self.given.get("gaps", ())]
        counted = {k: round(np.sum(x @ row_counts(self.given))) for k, x in empty.items() if x}
        facts |= {name: count for name, count in counted.items() if count}
        facts |= {"clusters": clusters} if "cluster" in self.given and clusters < rows else {}
        facts["outcome"] = self.outcome.name
        facts |= {role: names for role, names in named.items() if names or self.decisions}
        facts |= {role: c.name for role in ("weights", "counts") for c in self.given.get(role, ())}
        if self.decisions:
            return facts | {"propensity": self.propensity and self.propensity.name}
        if self.absorbed:
            facts["absorbed"] = {column.name: len(column.levels) for column in self.absorbed}
        return facts | {"dropped_columns": [column.name for _, column, _ in self.redundant]}


def row_counts(given: ByRole) -> np.ndarray:
    """How many rows each stands for."""
    rows = len(given["outcome"][0].values)
    return given["counts"][0].values if "counts" in given else np.ones(rows)


def of_rows(
    frame: pd.DataFrame, given: ByRole, rows: np.ndarray, decisions: bool, by: str | None = None
) -> Table:
    """Checks and prunes some rows. The column `by` goes unremarked if it is constant in them."""
    given = {role: tuple(c.only(rows) for c in columns) for role, columns in given.items()}
    groups = given["cluster"][0].values if "cluster" in given else np.arange(len(rows))
    if groups.max() < 1:
        raise InputError("--cluster has one value, so there is one cluster. Name another column.")
    (outcome,), absorbed = given["outcome"], given.get("absorb", ())
    roles = {role: columns for role, columns in given.items() if role in MODELLED}
    categories = [column for role in (*roles.values(), absorbed) for column in role]
    redundant: Redundant = ()
    notices: list[Notice] = []
    check_recorded(outcome, () if decisions else roles["treatment"])
    if not decisions:
        roles, redundant = _without_constant(roles, by)
        check_values(outcome, roles, sum(len(c.levels) - 1 for c in absorbed))
        absorber = Absorber([c.values for c in absorbed], None) if absorbed else None
        roles, pruned, notices = prune(roles, absorber)
        redundant += pruned
        notices += check_copies(roles, absorber)
        notices += reading_notices(roles)
    notices += [notice for c in categories for notice in similar_labels(c.name, c.levels)]
    return Table(
        frame=frame if len(rows) == len(frame) else frame.iloc[rows],
        given=given,
        outcome=outcome,
        roles=roles,
        groups=groups,
        unit_ids=np.arange(groups.max() + 1),
        labels=_labels(roles["treatment"], decisions),
        decisions=decisions,
        redundant=redundant,
        notices=tuple(notices),
        weights=_weights(given),
        absorbed=absorbed,
        propensity=next(iter(given.get("propensity_column", ())), None),
    )


def _without_constant(roles: ByRole, name: str | None) -> tuple[ByRole, Redundant]:
    """Leaves a column out if it is constant, unless it is all that identifies the effect."""
    for role, columns in roles.items():
        for column in columns if role == "covariates" or len(columns) > 1 else ():
            if column.name == name and not np.ptp(column.values):
                others = tuple(other for other in columns if other is not column)
                return roles | {role: others}, ((role, column, ()),)
    return roles, ()


def _labels(treatment: Sequence[Column], decisions: bool) -> tuple[str, ...]:
    first = treatment[0]
    if len(treatment) == 1 and first.kind == "number" and not decisions:
        values = np.unique(first.values)
        return tuple(map(label, values)) if len(values) == 2 else ()
    return first.levels if len(treatment) == 1 else ()


def _weights(given: ByRole) -> Column | None:
    left = row_counts(given)
    if "weights" not in given and (left == 1).all():
        return None
    column = given["weights"][0] if "weights" in given else given["counts"][0]
    values = column.values * left if "weights" in given else left
    return replace(column, values=values / values.mean())
