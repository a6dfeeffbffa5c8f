"""Times to an event as a table of steps, on which a risk is a policy's value."""

from typing import Any

import numpy as np
import pandas as pd

from ivope.data import limits
from ivope.data.logs.loading import CSV_OPTIONS
from ivope.data.tables.cells import first_row
from ivope.data.tables.columns import Source
from ivope.errors import InputError

_ADDED = ("episode", "step", "reward", "terminated")


def steps_from_durations(
    table: Any, *, duration: str, event: str, period: float, **table_options: Any
) -> pd.DataFrame:
    """Turns a row for each person into a row for each period in which they were at risk.

    With `horizon=H`, `evaluate` then gives the risk of the event within H periods. Someone who was
    last seen without it drops out at the nearer end of that period, as in a life table.

    Args:
        table: A DataFrame, a mapping of arrays, or a file.
        duration: The column of times until the event, or until the person was last seen.
        event: The column that is 1 or true for an event, and 0 or false otherwise.
        period: The length of a step, in the units of `duration`.
        **table_options: How to read CSV: delimiter, decimal, thousands, encoding and skip_rows.

    Returns:
        The table's other columns, with `episode` (the person's row, from 0), `step` (from 0), and
        `reward` and `terminated`, which are 1 in the period of an event.

    Raises:
        InputError: If a duration or an event is missing or impossible, or there are too many steps.

    Examples:
        >>> import ivope
        >>> people = {"days": [25, 20], "died": [1, 0]}
        >>> steps = ivope.steps_from_durations(people, duration="days", event="died", period=10)
        >>> steps.episode.tolist(), steps.reward.tolist()
        ([0, 0, 0, 1, 1], [0, 0, 1, 0, 0])
    """
    for name in table_options.keys() - CSV_OPTIONS:
        raise InputError(f"There is no keyword `{name}`. There are: {', '.join(CSV_OPTIONS)}.")
    if isinstance(period, bool) or not (isinstance(period, int | float | np.number) and period > 0):
        raise InputError(f"`period` is {period!r}. Give a length of time above 0.")
    data = Source(table, {}, table_options)
    times, ended = (
        data.single(_named(data, name, role), "outcome", False)
        for role, name in (("duration", duration), ("event", event))
    )
    for column, wrong, rule in (
        (times, ~(times.values >= 0), "a time from 0 up"),
        (ended, ~np.isin(ended.values, (0, 1)), "1 for an event, or 0 if the person had none"),
    ):
        if wrong.any():
            raise InputError(
                f"Column `{column.name}` is empty or impossible in {wrong.sum():,} row(s), first "
                f"in {first_row(data.frame, wrong)}. Give {rule}."
            )
    frame = data.frame.drop(columns=[times.name, ended.name])
    for name in (name for name in frame if name.lower() in _ADDED):
        raise InputError(f"The table has a column `{name}` already. Rename it.")

    periods, events = np.round(times.values / period, 9), ended.values == 1
    lengths = np.where(events, np.ceil(periods).clip(1), np.floor(periods + 0.5))
    if not 0 < lengths.sum() <= limits.MAX_ROWS:
        raise InputError(
            f"Periods of {period:g} make {lengths.sum():,.0f} steps. Choose a period that makes "
            f"from 1 to {limits.MAX_ROWS:,}."
        )
    limits.check_size(nbytes=int(lengths.sum() * frame.memory_usage().sum() / len(frame)))
    person = np.arange(len(frame)).repeat(lengths.astype(np.int64))
    step = np.arange(len(person)) - np.searchsorted(person, person)
    happens = 1 * (events[person] & (step == lengths[person] - 1))
    added = dict(zip(_ADDED, (person, step, happens, happens), strict=True))
    return frame.iloc[person].reset_index(drop=True).assign(**added)


def _named(data: Source, name: str, role: str) -> str:
    if len(found := data.resolve(name, f"`{role}`")) != 1:
        raise InputError(f"`{role}` names {len(found)} columns. Give exactly one.")
    return found[0]
