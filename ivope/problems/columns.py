"""From a table's columns to the unit-scale parts of a space."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ivope.core.products import Affine
from ivope.core.rows import Inputs, Part, Space
from ivope.data.tables.columns import Column
from ivope.data.tables.table import Table
from ivope.problems.encoding import Scaler, channels_last, image_part

IMAGE_SIDE = 32  # A bound on time and memory.


def _pooled(images: np.ndarray) -> np.ndarray:
    """Puts channels last, and averages blocks of pixels until no side is over `IMAGE_SIDE`."""
    images = channels_last(images)
    for axis in (1, 2):
        side = images.shape[axis]
        starts = np.arange(0, side, math.ceil(side / IMAGE_SIDE))
        sizes = np.diff(starts, append=side).reshape(-1, *[1] * (3 - axis))
        images = np.add.reduceat(images, starts, axis) / sizes.astype(np.float32)
    return images


@dataclass(frozen=True, eq=False)
class Block:
    """A role's numbers, or one of its categories or images.

    Attributes:
        values: The logged rows, encoded.
    """

    role: str
    columns: tuple[Column, ...]
    part: Part
    values: np.ndarray
    scaler: Scaler | None = None

    @property
    def terms(self) -> list[str]:
        """The names of its coefficients in a linear model."""
        return [term for column in self.columns for term in column.terms]

    def encode(self, points: Mapping[str, Column], size: int) -> tuple[np.ndarray, np.ndarray]:
        """Encodes the columns that `points` has, and marks which those are. Others are 0."""
        given = np.array([column.name in points for column in self.columns])
        if self.scaler is not None:
            values = np.zeros((size, len(given)))
            for k in np.flatnonzero(given):
                raw = points[self.columns[k].name].values
                values[:, k] = (raw - self.scaler.center[k]) / self.scaler.scale[k]
            return values, given
        if not given.any():
            return np.zeros((size, *self.values.shape[1:]), self.values.dtype), np.array(False)
        raw = points[self.columns[0].name].values
        return (_pooled(raw) if self.part.kind == "image" else raw), given[0]


def blocks_of(table: Table, role: str) -> tuple[Block, ...]:
    """Encodes a role: its numbers as one standardised vector, and then its other columns."""
    blocks = []
    if numbers := tuple(column for column in table[role] if column.kind == "number"):
        # Numbers stay in float64, so that a linear model's answer is exact.
        values = np.column_stack([column.values for column in numbers])
        scaler = Scaler.of(values)
        values -= scaler.center
        values /= scaler.scale
        blocks.append(Block(role, numbers, Part(role, "vector", (len(numbers),)), values, scaler))
    for k, column in enumerate(table[role]):
        if column.kind == "category":
            part = Part(f"{role}_{k}", "category", (len(column.levels),))
            blocks.append(Block(role, (column,), part, column.values))
        elif column.kind == "image":
            values = _pooled(column.values)
            blocks.append(Block(role, (column,), image_part(f"{role}_{k}", values), values))
    return tuple(blocks)


def space_of(blocks: Sequence[Block]) -> Space:
    return Space(tuple(block.part for block in blocks))


def affine_of(blocks: Sequence[Block]) -> Affine:
    """The features of a linear model: numbers, and the dummies that are not redundant."""
    kept = (tuple(range(len(b.columns))) if b.scaler else b.columns[0].dummies for b in blocks)
    return Affine(space_of(blocks), tuple(kept))


def encode(
    blocks: Sequence[Block], points: Mapping[str, Column], size: int
) -> tuple[Inputs, tuple[np.ndarray, ...]]:
    """Gives points as inputs, and for each part which of its columns they set."""
    inputs, fixed = zip(*(block.encode(points, size) for block in blocks), strict=True)
    return inputs, fixed
