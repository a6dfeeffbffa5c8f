"""Which rows of a table are used: the complete ones, less those that can tell nothing."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from ivope.data.counts import check_amounts
from ivope.data.tables.cells import first_row
from ivope.data.tables.columns import ByRole, Column, label
from ivope.errors import InputError, Notice

MIN_ROWS = 10  # A convention.


def complete_rows(given: ByRole, stands_for: np.ndarray) -> tuple[np.ndarray, list[Notice]]:
    """The rows without a missing value. Each is counted as the rows that it `stands_for`."""
    lacking, counts = np.zeros(len(stands_for), bool), {}
    for column in (column for columns in given.values() for column in columns):
        missing = column.missing()
        lacking |= missing
        counts[column.name] = round(stands_for[missing].sum())
    worst = sorted(filter(counts.__getitem__, counts), key=lambda name: -counts[name])[:5]
    where = ", ".join(f"`{name}` lacks {counts[name]:,}" for name in worst)
    complete, total = np.flatnonzero(~lacking), round(stands_for.sum())
    if len(complete) < MIN_ROWS:
        raise InputError(
            f"Only {len(complete)} of {len(lacking):,} rows are complete"
            f"{f' ({where})' if where else ''}, and at least {MIN_ROWS} are needed. Add rows, or "
            "leave out a column that is mostly empty."
        )
    message = (
        f"{stands_for[lacking].sum():,.0f} of {total:,} rows have a missing value and were left "
        f"out: {where}. The answer holds for rows like the complete ones."
    )
    return complete, [Notice("dropped_rows", message)] if worst else []


def check_recorded(outcome: Column, treatments: Sequence[Column]) -> None:
    """Refuses an outcome that is empty in nearly all rows, or in all those of an arm."""
    if (seen := ~outcome.missing()).all():
        return
    if seen.sum() < MIN_ROWS:
        raise InputError(
            f"Only {seen.sum()} of {len(seen):,} rows are complete (`{outcome.name}` lacks "
            f"{np.sum(~seen):,}), and at least {MIN_ROWS} are needed. Add rows."
        )
    for column in (c for c in treatments if c.levels or len(np.unique(c.values)) == 2):
        for row in np.flatnonzero(~np.isin(column.values, column.values[seen]))[:1]:
            raise InputError(
                f"`{outcome.name}` is empty in every row with `{column.name}` = "
                f"{label(column.raw()[row])}, so nothing shows its effect. Leave those rows out."
            )


def informative_rows(
    frame: pd.DataFrame, given: ByRole, rows: np.ndarray
) -> tuple[np.ndarray, list[Notice]]:
    """Keeps those of `rows` that have a weight, and aren't alone in a fixed effect.

    Left in, the others would count as clusters and as degrees of freedom.

    Raises:
        InputError: If a weight is negative, or too few rows are left.
    """
    kept, reasons = rows, []
    for column in given.get("weights", ()):
        # A missing weight has already cost its row.
        values = np.nan_to_num(column.values, nan=1.0)
        check_amounts(values, column.name, "weights", partial(first_row, frame))
        kept = kept[values[kept] > 0]
        if len(kept) < len(rows):
            reasons.append(f"{len(rows) - len(kept):,} have a weight of 0")
    weighted, before = len(kept), -1
    while len(kept) != before:
        before = len(kept)
        for column in given.get("absorb", ()):
            codes = column.values[kept]
            kept = kept[np.bincount(codes)[codes] > 1]
    if len(kept) < weighted:
        reasons.append(f"{weighted - len(kept):,} are alone in an absorbed fixed effect")
    if not reasons:
        return kept, []
    seen = f"Of {len(rows):,} complete rows, {' and '.join(reasons)}"
    if len(kept) < MIN_ROWS:
        raise InputError(f"{seen}, which leaves too few. Check --weights and --absorb.")
    return kept, [Notice("uninformative_rows", f"{seen}. They say nothing, and were left out.")]
