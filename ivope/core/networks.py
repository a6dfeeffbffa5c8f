"""Haiku networks on a space, and the features and functions that trained ones give."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ivope.core.features import DenseFeatures, Linear
from ivope.core.rows import Inputs, Part, Query, Space, chunks
from ivope.errors import InputError

Params = Any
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

    def init(self, key: Array) -> Params:
        """Draws the first parameters."""
        example = tuple(
            jnp.zeros(2, jnp.int32) if part.kind == "category" else jnp.zeros((2, *part.shape))
            for part in self.space.parts
        )
        return hk.transform(self._forward).init(key, example)

    def apply(
        self, params: Params, inputs: Inputs[Array]
    ) -> tuple[Float[Array, "points width"], Float[Array, "points heads outputs"]]:
        """Gives the trunk's features, and the outputs."""
        return hk.transform(self._forward).apply(params, None, inputs)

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


def in_batches(function: Callable[[Any], Any], inputs: Any) -> Any:
    """Maps a compiled function over rows, padded to one of three sizes to spare compiling."""

    def run(chunk: Any) -> Any:
        rows = len(jax.tree.leaves(chunk)[0])
        size = next(size for size in (128, 512, 1024) if rows <= size)
        if rows < size:
            chunk = jax.tree.map(lambda x: x[np.arange(size) % rows], chunk)
        return jax.tree.map(lambda x: np.asarray(x)[:rows], function(chunk))

    return jax.tree.map(lambda *xs: np.concatenate(xs), *map(run, chunks(inputs, 1024)))


def compiled(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`jax.jit`, with matrix products in full float32.

    TensorFloat-32, a GPU's default, is too coarse for the difference of two close values of Q.
    """

    @functools.wraps(function)
    def precisely(*args: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(*args)

    return jax.jit(precisely, **options)


@functools.partial(compiled, static_argnums=(0, 1))
def _apply(network: Network, which: int, params: Params, inputs: Inputs[Array]) -> Array:
    return network.apply(params, inputs)[which]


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
        return in_batches(functools.partial(_apply, self.network, 0, self.params), inputs)

    def outputs(self, inputs: Inputs) -> np.ndarray:
        """Gives the network's own outputs, shape (points, heads, outputs)."""
        return in_batches(functools.partial(_apply, self.network, 1, self.params), inputs)
