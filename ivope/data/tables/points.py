"""The points at which a curve is wanted: the user's own, or a grid over the logged treatments."""

import difflib
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ivope.data import trees
from ivope.data.names import listed
from ivope.data.tables import cells, codes, frames
from ivope.data.tables.columns import Column, Source, places_of
from ivope.data.tables.table import Table
from ivope.errors import InputError, Notice

Points = dict[str, Column]  # Treatments and any covariates, coded as the table codes them.

MAX_POINTS = 200_000
GRID_POINTS = 25  # These two are conventions, for a curve that can be read.
_GRID_IMAGES = 16


def default_points(table: Table) -> Points:
    """Varies each treatment in turn, over the middle 95% of it, with the others at their usual."""
    columns = table["treatment"]
    if any(column.kind == "image" for column in columns):
        return {c.name: replace(c, values=c.values[:_GRID_IMAGES]) for c in columns}
    grids = [_grid(column) for column in columns]
    return {
        column.name: replace(
            column,
            values=np.concatenate(
                [grid if k == j else np.full(len(grid), usual) for j, (grid, _) in enumerate(grids)]
            ),
        )
        for k, (column, (_, usual)) in enumerate(zip(columns, grids, strict=True))
    }


def _grid(column: Column) -> tuple[np.ndarray, Any]:
    """The values to try, and the usual one."""
    distinct, counts = np.unique(column.values, return_counts=True)
    if column.levels or len(distinct) <= GRID_POINTS:
        return distinct, distinct[counts.argmax()]
    low, usual, high = np.quantile(column.values, [0.025, 0.5, 0.975])
    low, high = (low, high) if low < high else (distinct[0], distinct[-1])
    return np.linspace(low, high, GRID_POINTS), usual


def read_points(
    at: Any, table: Table, options: Mapping[str, Any] | None = None, role: str = "--at"
) -> tuple[Points, list[Notice]]:
    """Reads treatments, and any covariates, from a table, or treatments from an array or a line.

    Raises:
        InputError: If a treatment is absent, or a value is missing or unlike the table's.
    """
    treatments = table["treatment"]
    if isinstance(at, str) and not os.path.exists(at) and (items := _in_line(at, treatments)):
        at = items
    if isinstance(at, Mapping):
        at = _spread(at)
    elif not (isinstance(at, str | os.PathLike) or frames.is_table(at)):
        at = _as_treatments(at, treatments, role)
    options = {k: v for k, v in (options or {}).items() if k not in ("skip_rows", "sheet")}
    text = [c.name for c in (*treatments, *table["covariates"]) if codes.are_codes(c.levels)]
    source = Source(at, {}, options | {"text": text})
    if len(source.frame) > MAX_POINTS:
        raise InputError(f"{role} has {len(source.frame):,} rows. Give at most {MAX_POINTS:,}.")
    present = {name.casefold() for name in source.frame.columns}
    given = [column for column in table["covariates"] if column.name.casefold() in present]
    points, used = {}, set()
    for column in (*treatments, *given):
        names = source.resolve(column.pixels or [column.name], f"the treatment, in {role}")
        points[column.name] = _like(column, source, names, role)
        used.update(names)
    unused = [name for name in source.frame.columns if name not in used]
    return points, _check_unused(unused, points, table, role)


def read_like(source: Any, columns: Sequence[Column]) -> Points:
    """Reads some of a table's columns from other rows."""
    data = Source(_spread(source) if isinstance(source, Mapping) else source, {}, {})
    role = "the points"
    return {c.name: _like(c, data, data.resolve(c.pixels or [c.name], role), role) for c in columns}


def _in_line(text: str, treatments: Sequence[Column]) -> list[str] | list[float]:
    """The points in text such as "12,16" or "placebo,drug". A file's name holds none."""
    items = [item.strip() for item in text.split(",")]
    if len(treatments) == 1 and treatments[0].levels:
        return items if len(items) > 1 or items[0] in treatments[0].levels else []
    try:
        return [float(item) for item in items]
    except ValueError:
        return items if len(items) > 1 else []


def _spread(at: Mapping[str, Any]) -> dict[str, Any]:
    """Repeats each lone value for every point."""
    size = max((len(v) for v in at.values() if not np.isscalar(v) and v is not None), default=1)
    return {k: [v] * size if np.isscalar(v) or v is None else v for k, v in at.items()}


def _as_treatments(at: Any, treatments: Sequence[Column], role: str) -> dict[str, Any]:
    array = np.atleast_1d(trees.as_array(at, role))
    names = [name for column in treatments for name in column.pixels or [column.name]]
    if len(treatments) == 1 and treatments[0].pixels:
        array = array.reshape(len(array), -1)
    if len(names) == 1:
        return {names[0]: array}
    if np.atleast_2d(array).shape[1:] != (len(names),):
        raise InputError(
            f"{role} has shape {array.shape}, but the treatment has {len(names)} columns. Give "
            f"shape (points, {len(names)}), or a table that names them."
        )
    return dict(zip(names, np.atleast_2d(array).T, strict=True))


def _like(column: Column, source: Source, names: list[str], role: str) -> Column:
    """Reads a column of points as the table's own column was read."""
    if column.pixels:
        found = source.columns(names, squares=True)[0]
    else:
        found = source.column(names[0], bool(column.levels))
    if found.values.shape[1:] != column.values.shape[1:]:
        raise InputError(
            f"Each `{column.name}` in {role} has shape {found.values.shape[1:]}, but the table's "
            f"have {column.values.shape[1:]}. Make them equal."
        )
    if found.missing().any():
        raise InputError(
            f"In {role}, `{column.name}` is empty in "
            f"{cells.first_row(source.frame, found.missing())}. Fill it in; to average "
            "over a covariate, leave out its whole column."
        )
    if not column.levels:
        return replace(column, values=found.values)
    places = places_of(found.levels, column.levels).astype(np.int32)
    for level in np.array(found.levels, object)[places < 0][:1]:
        raise InputError(
            f"In {role}, `{column.name}` is {level[:60]!r}, which no complete row of the table "
            f"has. Choose from: {', '.join(column.levels[:20])}."
        )
    return replace(column, values=places[found.values])


def _check_unused(unused: list[str], points: Points, table: Table, role: str) -> list[Notice]:
    for _, column, causes in table.redundant:
        if column.name in unused and (absent := [name for name in causes if name not in points]):
            raise InputError(
                f"{role} sets `{column.name}`, which was left out because other columns determine "
                f"it. Set those too: {', '.join(absent)}."
            )
    averaged = [column.name for column in table["covariates"] if column.name not in points]
    for name in unused:
        if name not in table.names and (near := difflib.get_close_matches(name, averaged, 1, 0.75)):
            raise InputError(
                f"{role} has the column `{name}`, which the table lacks. Did you mean "
                f"`{near[0]}`? Rename or remove it."
            )
    ignored = [name for name in unused if all(name != c.name for _, c, _ in table.redundant)]
    message = (
        f"{role} has columns that are neither treatments nor covariates, and were ignored: "
        f"{listed(ignored, 8)}."
    )
    return [Notice("ignored_columns", message)] if ignored else []
