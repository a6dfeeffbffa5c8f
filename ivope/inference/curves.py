"""An effect curve, the means of arms and mean slopes from a fitted function, with their errors."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ivope.core import smoothing
from ivope.core.embeddings import Mixture, embed
from ivope.core.features import DenseFeatures
from ivope.core.products import Product, Projected
from ivope.core.rows import Inputs, Space, chunks, take
from ivope.inference.answer import Answer, Variance
from ivope.inference.averaging import POINTS_AT_ONCE, Averaging, Interventions
from ivope.inference.sampling import Errors, units_of
from ivope.methods.parts.adjusted import Mediated, dense_form, regressors_of
from ivope.methods.parts.base import Fit
from ivope.methods.parts.partial import Partial
from ivope.problems.tables import TableProblem

_BATCHES = 20  # Of the rows that are averaged over. Their spread gives that average's noise.
_MEDIATOR_ROWS = 20_000  # This and the next are budgets of time and memory.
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

    def scores(self, mixture: Mixture, theta: np.ndarray) -> np.ndarray:
        """Those terms at each point of a mixture."""
        first, last = (mixture.parts(which) for which in self.features.slices)
        return self.terms(embed(self.features.first, first), embed(self.given, last), theta)


def _both(values: np.ndarray) -> np.ndarray:
    """Stacks values by point on their differences from the leading point, which is dropped."""
    return np.stack([values[1:], values[1:] - values[0]])


class FitReader:
    """Reads averages of one fit, in the user's units."""

    def __init__(self, problem: TableProblem, fit: Fit, errors: Errors) -> None:
        self._problem, self._errors, self._front = problem, errors, None
        (self._features, self._theta), self._blocks = dense_form(fit), regressors_of(problem, fit)
        # One slope from instruments is a mean over those whom they move, however the curve bends.
        moved = problem.instruments[-1].role == "instruments"
        self._compliers = moved and isinstance(fit, Partial) and fit.straight
        if isinstance(fit, Mediated):
            self._front = _FrontDoor(problem, fit)
            self._features, self._blocks = self._front.features, self._blocks[: problem.shared]

    def _mixtures(
        self, at: Interventions, size: int = POINTS_AT_ONCE
    ) -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
        """Runs of points, each led by the first: their mean features, and the scores of that."""
        problem, front = self._problem, self._front
        averaging = Averaging(at, self._features, self._blocks, front is not None, problem.weights)
        groups = np.unique(problem.groups[averaging.index], return_inverse=True)[1]
        copies = (
            1 if problem.copies is None or len(groups) < len(problem) else problem.copies.mean()
        )
        for mixture in averaging.mixtures(size):
            nu, terms = _average(self._features, self._theta, mixture, groups % _BATCHES)
            scores = {"averaged rows": terms / np.sqrt(copies)}
            yield nu, scores | ({"mediators": front.scores(mixture, self._theta)} if front else {})

    def _answer(self, nu: np.ndarray, rows: np.ndarray, others: dict[str, Any]) -> Answer[float]:
        """νᵀθ, given what each row adds to its error, and any other scores."""
        problem, errors = self._problem, self._errors
        value = problem.spread * float(nu @ self._theta)
        if not errors.known:
            return Answer(value)
        scores = {
            k: problem.spread * x for k, x in (units_of(problem).scores(rows) | others).items()
        }
        biases = {"shrinkage": problem.spread * errors.bias(nu[None])[:, 0]}
        return Answer(value, scores, biases, freedom=errors.freedom)

    def curve(self, at: Interventions) -> Answer[np.ndarray]:
        """The mean outcome at some points, in two rows: as it is, and less that at the first."""
        problem, errors, parts = self._problem, self._errors, []
        for nu, scores in self._mixtures(at):
            both = _both(nu)
            variance = sum(
                _both(x).var(2) * x.shape[1] ** 2 / max(x.shape[1] - 1, 1) for x in scores.values()
            )
            variance += np.array([errors.variance(x) for x in both]) if errors.known else 0
            bias = [(errors.bias(x) ** 2).sum(0) for x in both]
            parts.append(np.stack([both @ self._theta, variance, bias]))
        value, variance, bias = np.concatenate(parts, axis=2)
        value = problem.spread * value + np.array([[problem.level], [0]])
        if not errors.known:
            return Answer(value)
        pooled = Variance(problem.spread**2 * variance, errors.freedom)
        return Answer(value, biases={"shrinkage": problem.spread * np.sqrt(bias)}, pooled=pooled)

    def means(self, at: Interventions) -> Iterator[Answer[float]]:
        """The mean outcome at each of a few points, with its scores."""
        for nu, scores in self._mixtures(at, max(1, _SLOPE_NUMBERS // len(self._problem))):
            for k, rows in enumerate(self._errors.scores(nu[1:]).T, 1):
                found = self._answer(nu[k], rows, {name: x[k] for name, x in scores.items()})
                yield replace(found, value=self._problem.level + found.value)

    def slope(self, name: str) -> Answer[float]:
        """The mean over the rows of the derivative in one treatment."""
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
        terms, others = self._errors.scores(nu[None])[:, 0], {}
        if np.ptp(np.concatenate(slopes)) * scale > _FLAT:
            # A hidden cause moves both a row's place on the curve and its residual, so they pair.
            terms[index] += shares * (np.concatenate(slopes) - nu @ theta)
        if self._front:
            first = shares @ self._front.features.first.basis(logged)
            last = shares @ derivative(self._front.given, logged)
            others["mediators"] = self._front.terms(first[None], last[None], theta)[0]
        found = self._answer(nu, terms, others)
        # Each row's own square is roughness that averages out over the population.
        bias = 0 if self._compliers else max(found.bias**2 - problem.spread**2 * own, 0) ** 0.5
        return replace(found, biases={"shrinkage": bias})


def _average(
    features: DenseFeatures, theta: np.ndarray, mixture: Mixture, batch: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Gives the mean features at each point, and each batch's score in that mean."""
    if all(map(np.all, mixture.fixed)):
        return embed(features, mixture), np.zeros((len(mixture.left), 1))
    nu, sums, totals = np.zeros((len(mixture.left), features.size)), [], []
    for k in range(batch.max() + 1):
        some = mixture.some_rows(np.flatnonzero(batch == k))
        part = embed(features, some)
        nu += part
        sums.append(part @ theta)
        totals.append(some.totals[:, 0])
    return nu, (np.array(sums) - np.array(totals) * (nu @ theta)).T
