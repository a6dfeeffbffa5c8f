"""Limits on single numbers of the state, past which an episode always ends."""

from typing import NamedTuple

import numpy as np

from ivope.core.edges import Edges

_FEWEST = 3  # Of any two endings, one is the more extreme in many columns by chance.


class Limits(NamedTuple):
    """The least and the greatest value of each column at which an episode goes on."""

    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, going: np.ndarray, ended: np.ndarray) -> "Limits":
        """Picks limits greedily, by the endings they explain. None fires where one went on.

        Args:
            going: The states from which an episode went on.
            ended: The states in which one ended.
        """
        # At a wall, the least error in a predicted state would pass for an ending.
        low, high = (logged := Edges.of(going)).open_only(logged.low, logged.high)
        edges = np.append(-low, high)
        past, chosen = np.hstack([-ended, ended]) > edges, np.full(len(edges), np.inf)
        # A state like the others is the most extreme so often, in some column.
        by_chance = _FEWEST + 2 * len(ended) / len(going)
        while (explained := past.sum(0)).max() >= by_chance:
            best = explained.argmax()
            chosen[best], past = edges[best], past[~past[:, best]]
        low, high = np.split(chosen, 2)
        return cls(-low, high)

    def within(self, low: np.ndarray, high: np.ndarray) -> "Limits":
        """These limits, and some more."""
        return Limits(np.maximum(self.low, low), np.minimum(self.high, high))

    def passed(self, states: np.ndarray) -> np.ndarray:
        """Flags the states that end an episode."""
        return np.asarray(((states < self.low) | (states > self.high)).any(1))
