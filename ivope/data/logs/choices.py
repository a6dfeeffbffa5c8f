"""Discrete actions that are numbered from other than 0, as in gymnasium's `Discrete(n, start)`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ivope.data import limits
from ivope.data.trees import Tree


def declared(start: int, count: int) -> range | None:
    """The numbers of a space's actions, or None if they need no special care."""
    return range(start, start + count) if start and count <= limits.MAX_ACTIONS else None


def shift(choices: range | None) -> int:
    """What `Logs.actions` lacks of the environment's numbers: 0 if those can index an array."""
    return (
        choices.start
        if choices and not 0 < choices.start <= choices[-1] < limits.MAX_ACTIONS
        else 0
    )


@dataclass(frozen=True)
class Renumbered:
    """A policy that knows the environment's numbers, made to answer in those of `Logs.actions`."""

    function: Callable[[Tree, np.random.Generator], np.ndarray]
    choices: range

    def __call__(self, observations: Tree, rng: np.random.Generator) -> np.ndarray:
        output = self.function(observations, rng)
        if output.shape[1] == 1:
            return output.astype(np.float64) - shift(self.choices)
        if output.shape[1] == len(self.choices):
            return np.pad(output, [(0, 0), (self.choices.start - shift(self.choices), 0)])
        return output
