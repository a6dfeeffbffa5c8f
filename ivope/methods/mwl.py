"""Minimax weight learning: the dual of the Bellman problem, which needs no propensities."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ivope.core.features import Joined
from ivope.core.networks import Network, Neural, Params
from ivope.core.rows import Query, Rows, count, take
from ivope.methods.adversarial import AGMM, Minimax
from ivope.methods.parts.base import Fit, NeuralMethod, Plan, Snapshots, Stage, scaled_steps
from ivope.methods.parts.settings import Penalty, Positive, Widths
from ivope.methods.parts.two_stage import refit
from ivope.problems.bellman import Bellman
from ivope.problems.problem import Split


class _WithStarts(NamedTuple):
    """Rows, each with a start state drawn at random."""

    rows: Rows[Any]
    start: Query[Any]

    def draw(self, index: Array) -> "_WithStarts":
        return _WithStarts(self.rows.draw(index), self.start.draw(index))


@dataclass(frozen=True)
class _WeightMinimax(Minimax):
    """f is the critic, and the weights are `gain` · (1 + g)."""

    def _payoff(self, params: Params, batch: Any) -> Float[Array, ""]:
        critic, rows = partial(self.f.scalar, params["f"]), batch.rows
        weights = self.gain * (1 + self.g.scalar(params["g"], rows.instrument))
        imbalance = jnp.mean(critic(batch.start) - weights * rows.transform(critic))
        return imbalance + jnp.mean(critic(rows.instrument) ** 2) / 2


class MWL(NeuralMethod[Bellman]):
    """Finds weights w with E[w (f(s, a) − γ f(s′, π))] = E f(s₀, π) for every critic f.

    The value is E[w r] (Uehara, Huang and Jiang, 2020). Training never sees a reward. It ends with
    a solve for both last layers on all rows, whose implied weights are w.

    Attributes:
        weight_widths: The hidden layers of w. `widths` are the critic's.
        weight_speed: w's learning rate, as a multiple of the critic's.
    """

    reads_rewards: ClassVar[bool] = False
    name: str = "mwl"
    learning_rate: Positive = 1e-3
    weight_widths: Widths = (64, 64)
    weight_speed: Penalty = 0.3

    def plan(self, problem: Bellman, split: Split, seed: int) -> Plan[Fit]:
        f, g = self.build(problem.x), Network(problem.z, self.weight_widths)
        steps = self.steps or scaled_steps(problem, 20_000)
        rates = AGMM(learning_rate=self.learning_rate, adversary_speed=self.weight_speed)
        minimax = _WeightMinimax(rates, f, g, steps, problem.horizon)

        def with_starts(
            rows: Rows, _: tuple[Snapshots, ...], rng: np.random.Generator
        ) -> _WithStarts:
            starts = take(problem.target, rng.integers(count(problem.target), size=count(rows)))
            return _WithStarts(rows, starts.draw(0))

        def finalize(stages: tuple[Snapshots, ...]) -> Fit:
            both = Joined((Neural(f, stages[0][-1]["f"]), Neural(g, stages[0][-1]["g"])))
            return replace(refit(problem, both, both), first_stage=None)

        return Plan((Stage("game", minimax, steps, self.batch_size, with_starts),), finalize)
