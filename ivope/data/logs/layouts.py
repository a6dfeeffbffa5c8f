"""From rows that each hold one observation, T + 1 to an episode, to transitions."""

from dataclasses import replace
from typing import Any

import numpy as np

from ivope.data import trees
from ivope.data.logs.steps import Steps
from ivope.errors import InputError

LAYOUTS = ("transition", "final-row", "late-reward", "late-action")


def as_transitions(steps: Steps, layout: str | None) -> Steps:
    """Gives each row the action taken in it and the reward and flags that this action led to.

    Args:
        steps: Rows in time order.
        layout: "transition" if they are so already. In the others an episode's last row holds its
            final observation: with "final-row" the rest of that row is padding, with
            "late-reward" rewards and flags stand one row after their action, and with
            "late-action" the action does too. By default, what the format or blank cells say.
    """
    if layout not in (None, *LAYOUTS):
        raise InputError(f"Unknown layout {layout!r}. Use one of: {', '.join(LAYOUTS)}.")
    last = steps.ends() if steps.episode is None else steps.label_ends()
    first = np.r_[True, last[:-1]]
    assumed = layout is None
    layout = layout or steps.layout or _from_blanks(steps, first, last)
    if assumed and layout not in (steps.layout, "transition"):
        steps = _noting_guess(steps, layout, last.sum())
    if layout == "transition":
        if assumed and steps.next_observations is None:
            return _noting_zero_padding(steps, first, last)
        return steps
    if steps.next_observations is not None:
        raise InputError(
            f"The layout {layout} is for rows with one observation each, but these logs have "
            "next observations. Leave out --layout, or those observations."
        )
    gap = np.zeros(len(steps), bool) if steps.before_gap is None else steps.before_gap
    rows = np.flatnonzero(~last & ~gap)
    if len(rows) == 0:
        raise InputError("No episode has two observations in a row. Give at least one step.")
    result = replace(
        steps.take(rows),
        next_observations=trees.take(steps.observations, rows + 1),
        episode=(np.cumsum(first) - 1)[rows],
        is_first=None if steps.is_first is None else steps.is_first[rows],
        before_gap=gap[rows + 1],
        origin=steps.origin | {"layout": layout},
    )
    lost = {"episode with one observation": (first & last).sum(), "row before a gap": gap.sum()}
    result = result.dropping(lost)
    flags = {name: getattr(steps, name) for name in ("terminals", "timeouts")}
    if layout == "final-row":
        # An ending may be marked on the final row or on the action that led to it.
        ended: dict[str, Any] = {
            name: np.where(last[rows + 1] & (flag[rows + 1] == 1), True, flag[rows])
            for name, flag in flags.items()
        }
        return _noting_last_rewards(replace(result, **ended), steps.rewards[last])
    acted = rows + (layout == "late-action")
    return replace(
        result,
        rewards=steps.rewards[rows + 1],
        metrics=steps.metrics and trees.take(steps.metrics, rows + 1),
        actions=steps.actions[acted],
        propensities=None if steps.propensities is None else steps.propensities[acted],
        **{name: flag[rows + 1] for name, flag in flags.items()},
    )


def _from_blanks(steps: Steps, first: np.ndarray, last: np.ndarray) -> str:
    no_reward = np.isnan(steps.rewards)
    no_action = np.isnan(steps.actions.reshape(len(steps), -1)).all(axis=1)
    if steps.next_observations is None and not last.all():
        if no_reward[first].all():
            return "late-action" if no_action[first].all() else "late-reward"
        if no_reward[last].all():
            return "final-row"
        if no_action[last].all() and not steps.rewards[first].any():
            return "late-reward"
    return "transition"


def _noting_guess(steps: Steps, layout: str, episodes: int) -> Steps:
    if layout == "final-row" and episodes > 1:  # Nothing moves, and every episode agrees.
        return steps
    moved = "" if layout == "final-row" else ", so each reward was moved up a row"
    return steps.noting(
        "rewards_out_of_line",
        f"Blank cells at one end of each episode were taken for padding{moved}. Pass --layout "
        f"{layout} to confirm it, or give another layout, or fill them in.",
    )


def _noting_zero_padding(steps: Steps, first: np.ndarray, last: np.ndarray) -> Steps:
    zero = steps.rewards == 0
    for edge, which, layout in ((first, "first", "late-reward"), (last, "last", "final-row")):
        if not edge.all() and zero[edge].all() and zero[~edge].mean() < 0.02:
            return steps.noting(
                "rewards_out_of_line",
                f"Every episode's {which} reward is 0, and hardly any other is. If that 0 is "
                f"padding, pass --layout {layout}; if it was earned, --layout transition.",
            )
    return steps


def _noting_last_rewards(steps: Steps, padding: np.ndarray) -> Steps:
    count = np.count_nonzero(np.nan_to_num(padding))
    if count == 0:
        return steps
    if not np.nan_to_num(steps.rewards).any():
        return steps.noting(
            "rewards_out_of_line",
            "The only rewards are on episodes' last rows, which were taken for padding, so every "
            "value is 0. If that row's action earned them, as in Open X-Embodiment, pass --layout "
            "transition (layout='transition'); if arriving there did, --layout late-reward.",
        )
    return steps.noting(
        "rewards_out_of_line",
        f"In {count} episode(s) the last row, which holds the final observation, has a reward. It "
        "was taken for padding. If it was earned on arriving there, pass --layout late-reward; "
        "if by that row's action, --layout transition.",
    )
