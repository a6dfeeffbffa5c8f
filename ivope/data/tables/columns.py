"""The columns of an analyst's table: numbers, categories and images, from names or from arrays."""

import math
import re
import string
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from ivope.data import limits, trees
from ivope.data.names import flag
from ivope.data.tables import codes, frames
from ivope.data.tables.cells import numeric_columns, patterns_in, resolve_columns, where
from ivope.errors import InputError, Notice

MAX_LEVELS = 1000  # A bound on time and memory.
_FEWEST_PIXELS = 256  # A convention: fewer columns than 16 × 16 are separate variables.
_NUMBER_LIKE = re.compile(r"[-+−($€£\s]*[\d.,'\s]*\d[.,]?([eE][-+]?\d+)?[)%$€£\s]*")
_STATA_MISSING = [f".{letter}" for letter in ("", *string.ascii_lowercase)]
_TRUTH_WORDS = {"true", "false", "yes", "no"}


@dataclass(frozen=True, eq=False)
class Column:
    """One variable.

    Attributes:
        name: What the user calls it.
        values: Floats (n,), a category's codes (n,), or images (n, height, width[, channels]).
            A missing value is NaN, or the code −1.
        levels: The labels of a category's codes.
        dummies: The codes that get a coefficient in a linear model.
        pixels: The flat columns that an image was gathered from, if it was.
        flags: The columns whose empty cells it marks, if it was added for that.
    """

    name: str
    values: np.ndarray
    levels: tuple[str, ...] = ()
    dummies: tuple[int, ...] = ()
    pixels: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()

    @property
    def kind(self) -> Literal["number", "category", "image"]:
        return "image" if self.values.ndim > 1 else "category" if self.levels else "number"

    @property
    def terms(self) -> list[str]:
        """The names of its coefficients in a linear model. An image has none."""
        if self.kind == "number":
            return [self.name]
        return [f"{self.name}[{self.levels[code]}]" for code in self.dummies]

    def missing(self) -> np.ndarray:
        """Marks the rows without a value."""
        if self.levels:
            return self.values < 0
        return np.isnan(self.values).reshape(len(self.values), -1).any(1)

    def take(self, rows: np.ndarray) -> "Column":
        """Keeps some rows, and all levels."""
        return replace(self, values=self.values[rows])

    def only(self, rows: np.ndarray) -> "Column":
        """Keeps some rows, and the levels that occur in them."""
        if not self.levels:
            return self.take(rows)
        seen, places = np.unique(self.values[rows], return_inverse=True)
        levels = tuple(self.levels[code] for code in seen if code >= 0) or ("",)
        places = (places - (seen[0] < 0)).astype(np.int32)
        return Column(self.name, places, levels, tuple(range(1, len(levels))))

    def raw(self) -> np.ndarray:
        """The values as the user knows them, with labels in place of codes."""
        return np.array(self.levels, object)[self.values] if self.levels else self.values


ByRole = dict[str, tuple[Column, ...]]


def is_names(spec: Any) -> bool:
    """Whether a role is given by the names of columns, and not by its values."""
    listed = isinstance(spec, list | tuple | pd.Index)
    return isinstance(spec, str) or (listed and all(isinstance(item, str) for item in spec))


def named_arrays(values: Any, name: str) -> dict[str, Any]:
    """Names an array for its role, unless pandas has named it."""
    if frames.is_table(values):
        values = values if isinstance(values, pd.DataFrame) else frames.read_frame(values)
        return {str(label): column for label, column in values.items()}
    if isinstance(values, pd.Series):
        return {values.name if isinstance(values.name, str) else name: values}
    if np.isscalar(values):
        raise InputError(f"`{name}` is {values!r}. Give names of columns, or a value for each row.")
    return {name: values}


class Source:
    """A table and any arrays given beside it, under one set of names."""

    def __init__(self, table: Any, beside: Mapping[str, Any], options: Mapping[str, Any]) -> None:
        self._images: dict[str, np.ndarray] = {}
        self._groups: dict[str, list[str]] = {}
        given = [table, *beside.values()]
        indexes = [x.index for x in given if isinstance(x, pd.DataFrame | pd.Series)]
        if any(len(x) == len(indexes[0]) and not x.equals(indexes[0]) for x in indexes):
            raise InputError("The table and a Series beside it differ in index. Align them first.")
        if table is None or isinstance(table, Mapping):
            self.frame = self._from_arrays({**(table or {}), **beside})
            return
        self.frame = frames.read_frame(table, **options)
        if beside:
            extra = self._from_arrays(beside)
            if len(extra) != len(self.frame):
                raise InputError(
                    f"`{next(iter(beside))}` has {len(extra):,} rows, but the table has "
                    f"{len(self.frame):,}. Make them equal."
                )
            self.frame = self.frame.assign(**dict(extra.set_axis(self.frame.index).items()))

    def _from_arrays(self, arrays: Mapping[str, Any]) -> pd.DataFrame:
        flat, typed = {}, {}
        for key, values in arrays.items():
            name = str(key).strip()
            array = trees.as_array(values, f"`{name}`")
            if array.ndim > 2:
                self._images[name], array = array, np.zeros(len(array))
            elif array.ndim == 2 and array.shape[1] > 1:
                self._groups[name] = [f"{name}_{k}" for k in range(array.shape[1])]
            elif isinstance(values, pd.Series | pd.Categorical):
                typed[name] = pd.Series(values).array
            flat[name] = array
        return frames.read_frame(flat).assign(**typed)

    def repeat(self, times: np.ndarray) -> None:
        """Repeats each row so many times."""
        nbytes = sum(x.nbytes for x in self._images.values()) + 8 * self.frame.size
        limits.check_size(nbytes=int(nbytes * times.mean()))
        self.frame = self.frame.iloc[np.arange(len(times)).repeat(times)]
        self._images = {name: images.repeat(times, 0) for name, images in self._images.items()}

    def resolve(self, spec: str | Sequence[str], role: str, stems: bool = False) -> list[str]:
        """The columns that names and globs stand for. A matrix's name stands for all of its own.

        With `stems`, `x` also stands for the columns `x_*` of a table that has `x_0`.
        """
        known, parts = self.frame.columns, patterns_in(self.frame, spec)
        patterns = [name for part in parts for name in self._groups.get(part, [part])]
        if stems:
            patterns = [f"{n}_*" if n not in known and f"{n}_0" in known else n for n in patterns]
        return resolve_columns(self.frame, patterns, role)

    def columns(
        self, names: Sequence[str], categorical: Sequence[str] = (), squares: bool = False
    ) -> list[Column]:
        """Reads columns. With `squares`, enough of them to fill a square are an image's pixels."""
        side = math.isqrt(len(names))
        if squares and side**2 == len(names) >= _FEWEST_PIXELS:
            pixels = self.numbers(names).astype(np.float32).reshape(-1, side, side)
            return [Column(f"{names[0]}…{names[-1]}", pixels, pixels=tuple(names))]
        return [self.column(name, name in categorical or None) for name in names]

    def column(self, name: str, categorical: bool | None = None) -> Column:
        """Reads a column. Unless told, it is a category if its cells are mostly not numbers."""
        cells = self.frame[name]
        if name in self._images or _holds_arrays(cells):
            return Column(name, self._image(name))
        if cells.dtype.kind == "O":
            cells = cells.mask(cells.isin(_STATA_MISSING))
        if cells.dtype.kind in "mM" and not categorical:
            origin = pd.Timestamp(0, tz=cells.dt.tz) if cells.dtype.kind == "M" else pd.Timedelta(0)
            days = (cells - origin) / pd.Timedelta(days=1)
            return Column(name, days.to_numpy(np.float64, na_value=np.nan))
        if categorical is None and cells.dtype.kind not in "biuf":
            category = _category(name, cells)
            if isinstance(cells.dtype, pd.CategoricalDtype) or _mostly_text(category):
                return category
            try:
                return self.column(name, False)
            except InputError as error:
                raise InputError(
                    f"{error} If it holds categories, list it under --categorical."
                ) from error
        return _category(name, cells) if categorical else Column(name, self.numbers([name])[:, 0])

    def single(self, name: str, role: str, categorical: bool) -> Column:
        """Reads a column for a role that takes no images."""
        column, kind = self.column(name, categorical), "label" if categorical else "number"
        if column.kind == "image":
            raise InputError(f"{flag(role)} `{name}` holds arrays. Give one {kind} a row.")
        return column

    def numbers(self, names: Sequence[str]) -> np.ndarray:
        """Reads numeric columns, shape (n, len(names))."""
        frame = self.frame[list(names)]
        for name in (name for name in names if frame[name].dtype.kind == "O"):
            frame = frame.assign(**{name: frame[name].mask(frame[name].isin(_STATA_MISSING))})
        matrix = numeric_columns(frame, names, allow_missing=True)
        for row, column in np.argwhere(np.abs(matrix) > limits.MAX_NUMBER)[:1]:
            raise InputError(
                f"Column `{names[column]}` holds {matrix[row, column]:g} in "
                f"{where(self.frame, row)}, past the limit of ±{limits.MAX_NUMBER:g}. If that "
                "stands for a missing value, leave the cell empty. Otherwise rescale the column."
            )
        return matrix

    def _image(self, name: str) -> np.ndarray:
        try:
            cells = self._images[name] if name in self._images else self.frame[name].tolist()
            images = np.asarray(cells, np.float32)
        except (ValueError, TypeError) as error:
            raise InputError(
                f"`{name}` holds arrays that are missing, not numeric or differ in shape. Give "
                "images of one shape."
            ) from error
        limits.check_size(nbytes=images.nbytes)
        side = math.isqrt(images.shape[1])
        if images.ndim == 2 and side**2 == images.shape[1] >= _FEWEST_PIXELS:
            images = images.reshape(-1, side, side)
        if images.ndim not in (3, 4) or np.isinf(images).any():
            raise InputError(
                f"`{name}` has shape {images.shape}, or infinite pixels. Give finite images of "
                "shape (n, height, width[, channels]), or a column for each number."
            )
        return images


def _holds_arrays(cells: pd.Series) -> bool:
    return cells.dtype.kind == "O" and any(
        isinstance(cell, np.ndarray | list) for cell in cells.iloc[:20].tolist()
    )


def label(cell: Any) -> str:
    """A category's name, the same whether a whole number was read as 1, 1.0 or text."""
    whole = isinstance(cell, float | np.floating) and float(cell).is_integer()
    return str(int(cell)) if whole else unicodedata.normalize("NFKC", str(cell)).strip()


def similar_labels(name: str, levels: Iterable[str]) -> list[Notice]:
    """Labels such as `aa` and `AA` may really differ, so they are kept apart."""
    first: dict[str, str] = {}
    for level in levels:
        other = first.setdefault("".join(level.casefold().split()).rstrip(".\0"), level)
        if other != level:
            message = (
                f"Column `{name}` has both {other!r} and {level!r}, which were taken for "
                "different categories. If they are the same, spell them alike."
            )
            return [Notice("similar_labels", message)]
    return []


def places_of(cells: Any, labels: Sequence[str]) -> np.ndarray:
    """The place of each cell's label among `labels`, or −1 if it has none.

    Failing that, the number 7 stands for the code 07, and the code for the number.
    """
    rows, distinct = pd.factorize(pd.Series(cells))
    places, given = {name: k for k, name in enumerate(labels)}, [*map(label, distinct)]
    if (stray := [x for x in given if x not in places]) and any(
        codes.are_codes(set(filter(None, each))) for each in (labels, given)
    ):
        places |= {x: codes.place_by_value(x, labels) for x in stray[: limits.MAX_ACTIONS]}
    return np.array([*(places.get(x, -1) for x in given), -1])[rows]


def _category(name: str, cells: pd.Series) -> Column:
    try:
        rows, distinct = pd.factorize(cells, sort=True)
    except TypeError as error:
        raise InputError(f"Column `{name}` holds nested values. Give numbers or text.") from error
    labels = [label(cell) for cell in distinct]
    ordered = list(dict.fromkeys(filter(None, labels)))
    if not isinstance(cells.dtype, pd.CategoricalDtype) and cells.dtype.kind not in "biuf":
        ordered = codes.in_order(ordered)
    place = {level: code for code, level in enumerate(ordered)}
    recoded = np.array([place.get(level, -1) for level in labels] + [-1], np.int32)[rows]
    return Column(name, recoded, tuple(ordered) or ("",))


def _mostly_text(category: Column) -> bool:
    counts = np.bincount(category.values[category.values >= 0], minlength=len(category.levels))
    numeric = np.array([bool(_NUMBER_LIKE.fullmatch(level)) for level in category.levels])
    words = {level.lower() for level in category.levels} <= _TRUTH_WORDS
    return not words and bool(counts[numeric].sum() < counts.sum() / 2)
