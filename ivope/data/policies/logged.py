"""A policy that is known only at the logged states, from columns of the logs."""

from dataclasses import dataclass, field

import numpy as np

from ivope.core.tabular import distinct_rows, find_rows
from ivope.data import limits, trees
from ivope.data.logs.logs import Logs
from ivope.data.policies.columns import (
    column_actions,
    policy_columns,
    read_head_columns,
    read_policy_columns,
)
from ivope.data.trees import Tree
from ivope.errors import InputError, Notice

_MOST_DISAGREEMENT = 0.02  # A convention, above what rounding to two decimal places can give.


@dataclass(frozen=True, eq=False)
class LoggedPolicy:
    """Looks up what the columns say at a state. Rows that share one are taken for its draws.

    Attributes:
        name: "columns:COLS".
        states: The distinct logged observations, flattened.
        outputs: Probabilities for each state, or continuous actions for each row, by state.
        bounds: For continuous actions, where each state's rows begin, and where the last end.
        notices: Whatever looked suspicious.
        columns: The action that each column of probabilities is read for.
    """

    name: str
    states: np.ndarray
    outputs: np.ndarray
    bounds: np.ndarray | None
    notices: tuple[Notice, ...] = ()
    columns: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, name: str, logs: Logs) -> "LoggedPolicy":
        """Reads "columns:COLS" from the tables that the logs came from."""
        if not logs.tables:
            raise InputError(
                f"The policy {name} is in the columns of a table, but these logs are not one. "
                "Give a CSV or Parquet file or a DataFrame, or give the policy as a function."
            )
        seen, read, actions = [], [], logs.action_names() or None
        levels, matched = (
            tuple(tuple(map(str, range(size))) for size in logs.heads),
            dict[str, str](),
        )
        for frame, observations in logs.tables:
            # A row that holds only a final observation needs no policy.
            own = list(dict.fromkeys([*policy_columns(frame, name), *logs.origin["actions"]]))
            filled = frame[own].notna().any(axis=1).to_numpy()
            if logs.heads and actions:
                read.append(read_head_columns(frame[filled], name, levels))
            else:
                read.append(read_policy_columns(frame[filled], name, actions))
            matched |= column_actions(frame, name, actions, levels) if actions else {}
            seen.append(_keys(trees.take(observations, filled)))
        states, codes = distinct_rows(np.concatenate(seen))
        rows, sizes = np.concatenate(read), np.bincount(codes)
        if actions is None:
            outputs, bounds = rows[np.argsort(codes, kind="stable")], np.append(0, sizes.cumsum())
            return cls(name, states, outputs, bounds if len(states) < len(rows) else None)
        drawn = rows.shape[1] == 1
        limits.check_size(nbytes=8 * len(states) * len(actions))
        outputs = np.zeros((len(states), len(actions) if drawn else rows.shape[1]))
        np.add.at(outputs, *(((codes, rows[:, 0]), 1.0) if drawn else (codes, rows)))
        outputs /= sizes[:, None]
        apart = 1 - outputs[codes, rows[:, 0]] if drawn else abs(rows - outputs[codes]).sum(1) / 2
        notices = _disagreement(name, apart[sizes[codes] > 1], drawn)
        return cls(name, states, outputs, None, notices, matched)

    def knows(self, observations: Tree) -> np.ndarray:
        """Flags the observations at which the columns give the policy."""
        return find_rows(self.states, _keys(observations)) < len(self.states)

    def __call__(self, observations: Tree, rng: np.random.Generator) -> np.ndarray:
        codes = find_rows(self.states, _keys(observations))
        if (unknown := codes == len(self.states)).any():
            raise InputError(
                f"The policy {self.name} is known only at the logged states, and "
                f"{unknown.sum():,} of those that it is needed at are new. Give it as a function."
            )
        if self.bounds is None:
            return self.outputs[codes]
        return self.outputs[rng.integers(self.bounds[codes], self.bounds[codes + 1])]


def _keys(observations: Tree) -> np.ndarray:
    """Rows of floats that are equal only for equal observations, however large their integers."""

    def halves(leaf: np.ndarray) -> np.ndarray:
        wide = leaf if leaf.itemsize == 8 else leaf.astype(np.float64)
        low = np.fmod(wide, 2**32)
        return np.stack([wide - low, low], axis=-1)

    return trees.as_matrix(trees.map_leaves(halves, observations))


def _disagreement(name: str, apart: np.ndarray, drawn: bool) -> tuple[Notice, ...]:
    if len(apart) == 0 or apart.mean() <= _MOST_DISAGREEMENT:
        return ()
    message = (
        f"The policy {name} differs by {apart.mean():.0%} between rows with the same observation, "
        f"and their mean was valued. {'That is right if it draws at random. ' * drawn}If it reads "
        "other columns, add those to --observation-columns."
    )
    return (Notice("policy_reads_more", message),)
