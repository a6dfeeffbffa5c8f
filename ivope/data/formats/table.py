"""Step tables: a row for each step, in a DataFrame, CSV or Parquet."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from ivope.data import trees
from ivope.data.formats import arrays, columns, integers, nested
from ivope.data.logs import stamp
from ivope.data.logs.steps import Steps
from ivope.data.tables import cells, frames
from ivope.errors import InputError

_SEEN = ("observations", "next_observations")


def read(source: Any, **options: Any) -> Steps:
    """Reads a table. `options` name its columns, or go to `read_frame`."""
    given = {name: options.pop(name) for name in columns.OPTIONS.values() if name in options}
    ids = [given["episode_column"]] if "episode_column" in given else arrays.KEYS["episode"]
    text = [name.replace("_", gap) for name in ids for gap in "_ -"]
    frame = frames.read_frame(source, text=text, **options)
    roles = columns.assign(frame, given)
    seen = roles["observations"] + roles.get("next_observations", [])
    if large := integers.large_columns(frame, seen):
        # One blank makes pandas read a column of a CSV file as floats, so it is read again as text.
        frame = frames.read_frame(source, text=[*text, *large], **options)
        frame = frame.assign(**_large_integers(frame, roles, large))
    found: dict[str, Any] = {}
    for role, names in roles.items():
        if role == "episode":
            found[role] = _episodes(frame, names[0])
        elif role in ("step", "time"):
            found |= _clock(frame, names[0], role)
        else:
            found[role] = read_values(frame, names)
    _require_observations(frame, roles, found)
    used = {name for names in roles.values() for name in names}
    unused = [name for name in frame.columns if name not in used]
    return arrays.with_roles(
        found,
        roles | {"unused": unused},
        rows=frame.index.to_numpy(),
        row_name="line {}" if frame.index.name == "line" else Steps.row_name,
        layout=None,
        **stamp.read(_stamp(source)),
    )


def _large_integers(
    frame: pd.DataFrame, roles: dict[str, list[str]], large: list[str]
) -> dict[str, np.ndarray]:
    """Those of `large` that are integers. A blank after a termination repeats the observation."""
    flags = cells.numeric_column(frame, roles["terminals"][0], allow_missing=True)
    ended = arrays.terminations(flags, roles["terminals"][0])
    found: dict[str, np.ndarray] = {}
    for now, *following in zip(*(roles[role] for role in _SEEN if role in roles), strict=True):
        if {now, *following}.isdisjoint(large):
            continue
        own, later = frame[now].astype("string"), frame[following].astype("string")
        filled = (column.mask(column.isna() & ended, own) for _, column in later.items())
        found.update(zip([now, *following], integers.exactly(own, *filled) or (), strict=False))
    return found


def read_values(frame: pd.DataFrame, names: list[str]) -> trees.Tree:
    """Columns as one array, or as a dict if they are named like `obs/cart_0`. Blanks are NaN."""
    if all("/" in name for name in names) and len({n.partition("/")[0] for n in names}) == 1:
        parts: dict[str, list[str]] = {}
        for name in names:
            parts.setdefault(re.sub(r"_\d+$", "", name.partition("/")[2]), []).append(name)
        return trees.from_paths({path: _side_by_side(frame, of) for path, of in parts.items()})
    return _side_by_side(frame, names)


def _side_by_side(frame: pd.DataFrame, names: list[str]) -> trees.Tree:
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


def _require_observations(
    frame: pd.DataFrame, roles: dict[str, list[str]], found: dict[str, Any]
) -> None:
    """Refuses blank observations, except after a termination, and settles their type."""
    now, following = found["observations"], found.get("next_observations")
    ended = arrays.terminations(found["terminals"], roles["terminals"][0])

    def filled(leaf: np.ndarray, placeholder: np.ndarray) -> np.ndarray:
        blank = np.isnan(leaf) & ended.reshape(-1, *[1] * (leaf.ndim - 1))
        return np.where(blank, placeholder, leaf) if blank.any() else leaf

    if following is not None and trees.row_shapes(following) == trees.row_shapes(now):
        found["next_observations"] = trees.map_leaves(filled, following, now)
    present = [role for role in _SEEN if role in found]
    for role in present:
        for leaf in trees.leaves(found[role]):
            blank = ~np.isfinite(leaf).reshape(len(leaf), -1).all(axis=1)
            if blank.any():
                row = int(blank.argmax())
                empty = [name for name in roles[role] if frame[name].isna().iloc[row]]
                raise InputError(
                    f"Column `{(empty or roles[role])[0]}` is empty, NaN or too short in "
                    f"{cells.where(frame, row)}; {blank.sum()} row(s) in all lack {role}. "
                    "Correct them or remove their episodes."
                )
    # Text has no types, and a spreadsheet writes 3.0 as 3, so the values decide.
    leaves = trees.leaves(tuple(found[role] for role in present))
    if frame.index.name == "line" and all(_is_whole(leaf) for leaf in leaves):
        for role in present:
            found[role] = trees.map_leaves(lambda leaf: leaf.astype(np.int64), found[role])


def _is_whole(values: np.ndarray) -> bool:
    return not (np.any(values[:100] % 1) or np.any(values % 1) or trees.is_large(values))


def _episodes(frame: pd.DataFrame, name: str) -> np.ndarray:
    codes = pd.factorize(frame[name])[0]
    if (codes < 0).any():
        row = cells.where(frame, int(codes.argmin()))
        raise InputError(
            f"Column `{name}` is empty or NA in {row}. Give every row its episode's id."
        )
    return codes


def _clock(frame: pd.DataFrame, name: str, role: str) -> dict[str, np.ndarray]:
    column = frame[name]
    if column.dtype.kind in "iu" and not column.hasnans:
        return {role: column.to_numpy(np.int64)}
    if column.dtype.kind not in "fb":
        times = column
        if column.dtype.kind not in "mM":
            times = pd.to_datetime(column.astype(str), format="ISO8601", utc=True, errors="coerce")
        if not times.hasnans:
            return {"time": times.rank(method="dense").to_numpy()}
    try:
        return {role: cells.numeric_column(frame, name)}
    except InputError as error:
        raise InputError(f"{error} Dates must be written as 2024-01-31 09:30:00.") from error


def _stamp(source: Any) -> bytes | None:
    is_file = isinstance(source, str | os.PathLike) and os.path.isfile(source)
    found = pq.read_schema(source).metadata if is_file and frames.is_parquet(Path(source)) else None
    return (found or {}).get(stamp.KEY.encode())
