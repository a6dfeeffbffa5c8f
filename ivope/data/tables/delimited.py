"""CSV files. pandas parses them, and what it would have to guess at is refused."""

import csv
import io
import itertools
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from ivope.data import limits
from ivope.errors import InputError

_HEAD_LINES = 30


def chunks(
    path: Path, delimiter: str | None, encoding: str, skip: int, text: Sequence[str], **marks: Any
) -> Iterator[pd.DataFrame]:
    """The rows that are not blank, indexed by line. `read_frame` describes the arguments."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InputError("This is a workbook. Save the sheet as CSV UTF-8.")
    limits.check_size(nbytes=path.stat().st_size)
    with io.TextIOWrapper(pa.input_stream(path), encoding) as file:  # Decompresses by suffix.
        lines = iter(lambda: file.readline(2**22), "")
        head = list(itertools.islice(lines, skip, skip + _HEAD_LINES))
    while head and not head[0].strip(" \n\t,;|"):
        head, skip = head[1:], skip + 1
    if not head:
        return
    delimiter = _delimiter(head[0], delimiter, marks["decimal"])
    header = _header(head, delimiter, skip)
    limits.check_size(columns=len(header))
    named = {index: name for index, name in enumerate(header) if name}
    as_text = {name.casefold() for name in text}
    with io.TextIOWrapper(pa.input_stream(path), encoding) as file:
        below = itertools.islice(file, skip, None)
        next(csv.reader(below, delimiter=delimiter, skipinitialspace=True))
        reader = pd.read_csv(
            file,
            sep=delimiter,
            names=range(len(header) + 1),  # The spare column catches a row that spills over.
            index_col=False,
            converters={i: _label for i, name in named.items() if name.casefold() in as_text},
            skipinitialspace=True,
            skip_blank_lines=False,
            chunksize=limits.CHUNK_CELLS // len(header),
            low_memory=False,
            **marks,
        )
        while (chunk := _next_chunk(reader, skip + 1)) is not None:
            chunk.index = (chunk.index + skip + 2).rename("line")
            if line := chunk[len(header)].first_valid_index():
                raise _too_many_cells(line)
            yield chunk[list(named)].rename(columns=named).dropna(how="all")


def _label(cell: str) -> str | None:
    return " ".join(cell.split()) or None


def _next_chunk(reader: Iterator[pd.DataFrame], header_line: int) -> pd.DataFrame | None:
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            return next(reader, None)
    except pd.errors.ParserWarning as error:  # Only the first row spills without an error.
        raise _too_many_cells(header_line + 1) from error
    except pd.errors.ParserError as error:
        if line := re.search(r"fields in line (\d+)", str(error)):
            raise _too_many_cells(int(line[1]) + header_line) from error
        raise


def _too_many_cells(line: int) -> InputError:
    return InputError(
        f"Line {line} has more cells than the header. Quote the cells that hold the delimiter, "
        "or pass --delimiter, --decimal or --skip-rows."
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
