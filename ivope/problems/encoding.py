"""From values as logged to the unit-scale inputs that features and networks read, and back."""

import math
from dataclasses import dataclass, field

import numpy as np

from ivope.core.rows import Inputs, Part, subsample
from ivope.core.tabular import distinct_rows, find_rows
from ivope.data import trees
from ivope.data.trees import Tree
from ivope.problems.ids import find_ids, from_ranks, with_ranks

_SMALLEST_IMAGE = 12  # A convention: a grid with a shorter side is read as a vector.
_SCALING_NUMBERS = 20_000_000  # A bound on time. Scales are taken from a sample of this size.


@dataclass(frozen=True, eq=False)
class Scaler:
    """Standardises the columns of a matrix."""

    center: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, matrix: np.ndarray) -> "Scaler":
        """A column that is rarely off its usual value is scaled by its range, so it stays small."""
        scale = np.maximum(matrix.std(0), np.ptp(matrix, axis=0) / 12)
        return cls(matrix.mean(0), np.where(np.ptp(matrix, axis=0) > 0, scale, 1.0))

    def __call__(self, matrix: np.ndarray) -> np.ndarray:
        return ((matrix - self.center) / self.scale).astype(np.float32)

    def undo(self, matrix: np.ndarray) -> np.ndarray:
        return matrix * self.scale + self.center


def channels_last(images: np.ndarray) -> np.ndarray:
    """Images with the shape (n, height, width, channels)."""
    if _channels_first(images.shape[1:]):
        return np.moveaxis(images, 1, 3)
    return images[..., None] if images.ndim == 3 else images


def image_part(name: str, images: np.ndarray) -> Part:
    """The part that standardises such images, with one mean and scale for all pixels."""
    return Part(name, "image", images.shape[1:], float(images.mean()), float(images.std()) or 1.0)


def _channels_first(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[0] < min(shape[1:])


def _is_image(leaf: np.ndarray) -> bool:
    """Whether the rows are grids that are large enough to convolve."""
    return leaf.ndim in (3, 4) and min(channels_last(leaf).shape[1:3]) >= _SMALLEST_IMAGE


@dataclass(frozen=True, eq=False)
class Encoder:
    """Encodes observations of any structure as parts.

    Images stay images, and all other numbers join one vector. A single number that takes few
    values is taken for the name of a state, whose order means nothing, and becomes a category.

    Attributes:
        example: One observation, as a batch of one.
        parts: The vector or category, if there is one, and then the images.
        scaler: Standardises the vector.
        categories: The values that have a code, if the first part is a category.
        ids: The logged values of each number of the vector that single precision would blur, such
            as a hashed id, by its place in the vector. Its rank among them stands for it.
    """

    example: Tree
    parts: tuple[Part, ...]
    scaler: Scaler | None
    categories: np.ndarray | None
    ids: dict[int, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, observations: Tree, finite: bool) -> "Encoder":
        """Derives the encoding from logged observations."""
        example = trees.take(observations, [0])
        width = sum(leaf.size for leaf in trees.leaves(example))
        rows = np.arange(trees.num_rows(observations))
        if finite and width == 1:
            categories = distinct_rows(_exact(observations))[0]
            part = Part("observation", "category", (len(categories),))
            return cls(example, (part,), None, categories)
        rows = subsample(rows, max(256, _SCALING_NUMBERS // width), np.random.default_rng(0))
        plain, images = _sort_leaves(trees.take(observations, rows))
        parts = [image_part(f"image_{k}", x) for k, x in enumerate(images)]
        if not plain:
            return cls(example, tuple(parts), None, None)
        ids = find_ids(_sort_leaves(observations)[0], finite)
        scaler = Scaler.of(with_ranks(plain, ids))
        vector = Part("observation", "vector", scaler.center.shape)
        return cls(example, (vector, *parts), scaler, None, ids)

    def __call__(self, observations: Tree) -> Inputs:
        if self.categories is not None:
            return (find_rows(self.categories, _exact(observations)).astype(np.int32),)
        plain, images = _sort_leaves(observations)
        images = tuple(x if x.itemsize <= 4 else x.astype(np.float32) for x in images)
        return (
            images if self.scaler is None else (self.scaler(with_ranks(plain, self.ids)), *images)
        )

    def decode(self, inputs: Inputs) -> Tree:
        """Gives observations in their logged structure and types, rounding where those need it."""
        if self.categories is not None:
            numbers = self.categories[inputs[0].clip(max=len(self.categories) - 1)]
        else:
            numbers = inputs[0] if self.scaler is None else self.scaler.undo(inputs[0])
        images = [x for x, part in zip(inputs, self.parts, strict=True) if part.kind == "image"]
        found, first = {}, 0
        for leaf in trees.leaves(self.example):
            shape = leaf.shape[1:]
            if _is_image(leaf):
                values = images.pop(0)
                values = np.moveaxis(values, 3, 1) if _channels_first(shape) else values
            else:
                last = first + math.prod(shape)
                values, first = from_ranks(numbers[:, first:last], self.ids, first, leaf), last
            values = values if leaf.dtype.kind == "f" else values.round()
            if leaf.dtype.kind in "iu" and leaf.itemsize < 8:  # A cast would wrap around.
                values = values.clip(np.iinfo(leaf.dtype).min, np.iinfo(leaf.dtype).max)
            found[id(leaf)] = values.reshape(len(values), *shape).astype(leaf.dtype)
        return trees.map_leaves(lambda leaf: found[id(leaf)], self.example)


def _exact(observations: Tree) -> np.ndarray:
    """A column of single numbers: floats, unless they are integers too large for that."""
    (leaf,) = trees.leaves(observations)
    is_id = leaf.dtype.kind in "iu" and trees.is_large(leaf)
    return leaf.reshape(-1, 1) if is_id else trees.as_matrix(leaf)


def _sort_leaves(observations: Tree) -> tuple[Inputs, Inputs]:
    """Separates the plain leaves from the images, and puts the images' channels last."""
    leaves = trees.leaves(observations)
    plain = tuple(leaf for leaf in leaves if not _is_image(leaf))
    return plain, tuple(map(channels_last, filter(_is_image, leaves)))


def takes_few_values(observations: Tree) -> bool:
    """Whether observations come from a finite set, small enough that the logs revisit it.

    The share of rows that occur once estimates the chance that the next row is new (Good and
    Turing). Whole numbers are given more room, since they are surely discrete. The two limits on
    that share are conventions.
    """
    width = sum(leaf[0].size for leaf in trees.leaves(observations))
    rows = np.arange(trees.num_rows(observations))
    rows = subsample(rows, min(200_000, _SCALING_NUMBERS // width), np.random.default_rng(0))
    matrix = trees.as_comparable(trees.take(observations, rows))
    once = int(np.sum(np.bincount(distinct_rows(matrix)[1]) == 1))
    whole = bool(np.all(matrix % 1 == 0))
    return once <= (max(20, 0.2 * len(rows)) if whole else 0.02 * len(rows))
