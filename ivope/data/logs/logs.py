"""Logged transitions in one checked form, whatever they were read from."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ivope.data import trees
from ivope.data.heads import Sizes, joint_names, joint_numbers
from ivope.data.logs.assembly import assemble
from ivope.data.logs.choices import shift
from ivope.data.logs.episodes import renumbering, run_ends
from ivope.data.logs.steps import LOGGED, LostSteps, StepTable, make_steps
from ivope.data.trees import Tree
from ivope.errors import InputError, Notice

if TYPE_CHECKING:
    import pandas as pd

    from ivope.data.logs.schema import Schema

_COLUMNS = (*LOGGED, "after_gap", "next_uses")
# What stands for a column in logs that lack it, once they are joined to others that have it.
_NEUTRAL = {"after_gap": False, "weights": 1.0, "copies": 1.0, "next_uses": 1}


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
        origin: The format that was read, and the keys or columns that played each role.
        choices: The environment's numbers for its actions, if it declares that they don't start
            at 0. Where they start below 0, `actions` counts from the first of them.
        propensities: The behaviour policy's probability, or density, of each action, if logged.
        metrics: If several reward columns were named, each one's rewards. `rewards` are the first.
        last_steps: The columns of the cut episodes' last rows that have no next observation. They
            are no transitions, but a sum up to a horizon can use them.
        schema: For a step table, what the numbers in `observations` and `actions` stand for.
        tables: The step tables themselves, in which a policy's columns may be.
        start_cells: Their row for each start.
        treatment_proxies: Further columns to use as instruments, if any were named.
        after_gap: Flags the rows before which steps are missing, if there are any.
        weights: The sampling weight of each row's episode times its `copies`, if there is either.
            They are not normalised.
        copies: How many equal episodes each row's stands for, unless all are 1. Counts repeat
            episodes, and only what is past a budget is left here.
        start_weights: The `weights` of the starts.
        action_masks: Flags the actions that were legal in each row, if that was logged.
        heads: If the actions are several columns of choices, how many choices each has.
        lost_steps: All rows that have no next observation, if `last_steps` can't hold them: some
            come before a gap, or are all of their episode.
        next_uses: How many rows have each row's next observation, unless that is 1 for all. It is
            0 in `with_every_step` for a row that has none, and above 1 where one was borrowed.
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
    origin: dict[str, Any] = field(default_factory=dict)
    choices: range | None = None
    propensities: np.ndarray | None = None
    metrics: dict[str, np.ndarray] | None = None
    last_steps: dict[str, Tree] | None = None
    schema: "Schema | None" = None
    tables: tuple[StepTable, ...] = ()
    start_cells: "pd.DataFrame | None" = None
    treatment_proxies: np.ndarray | None = None
    after_gap: np.ndarray | None = None
    weights: np.ndarray | None = None
    copies: np.ndarray | None = None
    start_weights: np.ndarray | None = None
    action_masks: np.ndarray | None = None
    heads: Sizes = ()
    lost_steps: LostSteps | None = None
    next_uses: np.ndarray | None = None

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

    @property
    def row_bytes(self) -> int:
        """The memory that a row takes."""
        return sum(leaf[:1].nbytes for leaf in trees.leaves(self._columns()))

    def action_names(self) -> list[str]:
        """What the logs call each discrete action. Empty if actions are continuous."""
        if self.schema and self.schema.actions:
            from ivope.data.tables.columns import label  # pandas is slow to import.

            return [label(cell) for cell in self.schema.actions]
        if self.heads and self.discrete:
            return joint_names(map(range, self.heads))
        count = int(self.actions.max()) + 1 if self.discrete else 0
        return [str(number + shift(self.choices)) for number in range(count)]

    def joint(self, heads: Sizes) -> "Logs":
        """The same logs, with each combination of the choices of some heads as one action."""
        if not self.heads or np.greater(self.heads, heads).any():
            raise InputError(
                "A part of the logs has actions that the sample of them lacks. If they are "
                "amounts, pass --action-type continuous, or else give fewer logs."
            )
        last, actions = self.last_steps, joint_numbers(self.actions, heads)
        last = last and last | {"actions": joint_numbers(last["actions"], heads)}
        return replace(self, actions=actions, last_steps=last, lost_steps=None, heads=heads)

    @property
    def action_type(self) -> str | None:
        """What keeps the actions as they are, if they are read again."""
        return "discrete" if self.discrete else None if self.heads else "continuous"

    def of_metric(self, name: str) -> "Logs":
        """The same logs with one of `metrics` for their rewards."""

        def swapped(columns: dict[str, Tree]) -> dict[str, Tree]:
            return columns | {"rewards": columns["metrics"][name]}

        last, lost = self.last_steps and swapped(self.last_steps), self.lost_steps
        lost = lost and lost._replace(columns=swapped(lost.columns))
        return replace(self, **swapped(self._columns()), last_steps=last, lost_steps=lost)

    def with_last_steps(self) -> "tuple[Logs, np.ndarray]":
        """The logs with `last_steps` put back, and a mask of those rows."""
        if self.last_steps is None:
            return self, np.zeros(len(self), bool)
        cut = self.timeouts & ~np.isin(self.episode, self.last_steps["episode"])
        columns = trees.concatenate([self._columns() | {"timeouts": cut}, self.last_steps])
        order = np.argsort(columns["episode"], kind="stable")
        return replace(self, **trees.take(columns, order), last_steps=None), order >= len(self)

    def with_every_step(self) -> "Logs":
        """The logs with every row that was read. `unlinked` flags those that are no transitions."""
        lost = self.lost_steps
        if lost is None or np.sum(~lost.flagged) != len(self):
            whole, unlinked = self.with_last_steps()
            return whole.unlinking(unlinked)
        own = self._columns()
        columns = trees.concatenate([own, {name: lost.columns[name] for name in own}])
        columns = trees.take(columns, np.argsort(np.argsort(lost.flagged, kind="stable")))
        cut = run_ends(lost.episode) & ~columns["terminals"]
        return replace(
            self,
            **columns | {"episode": lost.episode, "timeouts": cut},
            start_episode=lost.start_episode,
            last_steps=None,
            lost_steps=None,
        ).unlinking(lost.flagged)

    def unlinked(self) -> np.ndarray:
        """Flags the rows whose next observation is a mere placeholder."""
        return np.zeros(len(self), bool) if self.next_uses is None else self.next_uses == 0

    def unlinking(self, rows: np.ndarray) -> "Logs":
        """The logs with more rows flagged as `unlinked`."""
        return replace(self, next_uses=1 * ~(rows | self.unlinked())) if rows.any() else self

    def follows(self) -> np.ndarray:
        """Flags the rows that are the step after the row before them."""
        inside = np.append(False, np.diff(self.episode) == 0)
        return inside if self.after_gap is None else inside & ~self.after_gap

    def until_gaps(self) -> "Logs":
        """Each episode up to its first gap, where it then counts as cut."""
        if self.after_gap is None:
            return self
        run = np.cumsum(~self.follows())
        later = run > run[np.arange(len(self)) - self.steps()]
        return replace(self, last_steps=None).without(later, later)

    def without(self, rows: np.ndarray, useless: np.ndarray | None = None) -> "Logs":
        """The logs less some rows. Those that end their episodes join `last_steps`.

        `useless` flags the rows of `with_last_steps` that must not even be there.
        """
        if not rows.any():
            return self
        whole, unlinked = self.with_last_steps()
        unlinked[~unlinked] = rows
        if (gaps := np.roll(unlinked & ~run_ends(whole.episode), 1) & ~unlinked).any():
            whole = whole._having("after_gap")
            whole = replace(whole, after_gap=gaps | whole.after_gap)
        left = np.bincount(whole.episode, ~unlinked) > 0
        number = renumbering(left)
        columns = whole._columns() | {"episode": number[whole.episode]}
        last = unlinked & run_ends(whole.episode) & left[whole.episode]
        last = last if useless is None else last & ~useless
        kept = trees.take(columns, ~unlinked)
        return replace(
            self,
            **kept | {"timeouts": run_ends(kept["episode"]) & ~kept["terminals"]},
            last_steps=trees.take(columns, last) if last.any() else None,
            start_episode=number[self.start_episode],
            lost_steps=None,
        )

    def _columns(self) -> dict[str, Tree]:
        return {name: found for name in _COLUMNS if (found := getattr(self, name)) is not None}

    def only(self, kept: np.ndarray) -> "Logs":
        """The episodes that a mask marks."""
        if kept.all():
            return self
        number = renumbering(kept)
        starts = number[self.start_episode]

        def some(columns: dict[str, Tree]) -> dict[str, Tree]:
            renumbered = columns | {"episode": number[columns["episode"]]}
            return dict(trees.take(renumbered, kept[columns["episode"]]))

        return replace(
            self,
            **some(self._columns()),
            last_steps=self.last_steps and some(self.last_steps),
            lost_steps=None,
            start_cells=None if self.start_cells is None else self.start_cells[starts >= 0],
            start_observations=trees.take(self.start_observations, starts >= 0),
            start_episode=starts[starts >= 0],
            start_weights=None if self.start_weights is None else self.start_weights[starts >= 0],
        )

    @classmethod
    def joined(cls, parts: Sequence["Logs"]) -> "Logs":
        """Logs of one task, end to end. Each kind of notice is kept once."""
        if len(parts) == 1:
            return parts[0]
        if len({part.propensities is None for part in parts}) > 1:
            notice = Notice("propensities_ignored", "Only some logs have them, so none is used.")
            parts = [replace(p, propensities=None, notices=(*p.notices, notice)) for p in parts]
        if len({getattr(part.action_masks, "shape", ())[1:] for part in parts}) > 1:
            notice = Notice("masks_ignored", "The logs' action masks differ, so none is used.")
            parts = [replace(p, action_masks=None, notices=(*p.notices, notice)) for p in parts]
        for name in _NEUTRAL:
            if any(getattr(part, name) is not None for part in parts):
                parts = [part._having(name) for part in parts]
        start_weights = [part.start_weights for part in parts if part.start_weights is not None]
        offsets = list(zip(parts, np.cumsum([0, *(p.num_episodes for p in parts)]), strict=False))
        notices = {notice.code: notice for part in parts[::-1] for notice in part.notices}
        columns = trees.concatenate([p._columns() | {"episode": p.episode + k} for p, k in offsets])
        last_steps = [
            {name: last[name] for name in columns} | {"episode": last["episode"] + k}
            for part, k in offsets
            if (last := part.last_steps)
        ]
        return cls(
            **columns,
            last_steps=trees.concatenate(last_steps) if last_steps else None,
            schema=parts[0].schema,
            tables=tuple({id(table): table for part in parts for table in part.tables}.values()),
            start_cells=_stacked([part.start_cells for part in parts]),
            start_observations=trees.concatenate([part.start_observations for part in parts]),
            start_episode=np.concatenate(
                [np.where(p.start_episode < 0, -1, p.start_episode + k) for p, k in offsets]
            ),
            start_weights=np.concatenate(start_weights) if start_weights else None,
            notices=tuple(notices.values()),
            dropped=dict(sum((Counter(part.dropped) for part in parts), Counter[str]())),
            origin=parts[0].origin,
            choices=parts[0].choices,
            heads=tuple(map(max, zip(*(part.heads for part in parts), strict=False))),
        )

    def _having(self, name: str) -> "Logs":
        if getattr(self, name) is not None:
            return self
        last, neutral = self.last_steps, _NEUTRAL[name]
        last = last and last | {name: np.full(len(last["episode"]), neutral)}
        filled: dict[str, Any] = {name: np.full(len(self), neutral)}
        if name == "weights":
            filled["start_weights"] = np.ones(len(self.start_episode))
        return replace(self, **filled, last_steps=last)

    def counts(self) -> dict[str, int]:
        """The numbers of episodes and transitions, and how the episodes ended.

        An episode counts even if none of its rows has a next observation.
        """
        terminated, episodes = (
            int(self.terminals.sum()),
            int((self.lost_steps or self).episode[-1]) + 1,
        )
        return {
            "episodes": episodes,
            "transitions": int(np.sum(~self.unlinked())),
            "terminated": terminated,
            "truncated": episodes - terminated,
        }

    def steps(self) -> np.ndarray:
        """Each row's position in its episode, from 0."""
        return np.arange(len(self)) - np.searchsorted(self.episode, self.episode)

    def returns(self, discount: float) -> np.ndarray:
        """The discounted sum of each episode's logged rewards, shape (episodes,)."""
        return np.bincount(self.episode, self.rewards * float(discount) ** self.steps())

    def mean_return(self, discount: float, horizon: int | None = None) -> float | None:
        """The weighted mean return, over at most `horizon` steps, of those with a true start."""
        logs = self if horizon is None else self.with_last_steps()[0]
        within = logs.steps() < horizon if horizon else ~logs.unlinked()
        counted = replace(logs, rewards=logs.rewards * within)
        logged = self.start_episode >= 0
        returns = counted.returns(discount)[self.start_episode[logged]]
        weights = None if self.start_weights is None else self.start_weights[logged]
        return float(np.average(returns, weights=weights)) if len(returns) else None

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
        step: Any = None,
        time: Any = None,
        is_first: Any = None,
        action_type: str | None = None,
        endings_are_time_limits: bool = False,
        time_limit: int | None = None,
        layout: str | None = None,
        after_termination: str | None = None,
        propensities: Any = None,
        weights: Any = None,
        counts: Any = None,
        copies: Any = None,
        action_masks: Any = None,
    ) -> "Logs":
        """Checks arrays that have a row for each step, and finds their episodes.

        Args:
            observations: What was seen before acting. Without `next_observations`, each episode
                may also have a final observation, so T + 1 in all.
            actions: What was done.
            rewards: What each action earned, shape (n,) or (n, 1).
            next_observations: What was seen after acting. By default it is the following row's
                observation, and the last row of a cut episode, which has none, is dropped.
            terminals: Flags the steps that ended the task. It overrides `timeouts`.
            timeouts: Flags the steps after which an episode was cut.
            episode: Each row's episode id, a number or text. Episodes may be interleaved.
            step: Each row's number in its episode, from 0 or 1. It orders the rows, and shows
                missing steps and episodes that are not logged from their start.
            time: Numbers that only order the rows. Without either, they must be in time order.
            is_first: Flags the rows that are true starts. By default, each episode's first.
            action_type: "discrete" or "continuous". By default, actions are discrete if they are
                whole numbers from 0 up. Several such columns are the `heads` of one action.
            endings_are_time_limits: Treat the terminations of the longest episodes as time limits.
            time_limit: Cut episodes after this many steps, for logs that don't mark it.
            layout: For episodes of T + 1 rows: "final-row" if the last row's action and reward
                are padding, "late-reward" if rewards and flags stand one row after their action,
                "late-action" if that action does too.
            after_termination: "restart" if the row after a termination begins a new episode, or
                "ignore" if the episode runs on to its time limit, or "skip" if the row after any
                ending is spent on a reset. By default, as the rows show.
            propensities: The behaviour policy's probability, or density, of each logged action.
            weights: Each episode's sampling weight, repeated on its rows.
            counts: How many equal episodes each stands for, repeated on its rows.
            copies: What `to_arrays` gives of earlier counts. It is already part of `weights`.
            action_masks: A flag for each action, or each choice of each head: whether it was legal.

        Raises:
            InputError: If the arrays are empty, not finite, or don't fit together.
        """
        seen = {"observations": observations, "next_observations": next_observations}
        marks = {"terminals": terminals, "timeouts": timeouts, "is_first": is_first}
        order = {"episode": episode, "step": step, "time": time}
        done = {"actions": actions, "propensities": propensities, "action_masks": action_masks}
        amounts = {"weights": weights, "counts": counts, "copies": copies}
        steps = make_steps(rewards=rewards, **done, **seen, **marks, **order, **amounts)
        options = action_type, endings_are_time_limits, time_limit, layout, after_termination
        return cls(**assemble(steps, *options))

    def to_arrays(self) -> dict[str, Any]:
        """The columns, as `from_arrays` takes them."""
        # A start whose own row was dropped must not pass to the row that now leads its episode.
        rows = np.searchsorted(self.episode, self.start_episode)
        kept = trees.equal_rows(trees.take(self.observations, rows), self.start_observations)
        is_first = np.isin(np.arange(len(self)), rows[kept & (self.start_episode >= 0)])
        actions = self.actions + shift(self.choices)
        derived = ("metrics", "treatment_proxies", "after_gap", "next_uses")
        columns = {name: x for name, x in self._columns().items() if name not in derived}
        return columns | {"actions": actions, "is_first": is_first}


def _stacked(frames: "Sequence[pd.DataFrame | None]") -> "pd.DataFrame | None":
    if any(frame is None for frame in frames):
        return None
    import pandas as pd

    return pd.concat(frames)
