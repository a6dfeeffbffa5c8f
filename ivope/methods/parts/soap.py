"""The optimiser of `auto`'s networks, which is built to be quick to converge and to compile.

It is Adam in the eigenbasis of each layer's gradients on the side of its inputs, as in one-sided
SOAP. Those inputs are strongly correlated, which is what slows plain Adam on a small network.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ivope.methods.parts.base import Metrics, State
from ivope.methods.parts.descent import Objective

_WIDEST = 256  # Past so many inputs, turning a layer's gradient costs more than finding it.
_GATHER, _TURN = 4, 40  # The steps between additions to a covariance, and between new bases.
_FIRST, _SECOND, _COVARIANCE = 0.9, 0.99, 0.95  # How slowly each running moment forgets.


class _Moments(NamedTuple):
    """Adam's two moments of one array. With a `basis`, they are in its terms."""

    first: Any
    second: Any
    covariance: Any = None
    basis: Any = None


class _Optimizer(NamedTuple):
    moments: list[_Moments]
    count: Any
    peak: Any
    steps: Any


@dataclass(frozen=True)
class Soap:
    """Descends an objective whose `init` takes a NumPy generator, on `descent.schedule`'s curve.

    Its first state is made on the host, and holds the schedule. So fits of any length and rate
    share one compilation.

    Attributes:
        turns: If false it is plain AdamW, which compiles sooner.
    """

    objective: Objective
    learning_rate: float = field(compare=False)
    steps: int = field(compare=False)
    weight_decay: float = 0.0
    turns: bool = True

    def init(self, key: Any) -> State:
        params, moments = self.objective.init(np.random.default_rng(key)), []
        for block in self._blocks(params)[0]:
            zeros = np.zeros_like(_joined(block, np))
            square = np.eye(len(zeros), dtype=np.float32) if isinstance(block, dict) else None
            moments.append(_Moments(zeros, zeros, None if square is None else 0 * square, square))
        schedule = np.float32(self.learning_rate), np.float32(self.steps)
        zero: Any = np.int32(0)
        return State(params, (), _Optimizer(moments, zero, *schedule), key, zero)

    def update(self, state: State, batch: Any) -> tuple[State, Metrics]:
        loss, gradient = jax.value_and_grad(self.objective.loss)(state.params, state, batch)
        (blocks, shape), optimizer = self._blocks(state.params), state.optimizer
        gradients = [_joined(block, jnp) for block in self._blocks(gradient)[0]]
        moments, count, rate = optimizer.moments, optimizer.count, _rate(optimizer)
        if self.turns:
            due = count % _GATHER == 0
            moments = jax.lax.cond(due, _gathered, lambda m, *_: m, moments, gradients, count)
        moments, changes = zip(
            *(_adam(*pair, count + 1.0) for pair in zip(moments, gradients, strict=True)),
            strict=True,
        )
        params = jax.tree.map(
            lambda old, change: old - rate * (change + self.weight_decay * old),
            state.params,
            shape.unflatten(map(_parted, blocks, changes)),
        )
        optimizer = optimizer._replace(moments=list(moments), count=count + 1)
        return State(params, (), optimizer, state.key, state.step + 1), {"loss": loss}

    def _blocks(self, params: Any) -> tuple[list[Any], Any]:
        """Lists the linear layers that are turned, each as a whole, and all other arrays."""

        def is_layer(node: Any) -> bool:
            if not (self.turns and isinstance(node, dict) and node.keys() == {"w", "b"}):
                return False
            return node["w"].shape[1:] == node["b"].shape != () and len(node["w"]) <= _WIDEST

        return jax.tree.flatten(params, is_layer)


def _joined(block: Any, numbers: Any) -> Any:
    return numbers.vstack([block["w"], block["b"]]) if isinstance(block, dict) else block


def _parted(block: Any, joined: Array) -> Any:
    return {"w": joined[:-1], "b": joined[-1]} if isinstance(block, dict) else joined


def _rate(optimizer: _Optimizer) -> Array:
    count, warmup = optimizer.count, jnp.minimum(200, optimizer.steps / 10)
    falling = 1 + jnp.cos(jnp.pi * jnp.minimum((count - warmup) / (optimizer.steps - warmup), 1))
    return optimizer.peak * jnp.where(count < warmup, 0.01 + 0.99 * count / warmup, falling / 2)


def _adam(old: _Moments, gradient: Array, count: Array) -> tuple[_Moments, Array]:
    turned = gradient if old.basis is None else old.basis @ gradient
    first = _FIRST * old.first + (1 - _FIRST) * turned
    second = _SECOND * old.second + (1 - _SECOND) * turned**2
    # Bellman losses are tiny in the problem's units, so the usual epsilon would damp them.
    change = first * jax.lax.rsqrt(second + 1e-24)
    change *= jnp.sqrt(1 - _SECOND**count) / (1 - _FIRST**count)
    moments = old._replace(first=first, second=second)
    return moments, change if old.basis is None else old.basis.T @ change


def _gathered(moments: list[_Moments], gradients: list[Array], count: Array) -> list[_Moments]:
    moments = [
        m if m.basis is None else m._replace(covariance=_COVARIANCE * m.covariance + g @ g.T)
        for m, g in zip(moments, gradients, strict=True)
    ]
    # The first gradients are large. In a poor basis they would hold back every direction for long.
    due = (count < _TURN) | (count % _TURN == 0)
    return jax.lax.cond(due, lambda: list(map(_turned, moments)), lambda: moments)


def _turned(old: _Moments) -> _Moments:
    if old.basis is None:
        return old
    scaled = old.covariance / (old.covariance.max() + 1e-30)
    basis = jax.lax.linalg.eigh(scaled, symmetrize_input=False)[0].T
    turn = basis @ old.basis.T
    return _Moments(turn @ old.first, turn**2 @ old.second, old.covariance, basis)
