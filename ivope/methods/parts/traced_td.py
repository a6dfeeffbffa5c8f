"""Temporal-difference learning of Q on targets that run along the logged episodes."""

import math
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ivope.core.networks import Network, Params
from ivope.core.rows import Batch, Query, Rows, count
from ivope.core.traces import SHORT_WINDOW, Traces, window_weights, within_windows
from ivope.methods.parts.base import (
    Algorithm,
    Metrics,
    NeuralMethod,
    Snapshots,
    Stage,
    State,
    scaled_steps,
)
from ivope.methods.parts.descent import Descent, NetworkLoss
from ivope.methods.parts.soap import Soap
from ivope.problems.bellman import Bellman
from ivope.problems.problem import Problem

_WINDOW = 32  # A budget of time. A trace is cut after so many rows.
_PASSES = 8  # Empirical. So many steps share a batch of windows, so each sees many episodes.


class _Regression(NetworkLoss):
    """The weighted squared error of Q(s, a) against given targets."""

    def loss(
        self, params: Params, state: State, batch: tuple[Query[Array], Array, Array]
    ) -> Float[Array, ""]:
        query, target, weight = batch
        return jnp.mean(weight * (self.network.scalar(params, query) - target) ** 2) / 2


@dataclass(frozen=True)
class _TracedTD:
    """Each update works out targets on a batch of windows, and makes several steps towards them.

    Attributes:
        descent: Makes those steps.
    """

    descent: Algorithm
    network: Network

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
        target = (q + within_windows(traces.carry, residual, _WINDOW)).clip(bounds[0], bounds[1])
        examples = rows.instrument, target, window_weights(traces, _WINDOW)
        shares = jax.tree.map(
            lambda x: x.reshape(-1, _PASSES, *x.shape[1:]).swapaxes(0, 1), examples
        )
        after, metrics = jax.lax.scan(self.descent.update, state, shares)
        return after._replace(step=state.step + 1), jax.tree.map(jnp.mean, metrics)


def traced_td(
    problem: Bellman, network: Network, steps: int, batch_size: int, rate: float, soap: bool = False
) -> Stage:
    """The stage that trains a network for Q, on the rows of a problem with traces."""
    descent = (Soap if soap else Descent)(_Regression(network), rate, steps)
    # The bounds travel with the data, so that other rewards need no new compilation.
    bounds = (np.array(problem.possible_returns()) - problem.level) / problem.spread

    def prepare(rows: Rows, *_: object) -> tuple[Rows, Traces | None, np.ndarray]:
        bare = rows._replace(known=None, traces=None)
        return bare, rows.traces, np.broadcast_to(bounds.astype(np.float32), (count(rows), 2))

    rows = _WINDOW * math.ceil(_PASSES * batch_size / _WINDOW)
    algorithm, updates = _TracedTD(descent, network), math.ceil(steps / _PASSES)
    return Stage("q", algorithm, updates, rows, prepare, _WINDOW, on_host=soap)


def warm_started(
    method: NeuralMethod[Any], problem: Problem, network: Network, stage: Stage, name: str
) -> tuple[Stage, ...]:
    """Puts temporal differences before a stage whose parameters hold Q's under `name`.

    They carry rewards over the horizon for a third of the cost of a moment loss. Without traces the
    stage stands alone.
    """
    if not (isinstance(problem, Bellman) and problem.rows.traces):
        return (stage,)
    steps = method.steps or scaled_steps(problem, 24_000)
    first = traced_td(problem, network, steps, method.batch_size, 3 * method.learning_rate)

    def start(params: Params, earlier: tuple[Snapshots, ...]) -> Params:
        return params | {name: earlier[0][-1]}

    return first, replace(stage, window=SHORT_WINDOW, start=start)
