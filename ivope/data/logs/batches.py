"""Logs as the iterator of batches that an Acme learner consumes."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from ivope.data import trees
from ivope.data.logs.logs import Logs
from ivope.errors import InputError

if TYPE_CHECKING:
    from acme.types import Transition


def transitions(logs: Logs, batch_size: int = 256, seed: int = 0) -> Iterator["Transition"]:
    """An endless iterator of full batches, which shuffles the logs anew on each pass.

    `discount` is 0 at a termination and 1 elsewhere, time limits included.

    Examples:
        >>> import ivope
        >>> steps = {"observations": [0, 1, 0], "actions": [1, 0, 1], "rewards": [0, 1, 2]}
        >>> steps["terminals"] = [False, True, True]
        >>> next(ivope.transitions(ivope.load_logs(steps), batch_size=2)).reward.shape
        (2,)
    """
    if batch_size < 1:
        raise InputError(f"`batch_size` is {batch_size}. Give at least 1.")
    from acme.types import Transition

    return (
        Transition(
            observation=trees.take(logs.observations, rows),
            action=logs.actions[rows],
            reward=logs.rewards[rows],
            discount=1.0 - logs.terminals[rows],
            next_observation=trees.take(logs.next_observations, rows),
        )
        for rows in _shuffled_rows(len(logs), batch_size, np.random.default_rng(seed))
    )


def _shuffled_rows(size: int, batch_size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    waiting = np.empty(0, int)
    while True:
        while len(waiting) < batch_size:
            waiting = np.concatenate([waiting, rng.permutation(size)])
        yield waiting[:batch_size]
        waiting = waiting[batch_size:]
