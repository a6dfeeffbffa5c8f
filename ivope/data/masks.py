"""Action masks: which actions were legal in each row."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ivope.data import heads
from ivope.errors import InputError, Notice

NAMES = ("action_masks", "action_mask")


def checked(
    masks: np.ndarray, actions: np.ndarray, sizes: heads.Sizes, where: Callable[[np.ndarray], str]
) -> np.ndarray:
    """Gives a flag for each row and action or, if there are heads of some `sizes`, joint action.

    Raises:
        InputError: If they are no flags, don't fit the actions, or forbid one that was taken.
    """
    if actions.ndim > 1 and not sizes:
        raise InputError("There are action masks, but the actions are continuous.")
    masks = masks.reshape(len(masks), -1)
    if (bad := ~np.isin(masks, (0, 1)).all(1)).any():
        raise InputError(
            f"An action mask is empty, or neither 0 nor 1, in {where(np.asarray(bad))}."
        )
    actions = heads.joint_numbers(actions, sizes) if actions.ndim > 1 else actions
    if sizes and masks.shape[1] == sum(sizes):
        masks = heads.joint_product(masks == 1, sizes)
    if masks.shape[1] <= actions.max() or (sizes and masks.shape[1] != math.prod(sizes)):
        raise InputError(
            f"The action masks have {masks.shape[1]} column(s), but there are "
            f"{sum(sizes) or actions.max() + 1} choices. Give one for each, in their order."
        )
    if (illegal := masks[np.arange(len(masks)), actions] == 0).any():
        raise InputError(
            f"The action masks forbid the logged action in {illegal.sum():,} row(s), first in "
            f"{where(illegal)}. Give 1 for a legal action, in the order of the actions, on the row "
            "where the choice is made."
        )
    return masks == 1


def ignored(error: InputError, names: Sequence[str]) -> Notice:
    """Columns that were found by their usual name may be something else. Others raise `error`."""
    if not names[0].lower().startswith(NAMES):
        raise error
    return Notice("masks_ignored", f"{error} So `{names[0]}` was not used.")
