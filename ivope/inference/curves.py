"""An effect curve and mean slopes from a fitted function, with the errors of each."""

from collections.abc import Iterator, Sequence

import numpy as np

from ivope.core import smoothing
from ivope.core.embeddings import Mixture, embed
from ivope.core.features import DenseFeatures
from ivope.core.products import Product, Projected
from ivope.core.rows import Inputs, Space, chunks, take
from ivope.inference.answer import Answer, Variance
from ivope.inference.averaging import Averaging, Interventions
from ivope.inference.sampling import Errors
from ivope.methods.parts.adjusted import Mediated, dense_form, regressors_of
from ivope.methods.parts.base import Fit
from ivope.methods.parts.partial import Partial
from ivope.problems.tables import TableProblem

_BATCHES = 20
_MEDIATOR_ROWS = 20_000
_SLOPE_NUMBERS = 5_000_000
_FLAT = 1e-3  # Slopes that differ by less, in standard units, are those of a line.
_STEP = 0.02  # Of a finite difference, in standard deviations.


class _FrontDoor:
    """Replaces the mediators' features by their regression on the treatment and covariates.

    Attributes:
        features: Read the logged treatment and covariates, and then those that are set.
    """

    def __init__(self, problem: TableProblem, fit: Mediated) -> None:
        sample, product = problem.sample(_MEDIATOR_ROWS), fit.function.features
        points = sample.rows.noisy.points()
        design = fit.given.basis(points[: problem.shared])
        targets = product.last.expand(points[problem.shared :])
        self._smoother, self.given = smoothing.smoother(design, targets), fit.given
        slopes = self._smoother @ targets
        self._residuals, self._groups = targets - design @ slopes, sample.groups
        space = Space(2 * product.first.space.parts)
        self.features = Product(space, product.first, Projected(fit.given, slopes))

    def terms(self, first: np.ndarray, last: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """What each cluster's noise in that regression adds, given the factors' mean features."""
        loadings = first @ theta.reshape(self.features.first.width, -1)
        terms = (last @ self._smoother) * (loadings[:, 1:] @ self._residuals.T)
        return np.array([np.bincount(self._groups, row) for row in terms])

    def variance(self, mixture: Mixture, theta: np.ndarray) -> np.ndarray:
        """What that noise adds to the variance of the curve's two rows."""
        first, last = (mixture.parts(which) for which in self.features.slices)
        sums = self.terms(embed(self.features.first, first), embed(self.given, last), theta)
        return (_both(sums) ** 2).sum(2)


def _both(values: np.ndarray) -> np.ndarray:
    """Stacks values by point on their differences from the leading point, which is dropped."""
    return np.stack([values[1:], values[1:] - values[0]])


class _Reading:
    """Reads averages of one fit. Each has three rows: its value, variance and squared bias."""

    def __init__(self, problem: TableProblem, fit: Fit, errors: Errors) -> None:
        self._problem, self._errors, self._front = problem, errors, None
        (self._features, self._theta), self._blocks = dense_form(fit), regressors_of(problem, fit)
        # One slope from instruments is a mean over those whom they move, however the curve bends.
        moved = problem.instruments[-1].role == "instruments"
        self._compliers = moved and isinstance(fit, Partial) and fit.straight
        if isinstance(fit, Mediated):
            self._front = _FrontDoor(problem, fit)
            self._features, self._blocks = self._front.features, self._blocks[: problem.shared]

    def _of(self, nu: np.ndarray, variance: np.ndarray) -> np.ndarray:
        variance = variance + (self._errors.variance(nu) if self._errors.known else 0)
        return np.stack([nu @ self._theta, variance, (self._errors.bias(nu) ** 2).sum(0)])

    def points(self, at: Interventions) -> Iterator[np.ndarray]:
        """Runs of points, as they are and less the first. Shape (3, 2, points)."""
        problem, front = self._problem, self._front
        averaging = Averaging(at, self._features, self._blocks, front is not None, problem.weights)
        groups = np.unique(problem.groups[averaging.index], return_inverse=True)[1]
        for mixture in averaging.mixtures():
            nu, variance = _average(self._features, self._theta, mixture, groups % _BATCHES)
            variance += front.variance(mixture, self._theta) if front else 0
            yield np.stack([self._of(*pair) for pair in zip(_both(nu), variance, strict=True)], 1)

    def slope(self, name: str) -> np.ndarray:
        """The mean over the rows of the derivative in one treatment, in that shape."""
        problem, features, theta = self._problem, self._features, self._theta
        ((part, column, scale),) = (
            (k, j, block.scaler.scale[j])
            for k, block in enumerate(self._blocks)
            for j, each in enumerate(block.columns)
            if block.scaler and each.name == name
        )
        limit = max(2000, _SLOPE_NUMBERS // max(features.width, features.space.columns))
        index = np.random.default_rng(0).permutation(len(problem))[:limit]
        shares = problem.row_weights[index] / problem.row_weights[index].sum()
        logged = take(tuple(block.values for block in self._blocks), index)

        def derivative(basis: DenseFeatures, rows: Inputs, lead: Inputs = ()) -> np.ndarray:
            step = _STEP * (np.arange(rows[part].shape[1]) == column)
            sides = ((*rows[:part], rows[part] + s, *rows[part + 1 :]) for s in (step, -step))
            up, down = (basis.basis(lead + side) for side in sides)
            return (up - down) / (2 * _STEP * scale)

        nu, slopes, own = np.zeros(len(theta)), [], 0.0
        for rows, share in chunks((logged, shares)):
            each = derivative(features, rows, rows if self._front else ())
            nu += share @ each
            slopes.append(each @ theta)
            own += np.sum(self._errors.bias(share[:, None] * each) ** 2)
        terms = shares * (np.concatenate(slopes) - nu @ theta)
        sums = np.bincount(problem.groups[index], terms, problem.groups.max() + 1)
        variance = np.array([sums @ sums])
        if self._errors.known and np.ptp(np.concatenate(slopes)) * scale > _FLAT:
            # A hidden cause moves both a row's place on the curve and its residual.
            variance += 2 * sums[problem.groups] @ self._errors.by_row(nu[None])
        if self._front:
            first = shares @ self._front.features.first.basis(logged)
            last = shares @ derivative(self._front.given, logged)
            variance += np.sum(self._front.terms(first[None], last[None], theta) ** 2)
        found = self._of(nu[None], variance)
        # Each row's own square is roughness that averages out over the population.
        found[2] = 0 if self._compliers else (found[2] - own).clip(min=0)
        return np.stack([np.zeros((3, 1)), found], 1)


def curve(
    problem: TableProblem, fit: Fit, errors: Errors, asked: Sequence[Interventions | str]
) -> Answer[np.ndarray]:
    """The effect at sets of points, in two rows: as it is, and less that at its set's first point.

    A treatment's name in place of a set gives one column, with its mean slope in the second row.
    """
    reading = _Reading(problem, fit, errors)
    parts: list[np.ndarray] = []
    for each in asked:
        parts += [reading.slope(each)] if isinstance(each, str) else reading.points(each)
    value, variance, squared_bias = np.concatenate(parts, axis=2)
    value = problem.spread * value + np.array([[problem.level], [0]])
    if not errors.known:
        return Answer(value)
    pooled = Variance(problem.spread**2 * variance, errors.freedom)
    return Answer(
        value, biases={"shrinkage": problem.spread * np.sqrt(squared_bias)}, pooled=pooled
    )


def _average(
    features: DenseFeatures, theta: np.ndarray, mixture: Mixture, batch: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Gives the mean features at each point, and the variance from which rows were averaged."""
    if all(map(np.all, mixture.fixed)):
        return embed(features, mixture), np.zeros((2, len(mixture.left) - 1))
    nu, sums, totals = np.zeros((len(mixture.left), features.size)), [], []
    for k in range(batch.max() + 1):
        some = mixture.some_rows(np.flatnonzero(batch == k))
        part = embed(features, some)
        nu += part
        sums.append(part @ theta)
        totals.append(some.totals[:, 0])
    terms = (np.array(sums) - np.array(totals) * (nu @ theta)).T
    return nu, (_both(terms) ** 2).sum(2) * len(sums) / max(len(sums) - 1, 1)
