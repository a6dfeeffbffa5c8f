"""The number of steps left as one more input of Q, which makes a sum stop at a horizon.

The dynamics are the same at every step, so a logged transition is one for any number of steps
left. Each episode is therefore used several times, counting down from different numbers, and a
step with one left terminates. Methods then solve an ordinary Bellman equation.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ivope.core.rows import Inputs, Part, Query, Rows
from ivope.data import trees
from ivope.data.logs.logs import Logs
from ivope.data.trees import Tree
from ivope.problems.dynamics import Dynamics
from ivope.problems.encoding import Encoder
from ivope.problems.problem import FEW_GROUPS, Draws

STEPS_LEFT = Part("steps_left", "vector", (2,))
# The copies of small logs may fill so many rows and bytes, which a fit takes seconds on.
_ROWS = 200_000
_BYTES = 2**28


@dataclass(frozen=True)
class Clock:
    """Encodes the steps left: as the weight that their rewards have, and as their logarithm."""

    horizon: int
    discount: float

    def weight(self, left: Any) -> Any:
        """1 + γ + … over so many steps."""
        return left if self.discount == 1 else (1 - self.discount**left) / (1 - self.discount)

    def __call__(self, left: np.ndarray) -> np.ndarray:
        left = np.maximum(left, 1)
        linear = 3 * (self.weight(left) / self.weight(self.horizon) - 0.5)
        return np.stack([linear, 1 + 2 * np.log(left / self.horizon) / self._span], -1, dtype="f4")

    def undo(self, inputs: np.ndarray) -> np.ndarray:
        left = self.horizon * np.exp((inputs[..., 1].astype(np.float64) - 1) / 2 * self._span)
        return left.round().astype(np.int64).clip(1, self.horizon)

    @property
    def _span(self) -> float:
        return float(np.log(self.horizon + 1))


@dataclass(frozen=True, eq=False, kw_only=True)
class TimedEncoder(Encoder):
    """Encodes pairs of an observation and the steps left, which are the last part."""

    inner: Encoder
    clock: Clock

    @classmethod
    def around(cls, inner: Encoder, clock: Clock) -> "TimedEncoder":
        example, parts = (inner.example, np.ones(1, np.int64)), (*inner.parts, STEPS_LEFT)
        return cls(example, parts, inner.scaler, inner.categories, inner=inner, clock=clock)

    def __call__(self, observations: Tree) -> Inputs:
        return (*self.inner(observations[0]), self.clock(observations[1]))

    def decode(self, inputs: Inputs) -> Tree:
        return self.inner.decode(inputs[:-1]), self.clock.undo(inputs[-1])


class StepsLeft(NamedTuple):
    """The logs behind a problem with a horizon: each step once, with no number of steps left.

    Attributes:
        given: The episodes as logged.
        logs: The same with their last steps put back.
        rows: Their rows, whose outcomes are left at 0.
        source: The one of them that each of the problem's rows is a copy of.
        unlinked: Flags those that tell a reward but no transition.
        place: The place of the steps left among the inputs of the problem's own queries.
        first_copy: How many of the problem's rows count down from the start of their episodes.
        repeats: How many times each episode is used.
    """

    clock: Clock
    given: Logs
    logs: Logs
    rows: Rows
    source: np.ndarray
    unlinked: np.ndarray
    place: int
    first_copy: int
    repeats: int

    def steps_taken(self, instrument: Query) -> np.ndarray:
        """How much of the horizon is gone at each row of one of the problem's queries."""
        return self.clock.horizon - self.clock.undo(instrument.inputs[self.place][:, 0])


def with_input(query: Query, place: int, values: np.ndarray) -> Query:
    """A query with one more input, which its draws share."""
    return query._replace(inputs=(*query.inputs[:place], values[:, None], *query.inputs[place:]))


def without_input(query: Query, place: int) -> Query:
    """Undoes `with_input`."""
    return query._replace(inputs=(*query.inputs[:place], *query.inputs[place + 1 :]))


@dataclass(frozen=True, eq=False, kw_only=True)
class TimedDynamics(Dynamics):
    """Dynamics whose draws leave out the steps left, which fall by exactly one."""

    inner: Dynamics
    clock: Clock

    def observed(self, rows: Rows) -> Draws:
        noisy, instrument = map(self.untimed, (rows.noisy, rows.instrument))
        return self.inner.observed(Rows(rows.outcome, None, noisy, instrument))

    def noisy(self, instrument: Query, draws: Draws, rng: np.random.Generator) -> Query:
        return self.after(instrument, self.inner.noisy(self.untimed(instrument), draws, rng))

    def untimed(self, query: Query) -> Query:
        """A query without the steps left."""
        return without_input(query, len(self.inner.domain.states.parts))

    def after(self, instrument: Query, following: Query) -> Query:
        """Gives an untimed noisy term one step less than its rows had, or ends it at the last."""
        place = len(self.inner.domain.states.parts)
        left = self.clock.undo(instrument.inputs[place][:, 0]) - 1
        following = following._replace(weights=following.weights * (left > 0)[:, None, None])
        return with_input(following, place, self.clock(left))


def shows_the_step(logs: Logs) -> bool:
    """Whether the observation tells the step, and all episodes begin at the first."""
    position = logs.steps()
    if len(logs.start_episode) < logs.num_episodes or position.max() == 0:
        return False
    longest = int(position.argmax() - position.max())
    for leaf in (x.reshape(len(x), -1) for x in trees.leaves(logs.observations) if x.ndim <= 2):
        usual = leaf[longest : longest + position.max() + 1]
        follows = (leaf == usual[position]).all(0)
        if follows.any() and len(np.unique(usual[:, follows], axis=0)) == len(usual):
            return True
    return False


def repeats_for(logs: Logs, horizon: int) -> int:
    """How many times each episode can be used."""
    most = min(_ROWS // len(logs), _BYTES // (len(logs) * logs.row_bytes))
    return min(horizon, max(2, most))


def copy_rows(
    logs: Logs, unlinked: np.ndarray, horizon: int, copies: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Lists copies of the rows: the row, its steps left, and its copy.

    The first copy has the whole horizon left at the start of each episode. The others
    are spread evenly over all other numbers. The count begins anew where it runs out.
    """
    phase = rng.random(logs.num_episodes)
    later = 1 + (np.arange(copies - 1)[:, None] + phase) * (horizon - 1) // max(copies - 1, 1)
    offsets = np.vstack([np.zeros(logs.num_episodes), later]).astype(np.int64)[:, logs.episode]
    if logs.num_episodes < FEW_GROUPS and copies > 1:
        # Runs of rows then stand in for episodes, so no row may occur twice.
        offsets = offsets[-1:] if np.bincount(logs.episode).max() < horizon else offsets[:1]
    left = horizon - (logs.steps() + offsets) % horizon
    copy, row = np.nonzero(~unlinked | (left == 1))
    return row, left[copy, row], copy


def timed_logs(
    logs: Logs, row: np.ndarray, left: np.ndarray, copy: np.ndarray, horizon: int
) -> Logs:
    """The copies as logs of their own, in which an episode terminates where its count runs out."""
    terminals, source = logs.terminals[row] | (left == 1), logs.episode[row]
    ends = terminals | np.append(~logs.follows()[row[1:]] | (np.diff(row) != 1), True)
    episode = np.cumsum(ends) - ends
    first = episode[np.searchsorted(source[copy == 0], logs.start_episode)]
    return Logs(
        observations=(trees.take(logs.observations, row), left),
        actions=logs.actions[row],
        rewards=logs.rewards[row],
        next_observations=(trees.take(logs.next_observations, row), left - 1),
        terminals=terminals,
        timeouts=ends & ~terminals,
        episode=episode,
        start_observations=(logs.start_observations, np.full(len(first), horizon)),
        start_episode=np.where((logs.start_episode < 0) | (left[0] != horizon), -1, first),
        propensities=None if logs.propensities is None else logs.propensities[row],
    )
