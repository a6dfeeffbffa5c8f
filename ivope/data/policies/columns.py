"""A policy that runs in another system, and was written into the table as columns."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ivope.data.names import listed
from ivope.data.tables import cells
from ivope.data.tables.columns import label, places_of
from ivope.errors import InputError

PREFIX = "columns:"
_ROUNDING = 0.005  # Of each probability, as in an export with two decimal places.


def policy_columns(frame: pd.DataFrame, policy: str) -> list[str]:
    """The columns that "columns:COLS" names."""
    return cells.resolve_columns(frame, policy.removeprefix(PREFIX), f"the policy {policy}")


def read_policy_columns(
    frame: pd.DataFrame, policy: str, actions: Sequence[str] | None
) -> np.ndarray:
    """What a policy does in each row of a table.

    Args:
        frame: A table from `read_frame`.
        policy: "columns:COLS", with the names or globs of its columns.
        actions: The names of the discrete actions, in sorted order. None if they are continuous.

    Returns:
        For continuous actions, the columns as they are. For one column of chosen actions, their
        places in `actions`, as integers of shape (n, 1). Otherwise a probability for each of
        `actions`, followed by those of any actions that only the columns know of.

    Raises:
        InputError: Naming the row, if a cell is empty or is no action or probability.
    """
    names = policy_columns(frame, policy)
    if not names:
        raise InputError(f"The policy {PREFIX} names no column. Write it as {PREFIX}p_*.")
    endings = [re.search(r"\d+$", name) for name in names]
    if "," not in policy and all(endings):
        numbers = [int(ending[0]) for ending in endings if ending]
        names = [names[k] for k in np.argsort(numbers, kind="stable")]
    if actions is None:
        return cells.numeric_columns(frame, names)
    if len(names) == 1:
        return _chosen(frame, names[0], actions)[:, None]
    places = match_actions(names, actions)
    probabilities = np.zeros((len(frame), max(len(actions), len(names))))
    probabilities[:, places] = _probabilities(frame, names)
    return probabilities


def match_actions(names: Sequence[str], actions: Sequence[str]) -> list[int]:
    """The place in `actions` of the action that each column is for.

    A column is for the action whose name ends its own. If the names don't tell, the columns are
    taken in order. Columns for actions that were never logged get the places after the last.
    """
    exact = {action: k for k, action in enumerate(actions)}
    loose = {_plain(action): k for k, action in enumerate(actions)}
    known, tidy = (loose, _plain) if len(loose) == len(exact) else (exact, str)
    found = [next((known[e] for e in _endings(tidy(n)) if e in known), None) for n in names]
    matched = [place for place in found if place is not None]
    if len(set(matched)) == len(matched) and len(matched) in (len(names), len(actions)):
        spare = iter(range(len(actions), len(names)))
        return [next(spare) if place is None else place for place in found]
    numbered = all(re.search(r"\d$", name) for name in [*names, *actions])
    agrees = all(place in (None, k) for k, place in enumerate(found)) or len(set(found)) == 1
    if len(names) == len(actions) and (agrees or numbered):
        return list(range(len(names)))
    raise InputError(
        f"The policy's columns ({listed(names)}) don't match the actions ({listed(actions)}). Give "
        f"a column for each action, with a name that ends in the action's, such as p_{actions[0]}."
    )


def _plain(name: str) -> str:
    return re.sub(r"[\s_]+|(?<=[^\W\d_])-", "_", name.rstrip(")]")).casefold()


def _endings(name: str) -> list[str]:
    """A name's last words, longest first. A number is one word, so `p_10` doesn't end in `0`."""
    starts = re.finditer(r"^|(?<=[\W_])(?<!\d\.)|(?<=[^\W\d])(?=\d)", name)
    return [name[start.start() :] for start in starts]


def _chosen(frame: pd.DataFrame, name: str, actions: Sequence[str]) -> np.ndarray:
    places = places_of(frame[name], actions)
    if (places >= 0).all():
        return places
    row = int(places.argmin())
    cell, remedy = frame[name].iloc[row], "Give one of those, or a column of probabilities for each"
    if isinstance(cell, int | float | np.number) and not pd.isna(cell):
        remedy += ". If the actions are amounts, pass --action-type continuous"
    raise InputError(
        f"Column `{name}` {'is empty' if pd.isna(cell) else f'holds {label(cell)[:60]!r}'} in "
        f"{cells.where(frame, row)}; {(places < 0).sum():,} row(s) in all hold none of the logged "
        f"actions ({listed(actions)}). {remedy}."
    )


def _probabilities(frame: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    values = cells.numeric_columns(frame, names)
    sums = values.sum(1)
    bad = (np.abs(sums - 1) > min(_ROUNDING * len(names), 0.05) + 1e-9) | (values < 0).any(1)
    if bad.any():
        row = int(bad.argmax())
        remedy = "Give a column for every action, and no other"
        if abs(sums[row] - 100) < 5:
            remedy = "If these are percentages, divide them by 100"
        raise InputError(
            f"The policy's columns hold {listed([f'{x:.4g}' for x in values[row]])} in "
            f"{cells.where(frame, row)}, with sum {sums[row]:.4g}, but probabilities must be at "
            f"least 0 and sum to 1 ({bad.sum():,} such row(s)). {remedy}."
        )
    return values / sums[:, None]
