"""Products of each input's principal features, in the order of their size under a smooth prior."""

from dataclasses import dataclass

import numpy as np

from ivope.core.features import DenseFeatures, gaussian_kernel, median_bandwidth
from ivope.core.rows import Inputs, Part, Space, subsample
from ivope.core.tabular import distinct_rows

_SAMPLE = 20_000  # A budget of time.
_LANDMARKS = 128  # A budget of time.
_LEVELS = 8  # Empirical. So few values needn't lie on a smooth curve.
_LEAST_VARIANCE = 1e-4  # Empirical. A component with a smaller share is left out.


@dataclass(frozen=True, eq=False)
class Principal:
    """The principal components of one input, under a linear kernel plus Gaussian ones.

    Attributes:
        projection: From the kernel's values at the landmarks to the components, less `center`.
        variances: Each component's, in falling order. Those of all would add up to 1.
    """

    part: Part
    landmarks: np.ndarray
    bandwidths: tuple[float, ...]
    projection: np.ndarray
    center: np.ndarray
    variances: np.ndarray

    @classmethod
    def of(cls, part: Part, values: np.ndarray, most: int = _LANDMARKS) -> "Principal":
        """At most so many components of a vector or a category."""
        rng = np.random.default_rng(0)
        sample = values[subsample(np.arange(len(values)), _SAMPLE, rng)]
        distinct, codes = distinct_rows(sample)
        if len(distinct) > _LANDMARKS:
            distinct, codes = distinct_rows(sample[rng.permutation(len(sample))[:_LANDMARKS]])
        points, shares = part.numeric(distinct).astype(float), np.bincount(codes) / len(codes)
        usual = median_bandwidth(points[codes[:: 1 + len(codes) // 500]])
        bandwidths = (usual, usual / 100) if len(points) <= _LEVELS else (usual,)
        kernel = _kernel(points, points, bandwidths)
        centring = (np.eye(len(points)) - shares).T * np.sqrt(shares)
        sizes, axes = np.linalg.eigh(centring.T @ kernel @ centring)
        total = max(sizes.sum(), 1e-9)
        kept = np.flatnonzero(sizes > _LEAST_VARIANCE * total)[::-1][:most]
        projection = centring @ axes[:, kept] / np.sqrt(sizes[kept] * total)
        center = shares @ kernel @ projection
        return cls(part, points, bandwidths, projection, center, sizes[kept] / total)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        def components(some: np.ndarray) -> np.ndarray:
            kernel = _kernel(self.part.numeric(some), self.landmarks, self.bandwidths)
            return (kernel @ self.projection - self.center).astype(np.float32)

        return np.vstack([*map(components, np.array_split(values, 1 + len(values) // 4096))])


def _kernel(x: np.ndarray, y: np.ndarray, bandwidths: tuple[float, ...]) -> np.ndarray:
    return 2 * x @ y.T / bandwidths[0] + sum(gaussian_kernel(x, y, each) for each in bandwidths)


@dataclass(frozen=True, eq=False)
class Tensor(DenseFeatures):
    """The products with the most variance. A ridge on them is a prior of smoothness.

    Attributes:
        factors: The components of each part.
        terms: For each product, its component of each part, counting from 1. 0 stands for none.
    """

    space: Space
    factors: tuple[Principal, ...]
    terms: np.ndarray

    @classmethod
    def of(cls, space: Space, inputs: Inputs, most: int) -> "Tensor":
        """At most so many features for each head, the constant included."""
        factors = tuple(map(Principal.of, space.parts, inputs))
        terms, sizes = np.zeros((1, 0), int), np.ones(1)
        for factor in factors:
            products = np.outer(sizes, np.append(1, factor.variances))
            order = np.argsort(-products, axis=None, kind="stable")[:most]
            order = order[products.flat[order] > _LEAST_VARIANCE]
            earlier, own = np.unravel_index(order, products.shape)
            terms, sizes = np.column_stack([terms[earlier], own]), products[earlier, own]
        return cls(space, factors, terms[terms.any(1)])

    @property
    def width(self) -> int:
        return 1 + len(self.terms)

    def expand(self, inputs: Inputs) -> np.ndarray:
        products = np.ones((len(inputs[0]), len(self.terms)), np.float32)
        for factor, values, picked in zip(self.factors, inputs, self.terms.T, strict=True):
            products *= np.pad(factor(values), [(0, 0), (1, 0)], constant_values=1)[:, picked]
        return products
