"""Codes that look like numbers but aren't, such as the zip code 02134."""

import re
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal

import pandas as pd

from ivope.errors import Notice

PADDED = r"[-+]?0\d+"
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?([eE]\d{1,9})?")


def are_codes(labels: Collection[str]) -> bool:
    """Whether distinct labels all look like numbers, which would lose their zeros or merge them."""
    if not all(map(_NUMBER.fullmatch, labels)):
        return False
    merged = len({*map(Decimal, labels)}) < len({label.removesuffix(".0") for label in labels})
    return merged or any(re.fullmatch(PADDED, label) for label in labels)


def holds_codes(column: pd.Series) -> bool:
    """Whether a column is text of which `are_codes` holds."""
    if column.dtype.kind != "O" or isinstance(column.dtype, pd.CategoricalDtype):
        return False
    filled = column.dropna()
    is_text = len(filled) > 0 and isinstance(first := filled.iloc[0], str) and _NUMBER.match(first)
    return bool(is_text) and are_codes(filled.astype(str).unique().tolist())


def in_order(labels: Collection[str]) -> list[str]:
    """Sorts labels: codes by their value, as they would be if they were numbers."""
    return sorted(sorted(labels), key=Decimal) if are_codes(labels) else sorted(labels)


def place_by_value(cell: str, labels: Sequence[str]) -> int:
    """The place of the one label that is the same number as a cell, such as 07 for 7, or −1."""
    if not _NUMBER.fullmatch(cell):
        return -1
    same = [k for k, x in enumerate(labels) if _NUMBER.fullmatch(x) and Decimal(x) == Decimal(cell)]
    return same[0] if len(same) == 1 else -1


def as_numbers(frame: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """A table in which some columns are numbers, if its file's reader had kept them as text."""
    kept = [name for name in names if frame.index.name == "line" and holds_codes(frame[name])]
    return frame.assign(**{name: pd.to_numeric(frame[name].astype(object)) for name in kept})


def check_numbers(frame: pd.DataFrame, names: Iterable[str]) -> list[Notice]:
    """Warns of codes among columns that are read as numbers. A month may be written 07 too."""
    for name in (name for name in names if holds_codes(frame[name])):
        text = frame[name].dropna().astype(str)
        for cell in text[text.str.fullmatch(PADDED)].iloc[:1]:
            message = (
                f"Column `{name}` holds {cell!r}, which was read as the number {int(cell)}. If it "
                "holds codes, list it under --categorical, and they keep their text."
            )
            return [Notice("leading_zeros", message)]
    return []
