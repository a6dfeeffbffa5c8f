"""Rollouts of a policy in a learned model of the transitions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import jax
import numpy as np

from ivope.core.ensembles import stacked
from ivope.core.features import Function
from ivope.core.networks import Params
from ivope.core.rows import Query, count, take
from ivope.methods.parts.density import Ensemble, Noise, choose
from ivope.problems.bellman import Bellman

Steer = Callable[[Query, np.random.Generator], Query]  # Changes the actions in a query.

_HORIZONS = 3  # After this many, 5% of the discounted weight is left, and Q stands in for the rest.


class Model(Protocol):
    """Simulates steps."""

    def step(
        self, params: Params, instrument: Query, draws: int, rng: np.random.Generator, noise: Noise
    ) -> tuple[np.ndarray, Query]:
        """Gives each row's reward in the user's units, and its simulated noisy term."""


class SampledSteps:
    """A sample of the steps of rollouts, each drawn with a chance in proportion to its discount."""

    def __init__(self, chance: float, paths: int) -> None:
        """Takes the chance that a first step is drawn, and the number of rollouts."""
        self._chance, self._paths, self._rng = chance, paths, np.random.default_rng(0)
        self._steps: list[tuple[Query, np.ndarray, np.ndarray]] = []

    def note(self, acted: Query, reward: np.ndarray, weight: np.ndarray, noise: np.ndarray) -> None:
        """Hears one step of some rollouts."""
        kept = self._rng.random(len(weight)) < self._chance * weight
        if not self._steps:  # So that no sample is empty.
            kept[np.unique(noise, return_index=True)[1]] = True
        if kept.any():
            self._steps.append(take((acted, reward / self._chance / self._paths, noise), kept))

    def sample(self, noise: float) -> tuple[Query, np.ndarray]:
        """The steps of the rollouts that had so much noise, and what each adds to the value."""
        acted, earned, had = jax.tree.map(lambda *parts: np.concatenate(parts), *self._steps)
        return take((acted, earned), had == noise)


@dataclass(frozen=True, eq=False)
class Simulator:
    """Trained models that step side by side, and the Q that values what follows a rollout.

    Attributes:
        members: The parameters of each.
    """

    problem: Bellman
    model: Model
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
        visits: SampledSteps | None = None,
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
            if visits:
                visits.note(acted, reward, weight, noise[live])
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

    def values(
        self,
        paths: int,
        rng: np.random.Generator,
        noise: float = 1.0,
        visits: SampledSteps | None = None,
    ) -> np.ndarray:
        """Independent estimates of the value in the user's units, shape (models, paths)."""
        problem, starts = self.problem, count(self.problem.starts)
        start = rng.permutation(starts)[np.arange(len(self.members) * paths) % starts]
        query = problem.randomness.acting(take(problem.starts, start), np.ones(len(start)), rng)
        # Q says how the starts that were used differ from all of them.
        by_start = self.tail(problem.target)
        returns = self.returns(query, rng, self.steps, None, noise, visits) - by_start[start]
        returns += by_start.mean()
        return problem.level + problem.spread * returns.reshape(-1, paths)


def one_head(query: Query, rng: np.random.Generator) -> Query:
    """Draws each row's discrete action in proportion to its weight. The query has one draw."""
    weights = choose(np.abs(query.weights[:, 0]), rng)[:, None] == np.arange(query.weights.shape[2])
    return query._replace(weights=weights[:, None].astype(np.float32))
