"""Final observations that a writer made up."""

import numpy as np

from ivope.data import trees
from ivope.data.logs.steps import Steps

_EPISODES_TRIED = 20  # A bound on time.
_BY_CHANCE = 1e-3  # A conventional level, strict because rows are dropped on it.


def share_a_final_observation(steps: Steps, ends: np.ndarray) -> bool:
    """Whether all cut episodes end in one observation, and the other rows make that unlikely."""
    cut = np.flatnonzero(ends & ~steps.terminals)
    if len(cut) == 0:
        return False
    final = trees.take(steps.next_observations, cut[:1])
    if not trees.equal_rows(trees.take(steps.next_observations, cut), final).all():
        return False
    arrives = trees.equal_rows(steps.next_observations, final)
    last_rows = np.r_[cut, np.flatnonzero(steps.terminals & arrives)][:_EPISODES_TRIED]
    usual = (np.sum(arrives & ~ends) + 1) / (np.sum(~ends) + 2)
    chances, states = [], set()
    for row in last_rows:
        same = trees.equal_rows(steps.observations, trees.take(steps.observations, [row]))
        chances.append((np.sum(same & arrives & ~ends) + usual) / (np.sum(same & ~ends) + 1))
        states.add(same.argmax())
    if len(states) == 1:  # As where the state is a clock.
        return False
    # One episode has to end somewhere, so the least likely doesn't count.
    return bool(np.prod(sorted(chances)[1:]) < _BY_CHANCE)
