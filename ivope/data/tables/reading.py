"""Reads a source into a `Table` for each outcome."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ivope.data import heads, masks
from ivope.data.logs import propensities
from ivope.data.tables.cells import first_row
from ivope.data.tables.codes import check_numbers
from ivope.data.tables.columns import Column, places_of
from ivope.data.tables.gaps import with_gaps_filled
from ivope.data.tables.matching import match_actions
from ivope.data.tables.roles import expand, name_roles, read_roles
from ivope.data.tables.rows import complete_rows, informative_rows
from ivope.data.tables.table import MODELLED, Table, of_rows, row_counts
from ivope.errors import InputError, Notice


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
    logged, stands_for, tables = given.pop("propensity_column", ()), row_counts(given), []
    numbers = [c.name for role in MODELLED for c in given.get(role, ()) if c.kind == "number"]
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
        table = of_rows(data.frame, own, rows, decisions)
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


def _propensity(column: Column, table: Table) -> Column:
    name, where = column.name, partial(first_row, table.frame)
    values = propensities.from_column(column.values, name)
    return Column(name, propensities.check_propensities(values, name, bool(table.labels), where))


def _context(table: Table, names: Sequence[str]) -> tuple[Column, ...]:
    """The columns that policies read. Refuses one that would leave their value unidentified."""
    columns = {c.name: (role, c) for role in MODELLED for c in table.given.get(role, ())}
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
