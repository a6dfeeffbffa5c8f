"""A trained network's features with random ones beside them."""

import functools
import math
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ivope.core.compiling import in_batches
from ivope.core.features import DenseFeatures, Fourier
from ivope.core.networks import Network, Neural, Params
from ivope.core.rows import Inputs, Query, Space

_AIMED_FREQUENCIES = (1, 10)  # Empirical. In radians for each standard deviation of the points.


@dataclass(frozen=True, eq=False)
class Widened(DenseFeatures):
    """A network's features and then random Fourier features, in one compiled call."""

    neural: Neural
    fourier: Fourier

    @property
    def space(self) -> Space:  # type: ignore[override]
        return self.neural.space

    @property
    def width(self) -> int:
        return self.neural.width + self.fourier.width - 1

    def expand(self, inputs: Inputs) -> np.ndarray:
        params = self.neural.params, self.fourier.frequencies, self.fourier.phases
        return in_batches(_widened, self.neural.network, params, inputs)


def aimed(fourier: Fourier, neural: Neural, query: Query, rng: np.random.Generator) -> Fourier:
    """Aims every other Fourier feature along a direction in which the network's output changes.

    Among many columns a random direction says little of the few that matter, so its feature can't
    supply a kink that the network rounded off. The directions are the principal axes of its
    gradients at the query's points, each used in proportion to its singular value.
    """
    slopes = in_batches(_slopes, neural.network, neural.params, query)
    _, sizes, axes = np.linalg.svd(np.nan_to_num(slopes, posinf=0, neginf=0), full_matrices=False)
    if not sizes.any():
        return fourier
    frequencies, count = fourier.frequencies.copy(), len(fourier.phases[::2])
    shares = (rng.permutation(count) + 0.5) / count
    directions = axes[np.searchsorted(sizes.cumsum() / sizes.sum(), shares)].T
    spreads = (fourier.space.matrix(query.points()) @ directions).std(0)
    # A constant column has no spread, though the network has a slope in it.
    frequencies[:, ::2] = directions * np.geomspace(*_AIMED_FREQUENCIES, count) / spreads.clip(0.1)
    return replace(fourier, frequencies=frequencies)


def _slopes(network: Network, params: Params, query: Query[Array]) -> Float[Array, "rows columns"]:
    """The gradient of each row's value in the columns of `Space.matrix`. A category has none."""
    parts, rows = network.space.parts, len(query.weights)

    def total(shifts: list[Array]) -> Array:
        inputs = tuple(
            x if part.kind == "category" else x + part.scale * shift[:, None]
            for part, x, shift in zip(parts, query.inputs, shifts, strict=True)
        )
        return network.scalar(params, query._replace(inputs=inputs)).sum()

    slopes = jax.grad(total)([jnp.zeros((rows, *part.shape)) for part in parts])
    return jnp.hstack([each.reshape(rows, -1) for each in slopes])


def _widened(network: Network, params: Params, inputs: Inputs[Array]) -> Array:
    own, frequencies, phases = params
    pairs = zip(network.space.parts, inputs, strict=True)
    matrix = jnp.hstack([part.numeric(x).reshape(len(x), -1) for part, x in pairs])
    fourier = _cosine(matrix @ frequencies + phases) * math.sqrt(2 / len(phases))
    return jnp.hstack([network.apply(own, inputs)[0], fourier])


def _cosine(angles: Array) -> Array:
    """As a polynomial, good to 1e-6. On a CPU, XLA's own takes one number at a time."""
    turns = angles / (2 * math.pi)
    series = np.polynomial.Chebyshev.interpolate(lambda x: np.cos(2 * np.pi * x**0.5), 6, (0, 0.25))
    coefficients = series.convert(kind=np.polynomial.Polynomial).coef[::-1].tolist()
    squares = (turns - jnp.floor(turns + 0.5)) ** 2
    return functools.reduce(lambda total, each: total * squares + each, coefficients)
