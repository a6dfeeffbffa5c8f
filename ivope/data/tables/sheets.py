"""Excel and Stata files, which pandas reads."""

import zipfile
from pathlib import Path

import pandas as pd

from ivope.data import limits
from ivope.data.files import require
from ivope.data.names import listed
from ivope.data.tables import headers
from ivope.errors import InputError

_NO_NUMBER = ("NA", "N/A", "#N/A", "n/a", "NaN", "nan", "NULL", "null", "None")


def read_excel(path: Path, sheet: str | None, skip: int) -> pd.DataFrame:
    """The rows of a sheet that are not blank, indexed by line. A cell of text stays text."""
    require("python_calamine", "excel")
    limits.check_size(nbytes=path.stat().st_size)
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            limits.check_size(nbytes=sum(part.file_size for part in archive.infolist()))
    with pd.ExcelFile(path, engine="calamine") as book:
        if sheet not in (names := book.sheet_names) and (sheet is not None or len(names) > 1):
            raise InputError(f"The workbook has the sheets {listed(names)}. Name one with --sheet.")
        cells = pd.read_excel(book, sheet or 0, header=None, dtype=object, na_filter=False)
    cells = cells.mask(cells == "").set_axis(pd.RangeIndex(1, len(cells) + 1, name="line"))
    cells = cells.iloc[skip:].dropna(how="all")
    if cells.empty:
        return cells
    head = cells.iloc[: headers.HEAD_ROWS].map(lambda cell: "" if pd.isna(cell) else str(cell))
    header = headers.header_of(head.to_numpy().tolist(), cells.index[0])
    named = cells.iloc[1:].set_axis(header, axis=1).loc[:, [*map(bool, header)]]
    return named.dropna(how="all").apply(_typed)


def _typed(cells: pd.Series) -> pd.Series:
    """Among numbers, a word such as NA is an empty cell."""
    numbers = cells.mask(cells.isin(_NO_NUMBER)).infer_objects()
    return numbers if numbers.dtype.kind != "O" else cells.infer_objects()


def read_stata(path: Path) -> pd.DataFrame:
    """A column with value labels is a category, unless only some of its values have one."""
    limits.check_size(nbytes=path.stat().st_size)
    frame = pd.read_stata(path)
    for name, cells in frame.items():
        if not isinstance(cells.dtype, pd.CategoricalDtype):
            frame[name] = cells.mask(cells == "") if cells.dtype.kind == "O" else cells
        elif not all(isinstance(level, str) for level in cells.cat.categories):
            frame[name] = cells.astype(object).infer_objects()
    return frame
