"""A policy that runs in another system, and was written into the table as columns."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ivope.data import heads
from ivope.data.names import listed
from ivope.data.tables import cells
from ivope.data.tables.columns import label, places_of
from ivope.data.tables.matching import match_actions, numbers_in
from ivope.errors import InputError

PREFIX = "columns:"
_ROUNDING = 0.005  # Of each probability, as in an export with two decimal places.


def policy_columns(frame: pd.DataFrame, policy: str) -> list[str]:
    """The columns that "columns:COLS" names."""
    return cells.resolve_columns(frame, policy.removeprefix(PREFIX), f"the policy {policy}")


def head_columns(frame: pd.DataFrame, policy: str) -> np.ndarray:
    """The numbers in a policy's columns, head after head, with NaN for an empty cell."""
    return cells.numeric_columns(frame, policy_columns(frame, policy), allow_missing=True)


def read_head_columns(frame: pd.DataFrame, policy: str, levels: heads.Levels) -> np.ndarray:
    """As `read_policy_columns`, for the joint actions of heads that have these `levels`."""
    names, sizes = policy_columns(frame, policy), tuple(map(len, levels))
    if len(names) == len(levels):
        places = [_chosen(frame, *pair) for pair in zip(names, levels, strict=True)]
        return heads.joint_numbers(np.column_stack(places), sizes)[:, None]
    values = cells.numeric_columns(frame, names)
    try:
        by_head = heads.joint_chances(values, sizes)
    except InputError as error:
        raise InputError(f"The policy {policy} doesn't fit the actions. {error}") from error
    if by_head is values:
        return _probabilities(frame, names)[:, np.argsort(_places(names, levels, False))]
    return heads.joint_chances(values[:, np.argsort(_places(names, levels, True))], sizes)


def _places(names: Sequence[str], levels: heads.Levels, by_head: bool) -> list[int]:
    """Each column's place among the choices of the heads in turn, or among the joint actions."""
    if (numbers := numbers_in(names)) and (np.diff(numbers) == 1).all():
        return list(range(len(names)))
    if not by_head:
        return match_actions(names, heads.joint_names(levels))
    places: list[int] = []
    for choices in levels:
        own = names[len(places) : len(places) + len(choices)]
        places += [len(places) + k for k in match_actions(own, choices)]
    return places


def column_actions(
    frame: pd.DataFrame, policy: str, actions: Sequence[str], levels: heads.Levels = ()
) -> dict[str, str]:
    """The action that each column of probabilities is read for. Empty for chosen actions."""
    names = policy_columns(frame, policy) if levels else _in_order(frame, policy)
    if len(names) == max(len(levels), 1):
        return {}
    if levels:
        first = cells.numeric_columns(frame[names].dropna().iloc[:1], names)
        by_head = heads.joint_chances(first, tuple(map(len, levels))) is not first
        each = [f"{choice} of head {k}" for k, own in enumerate(levels) for choice in own]
        actions = each if by_head else heads.joint_names(levels)
    places = _places(names, levels, by_head) if levels else match_actions(names, actions)
    shown = [*actions, *["an action that was never logged"] * len(names)]
    return {name: shown[k] for name, k in zip(names, places, strict=True)}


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
    names = _in_order(frame, policy)
    if actions is None:
        return cells.numeric_columns(frame, names)
    if len(names) == 1:
        return _chosen(frame, names[0], actions)[:, None]
    places = match_actions(names, actions)
    probabilities = np.zeros((len(frame), max(len(actions), len(names))))
    probabilities[:, places] = _probabilities(frame, names)
    return probabilities


def _in_order(frame: pd.DataFrame, policy: str) -> list[str]:
    """A policy's columns as they are listed or, if a glob finds numbered ones, by their numbers."""
    names = policy_columns(frame, policy)
    if not names:
        raise InputError(f"The policy {PREFIX} names no column. Write it as {PREFIX}p_*.")
    endings = [re.search(r"\d+$", name) for name in names]
    numbers = numbers_in(names) or [int(ending[0]) for ending in endings if ending]
    if "," in policy or len(numbers) < len(names):
        return names
    return [names[k] for k in np.argsort(numbers, kind="stable")]


def _chosen(frame: pd.DataFrame, name: str, actions: Sequence[str]) -> np.ndarray:
    is_flag = frame[name].dtype == bool and set(actions) <= {"0", "1"}
    places = places_of(frame[name].astype(int) if is_flag else frame[name], actions)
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
