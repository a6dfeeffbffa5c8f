"""What the numbers of a step table's logs stand for: its columns, categories and named actions.

`Logs` hold numbers alone. A category becomes an indicator for each level, and a column with empty
cells gains an indicator of those. The schema gives policies the table's own cells back.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from ivope.data import limits
from ivope.data.tables import cells, codes
from ivope.data.tables.columns import MAX_LEVELS, Column, Source, label, places_of
from ivope.errors import InputError


@dataclass(frozen=True)
class Variable:
    """One column of the observation.

    Attributes:
        name: Its name in the table.
        dtype: Its type there.
        levels: For a category, the cells that it may hold.
        words: For a column of yes and no, the cells that are read as 0 and 1.
        gaps: Whether it has empty cells.
        fill: The number that stands in for those, beside their indicator.
    """

    name: str
    dtype: str = "float64"
    levels: tuple[Any, ...] = ()
    words: tuple[Any, ...] = ()
    gaps: bool = False
    fill: float = 0.0

    @classmethod
    def of(cls, frame: pd.DataFrame, name: str, categorical: bool) -> "Variable":
        """Tells a category from a number as the tables of `estimate_effect` do."""
        column, dtype = frame[name], str(frame[name].dtype)
        read = _read(frame, name, categorical or None)
        missing = read.missing()
        if missing.all():
            raise InputError(f"Column `{name}` is empty in every row. Leave it out.")
        first = np.unique(read.values[~missing], return_index=True)[1]
        if read.levels:
            if len(first) > MAX_LEVELS:
                raise InputError(
                    f"Column `{name}` has {len(first):,} categories, past the limit of "
                    f"{MAX_LEVELS:,}. If it is an id or a date, leave it out; or else group them."
                )
            return cls(name, dtype, _cells(column[~missing], first), gaps=bool(missing.any()))
        values = read.values[~missing]
        is_words = column.dtype.kind == "O" and set(values[first]) == {0, 1}
        words = _cells(column[~missing], first) if is_words else ()
        fill = float(np.quantile(values, 0.5, method="lower")) if missing.any() else 0.0
        return cls(name, dtype, words=words, gaps=bool(missing.any()), fill=fill)

    @property
    def width(self) -> int:
        return max(len(self.levels), 1) + self.gaps

    def encode(self, frame: pd.DataFrame, name: str) -> np.ndarray:
        """The numbers for a table's column, shape (n, width)."""
        if self.levels:
            places = places_of(frame[name], [*map(label, self.levels), ""])
            missing = frame[name].isna().to_numpy() | (places == len(self.levels))
            values = places[:, None] == np.arange(len(self.levels))
            unknown = (places < 0) & ~missing
        else:
            numbers = _read(frame, name, False).values
            missing, unknown = np.isnan(numbers), np.zeros(len(frame), bool)
            values = np.where(missing, self.fill, numbers)[:, None]
        for row in np.flatnonzero(unknown | (missing & (not self.gaps)))[:1]:
            found = "is empty" if missing[row] else f"holds {label(frame[name].iloc[row])!r}"
            raise InputError(
                f"Column `{name}` {found} in {cells.where(frame, row)}, which it never does in "
                "the logs. Give a value that they hold."
            )
        return np.column_stack([values, missing][: 1 + self.gaps])

    def decode(self, block: np.ndarray) -> Any:
        """The cells that some numbers stand for, or come nearest to."""
        if self.levels:
            found = np.array([*self.levels, np.nan], object)[block.argmax(1)]
            if self.dtype == "category":
                return pd.Categorical(found, self.levels)
            return pd.Series(found).infer_objects()
        values, missing = block[:, 0], (block[:, -1] > 0.5) & self.gaps
        if self.words:
            return np.where(missing, np.nan, np.array(self.words, object)[(values > 0.5) * 1])
        if self.dtype.startswith("datetime"):
            return pd.to_datetime(np.where(missing, np.nan, values), unit="D").round("s")
        if self.gaps or not self.dtype.lower().startswith(("int", "uint", "bool")):
            return np.where(missing, np.nan, values)
        whole = values.round() if values.dtype.kind == "f" else values
        return whole.astype(self.dtype.lower().partition("[")[0].removesuffix("ean"))


@dataclass(frozen=True)
class Schema:
    """The columns of an observation, and the names of the actions.

    Attributes:
        variables: The columns, or none if the observations are not one number a column.
        actions: The cell for each action number, in sorted order, if actions are named.
    """

    flag: ClassVar[str] = "--observation-columns"
    variables: tuple[Variable, ...] = ()
    actions: tuple[Any, ...] = ()

    @property
    def coded(self) -> bool:
        """Whether the observations differ from the table's own numbers."""
        return any(variable.levels or variable.gaps for variable in self.variables)

    def encode(self, frame: pd.DataFrame, names: Sequence[str] = ()) -> np.ndarray:
        """The observations in a table's columns, which are by default named as in the logs."""
        names = names or cells.resolve_columns(frame, [v.name for v in self.variables])
        limits.check_size(nbytes=8 * len(frame) * sum(v.width for v in self.variables))
        blocks = [v.encode(frame, name) for v, name in zip(self.variables, names, strict=True)]
        return np.concatenate(blocks, axis=1, dtype=np.float64)

    def decode(self, observations: np.ndarray) -> pd.DataFrame:
        """Observations as the table had them."""
        pairs = zip(self.variables, self._blocks(observations), strict=True)
        return pd.DataFrame({variable.name: variable.decode(block) for variable, block in pairs})

    def as_array(self, observations: np.ndarray) -> np.ndarray:
        """Observations with a column for each variable: floats, or objects if any holds text."""
        if not self.coded:
            return observations
        plain = Schema(tuple(replace(v, dtype="", words=()) for v in self.variables))
        array = plain.decode(observations).to_numpy(copy=True)
        is_vector = array.shape[1] > 1 or self.variables[0].name[-1].isdigit()
        return array if is_vector else array[:, 0]

    def as_cells(self, array: Any) -> pd.DataFrame:
        """Undoes `as_array`."""
        cells = np.array(array, object)
        if cells.size % len(self.variables) or cells.shape[1:] not in ((), (len(self.variables),)):
            names = ", ".join(variable.name for variable in self.variables)
            raise InputError(
                f"The states have shape {cells.shape}. Give a row of {names} for each."
            )
        rows = cells.reshape(-1, len(self.variables))
        return pd.DataFrame(rows, columns=[v.name for v in self.variables]).infer_objects()

    def numbered(self, chosen: Any) -> Any:
        """The numbers of actions that are given by name. Numbers pass, if the names are words."""
        found = np.asarray(chosen)
        names = [label(cell) for cell in self.actions]
        is_text = all(isinstance(x, str) for x in self.actions) and not codes.are_codes(names)
        if is_text and (not self.actions or found.dtype.kind in "biuf"):
            return chosen
        places = places_of(found.ravel(), names)
        if (places < 0).any():
            raise InputError(
                f"{label(found.ravel()[places.argmin()])!r} is none of the logged actions "
                f"({', '.join(names[:12])}), and the logs can't tell what another would earn."
            )
        return places

    def missing(self, observations: np.ndarray) -> dict[str, int]:
        """How many cells are empty in each column that may have any."""
        pairs = zip(self.variables, self._blocks(observations) if self.coded else [], strict=False)
        return {v.name: int(block[:, -1].sum()) for v, block in pairs if v.gaps}

    def columns(self, observations: np.ndarray) -> list[Column]:
        """Observations as the columns of a table, in which an empty cell is missing again."""
        found = []
        for variable, block in zip(self.variables, self._blocks(observations), strict=True):
            empty, levels = (block[:, -1] > 0.5) & variable.gaps, (*map(label, variable.levels),)
            values = np.where(empty, *((-1, block.argmax(1)) if levels else (np.nan, block[:, 0])))
            found.append(Column(variable.name, values, levels))
        return found

    def _blocks(self, observations: np.ndarray) -> list[np.ndarray]:
        ends = np.cumsum([variable.width for variable in self.variables])[:-1]
        return np.split(observations.reshape(len(observations), -1), ends, axis=1)

    def joined(self, other: "Schema") -> "Schema":
        """The schema that serves two parts of one table."""
        forms = [
            [bool(s.actions), *((v.name, bool(v.levels)) for v in s.variables)]
            for s in (self, other)
        ]
        if forms[0] != forms[1]:
            raise InputError(
                "The files differ in their columns, or in which of them hold text. Give logs of "
                "one task, or list the categories under --categorical."
            )
        variables = (
            replace(a if a.gaps or not b.gaps else b, levels=_union(a.levels, b.levels))
            for a, b in zip(self.variables, other.variables, strict=True)
        )
        return Schema(tuple(variables), _union(self.actions, other.actions))

    def to_dict(self) -> dict[str, Any]:
        """The fields, as JSON can hold them."""
        return asdict(self)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Schema":
        """Undoes `to_dict`."""
        variables = (
            Variable(**v | {key: tuple(v[key]) for key in ("levels", "words")})
            for v in fields["variables"]
        )
        return cls(tuple(variables), tuple(fields["actions"]))


def action_names(frame: pd.DataFrame, name: str, categorical: bool) -> tuple[Any, ...]:
    """The distinct cells of a column of named actions, sorted. Empty if it holds numbers."""
    column = frame[name].dropna()
    is_numeric = pd.to_numeric(column.drop_duplicates().astype(object), errors="coerce").notna()
    if not categorical and is_numeric.all():
        return ()
    read = _read(frame, name, categorical or None)
    present = ~read.missing()
    first = np.unique(read.values[present], return_index=True)[1]
    if not read.levels and set(read.values[present][first]) != {0, 1}:  # Yes and no are names.
        return ()
    if len(first) > limits.MAX_ACTIONS:
        raise InputError(
            f"Column `{name}` holds {len(first):,} different actions, past the limit of "
            f"{limits.MAX_ACTIONS:,}. Group them."
        )
    return _union(_cells(frame[name][present], first))


def _read(frame: pd.DataFrame, name: str, categorical: bool | None) -> Column:
    return Source(frame[[name]], {}, frame.attrs).column(name, categorical)


def _cells(column: pd.Series, rows: np.ndarray) -> tuple[Any, ...]:
    """Some cells as plain numbers or tidy text."""
    found = column.iloc[rows].tolist()
    return tuple(cell if isinstance(cell, int | float) else str(cell).strip() for cell in found)


def _union(*groups: tuple[Any, ...]) -> tuple[Any, ...]:
    distinct = {label(cell): cell for group in groups for cell in group}
    if codes.are_codes(distinct):  # A file in which none has leading zeros gives them as numbers.
        return tuple(codes.in_order(distinct))
    return tuple(
        sorted(distinct.values(), key=lambda x: (1, label(x)) if isinstance(x, str) else (0, x))
    )
