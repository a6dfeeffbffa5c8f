"""Groups of rows, by a column's value."""

import numpy as np
import pandas as pd

from ivope.data.tables.cells import resolve_columns
from ivope.data.tables.columns import Source
from ivope.errors import InputError

MAX_SEGMENTS = 100  # A bound on time: each segment may be a fit of its own.
MISSING = "(missing)"


def segment_masks(cells: pd.DataFrame, by: str) -> tuple[str, dict[str, np.ndarray]]:
    """The column that `by` names, and the rows with each label: sorted, with empty cells last."""
    names = resolve_columns(cells, by, "--by")
    if len(names) != 1:
        raise InputError(f"--by names {len(names)} columns. Name one.")
    column = Source(cells[names].reset_index(drop=True), {}, {}).single(names[0], "by", True)
    if len(column.levels) > MAX_SEGMENTS:
        raise InputError(
            f"Column `{column.name}` has {len(column.levels):,} values, past the limit of "
            f"{MAX_SEGMENTS} segments. Add a column that groups them, and name that with --by."
        )
    masks = {label: column.values == code for code, label in enumerate(column.levels)}
    masks[MISSING] = column.missing() | masks.pop(MISSING, False)
    return column.name, {label: mask for label, mask in masks.items() if mask.any()}
