"""Multi-discrete actions: a choice for each of several heads, numbered as one joint action."""

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ivope.data import limits
from ivope.errors import InputError

Sizes = tuple[int, ...]  # How many choices each head has.
Levels = tuple[tuple[str, ...], ...]  # Their names.


def sizes_of(actions: np.ndarray) -> Sizes:
    """Empty unless there are several columns of whole numbers from 0, with few combinations."""
    if actions.ndim == 1 or actions.shape[1] < 2 or ((actions < 0) | (actions % 1 != 0)).any():
        return ()
    sizes = tuple(int(most) + 1 for most in actions.max(0))
    return sizes if math.prod(sizes) <= limits.MAX_ACTIONS else ()


def joint_name(choices: Iterable[Any]) -> str:
    """Such as "(2, 1)"."""
    return f"({', '.join(map(str, choices))})"


def joint_names(heads: Iterable[Iterable[Any]]) -> list[str]:
    """The name of each joint action, given each head's choices. The last head varies fastest."""
    return [joint_name(each) for each in itertools.product(*heads)]


def joint_numbers(places: np.ndarray, sizes: Sizes) -> np.ndarray:
    """Each row's joint action. One that some head lacks gets the number after the last."""
    known = ((places >= 0) & (places < sizes) & (places % 1 == 0)).all(1)
    numbers = np.ravel_multi_index(tuple(places.T.astype(np.int64)), sizes, mode="clip")
    return np.where(known, numbers, math.prod(sizes))


def joint_product(by_head: np.ndarray, sizes: Sizes) -> np.ndarray:
    """From a probability or a flag for each choice of each head, to one for each joint action."""
    return functools.reduce(
        lambda first, last: (first[:, :, None] * last[:, None]).reshape(len(first), -1),
        np.split(by_head, np.cumsum(sizes)[:-1], axis=1),
    )


def joint_chances(output: np.ndarray, sizes: Sizes) -> np.ndarray:
    """Takes probabilities for each head in turn, or for each joint action, and gives the latter."""
    # Two heads of two choices have four of either, which add up to 2 or to 1.
    if output.shape[1] == sum(sizes) and (sum(sizes) != math.prod(sizes) or output[0].sum() > 1.5):
        sums = np.add.reduceat(output, np.cumsum([0, *sizes[:-1]]), axis=1)
        if (output < 0).any() or not np.allclose(sums, 1, atol=0.05):
            raise InputError(
                "Each head's probabilities must be at least 0 and sum to 1. If these are logits, "
                "apply a softmax to each head."
            )
        return joint_product(output / sums.repeat(sizes, 1), sizes)
    if output.shape[1] != math.prod(sizes):
        raise InputError(
            f"It gives {output.shape[1]} number(s) a row, but the logged actions have heads of "
            f"{_sizes(sizes)} choices. Give a choice for each head, or {sum(sizes)} probabilities, "
            f"head after head, or {math.prod(sizes)}, one for each combination."
        )
    return output


def _sizes(sizes: Sequence[int]) -> str:
    return f"{', '.join(map(str, sizes[:-1]))} and {sizes[-1]}"
