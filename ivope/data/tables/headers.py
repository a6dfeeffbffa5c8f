"""The first rows of a CSV file or a sheet, of which the first must name the columns."""

import re
from collections.abc import Sequence

from ivope.errors import InputError

HEAD_ROWS = 30
_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")


def header_of(rows: Sequence[Sequence[str]], line: int) -> list[str]:
    """The column names, unless the rows below show that this `line` can't be a header."""
    names, *below = ([cell.strip() for cell in row] for row in rows)
    shown = repr(", ".join(filter(None, names))[:60])
    filled = [sum(map(bool, row)) for row in (names, *below)]
    if filled[0] <= max(filled) / 2:
        raise InputError(
            f"Line {line} ({shown}) has fewer cells than the lines below it. If it is a title, "
            "pass --skip-rows with the number of lines above the header. If it is the header, "
            "check --delimiter and --decimal."
        )
    above_numbers = [
        name
        for k, name in enumerate(names)
        if name and any(_NUMBER.fullmatch(row[k]) for row in below if k < len(row))
    ]
    if above_numbers and all(map(_NUMBER.fullmatch, above_numbers)) and not _rise(above_numbers):
        raise InputError(
            f"The first row holds numbers ({shown}, in line {line}), so the table has no header. "
            "Put a header of column names above it."
        )
    return names


def _rise(names: Sequence[str]) -> bool:
    """Whether names are whole numbers in rising order, as years are, or pandas' 0, 1, 2."""
    return all(map(str.isdecimal, names)) and [*map(int, names)] == sorted({*map(int, names)})
