"""An effect as an average of the fitted function over logged rows, with the treatment set."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ivope.core import smoothing
from ivope.core.embeddings import Mixture, factorises
from ivope.core.features import DenseFeatures, Joined
from ivope.core.products import Affine
from ivope.core.rows import Part, Space, chunks
from ivope.core.tabular import distinct_rows, find_rows
from ivope.data.tables.points import Points
from ivope.data.tables.table import Table
from ivope.methods.parts.landmarks import kernel_features
from ivope.problems.columns import Block, encode, space_of

# All are budgets of time and memory.
POINTS_AT_ONCE = 2000
_NUMBERS = 10_000_000
_PAIRS = 1_000_000
_LANDMARKS = 100
_TARGETS = 4
_MOST_CELLS = 256
_ROWS_EACH = 10  # With fewer to a cell, a regression gives a steadier mean.


@dataclass(frozen=True, eq=False)
class Interventions:
    """The points at which an effect is wanted.

    Attributes:
        points: The treatments to set, and any covariates that narrow the population.
        covariates: Those covariates alone.
        treated: The treatment that the population really got, for each point, if that is given.
    """

    points: Points
    covariates: Points
    treated: Points = field(default_factory=dict)

    def __len__(self) -> int:
        return len(next(iter(self.points.values())).values)

    @property
    def population(self) -> Points:
        """What is known of the rows that each point is about."""
        return self.covariates | self.treated

    def shown(self, name: str) -> list[Any]:
        """A column of the points as a user reads it. Images get numbers."""
        values = self.points[name].raw()
        return (
            [f"image {k + 1}" for k in range(len(values))] if values.ndim > 1 else values.tolist()
        )

    def only(self, index: np.ndarray) -> "Interventions":
        """Some of the points."""
        sides = (self.points, self.covariates, self.treated)
        return Interventions(
            *({k: replace(c, values=c.values[index]) for k, c in side.items()} for side in sides)
        )


def cells_of(table: Table, at: Interventions) -> tuple[np.ndarray, np.ndarray]:
    """Numbers the sets of covariates that the points give. Gives each row's, or −1, and point's."""
    given = [c for c in (*table["treatment"], *table["covariates"]) if c.name in at.covariates]
    rows = np.column_stack([np.zeros(len(table)), *(column.values for column in given)])
    points = np.column_stack([np.zeros(len(at)), *(at.covariates[c.name].values for c in given)])
    cells, places = distinct_rows(points)
    found = find_rows(cells, rows)
    return np.where(found < len(cells), found, -1), places


class Averaging:
    """Turns interventions into mixtures of the rows that some blocks hold.

    Attributes:
        index: The rows that are averaged over: all, or as many as the features make affordable.
    """

    def __init__(
        self,
        at: Interventions,
        features: DenseFeatures,
        blocks: Sequence[Block],
        mediated: bool = False,
        weights: np.ndarray | None = None,
    ) -> None:
        """If `mediated`, the features read the blocks twice: as logged, and then as set."""
        self._at, self._blocks, self._mediated = at, tuple(blocks), mediated
        fixed, rows = self._encode(at.only(np.arange(1)))[1], len(blocks[0].values)
        images = any(block.part.kind == "image" for block in blocks)
        limit = int(np.clip(_PAIRS // len(at), 200, 2000)) // (1 + images)
        if factorises(features, fixed):
            limit = max(2000, _NUMBERS // max(features.width, features.space.columns))
        self.index = np.random.default_rng(0).permutation(rows)[:limit]
        self._rows = tuple(block.values[self.index] for block in blocks)
        self._given: Callable[[np.ndarray], np.ndarray] | None = None
        self._weights = np.ones(len(self.index)) if weights is None else weights[self.index]
        self._right = self._weights[None] / self._weights.sum()
        if not all(map(np.all, fixed)):
            self._condition(isinstance(features, Affine))

    def _encode(self, at: Interventions) -> tuple[tuple, tuple]:
        points, fixed = encode(self._blocks, at.points, len(at))
        if not self._mediated:
            return points, fixed
        logged, known = encode(self._blocks, at.population, len(at))
        return logged + points, known + fixed

    def _known(self, at: Interventions) -> tuple[np.ndarray, np.ndarray]:
        """What is known of the population, as a matrix, and which columns those are."""
        space = space_of(self._blocks)
        points, fixed = encode(self._blocks, at.population, len(at))
        columns = space.marked(fixed)
        return space.matrix(points)[:, columns], columns

    def _condition(self, linear: bool) -> None:
        """Weights the rows by a regression on what is known, which gives conditional means."""
        columns = self._known(self._at.only(np.arange(1)))[1]
        if not columns.any():
            return
        logged = space_of(self._blocks).matrix(self._rows)
        known, others = logged[:, columns], logged[:, ~columns][:, -_TARGETS:]
        cells, cell = distinct_rows(known)
        if len(cells) <= min(_MOST_CELLS, len(known) // _ROWS_EACH) and self._logged(cells):
            # Where rows have just those values, no other row stands in for them.
            own = (cell == np.arange(len(cells))[:, None]) * self._weights
            self._right = own / own.sum(1, keepdims=True)
            self._given = lambda points: np.eye(len(cells))[find_rows(cells, points)]
            return
        space = Space((Part("given", "vector", known.shape[1:]),))
        features: DenseFeatures = Affine(space, (tuple(range(space.columns)),))
        if not linear:
            others = np.hstack([others, others**2 / 2])
            rng = np.random.default_rng(0)
            kernel = kernel_features(space, (known,), others, (0.5,), _LANDMARKS, rng)
            features = Joined((features, *kernel))
        self._right = smoothing.smoother(features.basis((known,)), others, self._weights)
        self._given = lambda points: features.basis((points,))

    def _logged(self, cells: np.ndarray) -> bool:
        return bool(find_rows(cells, self._known(self._at)[0]).max() < len(cells))

    def mixtures(self, size: int) -> Iterator[Mixture]:
        """Runs of the points, each led by the very first point, which they are compared with."""
        for index in chunks(np.arange(len(self._at)), size):
            some = self._at.only(np.append(0, index))
            left = np.ones((len(some), 1))
            if self._given is not None:
                left = self._given(self._known(some)[0])
            rows = self._rows * (1 + self._mediated)
            yield Mixture(*self._encode(some), rows, left, self._right)
