"""CSV files. pandas parses them, and what it would have to guess at is refused."""

import csv
import io
import itertools
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ivope.data import limits
from ivope.data.tables import headers
from ivope.errors import InputError

_PADDED_CELL = r"(^|[^\w.:/-])-?0[0-9]+ *($|[^\w.:/-])"
_BLOCK = 2**22


class Delimited:
    """A CSV file. `read_frame` describes the arguments.

    Attributes:
        names: The header's cells, or none if the file is blank.
        padded: Whether any cell may be a number with leading zeros.
        unended: Whether the last line has no line break, so that it may have been cut.
    """

    def __init__(
        self, path: Path, delimiter: str | None, encoding: str, skip: int, **marks: Any
    ) -> None:
        limits.check_size(nbytes=path.stat().st_size)
        self._path, self._encoding, self._marks = path, encoding, marks
        with self._open() as file:
            lines = iter(lambda: file.readline(_BLOCK), "")
            head = list(itertools.islice(lines, skip, skip + headers.HEAD_ROWS))
        while head and not head[0].strip(" \n\t,;|"):
            head, skip = head[1:], skip + 1
        self._skip, self.padded, self.unended = skip, False, False
        self.names: list[str] = []
        if head:
            self._delimiter = _delimiter(head[0], delimiter, marks["decimal"])
            self.names = headers.header_of(list(self._rows(head)), skip + 1)
            limits.check_size(columns=len(self.names))
            self._scan()

    def _open(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(pa.input_stream(self._path), self._encoding)  # It decompresses.

    def _rows(self, lines: Iterable[str]) -> Iterator[list[str]]:
        return csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True)

    def _scan(self) -> None:
        """Looks for what pandas would pass over: leading zeros, and a last line that is short."""
        last, budget = "", limits.Budget()
        with self._open() as file:
            while block := file.read(_BLOCK) + file.readline(_BLOCK):
                budget.spend(nbytes=len(block))
                self.padded = self.padded or pc.match_substring_regex(block, _PADDED_CELL).as_py()
                last = block[block.rfind("\n") + 1 :]
        self.unended = bool(last.strip())
        wanted = max((k + 1 for k, name in enumerate(self.names) if name), default=0)
        is_whole_row = self.unended and last.count('"') % 2 == 0  # A cell may span lines.
        if is_whole_row and (found := len(next(self._rows([last])))) < wanted:
            raise cut_short(f"({last[:60]!r}) has {found} of the header's {wanted} cells")

    def chunks(self, text: Sequence[str]) -> Iterator[pd.DataFrame]:
        """The rows that are not blank, indexed by line."""
        as_text, width = {name.casefold() for name in text}, len(self.names)
        labels = {k: _label for k, name in enumerate(self.names) if name.casefold() in as_text}
        # The spare column catches a row that spills over.
        for chunk in self._parsed(range(width + 1), converters=labels) if width else ():
            if line := chunk[width].first_valid_index():
                raise _too_many_cells(line)
            named = {k: name for k, name in enumerate(self.names) if name}
            yield chunk[list(named)].rename(columns=named).dropna(how="all")

    def written(self, names: Sequence[str]) -> Iterator[pd.DataFrame]:
        """Some columns as they are written, with their blank rows."""
        named = {k: name for k, name in enumerate(self.names) if name in names}
        for chunk in self._parsed(range(len(self.names) + 1), dtype=str, na_filter=False):
            yield chunk[list(named)].rename(columns=named)

    def _parsed(self, columns: range, **how: Any) -> Iterator[pd.DataFrame]:
        with self._open() as file:
            next(self._rows(itertools.islice(file, self._skip, None)))
            reader = pd.read_csv(
                file,
                sep=self._delimiter,
                names=columns,
                index_col=False,
                skipinitialspace=True,
                skip_blank_lines=False,
                chunksize=limits.CHUNK_CELLS // len(self.names),
                low_memory=False,
                **self._marks | how,
            )
            while (chunk := _next_chunk(reader, self._skip + 1)) is not None:
                yield chunk.set_axis((chunk.index + self._skip + 2).rename("line"))


def cut_short(sign: str) -> InputError:
    """The refusal of a last line that has no line break, and shows another `sign` of a cut."""
    return InputError(
        f"The last line {sign}, and no line break, so the file seems cut short. Export it again. "
        "If that line is right, end it with a line break."
    )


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
