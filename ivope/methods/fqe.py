"""Fitted Q evaluation, the usual baseline."""

from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp

from ivope.core.networks import Network, Params
from ivope.core.rows import Array, Rows
from ivope.methods.base import Fit, NeuralMethod, Plan, Snapshots, Stage, State
from ivope.methods.criterion import pick_snapshot
from ivope.methods.descent import Descent
from ivope.problems.problem import Problem, Split


@dataclass(frozen=True)
class Backup:
    """The squared error of the known term against a target built from frozen parameters."""

    network: Network

    def init(self, key: Array) -> Params:
        return self.network.init(key)

    def loss(self, params: Params, state: State, batch: Rows) -> Array:
        target = batch.outcome - self.network.scalar(state.frozen, batch.noisy.draw(state.step))
        return jnp.mean((self.network.scalar(params, batch.instrument) - target) ** 2) / 2


def refresh_period(problem: Problem, steps: int) -> int:
    """Each refresh carries rewards one step further, so there are many for each step of horizon."""
    return int(min(max(steps / (40 * problem.horizon), 1), 100))


@dataclass(frozen=True, kw_only=True)
class FQE(NeuralMethod):
    """Regresses Q(s, a) on r + γ c Q⁻(s′, π), with Q⁻ a frozen copy (Le, Voloshin and Yue, 2019).

    Attributes:
        refresh: The steps between updates of the frozen copy.
    """

    name: ClassVar[str] = "fqe"
    refresh: int | None = None

    def plan(self, problem: Problem, split: Split, seed: int) -> Plan:
        network, steps = self.build(problem.x), self.budget(problem, 40_000)
        refresh = self.refresh or refresh_period(problem, steps)
        descent = Descent(Backup(network), self.learning_rate, steps, refresh=refresh)

        def finalize(stages: tuple[Snapshots, ...]) -> Fit:
            return pick_snapshot(problem, split.held, [network.function(p) for p in stages[0]])

        return Plan((Stage("q", descent, steps, self.batch_size),), finalize)
