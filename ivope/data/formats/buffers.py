"""Arrays of shape (steps, environments, …): Stable-Baselines3's rings, and vector environments."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ivope.data import trees
from ivope.data.formats import scales
from ivope.data.logs import endings, episodes
from ivope.data.logs.steps import Steps, make_steps
from ivope.errors import InputError

_ROLES = ("observations", "next_observations", "actions", "rewards", "terminals", "timeouts")
_SCALED = "Stable-Baselines3 stores actions scaled to [-1, 1]"


def is_buffer(source: Any) -> bool:
    """Whether an object is a `ReplayBuffer` or a `DictReplayBuffer`."""
    return all(hasattr(source, name) for name in ("pos", "full", "n_envs", "dones"))


def is_vectorised(columns: Mapping[str, Any], keys: Mapping[str, list[str]]) -> bool:
    """Whether named arrays have a buffer's keys or gymnasium's, and an axis of environments."""
    if not ("terminals" in keys and columns.keys() <= {*_ROLES, "metrics"}):
        return False
    shape: tuple[int, ...] = getattr(columns["rewards"], "shape", ())
    axes = {getattr(leaf, "shape", ())[:2] for leaf in trees.leaves(dict(columns))}
    if len(shape) != 2 or axes != {shape}:
        return False
    if keys["terminals"] == ["dones"] and len(getattr(columns["actions"], "shape", ())) == 3:
        return True
    # Only next observations can show which of the two axes is time.
    has_next = "next_observations" in columns
    return shape[-1] > 1 and has_next and "discount" not in keys["terminals"][0].lower()


def read(columns: dict[str, Any], state: Mapping[str, Any], keys: dict[str, list[str]]) -> Steps:
    """Reads the filled rows, oldest first and an environment at a time.

    Args:
        columns: The arrays, by role.
        state: The buffer's attributes, as far as they were kept.
        keys: The name of each role.
    """
    capacity, count = columns["rewards"].shape
    has_next, has_position = "next_observations" in columns, "pos" in state and "full" in state
    if not (has_position or has_next or count == 1):
        raise InputError("The order of this buffer's rows is unknown. Save `pos` and `full` too.")
    if has_position and state["full"]:
        # With one array of observations, the newest has overwritten that of the oldest row.
        rows, wrapped = np.roll(np.arange(capacity), -int(state["pos"]))[not has_next :], True
    else:
        rows = np.arange(int(state["pos"]) if has_position else capacity - _unfilled(columns))
        wrapped = not has_position and has_next and _leads_back(columns)
    flat = trees.map_leaves(
        lambda leaf: leaf[rows].swapaxes(0, 1).reshape(len(rows) * count, *leaf.shape[2:]), columns
    )
    done, cut = flat["terminals"] == 1, flat.get("timeouts", 0) == 1
    is_done = "done" in keys["terminals"][0].lower()  # Such a flag is set at time limits too.
    position = np.tile(np.arange(len(rows)), count)
    steps = make_steps(
        **flat
        | {
            "terminals": done & np.logical_not(cut & is_done),
            "timeouts": cut | (position == len(rows) - 1),
        },
        is_first=np.where(position == 0, not wrapped, np.roll(done | cut, 1)),
        origin=keys,
    )
    if not has_position:
        _check_axes(steps)
        steps = _noting_unfilled(steps, (capacity - len(rows)) * count)
    if (
        is_done
        and done.any()
        and not state.get("handle_timeout_termination", "timeouts" in columns)
    ):
        steps = steps.assuming_terminations("The buffer marks time limits as `dones` alone")
    return steps


def without_unfilled(steps: Steps) -> Steps:
    """Leaves out a tail of zeros from flat arrays, unless the step before it leads there."""
    if steps.next_observations is None or steps.episode is not None:
        return steps
    count = _unfilled({role: getattr(steps, role) for role in _ROLES})
    if count == 0:
        return steps
    last = len(steps) - count - 1
    after = trees.leaves(trees.take(steps.next_observations, last))
    if not (steps.ends()[last] or any(np.any(leaf) for leaf in after)):
        return steps
    return _noting_unfilled(steps.take(np.arange(last + 1)), count)


def _unfilled(columns: Mapping[str, Any]) -> int:
    """How many rows at the end are all zeros, if that is far more than chance gave before."""
    leaves = trees.leaves(dict(columns))
    if any(np.any(leaf[-2:]) for leaf in leaves):
        return 0
    used = np.any([leaf.reshape(len(leaf), -1).any(axis=1) for leaf in leaves], axis=0)
    if not used.any():
        return 0
    count = len(used) - 1 - int(np.flatnonzero(used)[-1])
    return count if count >= 2 * episodes.lengths(used).max() else 0


def _noting_unfilled(steps: Steps, count: int) -> Steps:
    message = (
        f"The last {count:,} rows hold only zeros. They were taken for the unfilled part of a "
        "replay buffer, and left out. Save only the filled rows to confirm it."
    )
    return (
        steps.dropping({"unfilled row": count}).noting("unfilled_rows", message) if count else steps
    )


def _leads_back(columns: Mapping[str, Any]) -> bool:
    """Whether the last row leads to the first, as in a ring that has been overwritten."""
    last = trees.take(columns["next_observations"], -1)
    same = trees.equal_rows(last, trees.take(columns["observations"], 0))
    filled = any(np.any(leaf) for leaf in trees.leaves(last))
    return filled and bool(np.all(same | (columns["terminals"][-1] == 1)) and same.any())


def _check_axes(steps: Steps) -> None:
    going_on = ~steps.ends()
    if steps.next_observations is None or not going_on.any():
        return
    if endings.jumps(steps.observations, steps.next_observations)[going_on].mean() > 0.5:
        raise InputError(
            "The arrays have two leading axes, but rows don't follow each other along the first. "
            "Give them the shape (steps, environments, …), or one row for each step."
        )


def on_the_task_scale(steps: Steps, space: Any) -> Steps:
    """Undoes the scaling to [−1, 1] with which off-policy algorithms store their actions."""
    is_scaled = np.abs(steps.actions).max() <= 1 + 1e-6  # Or else the user filled the buffer.
    if not hasattr(space, "low"):
        return scales.noting_unknown(steps, _SCALED) if is_scaled else steps
    if not is_scaled:
        return replace(steps, action_type="continuous")
    return scales.as_declared(steps, space.low, space.high, _SCALED)
