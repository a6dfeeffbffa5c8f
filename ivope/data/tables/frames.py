"""Tables from memory, CSV or Parquet, and their columns as numbers."""

import csv
import difflib
import fnmatch
import io
import itertools
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ivope.data import limits
from ivope.data.files import reading
from ivope.errors import InputError

_CHUNK_CELLS = 2_000_000
_HEAD_LINES = 30
_WORDS = {"true": "1", "false": "0", "yes": "1", "no": "0"}


def read_frame(
    source: Any,
    *,
    delimiter: str | None = None,
    decimal: str = ".",
    thousands: str | None = None,
    encoding: str = "utf-8-sig",
    skip_rows: int = 0,
    text: Sequence[str] = (),
) -> pd.DataFrame:
    """Reads a table. Its index says where each row came from, for messages.

    Blank rows of a CSV file are left out. Other missing values are kept.

    Args:
        source: A DataFrame, a mapping of arrays, or the path of a CSV or Parquet file. An array
            `x` of shape (n, k) becomes the columns `x_0` to `x_{k-1}`.
        delimiter: What separates the cells of a CSV file. By default, what the header uses.
        decimal: The decimal mark.
        thousands: The mark that groups digits, if any.
        encoding: The encoding of a CSV file.
        skip_rows: How many lines stand above the header.
        text: Columns of a CSV file to leave as text, in any letter case, such as identifiers.

    Raises:
        InputError: If the table is missing, empty, too large or malformed.
    """
    if len(decimal) != 1 or len(thousands or " ") != 1 or decimal == thousands:
        raise InputError("--decimal and --thousands must be different single characters.")
    if not isinstance(source, str | os.PathLike):
        frame = _checked([_from_memory(source)])
    elif is_parquet(Path(source)):
        with reading(Path(source), "a Parquet file"):
            frame = _checked(_parquet_chunks(Path(source)))
    else:
        path, marks = Path(source), {"decimal": decimal, "thousands": thousands}
        with reading(path, "a CSV file"):
            try:
                frame = _checked(_csv_chunks(path, delimiter, encoding, skip_rows, text, marks))
            except (UnicodeError, LookupError) as error:
                raise InputError(
                    f"This is not text in the encoding {encoding} ({error}). Save it as CSV "
                    "UTF-8, or pass --encoding, such as cp1252 or utf-16."
                ) from error
    frame.attrs = {"decimal": decimal, "thousands": thousands}
    return frame


def is_parquet(path: Path) -> bool:
    """Whether a table is Parquet, going by its name. Any other is taken for CSV."""
    return path.suffix.lower() in (".parquet", ".pq")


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
    names = list(frame.columns)
    if isinstance(spec, str):
        spec = [spec] if spec in names else spec.split(",")
    found: list[str] = []
    for pattern in filter(None, (str(part).strip() for part in spec)):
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
    shown = ", ".join(name[:60] for name in frame.columns[:30])
    listing = f"The columns are: {shown}{', …' if frame.shape[1] > 30 else ''}."
    if near:
        return f"Did you mean `{by_case[near[0]]}`? {listing}"
    if frame.index.name == "line":
        return f"{listing} If that is not the header, pass --skip-rows or --delimiter."
    return listing


def numeric_column(frame: pd.DataFrame, name: str, *, allow_missing: bool = False) -> np.ndarray:
    """A column as float64 of shape (n,). True and yes count as 1, false and no as 0.

    Raises:
        InputError: Naming the first row with text, infinity or, unless `allow_missing` makes it
            NaN, no value.
    """
    column = frame[name]
    if column.dtype.kind in "biuf":
        values = column.to_numpy(np.float64, na_value=np.nan)
    else:
        values = _parse_numbers(frame, name)
    bad = np.isinf(values) if allow_missing else ~np.isfinite(values)
    if bad.any():
        first = int(bad.argmax())
        raise InputError(
            f"Column `{name}` {'is infinite' if np.isinf(values[first]) else 'is empty or NaN'} "
            f"in {where(frame, first)}; {bad.sum()} row(s) in all have no finite number. "
            "Correct or remove them."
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


def _parse_numbers(frame: pd.DataFrame, name: str) -> np.ndarray:
    column = frame[name].astype(object)
    is_text = column.map(lambda cell: not isinstance(cell, int | float)).to_numpy(bool)
    cells = column.astype("string").str.strip().str.lower().replace(_WORDS).fillna("")
    written = cells[is_text].str.replace("−", "-")
    if frame.attrs.get("thousands"):
        written = written.str.replace(frame.attrs["thousands"], "")
    if (decimal := frame.attrs.get("decimal", ".")) != ".":
        written = written.str.replace(".", "?").str.replace(decimal, ".")
    cells[is_text] = written
    values = pd.to_numeric(cells, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    stray = np.isnan(values) & ~cells.isin(["", "nan"]).to_numpy()
    if stray.any():
        first = int(stray.argmax())
        cell = str(column.iloc[first]).strip()
        remedy = "Write a plain number there, or remove the row."
        if re.fullmatch(r"[-+]?[\d.,' \xa0\u202f]*\d([eE][-+]?\d+)?", cell):
            remedy = (
                "If the file has decimal commas, pass --decimal ','; if it groups digits, pass "
                "that mark as --thousands."
            )
        raise InputError(
            f"Column `{name}` holds {cell[:60]!r} in {where(frame, first)}, which is not a "
            f"number ({stray.sum()} such row(s)). {remedy}"
        )
    return values


def _checked(chunks: Iterable[pd.DataFrame]) -> pd.DataFrame:
    kept, budget = [], limits.Budget()
    for chunk in chunks:
        limits.check_size(columns=chunk.shape[1])
        budget.spend(rows=len(chunk), nbytes=int(chunk.memory_usage().sum()))
        kept += [chunk] if len(chunk) else []
    if not kept:
        raise InputError("The table is empty. Give a header and at least one row.")
    frame = pd.concat(kept)
    if frame.index.name != "line":
        frame.index = pd.RangeIndex(len(frame))
    frame.columns = [str(name).strip() for name in frame.columns]
    _check_distinct(frame.columns)
    return frame


def _check_distinct(names: Iterable[str]) -> None:
    index = pd.Index(names)
    if index.has_duplicates:
        raise InputError(f"Two columns are named `{index[index.duplicated()][0]}`. Rename one.")


def _from_memory(source: Any) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame):
        # A named index holds data, such as episode ids, unless `read_frame` made it.
        levels = [name for name in source.index.names if name not in (None, "line", *source)]
        return source.reset_index(levels) if levels else source
    if not isinstance(source, Mapping):
        raise InputError(
            f"A {type(source).__name__} is not a table. Give a DataFrame, a mapping of names to "
            "arrays, or the path of a CSV or Parquet file."
        )
    names, columns = [], []
    for name, values in source.items():
        try:
            array = np.asarray(values)
        except ValueError as error:
            raise InputError(f"The rows of `{name}` differ in shape. Make them equal.") from error
        if array.ndim not in (1, 2):
            raise InputError(f"`{name}` has shape {array.shape}. Give shape (n,) or (n, k).")
        parts = [array] if array.ndim == 1 else list(array.T)
        names += [str(name)] if len(parts) == 1 else [f"{name}_{i}" for i in range(len(parts))]
        columns += parts
    _check_distinct(names)
    if len({len(column) for column in columns}) > 1:
        lengths = {name: len(values) for name, values in source.items()}
        raise InputError(f"The columns differ in length: {lengths}. Make them equal.")
    return pd.DataFrame(dict(zip(names, columns, strict=True)))


def _parquet_chunks(path: Path) -> Iterator[pd.DataFrame]:
    """Reads a file, or a folder of parts whose subfolders may be named like `episode=3`."""
    import pyarrow.dataset as ds

    checked = ds.ParquetFileFormat(page_checksum_verification=True, pre_buffer=False)
    dataset = ds.dataset(path, format=checked, partitioning="hive" if path.is_dir() else None)
    width = len(dataset.schema)
    limits.check_size(rows=dataset.count_rows(), columns=width)
    size = min(65_536, _CHUNK_CELLS // max(width, 1))
    for part in sorted(dataset.get_fragments(), key=lambda part: _by_number(part.path)):
        for batch in part.to_batches(dataset.schema, batch_size=size, batch_readahead=1):
            yield batch.to_pandas(types_mapper=_keep_nested, ignore_metadata=True)


def _by_number(name: str) -> str:
    """A sort key that puts part-2 before part-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def _keep_nested(arrow_type: pa.DataType) -> pd.ArrowDtype | None:
    return pd.ArrowDtype(arrow_type) if pa.types.is_nested(arrow_type) else None


def _open_text(path: Path, encoding: str) -> IO[str]:
    return io.TextIOWrapper(pa.input_stream(path), encoding=encoding)  # Decompresses by suffix.


def _csv_chunks(
    path: Path,
    delimiter: str | None,
    encoding: str,
    skip_rows: int,
    text: Sequence[str],
    marks: dict[str, Any],
) -> Iterator[pd.DataFrame]:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InputError("This is a workbook. Save the sheet as CSV UTF-8.")
    limits.check_size(nbytes=path.stat().st_size)
    with _open_text(path, encoding) as file:
        lines = iter(lambda: file.readline(2**22), "")
        head = list(itertools.islice(lines, skip_rows, skip_rows + _HEAD_LINES))
    while head and not head[0].strip(" \n\t,;|"):
        head, skip_rows = head[1:], skip_rows + 1
    if not head:
        return
    delimiter = _delimiter(head[0], delimiter, marks["decimal"])
    header = _header(head, delimiter, skip_rows)
    limits.check_size(columns=len(header))
    named = {index: name for index, name in enumerate(header) if name}
    as_text = {name.casefold() for name in text}
    with _open_text(path, encoding) as file:
        for _ in range(skip_rows):
            file.readline()
        next(csv.reader(file, delimiter=delimiter, skipinitialspace=True))
        chunks = pd.read_csv(
            file,
            sep=delimiter,
            header=None,
            names=range(len(header) + 1),  # The spare column catches a row that spills over.
            index_col=False,
            converters={i: _label for i, name in named.items() if name.casefold() in as_text},
            skipinitialspace=True,
            skip_blank_lines=False,
            chunksize=_CHUNK_CELLS // len(header),
            low_memory=False,
            **marks,
        )
        while (chunk := _next_chunk(chunks, skip_rows + 1)) is not None:
            spilled = chunk[len(header)].dropna()
            if len(spilled):
                raise _too_many_cells(f"Line {spilled.index[0]}")
            yield chunk[list(named)].set_axis(list(named.values()), axis=1).dropna(how="all")


def _label(cell: str) -> str | None:
    return " ".join(cell.split()) or None


def _next_chunk(chunks: Iterator[pd.DataFrame], header_line: int) -> pd.DataFrame | None:
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            chunk = next(chunks, None)
    except pd.errors.ParserWarning as error:  # Only the first row spills without an error.
        raise _too_many_cells(f"Line {header_line + 1}") from error
    except pd.errors.ParserError as error:
        if line := re.search(r"fields in line (\d+)", str(error)):
            raise _too_many_cells(f"Line {int(line[1]) + header_line}") from error
        raise
    if chunk is not None:
        chunk.index = (chunk.index + header_line + 1).rename("line")
    return chunk


def _too_many_cells(line: str) -> InputError:
    return InputError(
        f"{line} has more cells than the header. Quote the cells that hold the delimiter, or "
        "pass --delimiter, --decimal or --skip-rows."
    )


def _delimiter(header: str, given: str | None, decimal: str) -> str:
    if given is None:
        try:
            return csv.Sniffer().sniff(header[:4096], ",;\t|").delimiter
        except csv.Error:  # A single column.
            return ";" if decimal == "," else ","
    given = "\t" if given in ("tab", r"\t") else given
    if len(given) != 1:
        raise InputError(f"The delimiter is {given!r}. Give one character, or `tab`.")
    return given


def _header(head: list[str], delimiter: str, skip_rows: int) -> list[str]:
    """The column names, unless the rows below show that the first line can't be a header."""
    rows = list(csv.reader(head, delimiter=delimiter, skipinitialspace=True))
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    if filled[0] <= max(filled) / 2:
        raise InputError(
            f"Line {skip_rows + 1} ({head[0].strip()[:60]!r}) has fewer cells than the lines "
            "below it. If it is a title, pass --skip-rows with the number of lines above the "
            "header. If it is the header, check --delimiter and --decimal."
        )
    return [name.strip() for name in rows[0]]
