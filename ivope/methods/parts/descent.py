"""Gradient descent on any objective, with the schedule that all trained methods share."""

from dataclasses import dataclass
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from ivope.core.compiling import compiled
from ivope.core.networks import Key, Network, Params
from ivope.methods.parts.base import Metrics, Snapshots, State

WARMUP = 200  # Steps: twice the 100 over which Adam's second moment averages.


class Objective(Protocol):
    """A loss and the parameters it is a function of. It must hash by value."""

    def init(self, key: Key) -> Params:
        """Draws the first parameters."""

    def loss(self, params: Params, state: State, batch: Any) -> Float[Array, ""]:
        """The loss of a batch. `state` gives the step, a key and the frozen parameters."""


@dataclass(frozen=True)
class NetworkLoss:
    """The base of objectives whose parameters are those of one network."""

    network: Network

    def init(self, key: Key) -> Params:
        return self.network.init(key)


def least_loss(objective: Objective, snapshots: Snapshots, held: Any) -> Params:
    """Early stopping: the snapshot with the least loss on a held-out batch."""
    loss = compiled(objective.loss)
    state = State((), (), (), jax.random.PRNGKey(0), jnp.zeros((), int))
    return min(snapshots, key=lambda params: float(loss(params, state, held)))


def schedule(peak: float, steps: int) -> optax.Schedule:
    """A short warm-up, then a cosine to 0, so that the last parameters carry little noise."""
    warmup = min(WARMUP, steps // 10)
    return optax.warmup_cosine_decay_schedule(peak / 100, peak, warmup, max(steps, warmup + 1))


@dataclass(frozen=True)
class Descent:
    """AdamW on an objective.

    Attributes:
        refresh: The steps between updates of the frozen copy. At 0 there is no such copy.
    """

    objective: Objective
    learning_rate: float
    steps: int
    weight_decay: float = 0.0
    refresh: int = 0

    @property
    def _optimizer(self) -> optax.GradientTransformation:
        rate = schedule(self.learning_rate, self.steps)
        # Bellman losses are tiny in the problem's units, so the usual epsilon would damp them.
        adam = optax.adamw(rate, b2=0.99, eps=1e-12, weight_decay=self.weight_decay)
        return optax.flatten(adam)

    def init(self, key: Array) -> State:
        params = self.objective.init(key)
        frozen = params if self.refresh else ()
        return State(params, frozen, self._optimizer.init(params), key, jnp.zeros((), jnp.int32))

    def update(self, state: State, batch: Any) -> tuple[State, Metrics]:
        loss, gradient = jax.value_and_grad(self.objective.loss)(state.params, state, batch)
        updates, optimizer = self._optimizer.update(gradient, state.optimizer, state.params)
        params, step, frozen = optax.apply_updates(state.params, updates), state.step + 1, ()
        if self.refresh:
            frozen = optax.periodic_update(params, state.frozen, step, self.refresh)
        return State(params, frozen, optimizer, state.key, step), {"loss": loss}
