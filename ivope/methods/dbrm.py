"""Bellman residual minimisation, the confounded baseline."""

from functools import partial

import jax.numpy as jnp
from jaxtyping import Array, Float

from ivope.core.networks import Params
from ivope.core.rows import Batch
from ivope.methods.parts.base import Fit, NeuralMethod, Plan, Snapshots, Stage, State, scaled_steps
from ivope.methods.parts.criterion import learning_curve
from ivope.methods.parts.descent import Descent, NetworkLoss
from ivope.problems.bellman import Bellman
from ivope.problems.problem import Split


class ResidualProduct(NetworkLoss):
    """Half the product of two residuals that differ in their draw of the noisy term."""

    def loss(self, params: Params, state: State, batch: Batch) -> Float[Array, ""]:
        f = partial(self.network.scalar, params)
        gap = batch.outcome if batch.known is None else batch.outcome - f(batch.known)
        first = gap - f(batch.noisy.draw(state.step))
        second = gap - f(batch.noisy.draw(state.step + 1)) if batch.noisy.draws > 1 else first
        return jnp.mean(first * second) / 2


class DBRM(NeuralMethod[Bellman]):
    """Minimises the squared residual at the one logged next state (Baird, 1995).

    This is the regression that ignores confounding. It is right for deterministic dynamics, and
    otherwise flattens Q across the states that could follow, however much data there is.
    """

    name: str = "dbrm"

    def plan(self, problem: Bellman, split: Split, seed: int) -> Plan[Fit]:
        network, steps = self.build(problem.x), self.steps or scaled_steps(problem, 40_000)
        descent = Descent(ResidualProduct(network), self.learning_rate, steps)

        def finalize(stages: tuple[Snapshots, ...]) -> Fit:
            # Stopping by the moment criterion would hide what this loss converges to.
            functions = [network.function(params) for params in stages[0]]
            return Fit(functions[-1], curve=learning_curve(problem, functions))

        return Plan((Stage("q", descent, steps, self.batch_size),), finalize)
