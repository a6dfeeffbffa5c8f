"""Fixed feature maps, and functions that are linear in them.

A dense map gives the same `width` basis functions to every head, the constant first. The full
feature vector has a block for each head, so discrete actions share no coefficients.
"""

import abc
import itertools
import math
from dataclasses import dataclass
from typing import Generic, Protocol, TypeAlias, TypeVar

import numpy as np
from jaxtyping import Float
from scipy import sparse
from scipy.spatial import distance

from ivope.core.rows import Inputs, Query, Space, chunks, vectors

Matrix: TypeAlias = np.ndarray | sparse.csr_array  # Indicator features are sparse.


class Function(Protocol):
    """A fitted f."""

    def __call__(self, query: Query) -> np.ndarray:
        """Gives the query's weighted sum for each row."""


class Features(Protocol):
    """A feature map on a space."""

    @property
    def size(self) -> int:
        """The length of the full feature vector."""

    def design(self, query: Query) -> Matrix:
        """Gives the query's weighted sum of feature vectors, shape (rows, size), in float64."""

    def predict(self, query: Query, theta: np.ndarray) -> np.ndarray:
        """Gives `design(query) @ theta`, in bounded memory."""


FeatureMap = TypeVar("FeatureMap", bound=Features, covariant=True)


@dataclass(frozen=True, eq=False)
class Linear(Generic[FeatureMap]):
    """The function with coefficients `theta` on some features."""

    features: FeatureMap
    theta: Float[np.ndarray, "size ..."]

    def __call__(self, query: Query) -> np.ndarray:
        return self.features.predict(query, self.theta)


class DenseFeatures(abc.ABC):
    """Turns a basis on the inputs into features with a block for each head."""

    space: Space

    @property
    @abc.abstractmethod
    def width(self) -> int:
        """The number of basis functions, the constant included."""

    @abc.abstractmethod
    def expand(self, inputs: Inputs) -> Float[np.ndarray, "points width-1"]:
        """Gives the basis functions other than the constant."""

    @property
    def size(self) -> int:
        return self.space.heads * self.width

    def basis(self, inputs: Inputs, dtype: type = np.float64) -> Float[np.ndarray, "points width"]:
        """Gives all basis functions."""
        basis: np.ndarray = np.empty((len(inputs[0]), self.width), dtype)
        basis[:, 0] = 1
        basis[:, 1:] = self.expand(inputs)
        return basis

    def design(self, query: Query) -> np.ndarray:
        rows = len(query.weights)
        basis = self.basis(query.points()).reshape(rows, query.draws, self.width)
        weights = query.weights.astype(np.float64).transpose(0, 2, 1)
        blocks = weights * basis if query.draws == 1 else weights @ basis
        return blocks.reshape(rows, self.size)

    def predict(self, query: Query, theta: np.ndarray) -> np.ndarray:
        # Several columns of coefficients give a column of predictions each.
        columns = theta.shape[1:]
        blocks = theta.reshape(self.space.heads, self.width, *columns).swapaxes(0, 1)
        sums = [q.total(np.tensordot(self.basis(q.points()), blocks, 1)) for q in chunks(query)]
        return np.concatenate(sums)


@dataclass(frozen=True, eq=False)
class Polynomial(DenseFeatures):
    """All monomials up to a degree."""

    space: Space
    degree: int

    @property
    def width(self) -> int:
        return math.comb(self.space.columns + self.degree, self.degree)

    def expand(self, inputs: Inputs) -> np.ndarray:
        x = self.space.matrix(inputs).astype(np.float64)
        terms = (
            x[:, list(term)].prod(1)
            for degree in range(1, self.degree + 1)
            for term in itertools.combinations_with_replacement(range(x.shape[1]), degree)
        )
        return np.column_stack(list(terms))


@dataclass(frozen=True, eq=False)
class Fourier(DenseFeatures):
    """Random Fourier features of the Gaussian kernel exp(−‖x − y‖² / bandwidth)."""

    space: Space
    frequencies: np.ndarray
    phases: np.ndarray

    @classmethod
    def sample(
        cls, space: Space, size: int, bandwidth: float | np.ndarray, rng: np.random.Generator
    ) -> "Fourier":
        """Draws `size` features. An array of bandwidths gives each feature its own."""
        frequencies = rng.standard_normal((space.columns, size)) * np.sqrt(2 / bandwidth)
        phases = rng.uniform(0, 2 * np.pi, size)
        return cls(space, frequencies.astype(np.float32), phases.astype(np.float32))

    @property
    def width(self) -> int:
        return 1 + len(self.phases)

    def expand(self, inputs: Inputs) -> np.ndarray:
        angles = self.space.matrix(inputs) @ self.frequencies + self.phases
        return np.cos(angles, out=angles) * np.float32(np.sqrt(2 / len(self.phases)))


@dataclass(frozen=True, eq=False)
class Nystrom(DenseFeatures):
    """Features of the Gaussian kernel that are exact on landmarks, and so follow the data."""

    space: Space
    landmarks: np.ndarray
    bandwidth: float | np.ndarray
    whitening: np.ndarray

    @classmethod
    def of(
        cls,
        space: Space,
        landmarks: np.ndarray,
        bandwidth: float | np.ndarray,
        least: float = 1e-10,
    ) -> "Nystrom":
        """Builds them on some rows of `space.matrix`, without eigenvalues under `least`."""
        values, vectors = np.linalg.eigh(gaussian_kernel(landmarks, landmarks, bandwidth))
        kept = values > least * values[-1]
        return cls(space, landmarks, bandwidth, vectors[:, kept] / np.sqrt(values[kept]))

    @property
    def width(self) -> int:
        return 1 + self.whitening.shape[1]

    def expand(self, inputs: Inputs) -> np.ndarray:
        points = self.space.matrix(inputs)
        return gaussian_kernel(points, self.landmarks, self.bandwidth) @ self.whitening


@dataclass(frozen=True, eq=False)
class Joined(DenseFeatures):
    """Several feature maps on one space, side by side, with one constant."""

    members: tuple[DenseFeatures, ...]

    @property
    def space(self) -> Space:  # type: ignore[override]
        return self.members[0].space

    @property
    def width(self) -> int:
        return 1 + sum(member.width - 1 for member in self.members)

    def expand(self, inputs: Inputs) -> np.ndarray:
        return np.hstack([member.expand(inputs) for member in self.members])


@dataclass(frozen=True, eq=False)
class Average:
    """The mean of several functions."""

    members: tuple[Function, ...]

    def __call__(self, query: Query) -> np.ndarray:
        return np.mean([member(query) for member in self.members], axis=0)


def gaussian_kernel(
    x: np.ndarray, y: np.ndarray, bandwidth: float | np.ndarray, dtype: type = np.float64
) -> np.ndarray:
    """exp(−‖x − y‖² / bandwidth) for each pair of rows. Columns may have their own bandwidths."""
    x, y = (np.divide(points, np.sqrt(bandwidth), dtype=dtype) for points in (x, y))
    exponent = x @ (2 * y.T)
    exponent -= (x * x).sum(1)[:, None]
    exponent -= (y * y).sum(1)
    # Subnormal results would be slow, and tell nothing.
    return np.exp(exponent.clip(np.log(np.finfo(dtype).tiny) / 3, out=exponent), out=exponent)


def fourier_features(points: np.ndarray, multiples: np.ndarray) -> Fourier:
    """A fixed draw of features for some rows, at multiples of their mean squared distance."""
    bandwidths = 2 * points.var(0).sum() * multiples + 1e-9
    return Fourier.sample(
        vectors(points.shape[1]), len(multiples), bandwidths, np.random.default_rng(0)
    )


def median_bandwidth(points: np.ndarray) -> float:
    """The median squared distance between rows that differ."""
    distances = distance.pdist(points, "sqeuclidean")
    distances = distances[distances > 0]
    return float(np.median(distances)) if len(distances) else 1.0
