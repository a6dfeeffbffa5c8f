"""Takes covariates out of other columns: exactly along their terms, and cross-fitted beyond.

Residuals are multiplied by the roots of the rows' weights, so that sums of products are weighted.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import linalg

from ivope.core.absorbing import Absorber
from ivope.core.ridge import block_ridge
from ivope.core.rows import chunks, take
from ivope.core.selected import Hinges, Selected
from ivope.core.solve import ridge
from ivope.methods.parts.bases import Variables, affordable, expanded, orthonormal, values_of
from ivope.nuisance import outcome_model
from ivope.nuisance.folds import assign_folds
from ivope.nuisance.residuals import Residualiser
from ivope.problems.columns import Block, affine_of
from ivope.problems.tables import TableProblem

_FOLDS = 10  # Folds share their sums, so many cost little more than few.
_STIFFER = (1.0, 10.0, 1e3)  # Empirical: how far held-out folds may raise the ridge.
# What shrinkage leaves of a curve is shared by the columns and biases a slope, while noise in the
# fit averages out. So the ridge is less than would predict best, by the first of these factors that
# keeps half of what the curves gain on held-out rows. Past that they add mostly noise.
_UNDERSMOOTHING = (0.1, 0.3, 1.0)  # Empirical.
_KNOTS = 12  # Empirical: those of each covariate.
_FEATURES = 250  # A budget of time.
_LEARNED_KNOTS, _ROWS_PER_KNOT = 3, 200  # So each prediction uses up at most 1 row in 200.
_CHUNK_NUMBERS = 1 << 21


def terms_of(blocks: Sequence[Block], roles: Sequence[str]) -> np.ndarray:
    """The columns that a linear model has for some roles, at the logged rows."""
    some = [block for block in blocks if block.role in roles]
    return expanded(affine_of(some), some) if some else np.empty((len(blocks[0].values), 0))


class LinearControls:
    """Weighted least squares on a constant, the terms of some roles, and any absorbed effects.

    Attributes:
        blocks: The columns of those roles.
        root: The square root of each row's weight, as a column.
        gram: The terms' sums of products.
        inverse: Its inverse.
        effects: The number of fixed effects: absorbed ones, and dummies that lie within a cluster.
        nested: How many of those are within clusters. They cost a clustered variance no freedom.
        count: The number of all its coefficients.
    """

    def __init__(self, problem: TableProblem, roles: Sequence[str] = ("covariates",)) -> None:
        self.problem, self.roles = problem, roles
        self.root = np.sqrt(problem.row_weights)[:, None]
        self.blocks = [block for block in problem.regressors if block.role in roles]
        self._affine = affine_of(self.blocks)
        self._absorber = Absorber(problem.absorbed, problem.weights) if problem.absorbed else None
        # Dummies are built a chunk at a time, unless fixed effects have to come out of them.
        self._within = self.within(terms_of(problem.regressors, roles)) if self._absorber else None
        size = max(512, _CHUNK_NUMBERS // self._affine.width)
        self._chunks = list(chunks(np.arange(len(problem)), size))
        self.gram = np.asarray(sum(terms.T @ terms for terms in map(self.terms, self._chunks)))
        self.inverse = linalg.pinvh(self.gram)
        absorbed = sum(int(codes.max()) for codes in problem.absorbed)
        dummies = sum(_nested_dummies(block, problem.groups) for block in self.blocks)
        inside = (codes for codes in problem.absorbed if _nested(codes, problem.groups).all())
        self.effects, self.count = absorbed + dummies, absorbed + self._affine.width
        self.nested = dummies + sum(int(codes.max()) for codes in inside)

    def within(self, values: np.ndarray) -> np.ndarray:
        """Columns less their absorbed effects, about the same mean. They are not yet weighted."""
        if self._absorber is None:
            return values
        return self._absorber(values) + self.problem.row_weights @ values / len(values)

    def terms(self, index: np.ndarray) -> np.ndarray:
        """The constant and the terms, at some rows."""
        if self._within is not None:
            return self.root[index] * np.column_stack([np.ones(len(index)), self._within[index]])
        if not self.blocks:
            return self.root[index]
        return self.root[index] * self._affine.basis(take(values_of(self.blocks), index))

    def split(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The residuals of some columns, and their slopes on `terms`."""
        left = self.root * self.within(values)
        slopes = self.inverse @ sum(self.terms(i).T @ left[i] for i in self._chunks)
        for index in self._chunks:
            left[index] -= self.terms(index) @ slopes
        return left, slopes


def _nested(codes: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Marks the levels whose rows are all in one cluster. Without clusters, none is."""
    member = np.zeros(codes.max() + 1, int)
    member[codes] = groups
    return (np.bincount(codes, groups != member[codes]) == 0) & (groups.max() + 1 < len(groups))


def _nested_dummies(block: Block, groups: np.ndarray) -> int:
    """Counts a category's dummies if it is nested in the clusters, or such dummies made by hand."""
    if block.part.kind == "category":
        return len(block.terms) if _nested(block.values, groups).all() else 0
    if block.part.kind == "image" or groups.max() + 1 == len(groups):
        return 0
    marks = (x == x.max() for x in block.values.T if np.all((x == x.min()) | (x == x.max())))
    return sum(bool(_nested(mark.astype(int), groups).any()) for mark in marks)


class Controls:
    """Linear controls, and then a ridge regression on curves that is cross-fitted by cluster.

    The same linear operator serves every column. Where the covariates act along lines, the curves
    are shrunk away, and the residuals are those of least squares.

    Attributes:
        curves: Splines and kernels of the covariates.
        design: What the linear controls leave of those.
        slopes: Their slopes on the linear terms.
        penalties: The ridge of each.
        additive: Whether the covariates were kept from interacting.
        learned: Orthonormal columns that a learner made of the covariates, if there is one.
    """

    def __init__(
        self, linear: LinearControls, curves: Sequence[Selected] = (), seed: int = 0
    ) -> None:
        """The curves are of no effect until `tune` is called."""
        self.linear, self.curves, problem = linear, tuple(curves), linear.problem
        parts = [expanded(curve, problem.regressors) for curve in curves]
        raw = np.hstack([np.empty((len(problem), 0)), *parts])
        self.design, self.slopes = linear.split(raw)
        self._blocks = np.repeat(np.arange(len(parts)), [part.shape[1] for part in parts])
        self.gram = self.design.T @ self.design
        # A curve that the linear terms span leaves only rounding, which must not be fitted.
        self._least = 1e-11 * np.einsum("ij,ij->j", raw, raw) + 1e-11
        self.penalties = np.full(len(self.gram), 1e30)
        self.additive, self._seed = False, seed
        self.learned = self.design[:, :0]

    @functools.cached_property
    def fold(self) -> np.ndarray:
        """Each row's fold: whole clusters, unless those are few."""
        return assign_folds(self.linear.problem.blocks, _FOLDS, self._seed)

    @functools.cached_property
    def _held_out(self) -> Residualiser:
        return Residualiser(self.design, 0 * self.fold, self.fold)

    @classmethod
    def flexible(cls, linear: LinearControls, targets: np.ndarray, seed: int) -> "Controls":
        """Controls whose curves suit some columns."""
        variables = Variables(linear.problem.regressors, linear.roles, seed)
        size, left = affordable(len(targets), _FEATURES), linear.split(targets)[0] / linear.root
        curves = [*variables.splines(_KNOTS, size), *variables.kernels(left, (1.0,), size)]
        controls = cls(linear, curves, seed)
        controls.tune(targets)
        return controls

    def without_interactions(self, targets: np.ndarray) -> "Controls":
        """Controls that keep only the curves in one covariate each."""
        splines = [curve for curve in self.curves if isinstance(curve.base, Hinges)]
        controls = Controls(self.linear, splines, self._seed)
        controls.additive = True
        controls.tune(targets)
        return controls

    def tune(self, targets: np.ndarray) -> None:
        """Sets the penalties by the marginal likelihood of some columns.

        That takes rows to be independent and Gaussian, so held-out folds may raise them all.
        """
        if not self.curves:
            return
        left = self.linear.split(targets)[0]
        unexplained, rows = left, max(len(left) - self.linear.count, 1) * left.shape[1]
        # The columns share one noise, so each is scaled by what a first fit leaves of it.
        for _ in range(2):
            scaled = left / (unexplained.std(0) + 1e-6 * left.std(0) + 1e-12)
            crosses, squares = scaled.T @ self.design, float(np.sum(scaled**2))
            fitted = block_ridge(self.gram[None], crosses, squares, rows, self._blocks)
            self.penalties = fitted.penalties.clip(self._least, 1e30)
            unexplained = left - self.design @ ridge(
                self.gram, self.design.T @ left, self.penalties
            )

        @functools.cache
        def gain(factor: float) -> float:
            missed = self._held_out(left, factor * self.penalties)
            return float(-np.log(_shares(missed, left)).sum())

        best = max(_STIFFER, key=gain)
        enough = min(gain(best), gain(best) / 2)
        self.penalties *= next(
            best * less for less in _UNDERSMOOTHING if gain(best * less) >= enough
        )

    def residuals(self, values: np.ndarray) -> np.ndarray:
        """What the covariates don't predict of some columns."""
        left = self.linear.split(values)[0]
        return self._held_out(left, self.penalties) if self.curves else left

    def kept(self, values: np.ndarray) -> np.ndarray:
        """The share of each column's variance about a line in the covariates that curves leave."""
        return _shares(self.residuals(values), self.linear.split(values)[0])

    def residuals_of(self, matrices: Sequence[np.ndarray]) -> list[np.ndarray]:
        """`residuals` of several matrices, in one pass."""
        cuts = np.cumsum([matrix.shape[1] for matrix in matrices])[:-1]
        return np.split(self.residuals(np.hstack(matrices)), cuts, axis=1)


class LearnedControls(Controls):
    """Double machine learning: a learner's cross-fitted predictions come out of every column.

    A clone predicts each column that `tune` is given. Regressing on the predictions, and on splines
    in them, gives one linear operator, which also serves the many features of a shape with no more
    fits. A result can't store a learner, so the curves still give the covariates' part of f.
    """

    def __init__(self, controls: Controls, learner: Any, targets: np.ndarray) -> None:
        """Takes over controls that are tuned to the same targets."""
        vars(self).update(vars(controls))
        self._learner = learner
        self._learn(targets)

    def tune(self, targets: np.ndarray) -> None:
        """As `Controls.tune`. Only the first column, the outcome's, is taken to be new."""
        super().tune(targets)
        self._learn(targets[:, :1])

    def _learn(self, targets: np.ndarray) -> None:
        problem, parts = self.linear.problem, []
        columns, zeros = values_of(self.linear.blocks), np.zeros(len(problem), int)
        knots = min(_LEARNED_KNOTS, len(problem) // _ROWS_PER_KNOT)
        for target in self.linear.within(targets).T:
            predicted = outcome_model(
                columns,
                zeros,
                1,
                target,
                problem.blocks,
                self._seed,
                weights=problem.weights,
                learner=self._learner,
            ).table()
            places = np.quantile(predicted, np.arange(1, knots + 1) / (knots + 1))
            parts += [predicted, abs(predicted - places)]
        both = np.hstack([self.learned, self.linear.split(np.hstack(parts))[0]])
        self.learned = orthonormal(both, 1e-11 * len(problem))

    def residuals(self, values: np.ndarray) -> np.ndarray:
        left = self.linear.split(values)[0]
        return left - self.learned @ (self.learned.T @ left)


def _shares(parts: np.ndarray, wholes: np.ndarray) -> np.ndarray:
    return ((parts**2).sum(0) + 1e-30) / ((wholes**2).sum(0) + 1e-30)
