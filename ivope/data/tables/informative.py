"""Finds the rows that can tell nothing: those of no weight, and those alone in a fixed effect."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from ivope.data.tables.cells import where
from ivope.data.tables.columns import Column
from ivope.errors import InputError, Notice


def informative_rows(
    frame: pd.DataFrame, columns: Mapping[str, Sequence[Column]], rows: np.ndarray, fewest: int
) -> tuple[np.ndarray, list[Notice]]:
    """Keeps the others among `rows`. Left in, such rows would count as clusters and as freedom.

    Raises:
        InputError: If a weight is negative, or under `fewest` rows are left.
    """
    kept, reasons = rows, []
    for column in columns.get("weights", ()):
        if column.kind != "number":
            raise InputError(f"--weights `{column.name}` holds arrays. Give one number a row.")
        for row in np.flatnonzero(column.values < 0)[:1]:
            raise InputError(
                f"Column `{column.name}` (--weights) is {column.values[row]:g} in "
                f"{where(frame, row)}. Give weights of 0 or more."
            )
        kept = kept[column.values[kept] > 0]
        if len(kept) < len(rows):
            reasons.append(f"{len(rows) - len(kept):,} have a weight of 0")
    weighted, before = len(kept), -1
    while len(kept) != before:
        before = len(kept)
        for column in columns.get("absorb", ()):
            if column.kind != "category":
                raise InputError(f"--absorb `{column.name}` holds arrays. Give one label a row.")
            codes = column.values[kept]
            kept = kept[np.bincount(codes)[codes] > 1]
    if len(kept) < weighted:
        reasons.append(f"{weighted - len(kept):,} are alone in an absorbed fixed effect")
    if not reasons:
        return kept, []
    seen = f"Of {len(rows):,} complete rows, {' and '.join(reasons)}"
    if len(kept) < fewest:
        raise InputError(f"{seen}, which leaves too few. Check --weights and --absorb.")
    return kept, [Notice("uninformative_rows", f"{seen}. They say nothing, and were left out.")]
