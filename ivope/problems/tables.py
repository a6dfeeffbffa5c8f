"""Tables as conditional moment problems, which differ only in the roles on each side."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ivope.core.rows import Inputs, Query, Rows, Space, point_query, take
from ivope.core.tabular import distinct_rows, find_rows
from ivope.data.tables.table import Table
from ivope.problems.columns import Block, blocks_of, space_of
from ivope.problems.problem import Draws, Problem

_TARGET_ROWS = 128
_FEW_VALUES = 12
_MAX_CLASSES = 1024


@dataclass(frozen=True, eq=False)
class Confounded:
    """The `Randomness` of a table: the parts of X that Z doesn't hold.

    Columns that take few values make up the label, and the others are the continuous values.

    Attributes:
        space: Those parts.
        shared: How many parts, which X and Z have in common, come before them.
        discrete: Marks the columns of `space.matrix` in the label.
        table: What each label stands for.
        low: The least logged value of each other column. Draws are held above it.
        high: The greatest.
    """

    space: Space
    shared: int
    discrete: np.ndarray
    table: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, space: Space, shared: int, inputs: Inputs) -> "Confounded":
        """Derives the labels from logged values of the parts."""
        matrix = space.matrix(take(inputs, slice(None, None, 1 + len(inputs[0]) // 50_000)))
        discrete = np.concatenate(
            [
                [len(np.unique(column)) <= _FEW_VALUES for column in values.T]
                if part.kind == "vector"
                else np.full(Space((part,)).columns, part.kind == "category")
                for part, values in zip(space.parts, inputs, strict=True)
            ]
        )
        table = distinct_rows(matrix[:, discrete])[0] if discrete.any() else matrix[:1, :0]
        if len(table) > _MAX_CLASSES:
            discrete, table = np.zeros_like(discrete), matrix[:1, :0]
        rest = matrix[:, ~discrete]
        return cls(space, shared, discrete, table, rest.min(0), rest.max(0))

    @property
    def classes(self) -> int:
        return len(self.table)

    @property
    def columns(self) -> int:
        return len(self.low)

    def observed(self, rows: Rows) -> Draws:
        matrix = self.space.matrix(rows.noisy.points()[self.shared :])
        label = np.zeros(len(matrix), np.int32)
        if self.discrete.any():
            label[:] = find_rows(self.table, matrix[:, self.discrete])
        return Draws(label, matrix[:, ~self.discrete], np.ones(len(matrix), bool))

    def noisy(self, instrument: Query, draws: Draws, rng: np.random.Generator) -> Query:
        matrix = np.empty((len(draws.label), len(self.discrete)), np.float32)
        matrix[:, self.discrete] = self.table[draws.label]
        matrix[:, ~self.discrete] = draws.values.clip(self.low, self.high)
        inputs = list(instrument.points()[: self.shared])
        for part in self.space.parts:
            values, matrix = np.split(matrix, [Space((part,)).columns], axis=1)
            if part.kind == "category":
                inputs.append(values.argmax(1).astype(np.int32))
            else:
                inputs.append(values.reshape(-1, *part.shape) * part.scale + part.center)
        return point_query(*inputs)


@dataclass(frozen=True, eq=False, kw_only=True)
class TableProblem(Problem):
    """A problem whose rows are a table's.

    Attributes:
        shared: How many leading parts X and Z have in common. The other parts of X are confounded.
        regression: Whether Z is X itself, so that nothing is confounded after all.
        regressors: The encoding of each part of X.
        instruments: The encoding of each part of Z.
        weights: Each row's sampling weight, with a mean of 1. None counts all alike.
        copies: How many equal units each of the groups stands for, if more than one.
        absorbed: The codes of each category whose fixed effects are taken out.
    """

    shared: int
    regression: bool
    regressors: tuple[Block, ...]
    instruments: tuple[Block, ...]
    weights: np.ndarray | None = None
    copies: np.ndarray | None = None
    absorbed: tuple[np.ndarray, ...] = ()

    @property
    def plain(self) -> bool:
        """Whether there are no weights and no absorbed effects, which few methods can take."""
        return self.weights is None and not self.absorbed

    @property
    def row_weights(self) -> np.ndarray:
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def has_images(self) -> bool:
        return any(part.kind == "image" for part in self.x.parts + self.z.parts)

    @property
    def mediated(self) -> bool:
        return self.regressors[-1].role == "mediators"

    @property
    def factors(self) -> tuple[Space, Space]:
        """The parts of X that Z shares, and the others."""
        return Space(self.x.parts[: self.shared]), Space(self.x.parts[self.shared :])

    def own_columns(self) -> np.ndarray:
        """The parts of X that Z doesn't share, as one matrix."""
        own = self.regressors[self.shared :]
        return space_of(own).matrix(tuple(block.values for block in own))

    def only(self, index: np.ndarray) -> Self:
        some = super().only(index)

        def cut(blocks: tuple[Block, ...], query: Query) -> tuple[Block, ...]:
            return tuple(replace(b, values=x) for b, x in zip(blocks, query.points(), strict=True))

        regressors = cut(self.regressors, some.rows.noisy)
        instruments = cut(self.instruments, some.rows.instrument)
        weights = None if self.weights is None else self.weights[index] / self.weights[index].mean()
        absorbed = tuple(np.unique(x[index], return_inverse=True)[1] for x in self.absorbed)
        copies = None if self.copies is None else self.copies[np.unique(self.groups[index])]
        some = replace(some, weights=weights, copies=copies, absorbed=absorbed)
        return replace(some, regressors=regressors, instruments=instruments)

    def sample(self, limit: int, seed: int = 0) -> Self:
        """The problem on at most `limit` rows, in random order."""
        return self.only(np.random.default_rng(seed).permutation(len(self))[:limit])


def identified(table: Table) -> TableProblem:
    """The problem whose f, averaged over logged rows, gives the effect of the treatment.

    With instruments f is the structural function, and with proxies the bridge. Otherwise it is the
    regression on all that was observed.
    """
    if table.design == "instruments":
        return _problem(table, ["covariates"], ["treatment"], ["instruments"])
    if table.design == "proxies":
        shared = ["treatment", "covariates"]
        return _problem(table, shared, ["outcome_proxies"], ["treatment_proxies"])
    if table.design == "mediators":
        return _problem(table, ["treatment", "covariates"], ["mediators"], None)
    return _regression(table, with_covariates=True)


def confounded(table: Table) -> TableProblem:
    """The regression that goes without whatever identifies the effect."""
    return _regression(table, with_covariates=table.design != "covariates")


def _regression(table: Table, with_covariates: bool) -> TableProblem:
    if with_covariates and table["covariates"]:
        return _problem(table, ["treatment"], ["covariates"], None)
    return _problem(table, [], ["treatment"], None)


def _problem(
    table: Table, shared: Sequence[str], own: Sequence[str], excluded: Sequence[str] | None
) -> TableProblem:
    """X holds the roles `shared` and `own`. Z holds `shared` and `excluded`, or is X itself."""

    def blocks(roles: Sequence[str]) -> tuple[Block, ...]:
        return tuple(block for role in roles for block in blocks_of(table, role))

    common, rest = blocks(shared), blocks(own)
    x = common + rest
    z = x if excluded is None else common + blocks(excluded)
    outcome = table.outcome.values
    level, spread = float(outcome.mean()), float(outcome.std()) or 1.0
    noisy, instrument = (point_query(*(block.values for block in side)) for side in (x, z))
    inputs = tuple(block.values for block in rest)
    return TableProblem(
        rows=Rows((outcome - level) / spread, None, noisy, instrument),
        x=space_of(x),
        z=space_of(z),
        groups=table.groups,
        target=take(noisy, slice(_TARGET_ROWS)),
        level=level,
        spread=spread,
        randomness=Confounded.of(space_of(rest), len(common), inputs),
        shared=len(common),
        regression=excluded is None,
        regressors=x,
        instruments=z,
        weights=table.weights.values if table.weights else None,
        copies=table.copies,
        absorbed=tuple(column.values for column in table.absorbed),
    )
