"""Integers past 2⁵³ in step tables, such as hashed ids, which must never pass through a float."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ivope.data.trees import EXACT_INTEGERS


def large_columns(frame: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """Those of `names` that hold such numbers."""

    def is_large(column: pd.Series) -> bool:
        if column.dtype.kind in "iuf":
            return bool((column.astype(float).abs() >= EXACT_INTEGERS).any())
        # pandas leaves a CSV file's numbers past 2⁶³ as text if there is a blank among them, and
        # those that it made floats of have been read again.
        is_text = frame.index.name == "line"
        return is_text and bool(column.astype("string").str.fullmatch(r"-?\d{16,20}").any())

    return [name for name in names if is_large(frame[name])]


def exactly(*columns: pd.Series) -> list[np.ndarray] | None:
    """Columns of integers, or of their digits, in one integer type. None if they are not that."""
    text = [column.astype("string") for column in columns]
    if not all(each.str.fullmatch(r"[-+]?\d{1,20}").fillna(False).all() for each in text):
        return None
    for dtype in (np.int64, np.uint64):
        try:
            return [np.array([int(cell) for cell in each], dtype) for each in text]
        except OverflowError:
            continue
    return None
