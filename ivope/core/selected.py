"""Feature maps that read only some columns of a space."""

from dataclasses import dataclass

import numpy as np

from ivope.core.features import DenseFeatures
from ivope.core.rows import Inputs, Space


@dataclass(frozen=True, eq=False)
class Selected(DenseFeatures):
    """Another map, each of whose parts is a vector of some columns of `space.matrix`."""

    space: Space
    columns: tuple[np.ndarray, ...]
    base: DenseFeatures

    @property
    def width(self) -> int:
        return self.base.width

    def select(self, inputs: Inputs) -> Inputs:
        """What the other map reads."""
        matrix = self.space.matrix(inputs)
        return tuple(matrix[:, columns] for columns in self.columns)

    def expand(self, inputs: Inputs) -> np.ndarray:
        return self.base.expand(self.select(inputs))


@dataclass(frozen=True, eq=False)
class Hinges(DenseFeatures):
    """|x − knot| for a lone number and each of some knots: a linear spline."""

    space: Space
    knots: np.ndarray

    @property
    def width(self) -> int:
        return 1 + len(self.knots)

    def expand(self, inputs: Inputs) -> np.ndarray:
        return abs(inputs[0] - self.knots)


@dataclass(frozen=True, eq=False)
class Atoms(DenseFeatures):
    """Whether a lone number is each of some values, to within the rounding of float32."""

    space: Space
    values: np.ndarray

    @property
    def width(self) -> int:
        return 1 + len(self.values)

    def expand(self, inputs: Inputs) -> np.ndarray:
        return 1.0 * np.isclose(inputs[0], self.values, rtol=1e-6, atol=1e-7)
