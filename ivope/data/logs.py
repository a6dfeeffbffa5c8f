"""Logged transitions in one checked form, whatever they were read from."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ivope.data import episodes, limits, trees
from ivope.data.trees import Tree
from ivope.errors import InputError, Notice

ACTION_TYPES = ("discrete", "continuous")


@dataclass(frozen=True, eq=False, repr=False)
class Logs:
    """Transitions, with each episode's rows together and in time order.

    Build one with `from_arrays` or `load_logs`, which check the data.

    Attributes:
        observations: An array with rows first, or dicts and tuples of such arrays.
        actions: Integers of shape (n,) if discrete, floats of shape (n, d) if continuous.
        rewards: Shape (n,), float64.
        next_observations: Like `observations`. After a termination it may be a placeholder.
        terminals: Whether the task ended with this step, so that no reward can follow.
        timeouts: Whether the log of an episode stops here although the task went on.
        episode: Each row's episode, numbered from 0.
        start_observations: The first observations of episodes that begin at a true start. There
            may be none, and then the start states must be given.
        start_episode: Each start's episode, or -1 if that episode has no usable row.
        notices: Whatever looked suspicious.
        dropped: How many rows were left out, by reason.
    """

    observations: Tree
    actions: np.ndarray
    rewards: np.ndarray
    next_observations: Tree
    terminals: np.ndarray
    timeouts: np.ndarray
    episode: np.ndarray
    start_observations: Tree
    start_episode: np.ndarray
    notices: tuple[Notice, ...] = ()
    dropped: dict[str, int] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rewards)

    def __repr__(self) -> str:
        return f"Logs({', '.join(f'{name}={count}' for name, count in self.counts().items())})"

    @property
    def num_episodes(self) -> int:
        """The number of episodes that have a usable row."""
        return int(self.episode[-1]) + 1

    @property
    def discrete(self) -> bool:
        """Whether the actions are numbered choices."""
        return self.actions.ndim == 1

    def counts(self) -> dict[str, int]:
        """The numbers of episodes and transitions, and how the episodes ended."""
        terminated = int(self.terminals.sum())
        return {
            "episodes": self.num_episodes,
            "transitions": len(self),
            "terminated": terminated,
            "truncated": self.num_episodes - terminated,
        }

    def steps(self) -> np.ndarray:
        """Each row's position in its episode, from 0."""
        return np.arange(len(self)) - np.searchsorted(self.episode, self.episode)

    def returns(self, discount: float) -> np.ndarray:
        """The discounted sum of each episode's logged rewards, shape (episodes,)."""
        return np.bincount(self.episode, self.rewards * float(discount) ** self.steps())

    @classmethod
    def from_arrays(
        cls,
        *,
        observations: Tree,
        actions: Any,
        rewards: Any,
        next_observations: Tree = None,
        terminals: Any = None,
        timeouts: Any = None,
        episode: Any = None,
        is_first: Any = None,
        action_type: str | None = None,
        endings_are_time_limits: bool = False,
    ) -> "Logs":
        """Checks arrays that have a row for each step, in time order, and finds their episodes.

        Args:
            observations: What was seen before acting. Without `next_observations`, each episode
                may also have a final observation, so T + 1 in all.
            actions: What was done.
            rewards: What each action earned, shape (n,) or (n, 1).
            next_observations: What was seen after acting. By default it is the following row's
                observation, and the last row of a cut episode, which has none, is dropped.
            terminals: Flags the steps that ended the task. It overrides `timeouts`.
            timeouts: Flags the steps after which an episode was cut.
            episode: Labels that change from one episode to the next.
            is_first: Flags the rows that are true starts. By default, each episode's first.
            action_type: "discrete" or "continuous". By default, actions are discrete if they are
                one column of whole numbers from 0 up.
            endings_are_time_limits: Treat the terminations of the longest episodes as time limits.

        Raises:
            InputError: If the arrays are empty, not finite, or don't fit together.
        """
        rewards = _column(rewards, "rewards").astype(np.float64)
        size = len(rewards)
        if size == 0:
            raise InputError("The logs are empty. Give at least one step.")
        limits.check_size(rows=size)
        observations = trees.as_numbers(observations, "observations")
        actions = _actions(actions, action_type)
        _check_length(len(actions), "actions", size)
        terminals = _flags(terminals, "terminals", size)
        ends = terminals | _flags(timeouts, "timeouts", size) | _label_changes(episode, size)
        starts = np.ones(size, bool) if is_first is None else _flags(is_first, "is_first", size)
        if is_first is not None:
            ends[:-1] |= starts[1:]

        if next_observations is None and trees.num_rows(observations) == size + ends.sum():
            rows = np.arange(size) + episodes.numbering(ends)
            next_observations = trees.take(observations, rows + 1)
            observations = trees.take(observations, rows)
        _check_length(trees.num_rows(observations), "observations", size)

        notices = []
        if next_observations is not None:
            next_observations = _next_observations(next_observations, observations)
            breaks = episodes.jumps(observations, next_observations) & ~ends
            if breaks.any():
                shuffled = episodes.looks_shuffled(ends, breaks)
                notices.append(_break_notice(breaks, shuffled, labelled=episode is not None))
                if shuffled and is_first is None:
                    starts = np.zeros(size, bool)
                if episode is None:
                    ends |= breaks
        if endings_are_time_limits:
            terminals = terminals & ~episodes.longest_endings(ends)
        else:
            notices += episodes.hidden_time_limit(observations, terminals, ends)

        start_rows = episodes.first_rows(ends)
        start_rows = start_rows[starts[start_rows]]
        if len(start_rows) == 0 and not notices:
            message = "No episode is logged from its start. Give start states with --starts."
            notices.append(Notice("no_start_states", message))

        usable = np.ones(size, bool)
        if next_observations is None:
            usable = terminals | ~ends
            next_observations = trees.take(observations, np.arange(size) + ~ends)
        if not usable.any():
            raise InputError(
                "No row has a next observation: every episode is cut after one step. "
                "Add `next_observations`."
            )
        rows = slice(None) if usable.all() else usable
        ends = _label_changes(episodes.numbering(ends)[rows], int(usable.sum()))
        episode_of_row = np.full(size, -1)
        episode_of_row[rows] = episodes.numbering(ends)
        lost = size - len(ends)
        return cls(
            observations=trees.take(observations, rows),
            actions=actions[rows],
            rewards=rewards[rows],
            next_observations=trees.take(next_observations, rows),
            terminals=terminals[rows],
            timeouts=ends & ~terminals[rows],
            episode=episode_of_row[rows],
            start_observations=trees.take(observations, start_rows),
            start_episode=episode_of_row[start_rows],
            notices=tuple(notices),
            dropped={"last row of a cut episode, with no next observation": lost} if lost else {},
        )


def _check_length(found: int, name: str, size: int) -> None:
    if found != size:
        raise InputError(
            f"`{name}` has {found} rows but `rewards` has {size}. Give arrays of the same "
            "length, with a row for each step."
        )


def _column(values: Any, name: str) -> np.ndarray:
    array = trees.as_numbers(list(values) if isinstance(values, tuple) else values, name)
    if not isinstance(array, np.ndarray) or array.size != len(array):
        raise InputError(
            f"A row of `{name}` has shape {trees.describe_shapes(array)}. Give one number a step."
        )
    return array.reshape(-1)


def _flags(values: Any, name: str, size: int) -> np.ndarray:
    if values is None:
        return np.zeros(size, bool)
    flags = _column(values, name)
    _check_length(len(flags), name, size)
    bad = np.flatnonzero((flags != 0) & (flags != 1))
    if len(bad):
        raise InputError(f"`{name}` is {flags[bad[0]]} in row {bad[0]}. Use only 0 and 1.")
    return flags.astype(bool)


def _label_changes(labels: Any, size: int) -> np.ndarray:
    """Flags the last row of each run of equal labels."""
    labels = np.zeros(size, bool) if labels is None else np.asarray(labels).reshape(-1)
    _check_length(len(labels), "episode", size)
    return np.r_[labels[1:] != labels[:-1], True]


def _actions(values: Any, action_type: str | None) -> np.ndarray:
    if action_type not in (None, *ACTION_TYPES):
        raise InputError(f"Unknown action type {action_type!r}. Use 'discrete' or 'continuous'.")
    actions = trees.as_numbers(values, "actions")
    if not isinstance(actions, np.ndarray):
        raise InputError(
            f"The actions have several parts ({trees.describe_shapes(actions)}). Join them into "
            "one array, laid out as the policy returns them."
        )
    actions = actions.reshape(len(actions), int(np.prod(actions.shape[1:])))
    numbered = actions.shape[1] == 1 and bool(
        np.all((actions >= 0) & (actions < limits.MAX_ACTIONS) & (actions % 1 == 0))
    )
    if numbered and action_type != "continuous":
        return actions[:, 0].astype(np.int64)
    if action_type == "discrete":
        raise InputError(
            f"Discrete actions must be one column of whole numbers from 0 to "
            f"{limits.MAX_ACTIONS - 1}, but the logs have {actions.shape[1]} column(s) from "
            f"{actions.min()} to {actions.max()}. Renumber them."
        )
    return actions if actions.dtype.kind == "f" else actions.astype(np.float64)


def _next_observations(values: Tree, observations: Tree) -> Tree:
    following = trees.as_numbers(values, "next_observations")
    _check_length(trees.num_rows(following), "next_observations", trees.num_rows(observations))
    if trees.row_shapes(following) != trees.row_shapes(observations):
        raise InputError(
            f"A row of `next_observations` has shape {trees.describe_shapes(following)}, but one "
            f"of `observations` has {trees.describe_shapes(observations)}. Make them the same."
        )
    return following


def _break_notice(breaks: np.ndarray, shuffled: bool, labelled: bool) -> Notice:
    seen = (
        f"In {breaks.sum()} row(s), first row {breaks.argmax()}, no ending is marked, yet the next "
        "observation is not the following row's observation."
    )
    if shuffled:
        return Notice(
            "rows_out_of_order",
            f"{seen} The rows seem shuffled, so their order says nothing of where episodes start. "
            "Sort them, add episode and step columns, or give start states with --starts.",
        )
    if labelled:
        return Notice("missing_steps", f"{seen} Steps seem missing, so logged returns may be off.")
    return Notice(
        "unmarked_endings",
        f"{seen} Each was taken for a time limit, and the following row for a start. "
        "Add `timeouts` to confirm it, or give start states with --starts.",
    )
