"""Tables from memory or from a file, as DataFrames."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds

from ivope.data import limits, trees
from ivope.data.files import WORKBOOKS, reading
from ivope.data.names import natural_key
from ivope.data.tables import cells, codes, delimited, sheets
from ivope.errors import InputError

_LABELS = ("NA", "None")  # Among words, these are North America and no offer.
_NOT_A_WORD = r"(?i)\s*(true|false|yes|no|[-+−]?[\d.,]+(e[-+]?\d+)?|[\[(][-\d\s\[].*)\s*"
_FEWEST_TO_JUDGE = 20  # Rows. Among fewer, a number that is far from the others is no surprise.


def read_frame(
    source: Any,
    *,
    delimiter: str | None = None,
    decimal: str = ".",
    thousands: str | None = None,
    encoding: str = "utf-8-sig",
    skip_rows: int = 0,
    sheet: str | None = None,
    text: Sequence[str] = (),
    labels: Iterable[Any] = (),
) -> pd.DataFrame:
    """Reads a table. Its index says where each row came from, for messages.

    Blank rows of a CSV file or a sheet are left out. Other missing values are kept. A column of a
    CSV file stays text if it has numbers with leading zeros, or with digits that are misgrouped.

    Args:
        source: A pandas, polars or Arrow table, a mapping of arrays, or the path of a CSV,
            Parquet, Excel or Stata file. An array `x` of shape (n, k) becomes the columns `x_0` to
            `x_{k-1}`.
        delimiter: What separates the cells of a CSV file. By default, what the header uses.
        decimal: The decimal mark.
        thousands: The mark that groups digits, if any.
        encoding: The encoding of a CSV file.
        skip_rows: How many lines stand above the header.
        sheet: The sheet to read, if a workbook has several.
        text: Columns of a CSV file to leave as text, in any letter case, such as identifiers.
        labels: Lists of its columns that hold labels. They stay text if numbers would merge some.

    Raises:
        InputError: If the table is missing, empty, too large or malformed.
    """
    if len(decimal) != 1 or len(thousands or " ") != 1 or decimal == thousands:
        raise InputError("--decimal and --thousands must be different single characters.")
    marks = {"decimal": decimal, "thousands": thousands}
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    if sheet is not None and not (path and path.suffix.lower() in WORKBOOKS):
        raise InputError("--sheet applies only to a workbook, such as an .xlsx file. Leave it out.")
    if path is None:
        frame = _checked([_from_memory(source)])
        # The text that a CSV file left in a table is still written with that file's marks.
        marks |= getattr(source, "attrs", {}) if frame.index.name == "line" else {}
    elif is_parquet(path):
        with reading(path, "a Parquet file"):
            frame = _checked([_from_parquet(path)])
    elif path.suffix.lower() in WORKBOOKS:
        with reading(path, "a workbook"):
            frame = _checked([sheets.read_excel(path, sheet, skip_rows)])
    elif ".dta" in (suffix.lower() for suffix in path.suffixes[-2:]):
        with reading(path, "a Stata file"):
            frame = _checked([sheets.read_stata(path)])
    else:
        with reading(path, "a CSV file"):
            try:
                file = delimited.Delimited(path, delimiter, encoding, skip_rows, **marks)
                frame = _with_text(_checked(file.chunks(text)), file, labels, marks)
            except (UnicodeError, LookupError) as error:
                raise InputError(
                    f"This is not text in the encoding {encoding} ({error}). Save it as CSV "
                    "UTF-8, or pass --encoding, such as cp1252 or utf-16."
                ) from error
            if file.unended:
                _refuse_cut_number(frame.iloc[:, -1])
    frame.attrs = marks
    return frame


def is_table(source: Any) -> bool:
    """Whether something in memory is a table: of pandas, or of any library that speaks Arrow."""
    is_column = isinstance(source, pa.ChunkedArray) or len(getattr(source, "shape", ())) == 1
    return isinstance(source, pd.DataFrame) or (
        hasattr(source, "__arrow_c_stream__") and not is_column
    )


def _with_text(
    frame: pd.DataFrame, file: delimited.Delimited, labels: Iterable[Any], marks: Mapping[str, Any]
) -> pd.DataFrame:
    """Puts back, as they are written, the cells that pandas turned into something else."""
    named, words = set[str](), _may_hold_labels(frame)
    for spec in labels:
        with suppress(InputError):  # Whoever named a missing column says what it was for.
            named.update(cells.resolve_columns(frame, spec))

    def is_in_doubt(name: str) -> bool:
        column = frame[name]
        if column.dtype.kind == "f" and not (name in named or marks["thousands"]):
            return file.padded and not (column % 1).any()
        if column.dtype.kind in "iu":
            return file.padded or bool(marks["thousands"])
        return column.dtype.kind == "f" or column.dtype == object  # Its chunks may differ.

    numbers = [name for name in frame if is_in_doubt(name)]
    if not (words or numbers):
        return frame
    written = _checked(file.written([*words, *numbers])).reindex(frame.index)
    for name in numbers:
        own = written[name].str.strip().where(frame[name].notna())
        distinct = own.dropna().drop_duplicates()
        if (
            distinct.str.fullmatch(codes.PADDED).any()
            or (name in named and (codes.are_codes(distinct.tolist()) or _is_rounded(frame[name])))
            or cells.misgrouped(distinct, **marks).any()
        ):
            frame[name] = own
    frame[words] = frame[words].mask(written[words].isin(_LABELS), written[words])
    return frame


def _is_rounded(column: pd.Series) -> bool:
    return column.dtype.kind == "f" and bool((column.abs() >= trees.EXACT_INTEGERS).any())


def _refuse_cut_number(column: pd.Series) -> None:
    """A whole number that lost its last digits lies far below the others."""
    if column.dtype.kind in "iuf" and column.count() > _FEWEST_TO_JUDGE:
        last, others = abs(column.iloc[-1]), column.iloc[:-1].abs()
        if 1 <= last < min(others.min() / 2, 2 * others.min() - others.max()):
            raise delimited.cut_short(
                f"ends in {last:g}, where `{column.name}` is otherwise {others.min():g} or more"
            )


def _may_hold_labels(frame: pd.DataFrame) -> list[str]:
    """The columns of words in which pandas found missing values."""
    gapped = (name for name in frame if frame[name].dtype.kind == "O" and frame[name].hasnans)
    first = {name: frame[name].dropna().iloc[:1000].astype(str) for name in gapped}
    return [name for name, some in first.items() if some.str.fullmatch(_NOT_A_WORD).mean() < 0.5]


def is_parquet(path: Path) -> bool:
    """Whether a table is Parquet, going by its name, or a folder."""
    return path.suffix.lower() in (".parquet", ".pq") or path.is_dir()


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
    for name in frame.columns[frame.columns.duplicated()]:
        raise InputError(f"Two columns are named `{name}`. Rename one.")
    return frame


def _from_memory(source: Any) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame):
        # A named index holds data, such as episode ids, unless `read_frame` made it.
        levels = [name for name in source.index.names if name not in (None, "line", *source)]
        return source.reset_index(levels) if levels else source
    if is_table(source):
        return _from_stream(source)
    if not isinstance(source, Mapping):
        raise InputError(
            f"A {type(source).__name__} is not a table. Give a pandas or polars DataFrame, an "
            "Arrow table, a mapping of names to arrays, or the path of a CSV, Parquet, Excel or "
            "Stata file."
        )
    names, columns = [], []
    for name, values in source.items():
        array = trees.as_array(values, f"`{name}`")
        if array.ndim not in (1, 2):
            raise InputError(f"`{name}` has shape {array.shape}. Give shape (n,) or (n, k).")
        parts = [array] if array.ndim == 1 else list(array.T)
        names += [str(name)] if len(parts) == 1 else [f"{name}_{i}" for i in range(len(parts))]
        columns += parts
    if len({len(column) for column in columns}) > 1:
        lengths = {name: len(values) for name, values in source.items()}
        raise InputError(f"The columns differ in length: {lengths}. Make them equal.")
    return pd.DataFrame(dict(enumerate(columns))).set_axis(names, axis=1)


def _from_parquet(path: Path) -> pd.DataFrame:
    """Reads a file, or a folder of parts whose subfolders may be named like `episode=3`."""
    checked = ds.ParquetFileFormat(page_checksum_verification=True, pre_buffer=False)
    dataset = ds.dataset(path, format=checked, partitioning="hive" if path.is_dir() else None)
    width = len(dataset.schema)
    limits.check_size(rows=dataset.count_rows(), columns=width)
    size = min(65_536, limits.CHUNK_CELLS // max(width, 1))
    parts = sorted(dataset.get_fragments(), key=lambda part: natural_key(part.path))
    how = {"batch_size": size, "batch_readahead": 1}
    batches = (batch for part in parts for batch in part.to_batches(dataset.schema, **how))
    return _from_batches(batches, dataset.schema)


def _from_stream(source: Any) -> pd.DataFrame:
    try:
        stream = pa.RecordBatchReader.from_stream(source)
        frame = _from_batches(stream, stream.schema)
    except pa.ArrowException as error:
        raise InputError(
            f"This {type(source).__name__} can't be read as an Arrow table ({error}). Give it as "
            "a pandas DataFrame."
        ) from error
    # Arrow lists a category's levels as they first appear, and ivope takes them to be sorted.
    return frame.assign(
        **{
            name: column.cat.reorder_categories(column.cat.categories.sort_values())
            for name, column in frame.select_dtypes("category").items()
            if not column.cat.ordered
        }
    )


def _from_batches(stream: Iterable[pa.RecordBatch], schema: pa.Schema) -> pd.DataFrame:
    batches, budget = [], limits.Budget()
    for batch in stream:
        budget.spend(rows=len(batch), nbytes=batch.nbytes)
        batches.append(batch)
    # Each column is freed as it is converted, so the table is never held twice.
    table, batches = pa.Table.from_batches(batches, schema), []
    sparing = {"self_destruct": True, "split_blocks": True, "use_threads": False}
    frame = table.to_pandas(types_mapper=_keep_nested, ignore_metadata=True, **sparing)
    pa.default_memory_pool().release_unused()
    return frame


def _keep_nested(arrow_type: pa.DataType) -> pd.ArrowDtype | None:
    return pd.ArrowDtype(arrow_type) if pa.types.is_nested(arrow_type) else None
