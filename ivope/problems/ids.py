"""Large whole numbers that name things. Scaled to float32, neighbouring ones would be merged."""

from collections.abc import Iterator

import numpy as np

from ivope.core.rows import Inputs
from ivope.data import trees

Ids = dict[int, np.ndarray]  # A column's sorted values, by its place among all columns.

_BLURRED = 2**22  # Past this, a scaled float32 may no longer round back to its integer.


def _columns(leaves: Inputs) -> Iterator[tuple[int, np.ndarray]]:
    return enumerate(column for leaf in leaves for column in leaf.reshape(len(leaf), -1).T)


def find_ids(leaves: Inputs, finite: bool) -> Ids:
    """The columns to replace by ranks. Unless states are `finite`, only repeated ones past 2⁵³."""
    found = {}
    for place, column in _columns(leaves):
        is_large = column.dtype.kind in "iu" and trees.is_large(column)
        if is_large or (finite and np.abs(column.astype(float)).max() > _BLURRED):
            values = np.unique(column)
            if not np.any(values % 1) and (finite or 2 * len(values) <= len(column)):
                found[place] = values
    return found


def with_ranks(leaves: Inputs, ids: Ids) -> np.ndarray:
    """The leaves as a matrix. An id that was never logged falls between two ranks."""
    matrix = trees.as_matrix(leaves)
    for place, column in _columns(leaves) if ids else ():
        if place in ids:
            ranks = np.searchsorted(ids[place], column.astype(ids[place].dtype))
            is_known = ids[place][ranks.clip(max=len(ids[place]) - 1)] == column
            matrix[:, place] = ranks - 0.5 * ~is_known
    return matrix


def from_ranks(numbers: np.ndarray, ids: Ids, first: int, like: np.ndarray) -> np.ndarray:
    """Undoes `with_ranks` for the columns of one leaf, which begin at the place `first`."""
    own = {p - first: values for p, values in ids.items() if 0 <= p - first < numbers.shape[1]}
    if not own:
        return numbers
    restored = (numbers if like.dtype.kind == "f" else numbers.round()).astype(like.dtype)
    for column, values in own.items():
        restored[:, column] = values[
            numbers[:, column].round().clip(0, len(values) - 1).astype(int)
        ]
    return restored
