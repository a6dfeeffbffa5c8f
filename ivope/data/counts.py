"""Sampling weights, and counts, by which a row or an episode stands for several equal ones."""

from collections.abc import Callable

import numpy as np

from ivope.errors import InputError

# A bound on time and memory. Past it, a count acts through a weight and the standard errors.
BUDGET = 250_000
_MOST = 2.0**53  # From here on, a float64 can't count by ones.


def check_amounts(
    values: np.ndarray, name: str, role: str, where: Callable[[np.ndarray], str]
) -> None:
    """Refuses weights or counts that are missing or negative, and counts that aren't whole.

    Args:
        values: Shape (n,), with NaN where one is missing.
        name: Their column or key.
        role: "weights" or "counts".
        where: Names the first of the rows that a mask flags, as in "line 7".
    """
    bad, remedy = ~(values >= 0), "Give weights of 0 or more"
    if role == "counts":
        bad |= (values % 1 != 0) | (values > _MOST)
        remedy = "Give whole numbers from 0 to 2⁵³; if these are sampling weights, pass --weights"
    if bad.any():
        first = np.arange(len(bad)) == bad.argmax()
        found = "empty" if np.isnan(value := values[first][0]) else f"{value:.12g}"
        raise InputError(f"Column `{name}` (--{role}) is {found} in {where(first)}. {remedy}.")
    if not values.any():
        raise InputError(f"Column `{name}` (--{role}) is 0 in every row. Name another column.")


def repeats(
    counts: np.ndarray, sizes: np.ndarray | int = 1, share: float = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """How often to repeat each unit, and how many units each of its repeats then stands for.

    Within the budget a unit is repeated as often as it counts. Past it, all are repeated less
    often by one factor, but at least once.

    Args:
        counts: Whole numbers from 0 up.
        sizes: The rows of each unit.
        share: The part of the budget that these units have.
    """
    factor = max(1.0, float(np.sum(counts * sizes)) / (share * BUDGET))
    times = np.ceil(counts / factor).astype(np.int64)
    return times, counts / times.clip(min=1)
