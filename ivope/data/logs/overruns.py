"""Episodes that run on after a termination, as in D4RL's antmaze, which resets only on time."""

from dataclasses import replace

import numpy as np

from ivope.data.logs import endings, episodes
from ivope.data.logs.steps import Steps
from ivope.errors import InputError

CHOICES = ("restart", "ignore")
DROPPED = "step after a terminal step"
_CERTAIN, _SUSPECT = 1e-3, 0.05  # Conventional levels of the exact test: to drop rows, and to warn.


def resolve(steps: Steps, choice: str | None, time_limit: int | None) -> Steps:
    """Leaves out the rows between a termination and the next reset, if they are no new episode.

    Args:
        steps: Transitions in time order.
        choice: One of `CHOICES`, or None to tell from the rows.
        time_limit: The number of rows between resets, where the logs don't mark them.
    """
    if choice not in (None, *CHOICES):
        raise InputError(f"`after_termination` is {choice!r}. Use 'restart' or 'ignore'.")
    resets = replace(steps, terminals=np.zeros(len(steps), bool)).ends()
    inside = steps.terminals & ~resets
    if choice == "restart" or not inside.any():
        return steps
    leaps = np.zeros(len(steps), bool)
    if steps.next_observations is not None:
        leaps = endings.jumps(steps.observations, steps.next_observations)
    seen_to_reset = leaps[inside].mean() > 0.5
    if steps.episode is None:
        resets |= leaps & ~(steps.terminals & seen_to_reset)
    if choice == "ignore":
        due = (episodes.positions(resets) + 1) % (time_limit or len(steps)) == 0
        return _without_overruns(steps, resets | due)

    chance = _chance_of_runs(steps.terminals, resets)
    if chance < _CERTAIN and not seen_to_reset and time_limit is None:
        return _without_overruns(steps, resets).noting(
            "steps_after_termination",
            f"Terminations come in runs, the first in {steps.where(inside)}, so episodes seem to "
            "run on after them. Each was read up to its first. Pass --after-termination ignore to "
            "confirm it, or restart if the row after a termination is a new start.",
        )
    spans = episodes.lengths(resets)[:-1]
    on_schedule = len(spans) >= 3 and np.ptp(spans) == 0 and not seen_to_reset
    if steps.episode is None and (chance < _SUSPECT or on_schedule):
        sign = f"Time limits come every {spans[0]} rows" if on_schedule else "Endings come in runs"
        return steps.noting(
            "steps_after_termination",
            f"{sign}, as if a termination did not reset the task. The row after each was still "
            "taken for a start. Pass --after-termination restart if it is one, or else ignore.",
        )
    return steps


def _chance_of_runs(terminals: np.ndarray, resets: np.ndarray) -> float:
    """How likely it is that known starts would terminate at once so seldom, if the rows after
    terminations were starts like them. It is 1 unless those rows mostly terminate."""
    again = terminals[1:][(terminals & ~resets)[:-1]]
    if 2 * again.sum() <= len(again):
        return 1.0
    from scipy.stats import hypergeom  # Slow to import, and seldom needed.

    at_once = terminals[episodes.first_rows(resets)]
    rows, ended = len(again) + len(at_once), again.sum() + at_once.sum()
    return float(hypergeom.cdf(at_once.sum(), rows, ended, len(at_once)))


def _without_overruns(steps: Steps, resets: np.ndarray) -> Steps:
    earlier = np.cumsum(steps.terminals) - steps.terminals
    over = earlier > earlier[episodes.first_rows(resets)][episodes.numbering(resets)]
    count = steps.dropped.get(DROPPED, 0) + over.sum()
    return steps.take(np.flatnonzero(~over)).dropping({DROPPED: count})
