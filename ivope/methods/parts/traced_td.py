"""Temporal-difference learning of Q on targets that run along the logged episodes."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ivope.core.networks import Network, Params
from ivope.core.rows import Batch, Query
from ivope.core.traces import Traces, window_weights, within_windows
from ivope.methods.parts.base import Metrics, State
from ivope.methods.parts.descent import Descent


@dataclass(frozen=True)
class Regression:
    """The weighted squared error of Q(s, a) against given targets."""

    network: Network

    def init(self, key: Array) -> Params:
        return self.network.init(key)

    def loss(
        self, params: Params, state: State, batch: tuple[Query[Array], Array, Array]
    ) -> Float[Array, ""]:
        query, target, weight = batch
        return jnp.mean(weight * (self.network.scalar(params, query) - target) ** 2) / 2


@dataclass(frozen=True)
class TracedTD:
    """Each update works out targets on a batch of windows, and makes several steps towards them.

    Attributes:
        descent: Makes those steps.
        window: The rows in a window.
        passes: How many steps a batch is shared among.
    """

    descent: Descent
    network: Network
    window: int
    passes: int

    def init(self, key: Array) -> State:
        return self.descent.init(key)

    def update(
        self, state: State, batch: tuple[Batch, Traces[Array], Array]
    ) -> tuple[State, Metrics]:
        rows, traces, bounds = batch[0], batch[1], batch[2][0]
        noisy = rows.noisy.draw(state.step)
        following = self.network.apply(state.params, noisy.points())[1][..., 0]
        q = self.network.scalar(state.params, rows.instrument)
        residual = rows.outcome - noisy.total(following.clip(bounds[0], bounds[1])) - q
        target = (q + within_windows(traces.carry, residual, self.window)).clip(
            bounds[0], bounds[1]
        )
        examples = rows.instrument, target, window_weights(traces, self.window)
        shares = jax.tree.map(
            lambda x: x.reshape(-1, self.passes, *x.shape[1:]).swapaxes(0, 1), examples
        )
        after, metrics = jax.lax.scan(self.descent.update, state, shares)
        return after._replace(step=state.step + 1), jax.tree.map(jnp.mean, metrics)
