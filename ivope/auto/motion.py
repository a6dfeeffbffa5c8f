"""Networks that predict the change of state, and are built to hold up beyond the logged states."""

from dataclasses import dataclass

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ivope.core.compiling import in_batches
from ivope.core.ensembles import stacked, unstacked
from ivope.core.networks import Network, Params
from ivope.core.rows import Query, take, vectors
from ivope.methods.parts.base import Plan, Snapshots, Stage, State
from ivope.methods.parts.descent import NetworkLoss
from ivope.methods.parts.soap import Soap
from ivope.problems.bellman import Bellman
from ivope.problems.dynamics import Dynamics, flatten
from ivope.problems.problem import Split
from ivope.training.learner import Resident
from ivope.training.runner import Runner

ROUNDING = 0.01  # An error below this, in standard deviations, costs its square. Empirical.
_WIDTH, _GATES, _BLOCKS = 128, 96, 3  # Budgets of time.


def _gated(inputs: Array) -> Array:
    """Residual blocks of gated linear units, whose products suit laws of motion."""
    hidden, small = hk.Linear(_WIDTH)(inputs), hk.initializers.VarianceScaling(0.1)
    for _ in range(_BLOCKS):
        gates, values = jnp.split(hk.Linear(2 * _GATES)(hidden), 2, axis=1)
        hidden += hk.Linear(_WIDTH, w_init=small)(jax.nn.sigmoid(gates) * values)
    return hidden


@dataclass(frozen=True)
class _AbsoluteError(NetworkLoss):
    """A loss that a few unpredictable steps, such as impacts, can't dominate."""

    def errors(self, params: Params, batch: tuple[Array, Array]) -> Float[Array, " rows"]:
        missed = self.network.apply(params, batch[:1])[1][:, 0] - batch[1]
        return jnp.sqrt(missed**2 + ROUNDING**2).mean(1)

    def loss(self, params: Params, state: State, batch: tuple[Array, Array]) -> Float[Array, ""]:
        return self.errors(params, batch).mean()


def _each_output(network: Network, members: Params, inputs: Array) -> Array:
    return jax.lax.map(lambda own: network.apply(own, (inputs,))[1][:, 0], members).swapaxes(0, 1)


def read(dynamics: Dynamics, instrument: Query) -> tuple[np.ndarray, np.ndarray]:
    """A query's states and its actions, as numbers."""
    states, weights = flatten(dynamics.domain.state_of(instrument)), instrument.weights[:, 0]
    return states, weights if dynamics.domain.actions is None else instrument.inputs[-1][:, 0]


@dataclass(frozen=True, eq=False)
class Motion:
    """Trained networks, with their parameters stacked."""

    network: Network
    members: Params

    def __call__(self, inputs: np.ndarray) -> Float[np.ndarray, "rows members columns"]:
        """The standardised change of state, by each network."""
        return in_batches(_each_output, self.network, self.members, inputs)


def fit_motion(
    problem: Bellman,
    examples: tuple[np.ndarray, np.ndarray],
    split: Split,
    members: int,
    steps: int,
    runner: Runner,
) -> Motion:
    """Trains networks on inputs and standardised changes. Each stops where held-out rows say."""
    inputs, change = examples
    network = Network(vectors(inputs.shape[1]), (), change.shape[1], _gated, head_scale=0.1)
    objective, held = _AbsoluteError(network), take(examples, split.held)
    descent = Soap(objective, 6e-3, steps, 3e-2)
    stage = Stage("motion", descent, steps, 256, lambda *_: examples, on_host=True)

    def error(params: Params) -> float:
        return float(in_batches(_AbsoluteError.errors, objective, params, held).mean())

    def best(stages: tuple[Snapshots, ...]) -> Params:
        by_member = zip(*map(unstacked, stages[0]), strict=True)
        return stacked([min(snapshots[::-2], key=error) for snapshots in by_member])

    source = Resident(problem.rows, (split.train,) * members)
    trained = runner.run(Plan((stage,), best), source, "auto: large model", {})
    return Motion(network, jax.device_put(trained))
