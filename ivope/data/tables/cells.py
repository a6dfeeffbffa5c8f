"""The columns of a table from `read_frame`: found by name, and read as numbers."""

import difflib
import fnmatch
import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from ivope.data.names import listed
from ivope.errors import InputError

_WORDS = {"true": 1, "false": 0, "yes": 1, "no": 0, "": None, "nan": None}
_FEW_ROWS = 20  # More than these are no stray rows to remove.


def patterns_in(frame: pd.DataFrame, spec: str | Iterable[str]) -> list[str]:
    """The names and globs in a list, or in text with commas that is not itself a column's name."""
    if isinstance(spec, str):
        spec = [spec] if spec in frame.columns else spec.split(",")
    return [pattern for part in spec if (pattern := str(part).strip())]


def resolve_columns(frame: pd.DataFrame, spec: str | Iterable[str], role: str = "") -> list[str]:
    """The columns that `spec` names, in its order and without repeats.

    Args:
        frame: A table from `read_frame`.
        spec: Comma-separated names and globs, or a list of them. An exact name wins over one in
            another letter case. A glob gives its matches in the table's order.
        role: What the columns are for, such as "--outcome", for messages.

    Raises:
        InputError: If a name matches nothing, or several columns that differ only in case.
    """
    names, found = list(frame.columns), list[str]()
    for pattern in patterns_in(frame, spec):
        same = [name for name in names if name.casefold() == pattern.casefold()]
        if pattern in names:
            same = [pattern]
        elif len(same) > 1:
            raise InputError(f"`{pattern}` could be any of {', '.join(same)}. Write it exactly.")
        matches = (
            same
            or [name for name in names if fnmatch.fnmatchcase(name, pattern)]
            or [name for name in names if fnmatch.fnmatchcase(name.lower(), pattern.lower())]
        )
        if not matches:
            raise InputError(
                f"There is no column `{pattern}`{f' for {role}' if role else ''}. "
                f"{suggest_columns(frame, pattern)}"
            )
        found += matches
    return list(dict.fromkeys(found))


def suggest_columns(frame: pd.DataFrame, wanted: str) -> str:
    """What to tell a user whose table has no column `wanted`."""
    by_case = {name.casefold(): name for name in frame.columns}
    near = difflib.get_close_matches(wanted.casefold(), by_case, n=1)
    listing = f"The columns are: {listed((name[:60] for name in frame.columns), 30)}."
    if near:
        return f"Did you mean `{by_case[near[0]]}`? {listing}"
    if frame.index.name == "line":
        return f"{listing} If that is not the header, add one, or pass --skip-rows or --delimiter."
    return listing


def numeric_column(frame: pd.DataFrame, name: str, *, allow_missing: bool = False) -> np.ndarray:
    """A column as float64 of shape (n,). True and yes count as 1, false and no as 0.

    Raises:
        InputError: Naming the first row with text, infinity or, unless `allow_missing` makes it
            NaN, no value.
    """
    is_numeric = frame[name].dtype.kind in "biuf"
    values = frame[name].to_numpy(float, na_value=np.nan) if is_numeric else _from_text(frame, name)
    bad = np.isinf(values) if allow_missing else ~np.isfinite(values)
    if bad.any():
        first = int(bad.argmax())
        raise InputError(
            f"Column `{name}` {'is infinite' if np.isinf(values[first]) else 'is empty or NaN'} "
            f"in {where(frame, first)}; {bad.sum()} row(s) in all have no finite number. "
            f"Correct {'or remove ' * bool(bad.sum() <= _FEW_ROWS)}them."
        )
    return values


def numeric_columns(
    frame: pd.DataFrame, names: Sequence[str], *, allow_missing: bool = False
) -> np.ndarray:
    """`numeric_column` for several columns, shape (n, len(names))."""
    matrix = np.empty((len(frame), len(names)))
    for index, name in enumerate(names):
        matrix[:, index] = numeric_column(frame, name, allow_missing=allow_missing)
    return matrix


def where(frame: pd.DataFrame, position: int) -> str:
    """Names the row at `position` as the user can find it: "line 7" of a file, or "row 5"."""
    if frame.index.name == "line":
        return f"line {frame.index[position]}"
    return f"row {frame.index[position]} (counting from 0)"


def first_row(frame: pd.DataFrame, flagged: np.ndarray) -> str:
    """`where`, for the first row that a mask flags."""
    return where(frame, int(flagged.argmax()))


def misgrouped(text: pd.Series, decimal: str, thousands: str | None) -> np.ndarray:
    """Flags the numbers whose mark of thousands parts no thousands, as in 1,5 or 12,34."""
    if not thousands:
        return np.zeros(len(text), bool)
    mark, point = f"[{re.escape(thousands)}]", f"[{re.escape(decimal)}]"
    has_mark = text.str.fullmatch(rf"[-+−]?(\d|{point})*{mark}(\d|{point}|{mark})*([eE][-+]?\d+)?")
    # In India, the groups above the last have two digits.
    groups = rf"[1-9]\d{{0,2}}({mark}\d{{3}})*|[1-9]\d?({mark}\d\d)+"
    grouped = text.str.fullmatch(rf"[-+−]?({groups}){mark}\d{{3}}({point}\d*)?([eE][-+]?\d+)?")
    return (has_mark & ~grouped).to_numpy(bool)


def _from_text(frame: pd.DataFrame, name: str) -> np.ndarray:
    """A column that pandas left as text: yes and no, typeset minus signs, or a stray cell."""
    decimal, thousands = frame.attrs.get("decimal", "."), frame.attrs.get("thousands")
    marks = str.maketrans({"−": "-", ".": "?"} | {decimal: ".", thousands or "\0": ""})
    if thousands:
        written = frame[name].astype(object).map(lambda x: x.strip() if isinstance(x, str) else "")
        if (wrong := misgrouped(written, decimal, thousands)).any():
            raise InputError(
                f"Column `{name}` holds {written.iloc[wrong.argmax()][:60]!r} in "
                f"{first_row(frame, wrong)}, where {thousands!r} doesn't part groups of three "
                f"digits ({wrong.sum():,} such row(s)). If it is the decimal mark, pass it as "
                "--decimal, and not as --thousands."
            )

    def plain(cell: object) -> object:
        text = str(cell).strip().lower()
        return _WORDS.get(text, cell if isinstance(cell, int | float) else text.translate(marks))

    cells = frame[name].astype(object).map(plain, na_action="ignore")
    values = pd.to_numeric(cells, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    stray = np.flatnonzero(np.isnan(values) & cells.notna())
    if len(stray) == 0:
        return values
    cell = str(frame[name].iloc[stray[0]]).strip()
    remedy = "Write a plain number there, or remove the row."
    if len(stray) > _FEW_ROWS:
        remedy = "Write plain numbers, with no units or signs, or name another column."
    if re.fullmatch(r"\([\d.,\s]+\)", cell):
        remedy = "If brackets mean a negative number, write it with a minus sign."
    if re.fullmatch(r"[-+]?[\d.,' \xa0\u202f]*\d([eE][-+]?\d+)?", cell):
        remedy = (
            "If the file has decimal commas, pass --decimal ','; if it groups digits, pass that "
            "mark as --thousands."
        )
    raise InputError(
        f"Column `{name}` holds {cell[:60]!r} in {where(frame, stray[0])}, which is not a number "
        f"({len(stray)} such row(s)). {remedy}"
    )
