"""Episodes of a policy in the models of `auto`, with rewards drawn from those that were logged.

A model predicts a step's mean reward, and a tail depends on its spread too. So a tree sorts the
logged steps by the size and the spread of their rewards, and a simulated step takes the reward of
one in its own leaf.
"""

from collections.abc import Sequence

import jax
import numpy as np

from ivope.auto.returns.sampling import Logged, Sums
from ivope.core.ensembles import stacked
from ivope.core.networks import Params
from ivope.core.rows import Query, subsample, take
from ivope.inference.returns import Paths
from ivope.methods.parts.density import DensityModel, Ensemble
from ivope.methods.parts.rollouts import Steer, one_head
from ivope.problems.dynamics import flatten

_LEAF = 16  # Rows, as is usual for the quantiles of a tree.
_CELLS = 2_000_000  # Budgets of time: the rows times the columns of the tree,
_STEPS, _MOST_PATHS = 600_000, 8192  # and the steps and paths in each model.


def _goes_on(noisy: Query) -> np.ndarray:
    return np.asarray(noisy.weights.any((1, 2)))


class Rewards:
    """Draws a reward for a step, given where it led."""

    def __init__(self, sums: Sums, model: DensityModel, params: Params, seed: int) -> None:
        from sklearn import tree  # It is slow to import.

        logs, rng = sums.problem.episodes, np.random.default_rng(seed)
        limit = _CELLS // (2 * model.problem.x.columns + 3)
        self._domain, self._rewards = model.problem.randomness.domain, logs.rewards  # type: ignore[attr-defined]
        # Endings may be few and matter most, so all are kept.
        going, ends = (np.flatnonzero(sums.linked & (logs.terminals == x)) for x in (False, True))
        index = np.concatenate([subsample(x, limit, rng) for x in (going, ends)])
        rows = take(sums.rows, index)
        mean = model.step(params, rows.instrument, 1, rng)[0]
        x, self._leaves = self._features(rows.instrument, rows.noisy, mean), {}
        for ended in np.unique(logs.terminals[index]):
            own = logs.terminals[index] == ended
            y = np.column_stack([logs.rewards[index], abs(logs.rewards[index] - mean)])[own]
            size = max(2, min(_LEAF, own.sum() // _LEAF))
            fitted = tree.DecisionTreeRegressor(min_samples_leaf=size, random_state=0).fit(
                x[own], y
            )
            leaves = fitted.tree_.apply(x[own])
            bounds = np.append(0, np.bincount(leaves).cumsum())
            self._leaves[ended] = fitted.tree_, index[own][np.argsort(leaves)], bounds

    def _features(self, acted: Query, noisy: Query, mean: np.ndarray) -> np.ndarray:
        going = _goes_on(noisy)[:, None]
        change = going * (
            flatten(self._domain.state_of(noisy)) - flatten(self._domain.state_of(acted))
        )
        columns = flatten(acted.points()), acted.weights[:, 0].argmax(1), change, mean
        return np.ascontiguousarray(np.column_stack(columns), np.float32)

    def __call__(
        self, acted: Query, noisy: Query, mean: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        x, drawn = self._features(acted, noisy, mean), mean.copy()
        for ended, (tree, rows, bounds) in self._leaves.items():
            leaves = tree.apply(x[own := _goes_on(noisy) != ended])
            drawn[own] = self._rewards[rows[rng.integers(bounds[leaves], bounds[leaves + 1])]]
        return drawn


class Simulated:
    """Samples paths in each of some models, with their Gaussian `noise` or without."""

    def __init__(
        self,
        sums: Sums,
        model: DensityModel,
        members: Sequence[Params],
        rewards: Rewards,
        noise: float,
        seed: int,
    ) -> None:
        self.sums, self.model, self.rewards, self.noise = sums, model, rewards, noise
        self.params, self.models, self.seed = jax.device_put(stacked(members)), len(members), seed

    def sample(self) -> Paths:
        """A replicate for each model."""
        sums, rng = self.sums, np.random.default_rng(self.seed)
        paths = int(np.clip(_STEPS // sums.steps, 512, _MOST_PATHS))
        starts = sums.starts(self.models * paths, rng)
        query = sums.untimed(take(sums.problem.target, starts)).draw(0)
        return self._roll(query, None, None, rng)

    def backtest(self, logged: Logged, clone: Steer, paths: int) -> Paths:
        """The same for a clone, from where some logged episodes began."""
        sums, rng = self.sums, np.random.default_rng(self.seed)
        first = logged.first[logged.drawn(paths // self.models * self.models, rng)]
        query = sums.untimed(take(sums.problem.acted, first)).draw(0)
        return self._roll(query, clone, logged.steps, rng)

    def _roll(
        self, starts: Query, steer: Steer | None, steps: int | None, rng: np.random.Generator
    ) -> Paths:
        def step(
            query: Query, live: np.ndarray, taken: int, _: int
        ) -> tuple[np.ndarray, np.ndarray, Query]:
            query = query._replace(weights=query.weights / query.weights.sum(2, keepdims=True))
            acted = one_head(self.sums.steered(steer, query, taken, rng) if steer else query, rng)
            sizes = np.bincount(live * self.models // len(starts.weights), minlength=self.models)
            mean, noisy = self.model.step(Ensemble(self.params, sizes), acted, 1, rng, self.noise)
            return self.rewards(acted, noisy, mean, rng), _goes_on(noisy), noisy

        return self.sums.roll(step, starts, self.models, steps)
