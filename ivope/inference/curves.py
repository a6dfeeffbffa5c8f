"""An effect curve from a fitted function, with the errors at each point."""

import numpy as np

from ivope.core import smoothing
from ivope.core.embeddings import Mixture, embed
from ivope.core.features import DenseFeatures
from ivope.core.products import Product, Projected
from ivope.core.rows import Space
from ivope.inference import sampling
from ivope.inference.answer import Answer, Variance
from ivope.inference.averaging import Averaging, Interventions
from ivope.methods.parts.adjusted import Mediated, dense_form, regressors_of
from ivope.methods.parts.base import Fit, Solved
from ivope.methods.parts.evidence import Shrunk
from ivope.problems.tables import TableProblem

_BATCHES = 20
_MEDIATOR_ROWS = 20_000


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
        self._smoother, self._given = smoothing.smoother(design, targets), fit.given
        slopes = self._smoother @ targets
        self._residuals, self._groups = targets - design @ slopes, sample.groups
        space = Space(2 * product.first.space.parts)
        self.features = Product(space, product.first, Projected(fit.given, slopes))

    def variance(self, mixture: Mixture, theta: np.ndarray) -> np.ndarray:
        """What the noise in that regression adds to the variance of the curve's two rows."""
        first, last = (mixture.parts(which) for which in self.features.slices)
        loadings = embed(self.features.first, first) @ theta.reshape(self.features.first.width, -1)
        terms = (embed(self._given, last) @ self._smoother) * (loadings[:, 1:] @ self._residuals.T)
        sums = np.array([np.bincount(self._groups, row) for row in terms])
        return (_both(sums) ** 2).sum(2)


def _both(values: np.ndarray) -> np.ndarray:
    """Stacks values by point on their differences from the leading point, which is dropped."""
    return np.stack([values[1:], values[1:] - values[0]])


def curve(problem: TableProblem, fit: Fit, at: Interventions) -> Answer[np.ndarray]:
    """The effect at some points, in two rows: as it is, and less that at the first point."""
    (features, theta), blocks, front = dense_form(fit), regressors_of(problem, fit), None
    if isinstance(fit, Mediated):
        front = _FrontDoor(problem, fit)
        features, blocks = front.features, blocks[: problem.shared]
    averaging = Averaging(at, features, blocks, front is not None)
    batch = np.unique(problem.groups[averaging.index], return_inverse=True)[1] % _BATCHES
    if isinstance(fit, Solved):
        parameters = 0 if isinstance(fit, Shrunk) else features.size
        covariance = sampling.moment_covariance(problem, fit, parameters)
    values, variances, biases = [], [], []
    for mixture in averaging.mixtures():
        nu, variance = _average(features, theta, mixture, batch)
        bias = np.zeros_like(variance)
        for row, each in enumerate(_both(nu)):
            if isinstance(fit, Solved):
                dual = fit.solution.dual(each.T)
                variance[row] += (dual * (covariance @ dual)).sum(0).clip(min=0)
            if isinstance(fit, Shrunk):
                bias[row] = np.linalg.norm(fit.bias(each.T), axis=0)
        values.append(_both(nu @ theta))
        variances.append(variance + (front.variance(mixture, theta) if front else 0))
        biases.append(bias)
    value = problem.spread * np.hstack(values) + np.array([[problem.level], [0]])
    if not isinstance(fit, Solved):
        return Answer(value)
    pooled = Variance(problem.spread**2 * np.hstack(variances), sampling.clusters(problem) - 1)
    return Answer(value, biases={"shrinkage": problem.spread * np.hstack(biases)}, pooled=pooled)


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
