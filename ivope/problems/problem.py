"""What a method is given: rows, the spaces they live in, and how to split them honestly."""

import functools
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, Protocol, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from ivope.core.features import Function
from ivope.core.rows import A, Query, Rows, Space, select
from ivope.nuisance.folds import assign_folds

FEW_GROUPS = 10  # With fewer, a tenth of them would be none.
_TOO_FEW_TO_SPLIT = 100  # With fewer rows, a tenth would be under ten.


class Draws(NamedTuple, Generic[A]):
    """The random part of X given Z, in the form that a density model reads and draws.

    Attributes:
        label: A class for each row: a discrete treatment, the next state, or termination.
        values: The continuous part, on a unit scale.
        present: Whether a row has a continuous part. After a termination it has none.
    """

    label: Int[A, " rows"]
    values: Float[A, "rows columns"]
    present: Bool[A, " rows"]


class Randomness(Protocol):
    """Translates between a problem's rows and the draws of a model of X given Z."""

    @property
    def classes(self) -> int:
        """The number of labels."""

    @property
    def columns(self) -> int:
        """The number of continuous values."""

    def observed(self, rows: Rows) -> Draws:
        """Gives what really happened in each row."""

    def noisy(self, instrument: Query, draws: Draws, rng: np.random.Generator) -> Query:
        """Gives the noisy term, with one draw, that each row would have had after `draws`."""


class Split(NamedTuple):
    """The rows to fit on and the rows to check on. In tiny samples both are all the rows."""

    train: np.ndarray
    held: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class Problem:
    """Asks for the f with E[Y − Tf(X) | Z] = 0, and for its mean over a target.

    Methods work in units in which f is of order 1 around 0. The user's f is `level + spread * f`,
    so a penalty shrinks towards a sensible constant and no setting depends on the user's units.

    Attributes:
        rows: The sample, with the outcome in those units.
        x: The domain of f.
        z: The domain of the instrument.
        groups: Each row's independent unit, such as its episode, numbered from 0.
        target: The points at which the mean of f is wanted.
        level: See above.
        spread: See above.
        horizon: About how many steps an error in the moment condition compounds over.
        finite: Whether X and Z repeat enough to give each of their values its own coefficient.
        randomness: How to model X given Z.
    """

    rows: Rows
    x: Space
    z: Space
    groups: np.ndarray
    target: Query
    level: float
    spread: float
    randomness: Randomness
    horizon: float = 1.0
    finite: bool = False

    def __len__(self) -> int:
        return len(self.groups)

    @property
    def bootstraps(self) -> bool:
        """Whether Tf holds f at two steps, as the Bellman equation does."""
        return self.rows.known is not None

    @property
    def exogenous(self) -> bool:
        """Whether the earlier of those is Z itself, so that f's features are instruments too."""
        return self.bootstraps

    def traced(self) -> Self:
        """The same problem with traces, if its rows follow one another."""
        return self

    def value(self, function: Function) -> float:
        """The mean of a fitted f over the target, in the user's units."""
        return self.level + self.spread * float(function(self.target).mean())

    def only(self, index: np.ndarray) -> Self:
        """The same problem on some of its rows."""
        groups = np.unique(self.groups[index], return_inverse=True)[1]
        return replace(self, rows=select(self.rows, index), groups=groups)

    @functools.cached_property
    def blocks(self) -> np.ndarray:
        """The units that are held out whole: the groups or, if those are few, runs of rows."""
        if self.groups.max() + 1 >= FEW_GROUPS:
            return self.groups
        return np.arange(len(self)) * min(len(self), 4 * FEW_GROUPS) // len(self)

    def folds(self, count: int, seed: int) -> list[Split]:
        """Splits the blocks at random so that each is held out once. Tiny samples aren't split."""
        rows = np.arange(len(self))
        if len(self) < _TOO_FEW_TO_SPLIT:
            return [Split(rows, rows)]
        fold = assign_folds(self.blocks, count, seed)
        return [Split(rows[fold != k], rows[fold == k]) for k in range(fold.max() + 1)]

    def holdout(self, seed: int) -> Split:
        """Holds out a tenth of the blocks."""
        return self.folds(10, seed)[0]

    def whole_blocks(self, index: np.ndarray, limit: int, seed: int) -> np.ndarray:
        """Keeps about `limit` of the indexed rows: whole blocks, unless too few would be left."""
        if len(index) <= limit:
            return index
        rng = np.random.default_rng(seed)
        blocks = rng.permutation(np.unique(self.blocks[index]))
        wanted = max(4 * FEW_GROUPS, len(blocks) * limit // len(index))
        kept = index[np.isin(self.blocks[index], blocks[:wanted])]
        return kept[rng.random(len(kept)) < 1.2 * limit / len(kept)]
