"""The observation columns of a step table, as arrays of numbers."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from ivope.data import trees
from ivope.data.formats import arrays, nested
from ivope.data.logs.schema import Schema, Variable
from ivope.data.tables import cells
from ivope.errors import InputError

_STEMS = {
    stem for role in ("observations", "next_observations", "actions") for stem in arrays.KEYS[role]
}


def are_flat(frame: pd.DataFrame, names: list[str]) -> bool:
    """Whether each cell of some columns is one number or label, and not a list or record."""
    return not any(nested.holds_lists(frame[name]) for name in names)


def variable(frame: pd.DataFrame, names: list[str], categorical: Collection[str]) -> Variable:
    """Describes an observation column, together with its next-observation column if it has one."""
    name = names[0]
    plain = all(frame[n].dtype.kind in "biuf" and not frame[n].hasnans for n in names)
    if plain and name not in categorical:
        return Variable(name, str(frame[name].dtype))
    both = pd.concat([frame[n] for n in names]).to_frame(name)
    both.attrs = frame.attrs
    try:
        return Variable.of(both, name, name in categorical)
    except InputError:
        for each in names:  # To blame the right one.
            Variable.of(frame, each, name in categorical)
        raise


def read(
    frame: pd.DataFrame, groups: list[list[str]], schema: Schema, ended: np.ndarray
) -> list[trees.Tree]:
    """The observations in each group of columns: the present ones, and perhaps the next.

    Blanks within lists are refused, except in the rows that have `ended`.
    """
    found = [(schema.encode if schema.coded else read_parts)(frame, names) for names in groups]

    def filled(leaf: np.ndarray, placeholder: np.ndarray) -> np.ndarray:
        blank = np.isnan(leaf) & ended.reshape(-1, *[1] * (leaf.ndim - 1))
        return np.where(blank, placeholder, leaf) if blank.any() else leaf

    if len(found) > 1 and trees.row_shapes(found[1]) == trees.row_shapes(found[0]):
        found = [found[0], trees.map_leaves(filled, found[1], found[0])]
    for names, tree in zip(groups, found, strict=True):
        for leaf in trees.leaves(tree):
            blank = ~np.isfinite(leaf).reshape(len(leaf), -1).all(axis=1)
            if blank.any():
                row = int(blank.argmax())
                empty = [name for name in names if frame[name].isna().iloc[row]]
                raise InputError(
                    f"Column `{(empty or names)[0]}` is empty, NaN or too short in "
                    f"{cells.where(frame, row)}, and in {blank.sum():,} row(s) in all. Fill them "
                    "in. Cells may be empty only where each number has a column of its own."
                )
    # Text has no types, and a spreadsheet writes 3.0 as 3, so the values decide.
    if frame.index.name == "line" and all(map(_is_whole, trees.leaves(tuple(found)))):
        return [trees.map_leaves(lambda leaf: leaf.astype(np.int64), tree) for tree in found]
    return found


def read_parts(frame: pd.DataFrame, names: list[str]) -> trees.Tree:
    """`read_values`, or a dict of such if the columns are named like `obs/cart_0`.

    A lone column such as `km/h` is no part of anything.
    """
    stem, *others = {name.partition("/")[0] for name in names}
    is_group = len(names) > 1 or stem.lower() in _STEMS or re.search(r"/.*_0$", names[0])
    if all("/" in name for name in names) and not others and is_group:
        parts: dict[str, list[str]] = {}
        for name in names:
            parts.setdefault(re.sub(r"_\d+$", "", name.partition("/")[2]), []).append(name)
        return trees.from_paths({path: read_values(frame, of) for path, of in parts.items()})
    return read_values(frame, names)


def read_values(frame: pd.DataFrame, names: list[str]) -> trees.Tree:
    """Columns side by side, in one array. Blanks are NaN."""
    parts = [_values(frame, name) for name in names]
    if len(parts) == 1 and not re.search(r"(?<![/\d])\d+\]?$", names[0]):
        return parts[0]
    leaves = [leaf.reshape(len(frame), -1) for leaf in trees.leaves(tuple(parts))]
    for ids in (leaf for leaf in leaves if leaf.dtype.kind in "iu" and trees.is_large(leaf)):
        if all(_fits(leaf, ids.dtype) for leaf in leaves):
            return np.concatenate(leaves, 1, dtype=ids.dtype, casting="unsafe")
    return np.concatenate(leaves, 1)


def _fits(values: np.ndarray, dtype: np.dtype) -> bool:
    return values.dtype == dtype or (
        _is_whole(values) and (dtype.kind == "i" or not any(values.min(0) < 0))
    )


def _values(frame: pd.DataFrame, name: str) -> trees.Tree:
    values = nested.read_column(frame, name)
    if values is not None:
        return trees.map_leaves(lambda leaf: _real(leaf, name), values)
    is_integer = frame[name].dtype.kind in "iu" and not frame[name].hasnans
    if is_integer and trees.is_large(exact := frame[name].to_numpy()):
        return exact
    values, dtype = cells.numeric_column(frame, name, allow_missing=True), frame[name].dtype
    is_typed = frame.index.name != "line" and isinstance(dtype, np.dtype) and dtype.kind in "biuf"
    return values.astype(dtype, copy=False) if is_typed else values


def _real(leaf: np.ndarray, name: str) -> np.ndarray:
    if leaf.dtype.kind not in "biuf":
        raise InputError(f"Column `{name}` holds values that are not numbers. Encode them.")
    return leaf


def _is_whole(values: np.ndarray) -> bool:
    return not (np.any(values[:100] % 1) or np.any(values % 1) or trees.is_large(values))
