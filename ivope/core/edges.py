"""The ends of a logged range, and whether values could go past them."""

from typing import NamedTuple

import numpy as np

_MARGIN = 0.5  # How far values may go past an open end, as a share of their range. Empirical.
_MOST_TIES = 2  # A state is logged twice: as a step's outcome, and as the next one's start.


class Edges(NamedTuple):
    """The least and greatest value of each column.

    An end is a wall if values pile up on it, as those of a flag or of a clipped number do.
    """

    low: np.ndarray
    high: np.ndarray
    open_below: np.ndarray
    open_above: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "Edges":
        ends = values.min(0), values.max(0)
        below, above = (
            ((values == end).sum(0) <= _MOST_TIES) & (ends[0] < ends[1]) for end in ends
        )
        return cls(*ends, below, above)

    def widened(self) -> tuple[np.ndarray, np.ndarray]:
        """The range that a simulation is held to."""
        margin = _MARGIN * (self.high - self.low)
        return self.low - margin * self.open_below, self.high + margin * self.open_above

    def open_only(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Some limits, which are moved out of reach at the walls."""
        return np.where(self.open_below, low, -np.inf), np.where(self.open_above, high, np.inf)
