"""Feature maps for tables: the columns themselves, and projections and products of other maps."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from ivope.core.features import DenseFeatures
from ivope.core.networks import Network, Neural, Params
from ivope.core.rows import A, Inputs, Space


def outer(left: Float[A, "n a"], right: Float[A, "n b"]) -> Float[A, "n a*b"]:
    """The flattened outer product of each row of two matrices."""
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), -1)


@dataclass(frozen=True, eq=False)
class Affine(DenseFeatures):
    """The inputs themselves, in float64.

    Attributes:
        kept: For each part, its columns, or the codes that get a dummy. An image keeps none.
    """

    space: Space
    kept: tuple[tuple[int, ...], ...]

    @property
    def width(self) -> int:
        return 1 + sum(map(len, self.kept))

    def expand(self, inputs: Inputs) -> np.ndarray:
        blocks = [np.empty((len(inputs[0]), 0))]
        for part, values, kept in zip(self.space.parts, inputs, self.kept, strict=True):
            if kept:
                blocks.append(values if part.kind == "vector" else values[:, None] == kept)
        return np.hstack(blocks)

    def select(self, columns: np.ndarray) -> np.ndarray:
        """Picks out the entries that belong to these features, of one for each matrix column."""
        sizes = np.cumsum([Space((part,)).columns for part in self.space.parts])
        blocks = zip(np.split(columns, sizes[:-1]), self.kept, strict=True)
        return np.concatenate([block[list(kept)] for block, kept in blocks])


@dataclass(frozen=True, eq=False)
class Projected(DenseFeatures):
    """Linear combinations of another map's basis functions, one for each column of `matrix`."""

    base: DenseFeatures
    matrix: np.ndarray

    @property
    def space(self) -> Space:  # type: ignore[override]
        return self.base.space

    @property
    def width(self) -> int:
        return 1 + self.matrix.shape[1]

    def expand(self, inputs: Inputs) -> np.ndarray:
        return self.base.basis(inputs) @ self.matrix


def outputs_of(network: Network, params: Params) -> Projected:
    """A trained network's outputs, as features."""
    weights = network.function(params, np.eye(network.outputs)).theta
    return Projected(Neural(network, params), weights.reshape(network.outputs, -1).T)


@dataclass(frozen=True, eq=False)
class Product(DenseFeatures):
    """Every product of a feature of the first parts of a space and one of the last parts."""

    space: Space
    first: DenseFeatures
    last: DenseFeatures

    @property
    def width(self) -> int:
        return self.first.width * self.last.width

    @property
    def slices(self) -> tuple[slice, slice]:
        """The parts that each factor reads. They may overlap."""
        return slice(len(self.first.space.parts)), slice(-len(self.last.space.parts), None)

    def expand(self, inputs: Inputs) -> np.ndarray:
        first, last = self.slices
        return outer(self.first.basis(inputs[first]), self.last.basis(inputs[last]))[:, 1:]
