"""Expert files of Stable-Baselines and imitation, which mark no ending on the steps themselves."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ivope.data import trees
from ivope.data.logs import episodes
from ivope.data.logs.steps import Steps, make_steps
from ivope.errors import InputError

ONE_FLAG = "The logs have one `terminal` for each episode, which imitation also sets at time limits"


def episode_ends(columns: Mapping[str, Any], arrays: Mapping[str, Any]) -> np.ndarray | None:
    """Flags each episode's last row, if the arrays are of this kind."""
    if "is_first" not in columns and "indices" not in arrays:
        return None
    size = trees.as_array(columns["rewards"], "`rewards`").size
    if "terminals" in columns and trees.as_array(columns["terminals"], "`terminals`").size >= size:
        return None
    if "is_first" in columns:
        return np.r_[np.ravel(columns["is_first"])[1:] == 1, True]
    offsets = np.r_[0, np.ravel(arrays["indices"]), size]
    if np.any(np.diff(offsets) <= 0):
        raise InputError(f"`indices` must rise between 0 and {size}. The file may be corrupt.")
    return np.isin(np.arange(1, size + 1), offsets)


def read(columns: dict[str, Any], ends: np.ndarray, **known: Any) -> Steps:
    """Reads arrays whose `terminals` are absent, or hold a flag for each episode."""
    if "terminals" not in columns:
        cut = np.ravel(columns.get("timeouts", 0)) == 1
        steps = make_steps(**columns, terminals=ends & ~cut, **known)
        reason = "The logs mark only where episodes start, not how they end"
        return steps if "timeouts" in columns else steps.assuming_terminations(reason)
    flags = np.ravel(columns["terminals"])
    if len(flags) != ends.sum():
        raise InputError(
            f"`terminals` has {len(flags)} rows, for {len(ends)} steps in {ends.sum()} episodes. "
            "Give arrays of the same length, or one flag for each episode."
        )
    number = episodes.numbering(ends)
    steps = make_steps(**columns | {"terminals": ends * flags[number], "episode": number}, **known)
    return steps.assuming_terminations(ONE_FLAG) if flags.any() else steps
