"""What an episode's step numbers or times say of steps that are missing from it."""

from dataclasses import replace

import numpy as np

from ivope.data.logs.steps import Steps

_LEEWAY = 0.25  # Of a step. Months differ by a tenth, and a change of the clocks by less.
_OFF_THE_GRID = 0.05  # The share of rows that may be further off, in times that are regular.
_LONG = 4.5  # Steps. Past so many, the leeway of each adds up.


def with_gaps(steps: Steps, clock: np.ndarray, counts: bool) -> Steps:
    """Flags the rows before gaps. Times need a usual distance for that; `counts` have one of 1."""
    inside = ~steps.label_ends()
    strides = np.diff(clock, append=clock[-1]).astype(np.float64)
    # Next observations tell better than times do whether a row leads to the following one.
    if not inside.any() or not (counts or steps.next_observations is None):
        return steps
    unit = 1.0 if counts else _usual(strides[inside])
    if unit is not None:
        return replace(steps, before_gap=inside & (strides > 1.5 * unit))
    low, high = np.quantile(strides[inside], [0.05, 0.95]) / np.median(strides[inside])
    return steps.noting(
        "irregular_steps",
        f"The rows of an episode are not evenly spaced in time: most lie from {low:.2g} to "
        f"{high:.2g} times the median apart. Each was taken for one step, so a horizon or a "
        "discount counts rows and not time, and no gap can be seen. If rows are visits or the "
        "like, number them and pass --step-column. If periods are missing, number the periods.",
    )


def _usual(strides: np.ndarray) -> float | None:
    """The distance between most neighbours, if the others are whole multiples of it."""
    unit = float(np.median(strides[strides < 1.5 * np.quantile(strides, 0.1)]))
    multiples = strides / unit
    off = (abs(multiples - multiples.round().clip(1)) > _LEEWAY) & (multiples < _LONG)
    return unit if off.mean() <= _OFF_THE_GRID and np.mean(multiples < 1.5) > 0.5 else None
