"""Splines and kernels on some columns of a table, sized to what its rows can bear."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ivope.core import smoothing
from ivope.core.features import DenseFeatures
from ivope.core.products import Affine, Projected
from ivope.core.rows import Inputs, Space, chunks, take, vectors
from ivope.core.selected import Atoms, Hinges, Selected
from ivope.problems.columns import Block, space_of

_NUMBERS = 20_000_000  # A budget of memory: 160 MB for a matrix with the table's rows.
_MOST_LEVELS = 30  # Empirical. A category with more is a fixed effect, and gets no curve.
_ATOM, _MOST_ATOMS = 0.05, 3  # Conventions: the least share of the rows at a mass point; how many.
_MOST_RELEVANT = 200  # A budget of time. More columns, such as pixels, share a bandwidth.


def affordable(rows: int, most: int) -> int:
    """The number of features that there is memory for, and enough rows to fit."""
    return max(4, min(most, _NUMBERS // rows, rows // 4))


def values_of(blocks: Sequence[Block]) -> Inputs:
    return tuple(block.values for block in blocks)


def expanded(features: DenseFeatures, blocks: Sequence[Block]) -> np.ndarray:
    """All features but the constant, at the logged rows."""
    return np.vstack([features.expand(some) for some in chunks(values_of(blocks))], dtype=float)


def _axes(matrix: np.ndarray, count: int) -> np.ndarray:
    """At most `count` principal axes of centred columns, the first first."""
    sizes, axes = np.linalg.eigh(matrix.T @ matrix)
    return axes[:, sizes > 1e-11 * sizes.max(initial=0)][:, ::-1][:, :count]


def orthonormal(matrix: np.ndarray, least: float = 0.0) -> np.ndarray:
    """A basis for the columns, without directions whose sum of squares is `least` or less."""
    sizes, axes = np.linalg.eigh(matrix.T @ matrix)
    kept = sizes > max(least, 1e-13 * sizes.max(initial=0))
    return matrix @ (axes[:, kept] / np.sqrt(sizes[kept]))


def leading(matrix: np.ndarray, count: int, rescale: bool = True) -> np.ndarray:
    """At most `count` principal components. With `rescale`, each has a variance of 1."""
    centred = matrix - matrix.mean(0)
    components = centred @ _axes(centred[:: 1 + len(matrix) // 20_000], count)
    return components / components.std(0) if rescale else components


def own_columns(space: Space, columns: np.ndarray) -> Selected:
    """Some columns of `space.matrix`, as features."""
    return Selected(space, (columns,), Affine(vectors(len(columns)), (tuple(range(len(columns))),)))


class Variables:
    """The columns of some roles, among all that `blocks` hold.

    Attributes:
        columns: Their places in `space.matrix`.
        index: A random sample of the rows.
        points: Their values in those rows.
    """

    def __init__(self, blocks: Sequence[Block], roles: Sequence[str], seed: int) -> None:
        self.space, self._rng = space_of(blocks), np.random.default_rng(seed)

        def wanted(block: Block) -> bool:
            many = block.part.kind == "category" and block.part.shape[0] > _MOST_LEVELS
            return block.role in roles and not many

        self.columns = np.flatnonzero(self.space.marked([np.array(wanted(b)) for b in blocks]))
        self._numbers = self.space.marked([np.array(b.part.kind == "vector") for b in blocks])
        self.index = self._rng.permutation(len(blocks[0].values))[: smoothing.LANDMARK_POOL]
        self.points = self.space.matrix(take(values_of(blocks), self.index))[:, self.columns]

    def linear(self) -> Selected:
        """The columns themselves."""
        return own_columns(self.space, self.columns)

    def principal(self, features: Selected, count: int) -> Selected:
        """At most `count` principal components of a map on these columns."""
        values = features.base.expand((self.points,)).astype(float)
        center = values.mean(0)
        axes = _axes(values - center, count)
        return replace(features, base=Projected(features.base, np.vstack([-center @ axes, axes])))

    def can_curve(self) -> bool:
        """Whether they take more values than a line has coefficients."""
        if not len(self.columns):
            return False
        distinct = np.unique(self.points, axis=0)
        return len(distinct) > 1 + np.linalg.matrix_rank(distinct - distinct[0])

    def splines(self, most: int, total: int) -> list[Selected]:
        """One for each number with over two values: `most` knots at quantiles, `total` in all."""
        varied = [
            k
            for k, column in enumerate(self.columns)
            if self._numbers[column] and len(np.unique(self.points[:, k])) > 2
        ]
        count, splines = min(most, total // max(len(varied), 1)), []
        for k in varied if count else ():
            values = self.points[:, k]
            inner = values[(values > values.min()) & (values < values.max())]
            knots = np.unique(np.quantile(inner, (np.arange(count) + 0.5) / count)).astype(float)
            splines.append(Selected(self.space, (self.columns[[k]],), Hinges(vectors(1), knots)))
        return splines

    def atoms(self) -> list[Selected]:
        """Indicators of the commonest values, for each number that has some among many others."""
        found = []
        for k in np.flatnonzero(self._numbers[self.columns]):
            values, counts = np.unique(self.points[:, k], return_counts=True)
            common = np.argsort(-counts, kind="stable")[:_MOST_ATOMS]
            common = common[counts[common] >= max(_ATOM * counts.sum(), 2 * np.median(counts))]
            if len(common) and len(values) > _MOST_ATOMS:
                atoms = Atoms(vectors(1), values[common].astype(float))
                found.append(Selected(self.space, (self.columns[[k]],), atoms))
        return found

    def kernels(self, targets: np.ndarray, multiples: Sequence[float], size: int) -> list[Selected]:
        """Kernels at multiples of the bandwidths that suit some targets, given for all rows."""
        if not self.points.size or not np.ptp(self.points[:500], axis=0).any():
            return []
        # Several multiples of one bandwidth leave nothing to choose for a lone column.
        even = len(self.columns) > _MOST_RELEVANT or len(self.columns) == 1 < len(multiples)
        space, wanted = vectors(len(self.columns)), None if even else targets[self.index]
        kernels = smoothing.kernel_features(
            space, (self.points,), wanted, multiples, size, self._rng
        )
        return [Selected(self.space, (self.columns,), kernel) for kernel in kernels]
