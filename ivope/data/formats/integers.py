"""Integers past 2⁵³ in step tables, such as hashed ids, which must never pass through a float."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ivope.data.trees import EXACT_INTEGERS


def large_columns(frame: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """Those of `names` that hold such numbers."""
    numeric = [name for name in names if frame[name].dtype.kind in "iuf"]
    return [name for name in numeric if (frame[name].astype(float).abs() >= EXACT_INTEGERS).any()]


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
