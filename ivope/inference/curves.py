"""An effect curve from a fitted function, with the errors at each point."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from ivope.core import smoothing
from ivope.core.embeddings import Mixture, embed
from ivope.core.features import DenseFeatures, Linear
from ivope.core.products import Product, Projected
from ivope.core.rows import Space
from ivope.inference import sampling
from ivope.inference.answer import LEVEL
from ivope.inference.averaging import Averaging, Question
from ivope.methods.cevae import Latent
from ivope.methods.parts.base import Fit
from ivope.methods.parts.evidence import Shrunk
from ivope.methods.regression import Mediated
from ivope.problems.columns import Block
from ivope.problems.tables import TableProblem

_BATCHES = 20
_MEDIATOR_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class Band:
    """A curve and its errors, in the user's units.

    Each array has two rows: one for the curve, and one for its difference from its first point.

    Attributes:
        value: The estimates.
        stderr: Their standard errors from sampling, or None if the fit gives none.
        doubt: The size of their other errors.
        freedom: The degrees of freedom of the standard errors.
        check: Another method's band, which this one's must hold.
    """

    value: np.ndarray
    stderr: np.ndarray | None
    doubt: np.ndarray
    freedom: float
    check: "Band | None" = None

    @property
    def interval(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The lower and upper ends of the 95% interval at each point."""
        stderr = self.stderr if self.stderr is not None or not self.check else self.check.stderr
        if stderr is None:
            return None
        tail = (1 + LEVEL) / 2
        half = np.hypot(
            special.stdtrit(self.freedom, tail) * stderr, special.ndtri(tail) * self.doubt
        )
        ends = [self.value - half, self.value + half, *((self.check and self.check.interval) or ())]
        return np.min(ends, axis=0), np.max(ends, axis=0)

    def doubting(self, others: "list[Band]") -> "Band":
        """Adds the spread of other estimates, as far as this band's own errors don't explain it."""
        if not others or self.stderr is None:
            return self
        spread = np.mean([(other.value - self.value) ** 2 for other in others], axis=0) / 2
        return replace(self, doubt=np.sqrt(np.maximum(self.doubt**2, spread - self.stderr**2)))


def regressors_of(problem: TableProblem, fit: Fit) -> tuple[Block, ...]:
    """What a fit's function reads."""
    return fit.regressors if isinstance(fit, Latent) else problem.regressors


class _FrontDoor:
    """Replaces the mediators' features by their regression on the treatment and covariates.

    Attributes:
        features: Read the logged treatment and covariates, and then those that are set.
    """

    def __init__(self, problem: TableProblem, fit: Mediated, product: Product) -> None:
        sample = problem.sample(_MEDIATOR_ROWS)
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


def band(problem: TableProblem, fit: Fit, question: Question) -> Band:
    """Answers a question with a fit."""
    assert isinstance(fit.function, Linear)
    features, theta, solved = fit.function.features, fit.function.theta, fit.solved
    blocks, front = regressors_of(problem, fit), None
    if isinstance(fit, Mediated):
        assert isinstance(features, Product)
        front = _FrontDoor(problem, fit, features)
        features, blocks = front.features, blocks[: problem.shared]
    assert isinstance(features, DenseFeatures)
    averaging = Averaging(question, features, blocks, front is not None)
    batch = np.unique(problem.groups[averaging.index], return_inverse=True)[1] % _BATCHES
    if solved:
        parameters = 0 if isinstance(solved, Shrunk) else features.size
        covariance = sampling.moment_covariance(problem, solved, parameters)
    values, variances, doubts = [], [], []
    for mixture in averaging.mixtures():
        nu, variance = _average(features, theta, mixture, batch)
        doubt = np.zeros_like(variance)
        for row, each in enumerate(_both(nu) if solved else ()):
            assert solved is not None
            dual = solved.solution.dual(each.T)
            variance[row] += (dual * (covariance @ dual)).sum(0).clip(min=0)
            if isinstance(solved, Shrunk):
                doubt[row] = np.linalg.norm(solved.bias(each.T), axis=0)
        values.append(_both(nu @ theta))
        variances.append(variance + (front.variance(mixture, theta) if front else 0))
        doubts.append(doubt)
    value = problem.spread * np.hstack(values) + np.array([[problem.level], [0]])
    stderr = problem.spread * np.sqrt(np.hstack(variances)) if solved else None
    return Band(value, stderr, problem.spread * np.hstack(doubts), sampling.clusters(problem) - 1)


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
