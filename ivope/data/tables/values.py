"""Checks that the values in a table's columns can show an effect."""

import numpy as np

from ivope.data.names import flag
from ivope.data.tables.columns import MAX_LEVELS, ByRole, Column
from ivope.errors import InputError, Notice

MAX_TERMS = 3000  # These two are bounds on time and memory.
MAX_ABSORBED_NUMBERS = 200_000_000
_FEW_ARMS = 8  # A convention: few trials have more.


def check_values(outcome: Column, roles: ByRole, effects: int) -> None:
    """Refuses constant columns, and more terms or fixed effects than the rows can bear."""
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


def reading_notices(roles: ByRole) -> list[Notice]:
    """Names the columns that were read in one of two possible ways."""
    doses = [_as_dose(c) for c in roles["treatment"] if _may_be_arms(c)]
    return doses + [_gathered(c) for role in roles.values() for c in role if c.pixels]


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
