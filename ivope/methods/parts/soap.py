"""The optimiser of `auto`'s networks, which is built to be quick to converge and to compile.

It is Adam in the eigenbasis of each layer's gradients on the side of its inputs, as in one-sided
SOAP. Those inputs are strongly correlated, which is what slows plain Adam on a small network.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from ivope.methods.parts.base import State
from ivope.methods.parts.descent import WARMUP, Descent

_WIDEST = 256  # Past so many inputs, rotating a layer's gradient costs more than finding it.
_GATHER, _ROTATE = 4, 40  # Budgets of time: steps between updates of a covariance, and of a basis.
_FIRST, _SECOND, _COVARIANCE = 0.9, 0.99, 0.95  # Decays: `Descent`'s two, and an empirical one.


class _AdamMoments(NamedTuple):
    """Adam's two moments of one array. With a `basis`, they are in its terms."""

    first: Any
    second: Any
    covariance: Any = None
    basis: Any = None


class SoapState(NamedTuple):
    """Checkpoints store the leaves of this by position."""

    moments: list[_AdamMoments]
    count: Any
    peak: Any
    steps: Any


def soap(
    learning_rate: float, steps: int, weight_decay: float = 0.0, rotates: bool = True
) -> optax.GradientTransformation:
    """One-sided SOAP, on the curve of `descent.schedule`. Unless it `rotates`, it is AdamW.

    `init` works in NumPy and puts the schedule in the state, so `update` compiles to the same
    program for any length and rate.
    """

    def is_layer(node: Any) -> bool:
        """A linear layer is rotated as a whole. All other arrays are left as they are."""
        if not (rotates and isinstance(node, dict) and node.keys() == {"w", "b"}):
            return False
        return node["w"].shape[1:] == node["b"].shape != () and len(node["w"]) <= _WIDEST

    def init(params: Any) -> SoapState:
        moments = []
        for block in jax.tree.leaves(params, is_layer):
            zeros = _joined(jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), block), np)
            eye = np.eye(len(zeros), dtype=np.float32) if is_layer(block) else None
            moments.append(_AdamMoments(zeros, zeros, None if eye is None else 0 * eye, eye))
        return SoapState(moments, np.int32(0), np.float32(learning_rate), np.float32(steps))

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, SoapState]:
        blocks, shape = jax.tree.flatten(updates, is_layer)
        gradients, moments, count = [*map(_joined, blocks)], state.moments, state.count
        if rotates:
            due = count % _GATHER == 0
            moments = jax.lax.cond(due, _gathered, lambda m, *_: m, moments, gradients, count)
        stepped = [_adam(*pair, count + 1.0) for pair in zip(moments, gradients, strict=True)]
        changes = jax.tree.unflatten(shape, map(_parted, blocks, (change for _, change in stepped)))
        if weight_decay:
            changes = optax.tree.add_scale(changes, weight_decay, params)
        after = state._replace(moments=[moments for moments, _ in stepped], count=count + 1)
        return optax.tree.scale(-_rate(state), changes), after

    return optax.GradientTransformation(init, update)


@dataclass(frozen=True)
class Soap(Descent):
    """Descent by `soap`, for a stage `on_host`. Fits of any length and rate share a compilation."""

    learning_rate: float = field(compare=False)
    steps: int = field(compare=False)
    rotates: bool = True

    @property
    def _optimizer(self) -> optax.GradientTransformation:
        return soap(self.learning_rate, self.steps, self.weight_decay, self.rotates)

    def init(self, key: Any) -> State:
        params = self.objective.init(np.random.default_rng(key))
        zero: Any = np.int32(0)
        return State(params, (), self._optimizer.init(params), key, zero)


def _joined(block: Any, numbers: Any = jnp) -> Any:
    return numbers.vstack([block["w"], block["b"]]) if isinstance(block, dict) else block


def _parted(block: Any, joined: Array) -> Any:
    return {"w": joined[:-1], "b": joined[-1]} if isinstance(block, dict) else joined


def _rate(state: SoapState) -> Array:
    count, warmup = state.count, jnp.minimum(WARMUP, state.steps / 10)
    falling = 1 + jnp.cos(jnp.pi * jnp.minimum((count - warmup) / (state.steps - warmup), 1))
    return state.peak * jnp.where(count < warmup, 0.01 + 0.99 * count / warmup, falling / 2)


def _adam(old: _AdamMoments, gradient: Array, count: Array) -> tuple[_AdamMoments, Array]:
    rotated = gradient if old.basis is None else old.basis @ gradient
    first = _FIRST * old.first + (1 - _FIRST) * rotated
    second = _SECOND * old.second + (1 - _SECOND) * rotated**2
    # Bellman losses are tiny in the problem's units, so the usual epsilon would damp them.
    change = first * jax.lax.rsqrt(second + 1e-24)
    change *= jnp.sqrt(1 - _SECOND**count) / (1 - _FIRST**count)
    moments = old._replace(first=first, second=second)
    return moments, change if old.basis is None else old.basis.T @ change


def _gathered(
    moments: list[_AdamMoments], gradients: list[Array], count: Array
) -> list[_AdamMoments]:
    moments = [
        m if m.basis is None else m._replace(covariance=_COVARIANCE * m.covariance + g @ g.T)
        for m, g in zip(moments, gradients, strict=True)
    ]
    # The first gradients are large. In a poor basis they would hold back every direction for long.
    due = (count < _ROTATE) | (count % _ROTATE == 0)
    return jax.lax.cond(due, lambda: list(map(_rotated, moments)), lambda: moments)


def _rotated(old: _AdamMoments) -> _AdamMoments:
    if old.basis is None:
        return old
    scaled = old.covariance / (old.covariance.max() + 1e-30)
    basis = jax.lax.linalg.eigh(scaled, symmetrize_input=False)[0].T
    rotation = basis @ old.basis.T
    return _AdamMoments(rotation @ old.first, rotation**2 @ old.second, old.covariance, basis)
