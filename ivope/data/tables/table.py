"""An analyst's table, with its columns sorted by role and its rows grouped into units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
import pandas as pd

from ivope.core.absorbing import Absorber
from ivope.data import heads, masks
from ivope.data.heads import Levels
from ivope.data.logs import propensities
from ivope.data.names import flag
from ivope.data.tables.cells import first_row
from ivope.data.tables.codes import check_numbers
from ivope.data.tables.columns import MAX_LEVELS, ByRole, Column, label, places_of, similar_labels
from ivope.data.tables.copies import check_copies
from ivope.data.tables.gaps import with_gaps_filled
from ivope.data.tables.matching import match_actions
from ivope.data.tables.redundancy import Redundant, prune
from ivope.data.tables.roles import DESIGN_ROLES, expand, name_roles, read_roles
from ivope.data.tables.rows import MIN_ROWS, check_recorded, complete_rows, informative_rows
from ivope.data.tables.segments import segment_masks
from ivope.errors import InputError, Notice

__all__ = ["MIN_ROWS", "Design", "Table", "flag", "read_tables"]

Design = Literal["instruments", "proxies", "mediators", "covariates"]

MAX_TERMS = 3000  # These two are bounds on time and memory.
MAX_ABSORBED_NUMBERS = 200_000_000
_FEW_ARMS = 8  # A convention: few trials have more.
_MODELLED = ("treatment", "covariates", *DESIGN_ROLES)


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
        left = _stands_for(self.given)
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
        own, cut = _of_rows(self.frame, self.given, rows, self.decisions, self.by), self.only(rows)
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
        rows, clusters = round(_stands_for(self.given).sum()), len(self.unit_ids)
        named = {role: [c.name for c in self[role] if not c.flags] for role in self.roles}
        facts: dict[str, Any] = {"rows": rows}
        if self.decisions:
            facts |= {"actions": len(self.labels)} if self.labels else {}
        else:
            facts["dropped_rows"] = self.dropped
        empty = {"missing_outcomes": [~self.seen]}
        empty["missing_cells"] = [gap.values for gap in self.given.get("gaps", ())]
        counted = {k: round(np.sum(x @ _stands_for(self.given))) for k, x in empty.items() if x}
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


def read_tables(
    source: Any,
    specs: Mapping[str, Any],
    categorical: str | Sequence[str] | None = None,
    options: Mapping[str, Any] | None = None,
    *,
    decisions: bool = False,
    action_type: str | None = None,
    incomplete: bool = False,
) -> list[Table]:
    """Reads the columns that each role names, or takes its array. Gives a table for each outcome.

    Args:
        source: What `read_frame` takes, or None if every role is an array.
        specs: Names, globs or arrays for `outcome`, `treatment`, `covariates`, `instruments`,
            `treatment_proxies`, `outcome_proxies`, `mediators`, `context`, `propensity_column`,
            `cluster`, `weights`, `counts`, `absorb` and `by`.
        categorical: Columns to read as categories, though they look like numbers.
        options: How to read a CSV file.
        decisions: Whether this is a bandit without proxies, which loses no row to a missing value.
        action_type: For such a table, "discrete" or "continuous", if its values would mislead.
        incomplete: Whether to keep the rows that lack a covariate and, where weights can make up
            for it, those that lack the outcome.

    Raises:
        InputError: If a role is missing or misplaced, or the values can't identify an answer.
    """
    data, names = name_roles(source, specs, options or {}, decisions, categorical)
    counts = {"counts": (expand(data, names["counts"][0]),)} if "counts" in names else {}
    categories = data.resolve(categorical or (), "--categorical")
    given = read_roles(data, names, categories, decisions, action_type) | counts
    by = next((column.name for column in given.pop("by", ())), None)
    legal, parts = given.pop("mask_columns", ()), given.pop("heads", ())
    logged, stands_for, tables = given.pop("propensity_column", ()), _stands_for(given), []
    numbers = [c.name for role in _MODELLED for c in given.get(role, ()) if c.kind == "number"]
    padded = check_numbers(data.frame, numbers)
    given = with_gaps_filled(given) if incomplete else given
    images = any(column.kind == "image" for columns in given.values() for column in columns)
    weighable = incomplete and not (images or given.keys() & {"absorb", "mediators"})
    for outcome in given["outcome"]:
        own = given | {"outcome": (outcome,)}
        needed = own | {"outcome": ()} if weighable else own
        everything = np.arange(len(data.frame)), list[Notice]()
        complete, notices = everything if decisions else complete_rows(needed, stands_for)
        rows, idle = informative_rows(data.frame, own, complete)
        table = _of_rows(data.frame, own, rows, decisions)
        checked = tuple(_propensity(column.take(rows), table) for column in logged)
        table = replace(
            table,
            given=table.given | {"propensity_column": checked},
            propensity=checked[0] if checked else None,
            context=_context(table, names["context"])
            if "context" in names
            else table["covariates"],
            dropped=round(stands_for.sum() - stands_for[complete].sum()),
            notices=(*padded, *notices, *idle, *table.notices),
            by=by,
            heads=tuple(part.levels for part in parts),
        )
        table = _with_masks(table, [c.take(rows) for c in legal]) if legal else table
        table.segments()  # Refuses too many.
        tables.append(table)
    return tables


def _with_masks(table: Table, columns: Sequence[Column]) -> Table:
    names, sizes = [column.name for column in columns], tuple(map(len, table.heads))
    flags, where = np.column_stack([c.values for c in columns]), partial(first_row, table.frame)
    try:
        if not table.labels:
            masks.checked(flags, table.actions, (), where)
        if table.heads:
            places = places_of(table.labels, heads.joint_names(table.heads))
        else:
            places = np.argsort(match_actions(names, table.labels))[: len(table.labels)]
        legal = masks.checked(flags, places[table.actions], sizes, where)
    except InputError as error:
        return replace(table, notices=(*table.notices, masks.ignored(error, names)))
    return replace(table, masks=legal[:, places])


def _stands_for(given: ByRole) -> np.ndarray:
    rows = len(given["outcome"][0].values)
    return given["counts"][0].values if "counts" in given else np.ones(rows)


def _of_rows(
    frame: pd.DataFrame, given: ByRole, rows: np.ndarray, decisions: bool, by: str | None = None
) -> Table:
    """Checks and prunes some rows. The column `by` goes unremarked if it is constant in them."""
    given = {role: tuple(c.only(rows) for c in columns) for role, columns in given.items()}
    groups = given["cluster"][0].values if "cluster" in given else np.arange(len(rows))
    if groups.max() < 1:
        raise InputError("--cluster has one value, so there is one cluster. Name another column.")
    (outcome,), absorbed = given["outcome"], given.get("absorb", ())
    roles = {role: columns for role, columns in given.items() if role in _MODELLED}
    categories = [column for role in (*roles.values(), absorbed) for column in role]
    redundant: Redundant = ()
    notices: list[Notice] = []
    check_recorded(outcome, () if decisions else roles["treatment"])
    if not decisions:
        roles, redundant = _without_constant(roles, by)
        _check_values(outcome, roles, sum(len(c.levels) - 1 for c in absorbed))
        absorber = Absorber([c.values for c in absorbed], None) if absorbed else None
        roles, pruned, notices = prune(roles, absorber)
        redundant += pruned
        notices += check_copies(roles, absorber)
        notices += [_as_dose(c) for c in roles["treatment"] if _may_be_arms(c)]
        notices += [_gathered(c) for role in roles.values() for c in role if c.pixels]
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
    left = _stands_for(given)
    if "weights" not in given and (left == 1).all():
        return None
    column = given["weights"][0] if "weights" in given else given["counts"][0]
    values = column.values * left if "weights" in given else left
    return replace(column, values=values / values.mean())


def _propensity(column: Column, table: Table) -> Column:
    name, where = column.name, partial(first_row, table.frame)
    values = propensities.from_column(column.values, name)
    return Column(name, propensities.check_propensities(values, name, bool(table.labels), where))


def _context(table: Table, names: Sequence[str]) -> tuple[Column, ...]:
    """The columns that policies read. Refuses one that would leave their value unidentified."""
    columns = {c.name: (role, c) for role in _MODELLED for c in table.given.get(role, ())}
    columns |= {c.pixels[0]: (role, c) for role, c in columns.values() if c.pixels}
    pixels = {name for _, column in columns.values() for name in column.pixels[1:]}
    names = [name for name in names if name not in pixels]
    for name in names:
        if name == table.outcome.name:
            why = "is the outcome, which isn't known before acting. Leave it out"
        elif name not in columns:
            why = (
                "has no role, so it may affect the outcome in ways that the fit doesn't see. Add "
                "it to --covariates, or to --treatment-proxies if it reaches the outcome only "
                "through the treatment and the hidden cause"
            )
        elif columns[name][0] == "outcome_proxies":
            why = (
                "is an outcome proxy. The method needs the action to be independent of the outcome "
                "proxies given the hidden cause, and a policy that reads one breaks that. Leave it "
                "out"
            )
        else:
            continue
        raise InputError(f"The value would be unidentified: the context column `{name}` {why}.")
    return tuple(columns[name][1] for name in names)


def _check_values(outcome: Column, roles: ByRole, effects: int) -> None:
    rows = len(outcome.values)
    for role, columns in {"outcome": (outcome.take(~outcome.missing()),), **roles}.items():
        for column in columns:
            if role != "covariates" and not np.ptp(column.values, axis=0).any():
                raise InputError(
                    f"Column `{column.name}` ({flag(role)}) is constant in the {rows:,} complete "
                    "rows, so it can show nothing. Name a column that varies."
                )
            if len(column.levels) > min(MAX_LEVELS, max(rows // 2, 2)):
                raise InputError(
                    f"Column `{column.name}` has {len(column.levels):,} different labels in "
                    f"{rows:,} rows, such as {column.levels[0][:40]!r}. A category may have "
                    f"{MAX_LEVELS:,}, and one for every two rows. If it is an identifier, leave "
                    "it out or give it as --cluster or --absorb; if it is a date, turn it into a "
                    "number."
                )
    terms = sum(len(column.terms) for columns in roles.values() for column in columns)
    if effects and terms + effects > rows - 3:
        raise InputError(
            f"{effects + 1:,} fixed effects and {terms:,} other terms are too many for {rows:,} "
            "rows. Absorb fewer columns."
        )
    if effects and terms * rows > MAX_ABSORBED_NUMBERS:
        raise InputError(
            f"With --absorb, {terms:,} terms in {rows:,} rows are past the limit of "
            f"{MAX_ABSORBED_NUMBERS:,} numbers. Absorb the categories among the covariates too."
        )
    if terms > min(MAX_TERMS, rows - 3):
        raise InputError(
            f"The columns make {terms:,} terms, counting a dummy for each label, which is too many "
            f"for {rows:,} rows or past the limit of {MAX_TERMS:,}. Use fewer columns, and give "
            "images as arrays of shape (n, height, width)."
        )


def _may_be_arms(column: Column) -> bool:
    """Whether a treatment's values are as arms are numbered: a few in a row, from 0 or 1."""
    values = np.unique(column.values) if column.kind == "number" else np.empty(0)
    return (
        2 < len(values) <= _FEW_ARMS and values[0] in (0, 1) and bool((np.diff(values) == 1).all())
    )


def _as_dose(column: Column) -> Notice:
    message = (
        f"`{column.name}` takes the whole numbers {column.values.min():g} to "
        f"{column.values.max():g}, and was read as a dose, whose average effect is per unit. If "
        "they are the labels of arms, list it under --categorical."
    )
    return Notice("read_as_dose", message)


def _gathered(image: Column) -> Notice:
    side = image.values.shape[1]
    message = (
        f"The {side**2:,} columns {image.name} were read as a {side}×{side} image, row by row."
    )
    return Notice("read_as_image", message)
