"""Rollouts of a policy in a learned model of the transitions."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ivope.core.features import Function
from ivope.core.networks import Params
from ivope.core.rows import Query, count, take
from ivope.methods.parts.density import Model
from ivope.problems.bellman import Bellman

Steer = Callable[[Query, np.random.Generator], Query]  # Changes the actions in a query.

_HORIZONS = 3  # After this many, 5% of the discounted weight is left, and Q stands in for the rest.


@dataclass(frozen=True, eq=False)
class Simulator:
    """A trained model, and the Q that values whatever follows the end of a rollout.

    Attributes:
        noise: Scales the model's Gaussian noise. At 0, a step goes to a component's mean.
    """

    problem: Bellman
    model: Model
    params: Params
    tail: Function
    noise: float = 1.0

    @property
    def steps(self) -> int:
        """How long a rollout is."""
        return int(np.ceil(_HORIZONS * self.problem.horizon))

    def returns(
        self, query: Query, rng: np.random.Generator, steps: int, steer: Steer | None = None
    ) -> np.ndarray:
        """The return, in the problem's units, of a rollout from each row of Q(s, π)."""
        problem, paths = self.problem, count(query)
        returns, weight, live = np.zeros(paths), np.ones(paths), np.arange(paths)
        for _ in range(steps):
            acted = one_head(steer(query, rng) if steer else query, rng)
            reward, noisy = self.model.step(self.params, acted, 1, rng, self.noise)
            carried = -noisy.weights.sum((1, 2), dtype=np.float64)
            going = carried > 0
            leak = 1 - problem.discount * going
            returns[live] += weight * (reward - problem.level * leak) / problem.spread
            live, weight = live[going], problem.discount * weight[going]
            if len(live) == 0:
                return returns
            query = take(noisy, going)
            query = query._replace(weights=-query.weights / np.float32(problem.discount))
        returns[live] += weight * self.tail(query)
        return returns

    def values(self, paths: int, rng: np.random.Generator) -> np.ndarray:
        """Independent estimates of the policy's value in the user's units, a rollout each."""
        problem, starts = self.problem, count(self.problem.starts)
        start = rng.permutation(starts)[np.arange(paths) % starts]
        query = problem.randomness.acting(take(problem.starts, start), np.ones(paths), rng)
        # Q says how the starts that were used differ from all of them.
        by_start = self.tail(problem.target)
        returns = self.returns(query, rng, self.steps) - by_start[start] + by_start.mean()
        return problem.level + problem.spread * returns


def one_head(query: Query, rng: np.random.Generator) -> Query:
    """Draws each row's discrete action in proportion to its weight. The query has one draw."""
    cumulative = np.abs(query.weights[:, 0]).cumsum(1)
    chosen = (cumulative[:, :-1] < rng.random((len(cumulative), 1)) * cumulative[:, -1:]).sum(1)
    weights = chosen[:, None] == np.arange(cumulative.shape[1])
    return query._replace(weights=weights[:, None].astype(np.float32))
