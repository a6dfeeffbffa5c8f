"""Rollouts of a policy in a learned model of the transitions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax
import numpy as np

from ivope.core.ensembles import stacked
from ivope.core.features import Function
from ivope.core.networks import Params
from ivope.core.rows import Query, count, take
from ivope.methods.parts.density import DensityModel, Ensemble, Noise, choose
from ivope.problems.bellman import Bellman

Steer = Callable[[Query, np.random.Generator], Query]  # Changes the actions in a query.

_HORIZONS = 3  # After this many, 5% of the discounted weight is left, and Q stands in for the rest.


@dataclass(frozen=True, eq=False)
class Simulator:
    """Trained models that step side by side, and the Q that values what follows a rollout.

    Attributes:
        members: The parameters of each.
    """

    problem: Bellman
    model: DensityModel
    members: Sequence[Params]
    tail: Function

    @property
    def steps(self) -> int:
        """How long a rollout is."""
        return int(np.ceil(_HORIZONS * self.problem.horizon))

    def returns(
        self,
        query: Query,
        rng: np.random.Generator,
        steps: int,
        steer: Steer | None = None,
        noise: Noise = 1.0,
    ) -> np.ndarray:
        """The return, in the problem's units, of a rollout from each row of Q(s, π).

        The rows are shared equally among the models, in order. `noise` scales their Gaussian noise:
        at 0, a step goes to a component's mean.
        """
        problem, paths, models = self.problem, count(query), len(self.members)
        params, noise = jax.device_put(stacked(self.members)), np.broadcast_to(noise, paths)
        returns, weight, live = np.zeros(paths), np.ones(paths), np.arange(paths)
        for _ in range(steps):
            acted = one_head(steer(query, rng) if steer else query, rng)
            sizes = np.bincount(live * models // paths, minlength=models)
            reward, noisy = self.model.step(Ensemble(params, sizes), acted, 1, rng, noise[live])
            carried = -noisy.weights.sum((1, 2), dtype=np.float64)
            going = carried > 0
            leak = 1 - problem.discount * going
            returns[live] += weight * (reward - problem.level * leak) / problem.spread
            live, weight = live[going], problem.discount * weight[going]
            if len(live) == 0:
                return returns
            query = noisy if going.all() else take(noisy, going)
            query = query._replace(weights=-query.weights / np.float32(problem.discount))
        returns[live] += weight * self.tail(query)
        return returns

    def values(self, paths: int, rng: np.random.Generator, noise: float = 1.0) -> np.ndarray:
        """Independent estimates of the value in the user's units, shape (models, paths)."""
        problem, starts = self.problem, count(self.problem.starts)
        start = rng.permutation(starts)[np.arange(len(self.members) * paths) % starts]
        query = problem.randomness.acting(take(problem.starts, start), np.ones(len(start)), rng)
        # Q says how the starts that were used differ from all of them.
        by_start = self.tail(problem.target)
        returns = self.returns(query, rng, self.steps, noise=noise) - by_start[start]
        returns += by_start.mean()
        return problem.level + problem.spread * returns.reshape(-1, paths)


def one_head(query: Query, rng: np.random.Generator) -> Query:
    """Draws each row's discrete action in proportion to its weight. The query has one draw."""
    weights = choose(np.abs(query.weights[:, 0]), rng)[:, None] == np.arange(query.weights.shape[2])
    return query._replace(weights=weights[:, None].astype(np.float32))
