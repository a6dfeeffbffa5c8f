"""Covariates with empty cells, read so that no row is lost: being empty is a value of its own."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from ivope.data.tables.columns import ByRole, Column

EMPTY = "(empty)"  # The level that a category gains.


def with_gaps_filled(given: ByRole) -> ByRole:
    """A category gains a level. A number takes its mean, and a flag beside it marks those rows.

    The role `gaps` then holds the empty cells of each such column, under its name.
    """
    covariates, gaps, flags = [], [], dict[bytes, Column]()
    for column in given.get("covariates", ()):
        if column.kind == "image" or not (empty := column.missing()).any():
            covariates.append(column)
            continue
        gaps.append(Column(column.name, 1.0 * empty))
        if column.levels:
            codes = np.where(empty, len(column.levels), column.values).astype(np.int32)
            covariates.append(replace(column, values=codes, levels=(*column.levels, EMPTY)))
            continue
        usual = 0.0 if empty.all() else float(column.values[~empty].mean())
        covariates.append(replace(column, values=np.where(empty, usual, column.values)))
        # Columns that are empty together share a flag.
        flag = flags.get(empty.tobytes(), Column(f"{column.name} {EMPTY}", 1.0 * empty))
        flags[empty.tobytes()] = replace(flag, flags=(*flag.flags, column.name))
    if not gaps:
        return given
    return given | {"covariates": (*covariates, *flags.values()), "gaps": tuple(gaps)}


def unflagged(columns: Iterable[Column], points: Mapping[str, Column]) -> dict[str, Column]:
    """The flags, at 0, of the columns to which some points give a value."""
    zeros = np.zeros(len(next(iter(points.values())).values))
    return {c.name: replace(c, values=zeros) for c in columns if points.keys() & c.flags}
