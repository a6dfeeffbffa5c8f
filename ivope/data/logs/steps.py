"""Logged steps as a reader finds them: checked column by column, but not yet in episodes."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ivope.data import limits, masks, trees
from ivope.data.logs import episodes
from ivope.data.trees import Tree
from ivope.errors import InputError, Notice

if TYPE_CHECKING:
    import pandas as pd

    from ivope.data.logs.schema import Schema

# The columns that `Logs` has too.
LOGGED = (
    *("observations", "actions", "rewards", "next_observations", "terminals", "timeouts"),
    *("episode", "propensities", "metrics", "treatment_proxies", "weights", "copies"),
    "action_masks",
)
_ENDINGS = ("terminals", "timeouts")
_PER_ROW = (*LOGGED, "rows", "step", "time", "is_first", "before_gap", "counts")


class StepTable(NamedTuple):
    """The table that steps came from, with all its columns, and the observation in each row."""

    frame: "pd.DataFrame"
    observations: Tree


class LostSteps(NamedTuple):
    """The rows that have no next observation, and where they stood among all rows.

    Attributes:
        columns: Their columns.
        flagged: Marks them among all rows.
        episode: The episode of each of all rows, counting those that have no other kind.
        start_episode: That of each start.
    """

    columns: dict[str, Tree]
    flagged: np.ndarray
    episode: np.ndarray
    start_episode: np.ndarray


@dataclass(frozen=True, eq=False)
class Steps:
    """Columns of equal length. `Logs.from_arrays` describes those that a user can give.

    Actions, rewards and flags may still hold NaN, which some layouts use for padding.

    Attributes:
        rows: Each row's number in its source.
        row_name: How a message names such a number.
        episode: Episode labels, as integers in order of first appearance.
        before_gap: Flags the rows after which steps are missing.
        layout: The layout that the format prescribes, or None to tell it from blank cells.
        action_type: The type of action that the format declares.
        choices: The numbers of the actions, if it declares that they don't start at 0.
        after_termination: What it says of the rows that follow a termination.
        unmarked: Whether nothing tells episodes apart, so that only `one_step` can read them.
    """

    observations: Tree
    actions: np.ndarray
    rewards: np.ndarray
    terminals: np.ndarray
    timeouts: np.ndarray
    rows: np.ndarray
    next_observations: Tree = None
    episode: np.ndarray | None = None
    step: np.ndarray | None = None
    time: np.ndarray | None = None
    is_first: np.ndarray | None = None
    before_gap: np.ndarray | None = None
    propensities: np.ndarray | None = None
    action_masks: np.ndarray | None = None
    metrics: dict[str, np.ndarray] | None = None
    treatment_proxies: np.ndarray | None = None
    weights: np.ndarray | None = None
    counts: np.ndarray | None = None
    copies: np.ndarray | None = None
    schema: "Schema | None" = None
    table: StepTable | None = None
    row_name: str = "row {} (counting from 0)"
    layout: str | None = "transition"
    action_type: str | None = None
    choices: range | None = None
    after_termination: str | None = None
    unmarked: bool = False
    notices: tuple[Notice, ...] = ()
    dropped: dict[str, int] = field(default_factory=dict)
    origin: dict[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rewards)

    def take(self, rows: np.ndarray) -> "Steps":
        """The given rows of every column."""
        columns = {name: getattr(self, name) for name in _PER_ROW}
        return replace(
            self, **{name: trees.take(v, rows) for name, v in columns.items() if v is not None}
        )

    def where(self, flagged: np.ndarray) -> str:
        """Names the flagged row that comes first in the source."""
        return self.row_name.format(self.rows[flagged].min())

    def noting(self, code: str, message: str) -> "Steps":
        """These steps with one more notice."""
        return replace(self, notices=(*self.notices, Notice(code, message)))

    def without_notices(self, *codes: str) -> "Steps":
        """These steps less the notices that have been settled."""
        return replace(self, notices=tuple(n for n in self.notices if n.code not in codes))

    def assuming_terminations(self, reason: str) -> "Steps":
        """These steps with a notice that their format can't tell a termination from a cut."""
        return self.noting(
            "endings_assumed",
            f"{reason}, and each was taken for a termination. If the longest episodes were cut, "
            "pass --endings-are-time-limits; if others were, add `terminals` and `timeouts`.",
        )

    def dropping(self, counts: dict[str, Any]) -> "Steps":
        """These steps with more rows counted as left out, by reason."""
        return replace(self, dropped=self.dropped | {why: int(n) for why, n in counts.items() if n})

    def label_ends(self) -> np.ndarray:
        """Flags the last row of each run of equal episode labels."""
        return episodes.run_ends(np.zeros(len(self)) if self.episode is None else self.episode)

    def ends(self) -> np.ndarray:
        """Flags the rows that anything marks as the last of an episode."""
        ends = (self.terminals == 1) | (self.timeouts == 1) | self.label_ends()
        if self.is_first is not None:
            ends[:-1] |= self.is_first[1:] == 1
        return ends


def make_steps(*, observations: Tree, actions: Any, rewards: Any, **given: Any) -> Steps:
    """Checks the columns' types and lengths. `given` sets the other fields of `Steps`."""
    rewards = _column(rewards, "rewards", allow_nan=True).astype(np.float64)
    size = len(rewards)
    if size == 0:
        raise InputError("The logs are empty. Give at least one step.")
    limits.check_size(rows=size)
    actions = trees.as_numbers(actions, "actions", allow_nan=True)
    given |= {name: np.zeros(size, bool) for name in _ENDINGS if given.get(name) is None}
    given.setdefault("rows", np.arange(size))
    if given.get("action_masks") is not None:
        given |= _with_masks(given, size)
    checked = {name: _checked(v, name, size) for name, v in given.items() if v is not None}
    steps = Steps(
        observations=trees.as_numbers(observations, "observations"),
        actions=actions if isinstance(actions, np.ndarray) else trees.as_matrix(actions),
        rewards=rewards,
        **given | checked,
    )
    for name in _PER_ROW:
        if "observations" not in name and isinstance(column := getattr(steps, name), np.ndarray):
            _check_length(len(column), name, size)
    for name in (*_ENDINGS, "is_first"):
        flags = getattr(steps, name)
        if flags is not None and (bad := (flags != 0) & (flags != 1) & ~np.isnan(flags)).any():
            raise InputError(f"`{name}` is {flags[bad][0]:g} in {steps.where(bad)}. Use 0 or 1.")
    if not isinstance(actions, np.ndarray):
        steps = steps.noting(
            "actions_joined",
            f"The parts of each action were joined in this order: {trees.describe_shapes(actions)}"
            ". The policy must return the same dict, or one array in that order.",
        )
    return _with_next_observations(steps)


def _with_masks(given: dict[str, Any], size: int) -> dict[str, Any]:
    try:
        flags = trees.as_numbers(given["action_masks"], "action_masks", allow_nan=True)
        _check_length(trees.num_rows(flags), "action_masks", size)
    except InputError as error:
        notice = masks.ignored(error, given.get("origin", {}).get("action_masks", masks.NAMES))
        return {"action_masks": None, "notices": (*given.get("notices", ()), notice)}
    return {"action_masks": trees.as_matrix(flags)}


def _with_next_observations(steps: Steps) -> Steps:
    size, found = len(steps), trees.num_rows(steps.observations)
    if steps.next_observations is None and found != size:
        ends = steps.ends() if steps.episode is None else steps.label_ends()
        if found == size + ends.sum():  # Each episode also has its final observation.
            rows = np.arange(size) + episodes.numbering(ends)
            now, following = (trees.take(steps.observations, rows + shift) for shift in (0, 1))
            return replace(steps, observations=now, next_observations=following)
    _check_length(found, "observations", size)
    if steps.next_observations is None:
        return steps
    now = steps.observations
    following = trees.as_numbers(steps.next_observations, "next_observations")
    _check_length(trees.num_rows(following), "next_observations", size)
    if trees.row_shapes(following) != trees.row_shapes(now):
        raise InputError(
            f"A row of `next_observations` has shape {trees.describe_shapes(following)}, but one "
            f"of `observations` has {trees.describe_shapes(now)}. Make them the same."
        )
    return replace(steps, next_observations=following)


def _check_length(found: int, name: str, size: int) -> None:
    if found != size:
        raise InputError(
            f"`{name}` has {found} rows but `rewards` has {size}. Give arrays of the same "
            "length, with a row for each step."
        )


def _column(values: Any, name: str, allow_nan: bool = False) -> np.ndarray:
    values = list(values) if isinstance(values, tuple) else values
    array = trees.as_numbers(values, name, allow_nan=allow_nan)
    if not isinstance(array, np.ndarray) or array.size != len(array):
        raise InputError(
            f"A row of `{name}` has shape {trees.describe_shapes(array)}. Give one number a step."
        )
    return array.reshape(-1)


def _checked(values: Any, name: str, size: int) -> Any:
    """A field of `Steps`, in the type that it has there."""
    if name in (*_ENDINGS, "is_first"):
        return _column(values, name, allow_nan=True)
    if name in ("step", "weights", "counts", "copies"):
        return _column(values, name, allow_nan=name != "step").astype(np.float64)
    if name == "metrics":
        return {key: _column(each, key, True).astype(np.float64) for key, each in values.items()}
    if name == "propensities":
        return _propensities(values, size)
    if name == "episode":
        return _labels(values)
    return _column(values, name) if name == "time" else values


def _propensities(values: Any, size: int) -> np.ndarray:
    array = trees.as_array(values, "`propensities`")
    if array.dtype.kind not in "biuf" or array.shape[:1] != (size,) or array.size != size:
        raise InputError(
            f"`propensities` holds {array.dtype} of shape {array.shape}, for {size} steps. Give "
            "one number a step: the behaviour policy's probability of its action. To do "
            "without them, pass --propensity-column none."
        )
    return array.reshape(-1).astype(np.float64)


def _labels(values: Any) -> np.ndarray:
    labels = np.asarray(values).reshape(-1)
    labels = labels.astype(str) if labels.dtype.kind in "OSU" else _column(labels, "episode")
    _, first, codes = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[codes]
