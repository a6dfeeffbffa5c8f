"""Observations in columns, under the names that the user knows them by."""

from typing import TYPE_CHECKING

import numpy as np

from ivope.data import trees
from ivope.data.logs.logs import Logs
from ivope.data.trees import Tree

if TYPE_CHECKING:
    import pandas as pd


def in_columns(logs: Logs, states: Tree) -> "pd.DataFrame":
    """The observation in each state, which may pair it with more. Images are left out.

    The numbers of an array are called obs_0, obs_1 and so on, and those of a dict by its keys.
    """
    import pandas as pd

    while trees.row_shapes(states) != trees.row_shapes(logs.observations):
        states = states[0]
    if logs.schema and logs.schema.variables:
        return logs.schema.decode(states)
    columns: dict[str, np.ndarray] = {}
    for path, leaf in trees.named_leaves(states):
        name = path if path[:1].isalpha() else f"obs_{path}".rstrip("_")
        if leaf.ndim <= 2:
            numbered = {f"{name}_{k}": x for k, x in enumerate(leaf.T)} if leaf.ndim == 2 else {}
            columns |= numbered or {name: leaf}
    return pd.DataFrame(columns, index=np.arange(trees.num_rows(states)))
