"""Which steps came before each logged one, and columns that look back along an episode."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ivope.core.traces import onwards
from ivope.data import trees
from ivope.data.logs.logs import Logs
from ivope.data.policies.policy import Policy
from ivope.data.trees import Tree
from ivope.errors import InputError, Notice


class Situation(NamedTuple):
    """Logs, a policy that reads their observations, and any start states other than their own."""

    logs: Logs
    policy: Policy
    starts: Tree


@dataclass(frozen=True, eq=False)
class Past:
    """The runs of consecutive steps in some logs.

    Attributes:
        age: How many steps are logged straight before each row.
        whole: Flags the rows for which those go back to the episode's start.
    """

    age: np.ndarray
    whole: np.ndarray

    @classmethod
    def of(cls, logs: Logs) -> "Past":
        """A run ends with its episode, and where steps are missing."""
        rows = np.arange(len(logs))
        before = trees.take(logs.next_observations, slice(-1))
        linked = trees.equal_rows(trees.take(logs.observations, slice(1, None)), before)
        follows = np.append(False, linked) & logs.follows()
        unbroken = np.ones(len(logs), bool) if logs.after_gap is None else ~logs.after_gap
        first = np.maximum.accumulate(rows * ~follows)
        leading = np.searchsorted(logs.episode, logs.start_episode)
        starts = trees.equal_rows(trees.take(logs.observations, leading), logs.start_observations)
        return cls(
            rows - first,
            np.isin(first, leading[starts & unbroken[leading] & (logs.start_episode >= 0)]),
        )

    def earlier(self, values: np.ndarray, lag: int) -> np.ndarray:
        """The values of so many steps before each row, or 0 if there was no such step."""
        found = values[(np.arange(len(values)) - lag).clip(0)]
        found[self.age < lag] = 0
        return found

    def fading(self, values: np.ndarray, decay: float) -> np.ndarray:
        """A mean of all earlier values, in which each counts `decay` times as much as the next."""
        sums = onwards(decay * (self.age > 0), self.earlier(values, 1).astype(float))
        return ((1 - decay) * sums).astype(np.float32)


def unknown_past(logs: Logs, steps: int | None) -> np.ndarray:
    """Flags rows of `with_last_steps` for which so many earlier steps, or all, aren't logged."""
    past = Past.of(logs.with_last_steps()[0])
    return ~past.whole & (True if steps is None else past.age < steps)


def without_rows(logs: Logs, flagged: np.ndarray) -> Logs:
    """Leaves out flagged rows of `with_last_steps`."""
    return logs.without(flagged[~logs.with_last_steps()[1]], flagged) if flagged.any() else logs


def noting_unknown_past(logs: Logs, steps: int | None, needs: str) -> Logs:
    """Notes how many rows `unknown_past` flags, or refuses if that is all. `needs` says why."""
    unknown = unknown_past(logs, steps)[~logs.with_last_steps()[1]]
    if unknown.all() or not (Past.of(logs).age.any() or logs.terminals.all() or logs.last_steps):
        raise InputError(
            f"{needs} needs episodes whose steps are logged in order, from their start, and these "
            "logs have none. Give each row its episode and step."
        )
    message = (
        f"{needs} needs the steps before each one, which aren't logged for {unknown.sum():,} of "
        f"{len(logs):,}. Those were left out. Log whole episodes to use them."
    )
    notices = (*logs.notices, Notice("unknown_past", message))
    return replace(logs, notices=notices) if unknown.any() else logs


def with_more_seen(logs: Logs, now: Tree, after: Tree, starts: Tree) -> Logs:
    """Logs whose observations are pairs: the old one, and something more.

    `now` and `after` have a row for each of `logs.with_last_steps()`.
    """
    unlinked = logs.with_last_steps()[1]

    def paired(columns: dict[str, Tree], rows: np.ndarray) -> dict[str, Tree]:
        more = {"observations": now, "next_observations": after}
        return {name: (columns[name], trees.take(values, rows)) for name, values in more.items()}

    return replace(
        logs,
        **paired(vars(logs), ~unlinked),
        start_observations=(logs.start_observations, starts),
        last_steps=logs.last_steps and logs.last_steps | paired(logs.last_steps, unlinked),
    )
