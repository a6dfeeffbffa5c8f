"""The column of a step table that orders its rows: step numbers or times."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from ivope.data.tables import cells
from ivope.errors import InputError, Notice

_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_ZONED = r".*\d[T ]\d[\d:.,]*\s*(?:Z|[-+]\d\d(?::?\d\d)?)\s*"


def read(frame: pd.DataFrame, name: str, role: str) -> dict[str, np.ndarray]:
    """Numbers stay under their `role`. Dates become a `time`, in numbers that keep their gaps."""
    column, example = frame[name], "Dates must be written as 2024-01-31 09:30:00."
    if column.dtype.kind in "iu" and not column.hasnans:
        numbers = column.to_numpy(np.int64)
        return {role: numbers} if (times := _calendar(numbers)) is None else {"time": times}
    if column.dtype.kind not in "fb":
        times = column
        if column.dtype.kind not in "mM":
            times = pd.to_datetime(column.astype(str), format="ISO8601", utc=True, errors="coerce")
        if not times.hasnans:
            _refuse_mixed_zones(frame, name)
            local = times
            if column.dtype.kind not in "mM":  # The date as it was written, whatever its zone.
                written = column.astype(str).str.strip().str[:10]
                local = pd.to_datetime(written, format="%Y-%m-%d", errors="coerce")
            return {"time": _elapsed(times, local)}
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


def check_unused(frame: pd.DataFrame, names: Iterable[str], episode: np.ndarray) -> list[Notice]:
    """Warns of a column of dates by which the rows are not the consecutive steps they seem."""
    order = np.argsort(episode, kind="stable")
    inside = np.diff(episode[order]) == 0
    for name in names if inside.any() else ():
        column = frame[name]
        if column.dtype.kind != "M" and not _DATE.match(str(column.iloc[0])):
            continue
        times = pd.to_datetime(column, format="ISO8601", utc=True, errors="coerce")
        strides = np.diff(_elapsed(times, times)[order])[inside] if not times.hasnans else None
        # A date that repeats within an episode, such as that of a purchase, is no clock.
        if strides is not None and strides.all() and np.ptp(strides) > abs(strides).min() / 2:
            message = (
                f"The rows of each episode were taken for consecutive steps, but by the dates in "
                f"`{name}` they have gaps or are out of order. If it dates the steps, name it with "
                "--time-column."
            )
            return [Notice("unused_dates", message)]
    return []


def _calendar(numbers: np.ndarray) -> np.ndarray | None:
    """Times for numbers such as 20231, 202312, 202352 or 20231231, which leap at a new year."""
    digits = len(str(numbers.max())) - 4
    year, rest = np.divmod(numbers, 10 ** max(digits, 0))
    if digits not in (1, 2, 4) or year.min() < 1900 or year.max() > 2100 or rest.min() < 1:
        return None
    if digits < 4 and rest.max() <= (periods := 4 if digits == 1 else 12):
        return np.asarray(year * periods + rest)
    text, form = pd.Series(numbers).astype(str), "%Y%m%d" if digits == 4 else "%G%V%u"
    times = pd.to_datetime(text + "1" * (digits < 4), format=form, errors="coerce")
    return None if digits == 1 or times.hasnans else _elapsed(times, times)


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


def _elapsed(times: pd.Series, local: pd.Series) -> np.ndarray:
    """The time since the first. Where no row falls on a weekend, weekends don't count."""
    elapsed = (times - times.min()).to_numpy().astype("m8[ns]").astype(np.int64)
    if local.dtype.kind == "M" and not local.hasnans and local.dt.day_of_week.max() < 5:
        days = local.dt.tz_localize(None).to_numpy().astype("M8[D]")
        weekends = (days - days.min()).astype(np.int64) - np.busday_count(days.min(), days)
        return np.asarray(elapsed - weekends * pd.Timedelta(days=1).value)
    return elapsed
