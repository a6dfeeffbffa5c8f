"""Table columns whose cells hold lists or records."""

import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ivope.data import trees
from ivope.data.tables import cells
from ivope.errors import InputError

_WRITTEN_LIST = r"(?i)[\[(]([-+\d.,e\s\[\]()]|nan|inf|true|false)*[\])]"
_IN_ACCOUNTS = r"\(\s*[\d.]+\s*\)"  # A negative number. A tuple of one would have a comma.


def from_arrow(column: pa.Array) -> trees.Tree:
    """Lists become further axes, structs become dicts or tuples, and nulls become NaN."""
    if isinstance(column, pa.ExtensionArray):
        rows, shape = from_arrow(column.storage), getattr(column.type, "shape", None)
        return rows if shape is None else rows.reshape(len(rows), *shape)
    if pa.types.is_struct(column.type):
        fields = zip(column.type, column.flatten(), strict=True)
        return trees.from_parts({field.name: from_arrow(part) for field, part in fields})
    if not pa.types.is_nested(column.type):
        return column.to_numpy(zero_copy_only=False)
    present = column.is_valid().to_numpy(zero_copy_only=False)
    sizes = np.unique(column.drop_null().value_lengths())
    if len(sizes) != 1:
        raise ValueError("its lists differ in length")

    def regroup(flat: np.ndarray) -> np.ndarray:
        rows = flat.reshape(present.sum(), sizes[0], *flat.shape[1:])
        if present.all():
            return rows
        padded = np.full((len(present), *rows.shape[1:]), np.nan, np.result_type(rows, np.float32))
        padded[present] = rows
        return padded

    return trees.map_leaves(regroup, from_arrow(column.flatten()))


def holds_lists(column: pd.Series) -> bool:
    """Whether a column's cells are lists, records, or lists of numbers written as text."""
    if column.dtype.kind in "biufmM" or (row := column.first_valid_index()) is None:
        return False
    sample = column.loc[row]
    if isinstance(sample, str):  # A bin such as (18, 30] is a label.
        return bool(re.fullmatch(_WRITTEN_LIST, sample.strip())) and not any(
            re.fullmatch(r"\(.*\]|\[.*\)", str(cell)) for cell in column.iloc[:100]
        )
    return isinstance(sample, np.ndarray | list | tuple | dict)


def read_column(frame: pd.DataFrame, name: str) -> trees.Tree | None:
    """A column of lists, records, or lists written as text; None for any other column."""
    column = frame[name]
    if column.dtype.kind in "biuf" or (row := column.first_valid_index()) is None:
        return None
    sample = column.loc[row]
    try:
        if isinstance(column.dtype, pd.ArrowDtype) and not isinstance(sample, str):
            arrow = pa.array(column)
            return from_arrow(arrow.combine_chunks() if hasattr(arrow, "chunks") else arrow)
        if isinstance(sample, np.ndarray | list | tuple | dict):
            return _stacked(column, sample)
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(
            f"The cells of column `{name}` are not all numbers of one shape ({error}). "
            "Make them so."
        ) from error
    if not (isinstance(sample, str) and sample.lstrip().startswith(("[", "("))):
        return None
    if re.fullmatch(_IN_ACCOUNTS, sample.strip()) or (
        "(" in sample and not column.dropna().astype(str).str.contains("(", regex=False).all()
    ):
        return None
    parts = column.str.strip("[](), \n").str.split(r"[,\s]+", expand=True, regex=True)
    parts.columns = [f"{name}[{index}]" for index in parts.columns]
    return cells.numeric_columns(parts, list(parts.columns), allow_missing=True)


def _stacked(column: pd.Series, sample: Any) -> trees.Tree:
    def plain(cell: Any) -> Any:
        is_flat_tuple = isinstance(cell, tuple) and all(np.ndim(part) == 0 for part in cell)
        is_nested_array = isinstance(cell, np.ndarray) and cell.dtype == object
        return [plain(part) for part in cell] if is_flat_tuple or is_nested_array else cell

    blank = trees.map_leaves(lambda leaf: np.full(np.shape(leaf), np.nan, "f"), plain(sample))
    rows = zip(column, column.isna(), strict=True)
    return trees.stack([blank if missing else plain(cell) for cell, missing in rows])
