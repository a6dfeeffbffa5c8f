"""Mean embeddings: the average of features over logged rows, with some columns set by hand."""

from typing import NamedTuple

import numpy as np

from ivope.core.features import DenseFeatures, Joined, Nystrom, gaussian_kernel
from ivope.core.products import Affine, Product, Projected, outer
from ivope.core.rows import Inputs, chunks, count, take
from ivope.core.selected import Selected

_CHUNK_NUMBERS = 1 << 22


class Mixture(NamedTuple):
    """For each point, the logged rows under some weights, with the point's columns put in.

    Attributes:
        points: The values to put in. Entries that are not `fixed` are never read.
        fixed: For each part, whether the points set it: for a vector, column by column.
        rows: The logged rows.
        left: The weights are `left @ right`, of shape (points, rows).
        right: See above.
    """

    points: Inputs
    fixed: tuple[np.ndarray, ...]
    rows: Inputs
    left: np.ndarray
    right: np.ndarray

    def parts(self, which: slice) -> "Mixture":
        """The mixture on some parts of the space."""
        return Mixture(self.points[which], self.fixed[which], self.rows[which], *self[3:])

    def some_rows(self, index: np.ndarray) -> "Mixture":
        """The share of the average that some rows contribute."""
        return self._replace(rows=take(self.rows, index), right=self.right[:, index])

    def average(self, values: np.ndarray) -> np.ndarray:
        """Each point's weighted sum of a matrix with a row for each logged row."""
        return self.left @ (self.right @ values)

    @property
    def totals(self) -> np.ndarray:
        """Each point's sum of weights, as a column."""
        return self.left @ self.right.sum(1, keepdims=True)


def _uniform(fixed: tuple[np.ndarray, ...]) -> bool:
    return all(map(np.all, fixed)) or not any(map(np.any, fixed))


def _selected(features: Selected, fixed: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
    marked = features.space.marked(fixed)
    return tuple(marked[columns] for columns in features.columns)


def factorises(features: DenseFeatures, fixed: tuple[np.ndarray, ...]) -> bool:
    """Whether `embed` takes time in points + rows, and not in points × rows."""
    if isinstance(features, Joined):
        return all(factorises(member, fixed) for member in features.members)
    if isinstance(features, Selected):
        return factorises(features.base, _selected(features, fixed))
    if isinstance(features, Projected):
        return factorises(features.base, fixed)
    if isinstance(features, Product):
        return all(_uniform(fixed[which]) for which in features.slices)
    return _uniform(fixed) or isinstance(features, Affine | Nystrom)


def embed(features: DenseFeatures, mixture: Mixture) -> np.ndarray:
    """Each point's weighted sum of basis functions, shape (points, width)."""
    points, fixed, rows = mixture[:3]
    if all(map(np.all, fixed)):
        return mixture.totals * features.basis(points)
    if not any(map(np.any, fixed)):
        return mixture.average(np.vstack([features.basis(chunk) for chunk in chunks(rows)]))
    if isinstance(features, Joined):
        blocks = [embed(member, mixture)[:, 1:] for member in features.members]
        return np.hstack([mixture.totals, *blocks])
    if isinstance(features, Selected):
        seen = features.select(points), _selected(features, fixed), features.select(rows)
        return embed(features.base, Mixture(*seen, mixture.left, mixture.right))
    if isinstance(features, Projected):
        return np.hstack([mixture.totals, embed(features.base, mixture) @ features.matrix])
    if isinstance(features, Affine):
        set_here = np.append(True, features.select(features.space.marked(fixed)))
        own = mixture.totals * features.basis(points)
        return np.where(set_here, own, mixture.average(features.basis(rows)))
    if isinstance(features, Nystrom):
        return np.hstack([mixture.totals, _kernel_means(features, mixture) @ features.whitening])
    if isinstance(features, Product):
        first, last = (mixture.parts(which) for which in features.slices)
        if all(map(np.all, first.fixed)):
            return outer(features.first.basis(first.points), embed(features.last, last))
        if all(map(np.all, last.fixed)):
            return outer(embed(features.first, first), features.last.basis(last.points))
    return _pair_by_pair(features, mixture)


def _kernel_means(features: Nystrom, mixture: Mixture) -> np.ndarray:
    """A Gaussian kernel is the product of one on the set columns and one on the others."""
    fixed = features.space.marked(mixture.fixed)
    bandwidth = np.broadcast_to(features.bandwidth, fixed.shape)

    def kernel(inputs: Inputs, kept: np.ndarray) -> np.ndarray:
        points = features.space.matrix(inputs)[:, kept]
        return gaussian_kernel(points, features.landmarks[:, kept], bandwidth[kept])

    return kernel(mixture.points, fixed) * mixture.average(kernel(mixture.rows, ~fixed))


def _pair_by_pair(features: DenseFeatures, mixture: Mixture) -> np.ndarray:
    size, sums = count(mixture.rows), []
    step = max(1, _CHUNK_NUMBERS // (size * max(features.space.columns, features.width)))
    for points, left in chunks((mixture.points, mixture.left), step):
        pairs = tuple(
            np.where(fixed, own[:, None], logged[None]).reshape(-1, *logged.shape[1:])
            for own, fixed, logged in zip(points, mixture.fixed, mixture.rows, strict=True)
        )
        basis = features.basis(pairs).reshape(len(left), size, -1)
        sums.append(((left @ mixture.right)[:, None] @ basis)[:, 0])
    return np.vstack(sums)
