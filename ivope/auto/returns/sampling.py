"""What every sampler of returns shares: the logged steps, and the loop over a path."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from ivope.core.rows import Query, Rows, take
from ivope.inference.returns import Paths
from ivope.methods.parts.rollouts import Steer
from ivope.problems.bellman import Bellman
from ivope.problems.finite_horizon import TimedDynamics, with_input
from ivope.problems.occupancy import episode_steps, from_starts

# From the states of the paths that are left, their numbers, and the steps taken and left:
# their rewards, whether they go on, and their next states.
Step = Callable[[Any, np.ndarray, int, int], tuple[np.ndarray, np.ndarray, Any]]

_LEFT = 0.01  # A discounted sum stops where this share of its weight is left.
_HORIZONS = 10  # An undiscounted one stops after so many times the usual length.
_CUT = 0.1  # A logged distribution runs to the step at which this share of the episodes is cut.


class Logged(NamedTuple):
    """What some logged episodes earned in their first `steps`, with their first rows and all."""

    paths: Paths
    first: np.ndarray
    rows: np.ndarray
    steps: int
    cut: float  # The share that were cut sooner, and left out.

    def drawn(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Some of them, by their weights."""
        return rng.choice(
            len(self.first), count, p=self.paths.weights[0] / self.paths.weights.sum()
        )


def _rounded(returns: np.ndarray) -> np.ndarray:
    """Sums of the same rewards must be equal, in whichever order they came."""
    return returns.round(12 - math.ceil(math.log10(max(np.abs(returns).max(), 1e-30))))


@dataclass(frozen=True, eq=False)
class Sums:
    """The sum of rewards that a problem asks about, and its steps without a count of those left."""

    problem: Bellman

    @functools.cached_property
    def steps(self) -> int:
        """How long a path can be."""
        problem = self.problem
        if problem.finite_horizon:
            return problem.finite_horizon.clock.horizon
        faded = math.log(_LEFT) / math.log(np.clip(problem.discount, 1e-9, 1 - 1e-12))
        return math.ceil(min(faded, _HORIZONS * problem.horizon))

    @property
    def rows(self) -> Rows:
        """A row for each of `problem.episodes`."""
        return (self.problem.finite_horizon or self.problem).rows

    @property
    def linked(self) -> np.ndarray:
        """Flags those that are transitions."""
        timed = self.problem.finite_horizon
        return ~timed.unlinked if timed else np.ones(len(self.problem), bool)

    def untimed(self, query: Query) -> Query:
        """One of the problem's queries, in the terms of `rows`."""
        dynamics = self.problem.randomness
        return dynamics.untimed(query) if isinstance(dynamics, TimedDynamics) else query

    def steered(
        self, clone: Steer, query: Query, taken: np.ndarray | int, rng: np.random.Generator
    ) -> Query:
        """A clone's actions for a query in the terms of `rows`, once so many steps are `taken`."""
        if (timed := self.problem.finite_horizon) is None:
            return clone(query, rng)
        left = timed.clock(np.broadcast_to(self.steps - taken, len(query.weights)))
        return self.untimed(clone(with_input(query, timed.place, left), rng))

    def starts(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draws start states by their weights."""
        weights = self.problem.start_weights
        return rng.choice(len(weights), count, p=weights / weights.sum())

    def roll(self, step: Step, states: Any, replicates: int, steps: int | None = None) -> Paths:
        """Follows paths to their end, or for so many `steps`."""
        problem, count = self.problem, len(cast(np.ndarray, getattr(states, "weights", states)))
        returns, live, total = np.zeros(count), np.arange(count), steps or self.steps
        for t in range(total):
            rewards, going, states = step(states, live, t, total - t)
            returns[live] += problem.discount**t * rewards
            live, states = live[going], take(states, going)
            if len(live) == 0:
                break
        if not (steps or problem.finite_horizon):
            returns[live] += problem.discount**total * problem.level
        return Paths.alike(_rounded(returns), ~np.isin(np.arange(count), live), replicates)

    @functools.cached_property
    def logged(self) -> Logged:
        """The episodes that begin as the policy's do."""
        problem, (run, step) = self.problem, episode_steps(self.problem)
        runs = np.flatnonzero(from_starts(problem))
        source = problem.finite_horizon.source if problem.finite_horizon else slice(None)
        rewards, ends = problem.episodes.rewards[source], problem.episodes.terminals[source]
        lengths, ended = np.bincount(run)[runs], np.bincount(run, ends)[runs] > 0
        steps = int(np.quantile(np.where(ended, self.steps, lengths).clip(max=self.steps), _CUT))
        runs = runs[whole := ended | (lengths >= steps)]
        returns, failed = (
            np.bincount(run, x * (step < steps))[runs]
            for x in (rewards * problem.discount**step, ends)
        )
        first = np.flatnonzero(problem.traces.first)[runs]
        weights = problem.row_weights[first]
        paths = Paths(_rounded(returns)[None], failed[None] > 0, weights[None])
        return Logged(
            paths,
            first,
            np.flatnonzero(np.isin(run, runs) & (step < steps)),
            steps,
            1 - whole.mean(),
        )
