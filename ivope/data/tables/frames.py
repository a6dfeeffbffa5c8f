"""Tables from memory, CSV or Parquet, as DataFrames."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds

from ivope.data import limits, trees
from ivope.data.files import reading
from ivope.data.names import natural_key
from ivope.data.tables import delimited
from ivope.errors import InputError

_LABELS = ("NA", "None")  # Among words, these are North America and no offer.
_NOT_A_WORD = r"(?i)\s*(true|false|yes|no|[-+−]?[\d.,]+(e[-+]?\d+)?|[\[(][-\d\s\[].*)\s*"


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
    marks = {"decimal": decimal, "thousands": thousands}
    if not isinstance(source, str | os.PathLike):
        frame = _checked([_from_memory(source)])
    elif is_parquet(path := Path(source)):
        with reading(path, "a Parquet file"):
            frame = _checked([_from_parquet(path)])
    else:
        with reading(path, "a CSV file"):
            try:
                read = partial(delimited.chunks, path, delimiter, encoding, skip_rows)
                frame = _checked(read(text, **marks))
                if names := _may_hold_labels(frame):
                    again = read(names, keep_default_na=False, na_values=[""], **marks)
                    written = _checked(again)[names].reindex(frame.index)
                    frame[names] = frame[names].mask(written.isin(_LABELS), written)
            except (UnicodeError, LookupError) as error:
                raise InputError(
                    f"This is not text in the encoding {encoding} ({error}). Save it as CSV "
                    "UTF-8, or pass --encoding, such as cp1252 or utf-16."
                ) from error
    frame.attrs = marks
    return frame


def _may_hold_labels(frame: pd.DataFrame) -> list[str]:
    """The columns of words in which pandas found missing values."""
    gapped = (name for name in frame if frame[name].dtype.kind == "O" and frame[name].hasnans)
    cells = {name: frame[name].dropna().iloc[:1000].astype(str) for name in gapped}
    return [name for name, some in cells.items() if some.str.fullmatch(_NOT_A_WORD).mean() < 0.5]


def is_parquet(path: Path) -> bool:
    """Whether a table is Parquet, going by its name, or a folder. Any other is taken for CSV."""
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
    if not isinstance(source, Mapping):
        raise InputError(
            f"A {type(source).__name__} is not a table. Give a DataFrame, a mapping of names to "
            "arrays, or the path of a CSV or Parquet file."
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
    batches, budget = [], limits.Budget()
    for part in sorted(dataset.get_fragments(), key=lambda part: natural_key(part.path)):
        for batch in part.to_batches(dataset.schema, batch_size=size, batch_readahead=1):
            budget.spend(rows=len(batch), nbytes=batch.nbytes)
            batches.append(batch)
    # Each column is freed as it is converted, so the table is never held twice.
    table, batches = pa.Table.from_batches(batches, dataset.schema), []
    sparing = {"self_destruct": True, "split_blocks": True, "use_threads": False}
    frame = table.to_pandas(types_mapper=_keep_nested, ignore_metadata=True, **sparing)
    pa.default_memory_pool().release_unused()
    return frame


def _keep_nested(arrow_type: pa.DataType) -> pd.ArrowDtype | None:
    return pd.ArrowDtype(arrow_type) if pa.types.is_nested(arrow_type) else None
