"""A trained network's features with random ones beside them."""

import functools
import math
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ivope.core.compiling import in_batches
from ivope.core.features import DenseFeatures, Fourier
from ivope.core.networks import Network, Neural, Params
from ivope.core.rows import Inputs, Space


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


def _widened(network: Network, params: Params, inputs: Inputs[Array]) -> Array:
    own, frequencies, phases = params
    pairs = zip(network.space.parts, inputs, strict=True)
    matrix = jnp.hstack([part.numeric(x).reshape(len(x), -1) for part, x in pairs])
    waves = _cosine(matrix @ frequencies + phases) * math.sqrt(2 / len(phases))
    return jnp.hstack([network.apply(own, inputs)[0], waves])


def _cosine(angles: Array) -> Array:
    """As a polynomial, good to 1e-6. On a CPU, XLA's own takes one number at a time."""
    turns = angles / (2 * math.pi)
    series = np.polynomial.Chebyshev.interpolate(lambda x: np.cos(2 * np.pi * x**0.5), 6, (0, 0.25))
    coefficients = series.convert(kind=np.polynomial.Polynomial).coef[::-1].tolist()
    squares = (turns - jnp.floor(turns + 0.5)) ** 2
    return functools.reduce(lambda total, each: total * squares + each, coefficients)
