"""Haiku networks on a space, and the features and functions that trained ones give."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ivope.core.compiling import compiled, in_batches
from ivope.core.features import DenseFeatures, Linear
from ivope.core.rows import Inputs, Part, Query, Space
from ivope.errors import InputError

Params = Any
Key = Any  # One of JAX's, or on the host a NumPy generator.
Trunk = Callable[..., Array]

_HEAD = "head"


def _convolve(images: Array) -> Array:
    """Shrinks an image with convolutions until it is small, and keeps its layout.

    Windows don't overlap, so that a layer is one matrix product. On a CPU, inside a compiled
    loop, XLA's own convolution trains tens of times more slowly.
    """
    channels = 16
    while max(images.shape[1:3]) > 6:
        side = 4 if max(images.shape[1:3]) > 24 else 2
        rows, height, width, _ = images.shape
        images = jnp.pad(images, ((0, 0), (0, -height % side), (0, -width % side), (0, 0)))
        down, across = images.shape[1] // side, images.shape[2] // side
        windows = images.reshape(rows, down, side, across, -1).swapaxes(2, 3)
        hidden = hk.Linear(channels)(windows.reshape(rows * down * across, -1))
        images = jax.nn.silu(hidden).reshape(rows, down, across, channels)
        channels = min(2 * channels, 32)
    return images.reshape(len(images), -1)


def _encode(part: Part, values: Array, width: int) -> Array:
    if part.kind == "category":
        # An unknown category takes the zero vector.
        shape = (part.shape[0], min(width, part.shape[0]))
        table = hk.get_parameter(part.name, shape, init=hk.initializers.RandomNormal(0.5))
        return table.at[values].get(mode="fill", fill_value=0)
    return _convolve(part.numeric(values)) if part.kind == "image" else values


@dataclass(frozen=True)
class Network:
    """A trunk under a linear layer that gives `outputs` numbers for each head.

    Attributes:
        space: The inputs and heads.
        widths: The default trunk's layers, each with RMS normalisation and SiLU.
        outputs: The numbers for each head.
        trunk: A Haiku function to use instead. It gets an array for each part of the space, on a
            unit scale, and returns features of shape (rows, width).
        head_scale: The size of the last layer's first weights. At 0 the network starts as 0.
        normalise: If false, layers aren't normalised and the inputs also feed the last layer.
            Such a network extrapolates linearly, which suits dynamics and curves on tables.
    """

    space: Space
    widths: tuple[int, ...]
    outputs: int = 1
    trunk: Trunk | None = None
    head_scale: float = 0.0
    normalise: bool = True

    def _hidden(self, inputs: Inputs[Array]) -> Array:
        pairs = list(zip(self.space.parts, inputs, strict=True))
        if self.trunk is None:
            x = jnp.concatenate([_encode(*pair, self.widths[0]) for pair in pairs], axis=1)
            if not self.normalise:
                hidden = hk.nets.MLP(self.widths, activation=jax.nn.silu, activate_final=True)(x)
                return jnp.concatenate([hidden, x], axis=1)
            for width in self.widths:
                linear = hk.Linear(width, b_init=hk.initializers.RandomNormal(0.5))
                x = linear(x)
                # Normalising keeps bootstrapped targets stable. Without a mean or a learned
                # scale it does so too, and an update is a third quicker on a CPU.
                x = jax.nn.silu(x * jax.lax.rsqrt(jnp.mean(x * x, 1, keepdims=True) + 1e-5))
            return x
        try:
            with hk.name_scope("trunk"):
                x = self.trunk(*(part.numeric(values) for part, values in pairs))
        except InputError:
            raise
        except Exception as error:
            shapes = ", ".join(f"{part.name} (rows, *{part.shape})" for part, _ in pairs)
            raise InputError(
                f"`network` raised {type(error).__name__}: {error}. It must be a plain Haiku "
                f"function, not a transformed one, of: {shapes}."
            ) from error
        if getattr(x, "ndim", 0) != 2 or len(x) != len(inputs[0]):
            raise InputError(
                f"`network` returned {getattr(x, 'shape', type(x).__name__)} for "
                f"{len(inputs[0])} row(s). Return features of shape (rows, width)."
            )
        return x

    def _forward(self, inputs: Inputs[Array]) -> tuple[Array, Array]:
        hidden = self._hidden(inputs)
        init = hk.initializers.VarianceScaling(self.head_scale**2)
        heads = hk.Linear(self.space.heads * self.outputs, w_init=init, name=_HEAD)(hidden)
        return hidden, heads.reshape(len(hidden), self.space.heads, self.outputs)

    def init(self, key: Key) -> Params:
        """Draws the first parameters. A NumPy generator spares compiling, if the trunk is ours."""
        if isinstance(key, np.random.Generator):
            if self.trunk is None:
                return self._drawn(key)
            key = key.integers(2**32, size=2, dtype=np.uint32)
            return jax.device_get(_init(self, key))
        return hk.transform(self._forward).init(key, self._example())

    def _example(self) -> Inputs[Array]:
        return tuple(
            jnp.zeros(2, jnp.int32) if part.kind == "category" else jnp.zeros((2, *part.shape))
            for part in self.space.parts
        )

    def _drawn(self, rng: np.random.Generator) -> Params:
        params: dict[str, dict[str, np.ndarray]] = {}
        for module, name, shape, scale in _initial_scales(self):
            values = scale * rng.standard_normal(shape)
            params.setdefault(module, {})[name] = values.astype(np.float32)
        return params

    def apply(
        self, params: Params, inputs: Inputs[Array]
    ) -> tuple[Float[Array, "points width"], Float[Array, "points heads outputs"]]:
        """Gives the trunk's features, and the outputs."""
        return hk.transform(self._forward).apply(params, None, inputs)

    def program(self) -> str:
        """What it computes, as text."""
        params = jax.eval_shape(self.init, np.zeros(2, np.uint32))
        return str(jax.jit(self.apply).lower(params, self._example()).as_text())

    def vector(self, params: Params, query: Query[Array]) -> Float[Array, "rows outputs"]:
        """Evaluates a query."""
        return query.total(self.apply(params, query.points())[1])

    def scalar(self, params: Params, query: Query[Array]) -> Float[Array, " rows"]:
        """Evaluates a query on the first output."""
        return self.vector(params, query)[:, 0]

    def function(self, params: Params, mix: np.ndarray | None = None) -> "Linear[Neural]":
        """Freezes the first output, or the outputs weighted by `mix`, as a linear function."""
        head = np.vstack([params[_HEAD]["b"], params[_HEAD]["w"]], dtype=np.float64)
        head = head.reshape(len(head), self.space.heads, self.outputs)
        blocks = head[..., 0] if mix is None else head @ mix
        return Linear(Neural(self, params), blocks.T.ravel())


@functools.lru_cache(64)
def _initial_scales(network: Network) -> list[tuple[str, str, Sequence[int], float]]:
    """Each parameter's module, name, shape and first spread, found by tracing alone."""
    found = []

    def note(_: Any, shape: Sequence[int], dtype: Any, init: Any, context: Any) -> Array:
        scale = getattr(init, "stddev", 0.0)
        if isinstance(init, hk.initializers.VarianceScaling):
            scale = math.sqrt(init.scale / shape[0])
        module, _, name = context.full_name.rpartition("/")
        found.append((module, name, shape, float(scale)))
        return jnp.zeros(shape, dtype)

    def forward() -> None:
        with hk.custom_creator(note):
            network._forward(network._example())

    jax.eval_shape(hk.transform(forward).init, None)
    return found


_init = compiled(Network.init, static_argnums=0)


def _features(network: Network, params: Params, inputs: Inputs[Array]) -> Array:
    return network.apply(params, inputs)[0]


def _outputs(network: Network, params: Params, inputs: Inputs[Array]) -> Array:
    return network.apply(params, inputs)[1]


@dataclass(frozen=True, eq=False)
class Neural(DenseFeatures):
    """The last hidden layer of a trained network, as features."""

    network: Network
    params: Params

    @property
    def space(self) -> Space:  # type: ignore[override]
        return self.network.space

    @property
    def width(self) -> int:
        return 1 + len(self.params[_HEAD]["w"])

    def expand(self, inputs: Inputs) -> np.ndarray:
        return in_batches(_features, self.network, self.params, inputs)

    def outputs(self, inputs: Inputs) -> np.ndarray:
        """Gives the network's own outputs, shape (points, heads, outputs)."""
        return in_batches(_outputs, self.network, self.params, inputs)
