"""The column of a step table that orders its rows: step numbers or times."""

import numpy as np
import pandas as pd

from ivope.data.tables import cells
from ivope.errors import InputError

_ZONED = r".*\d[T ]\d[\d:.,]*\s*(?:Z|[-+]\d\d(?::?\d\d)?)\s*"


def read(frame: pd.DataFrame, name: str, role: str) -> dict[str, np.ndarray]:
    """Numbers stay under their `role`. Dates become a `time`, in numbers that keep their gaps."""
    column, example = frame[name], "Dates must be written as 2024-01-31 09:30:00."
    if column.dtype.kind in "iu" and not column.hasnans:
        return {role: column.to_numpy(np.int64)}
    if column.dtype.kind not in "fb":
        times = column
        if column.dtype.kind not in "mM":
            times = pd.to_datetime(column.astype(str), format="ISO8601", utc=True, errors="coerce")
        if not times.hasnans:
            _refuse_mixed_zones(frame, name)
            return {"time": _elapsed(times)}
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


def _refuse_mixed_zones(frame: pd.DataFrame, name: str) -> None:
    if frame[name].dtype.kind in "mM":
        return
    zoned = frame[name].astype(str).str.fullmatch(_ZONED).to_numpy(bool)
    if zoned.any() and not zoned.all():
        raise InputError(
            f"Column `{name}` has a time zone in {cells.first_row(frame, zoned)} and none in "
            f"{cells.first_row(frame, ~zoned)}, so their order is unknown. Give every time its "
            "zone, or none."
        )


def _elapsed(times: pd.Series) -> np.ndarray:
    """The time since the first. Where no row falls on a weekend, weekends don't count."""
    elapsed = (times - times.min()).to_numpy().astype("m8[ns]").astype(np.int64)
    if times.dtype.kind == "M" and times.dt.day_of_week.max() < 5:
        days = times.dt.tz_localize(None).to_numpy().astype("M8[D]")
        weekends = (days - days.min()).astype(np.int64) - np.busday_count(days.min(), days)
        return np.asarray(elapsed - weekends * pd.Timedelta(days=1).value)
    return elapsed
