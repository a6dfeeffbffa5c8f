"""Continuous actions that a library keeps on the scale of [−1, 1], and not on the task's."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ivope.data.logs.steps import Steps
from ivope.errors import InputError

NONE = "none"  # In place of bounds, it says that the actions are on the task's scale already.


class ActionBounds(NamedTuple):
    """The least and greatest action of a task, for all of its numbers or for each."""

    low: np.ndarray
    high: np.ndarray

    @classmethod
    def parse(cls, given: Any) -> "ActionBounds":
        """Reads LOW,HIGH or such a pair for each number, from text or a sequence."""
        try:
            numbers = np.array(given.split(",") if isinstance(given, str) else given, float)
            low, high = numbers.reshape(-1, 2).T
            if len(low) and np.isfinite(numbers).all() and np.all(low < high):
                return cls(low, high)
        except (TypeError, ValueError):
            pass
        raise InputError(
            f"The bounds of the actions are {given!r}. Give LOW,HIGH, or such a pair for each "
            f"number of an action, or `{NONE}`."
        )

    def stretch(self, actions: np.ndarray) -> np.ndarray:
        """Clips rows of actions to [−1, 1], and maps that range to these bounds."""
        flat = actions.reshape(len(actions), -1)
        if len(self.low) not in (1, flat.shape[1]):
            raise InputError(
                f"There are {len(self.low)} pairs of bounds, for actions of {flat.shape[1]} "
                "number(s). Give one pair, or one for each."
            )
        return np.asarray(self.low + (flat.clip(-1, 1) + 1) / 2 * (self.high - self.low))


def as_told(steps: Steps, given: Any) -> Steps:
    """Applies the option `action_bounds`."""
    if isinstance(given, str) and given == NONE:
        return steps
    return _stretched(steps, ActionBounds.parse(given))


def as_declared(steps: Steps, low: Any, high: Any, habit: str) -> Steps:
    """Applies the bounds of a declared space, and says so. `habit` is what the writer does."""
    steps = replace(steps, action_type="continuous")
    low, high = np.ravel(low).astype(float), np.ravel(high).astype(float)
    is_unit = np.all(low == -1) and np.all(high == 1) and np.abs(steps.actions).max() <= 1 + 1e-6
    if is_unit or not np.isfinite(high - low).all():
        return steps
    return _stretched(steps, ActionBounds(low, high)).noting(
        "actions_rescaled",
        f"{habit}, so they were put within the bounds of the action space, as the environment got "
        f"them. If they were never scaled, pass --action-bounds {NONE}.",
    )


def noting_unknown(steps: Steps, habit: str) -> Steps:
    """Says that continuous actions may be scaled, where the logs have no bounds to undo that."""
    if steps.actions.dtype.kind != "f" or not np.any(steps.actions % 1):
        return steps
    return steps.noting(
        "action_scale_unknown",
        f"{habit}, and these logs don't give the task's bounds. A policy that acts on the task's "
        "scale would be misread. Pass --action-bounds LOW,HIGH, or --action-bounds "
        f"{NONE} if the policy is on the scale of the logs.",
    )


def _stretched(steps: Steps, bounds: ActionBounds) -> Steps:
    scaled = replace(steps, actions=bounds.stretch(steps.actions), action_type="continuous")
    if steps.propensities is None:
        return scaled
    if np.abs(steps.actions).max() > 1 + 1e-6:
        return replace(scaled, propensities=None).noting(
            "propensities_ignored",
            "The logged densities are those of actions before they were clipped, and don't give "
            "the chance of reaching a bound, so the propensities were left out.",
        )
    widths = np.broadcast_to((bounds.high - bounds.low) / 2, scaled.actions.shape[1:])
    return replace(scaled, propensities=steps.propensities / widths.prod())
