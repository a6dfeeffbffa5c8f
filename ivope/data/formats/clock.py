"""The column of a step table that orders its rows: step numbers or times."""

import numpy as np
import pandas as pd

from ivope.data.tables import cells
from ivope.errors import InputError


def read(frame: pd.DataFrame, name: str, role: str) -> dict[str, np.ndarray]:
    column, example = frame[name], "Dates must be written as 2024-01-31 09:30:00."
    if column.dtype.kind in "iu" and not column.hasnans:
        return {role: column.to_numpy(np.int64)}
    if column.dtype.kind not in "fb":
        times = column
        if column.dtype.kind not in "mM":
            times = pd.to_datetime(column.astype(str), format="ISO8601", utc=True, errors="coerce")
        if not times.hasnans:
            return {"time": times.rank(method="dense").to_numpy()}
        day_first = column.astype(str).str.match(r"\s*\d{1,2}[-./ ]\w+[-./ ]\d{2,4}\b")
        if times.isna().mean() <= 0.5 or day_first.mean() > 0.5:
            row = int(times.isna().argmax())
            held = "is empty" if column.isna().iloc[row] else f"holds {str(column.iloc[row])!r}"
            raise InputError(
                f"Column `{name}` {held} in {cells.where(frame, row)}, where a date is needed "
                f"({times.isna().sum():,} such row(s)). {example}"
            )
    try:
        return {role: cells.numeric_column(frame, name)}
    except InputError as error:
        raise InputError(f"{error} {example}") from error
