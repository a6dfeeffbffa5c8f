"""What follows an ending and is no new episode.

D4RL's antmaze resets only on time, so it runs on after a termination. LeRobot's pusht adds a frame,
and gymnasium's vector environments a row for the reset.
"""

from dataclasses import replace

import numpy as np

from ivope.data.logs import endings, episodes, layouts
from ivope.data.logs import resets as reset_rows
from ivope.data.logs.steps import Steps
from ivope.errors import InputError

CHOICES = ("restart", "ignore", reset_rows.SKIP)
DROPPED = "step after a terminal step"
_CERTAIN, _SUSPECT = 1e-3, 0.05  # Conventional levels of the exact test: to drop rows, and to warn.


def resolve(steps: Steps, choice: str | None, time_limit: int | None) -> Steps:
    """Leaves out the rows between an ending and the next start.

    Args:
        steps: Transitions in time order.
        choice: One of `CHOICES`, or None to go by the format, and then by the rows.
        time_limit: The number of rows between resets, where the logs don't mark them.
    """
    if choice not in (None, *CHOICES):
        raise InputError(f"`after_termination` is {choice!r}. Use 'restart', 'ignore' or 'skip'.")
    steps = _without_final_frames(steps)
    if choice == reset_rows.SKIP:
        return reset_rows.resolve(steps, True, time_limit)
    if choice is None and steps.after_termination != "ignore":
        steps = reset_rows.resolve(steps, False, time_limit)
    return _up_to_terminations(steps, choice or steps.after_termination, time_limit)


def _without_final_frames(steps: Steps) -> Steps:
    """Where `next.done` and `next.reward` were moved up a row, the last frame repeats them both."""
    if steps.origin.get("terminals") != ["next.done"] or steps.next_observations is not None:
        return steps
    last = steps.label_ends()
    before = np.r_[last[1:], False] & ~last
    doubled = before.any() and np.array_equal(steps.terminals, last | before)
    if not (doubled and np.all((steps.rewards == np.roll(steps.rewards, -1))[before])):
        return steps
    padded = replace(steps, rewards=np.where(last, 0, steps.rewards))
    return layouts.as_transitions(padded, "final-row")


def _up_to_terminations(steps: Steps, choice: str | None, time_limit: int | None) -> Steps:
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
