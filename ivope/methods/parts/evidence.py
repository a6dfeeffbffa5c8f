"""The two-stage solve on tables, with its ridges and features chosen by marginal likelihood.

Rows of a table are many and independent, so the moments are close to Gaussian, with a known
covariance. Their marginal likelihood then uses every row to tune a fit, where a held-out score
would use a few, and like that score it never sees the confounded squared error.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ivope.core import smoothing
from ivope.core.features import DenseFeatures, Joined, Linear
from ivope.core.products import Affine
from ivope.core.rows import take
from ivope.core.solve import TwoStage
from ivope.methods.parts.base import Solved, predictor
from ivope.methods.parts.two_stage import moments_of
from ivope.problems.columns import Block, affine_of
from ivope.problems.tables import TableProblem

_SAMPLE_ROWS = 4000  # A budget of time.
_LINEAR_VARIANCE = 10.0  # The prior's, for a linear term in standard units: all but free.
_LEAST_NOISE = 1e-6  # It keeps the likelihood finite where a fit is exact.


@dataclass(frozen=True, eq=False)
class Shrunk(Solved):
    """A solve whose ridge stands for a Gaussian prior.

    Attributes:
        cross: mean φdᵀ.
        prior: The prior variance of each coefficient.
    """

    function: Linear[DenseFeatures]
    z: DenseFeatures
    cross: np.ndarray
    prior: np.ndarray

    def bias(self, nu: np.ndarray) -> np.ndarray:
        """The independent parts of the error that shrinkage leaves in νᵀθ, by column of ν."""
        return np.sqrt(self.prior)[:, None] * (nu - self.cross.T @ self.solution.dual(nu))


def with_linear(blocks: Sequence[Block], *features: DenseFeatures) -> Joined:
    """Puts the columns themselves before some features, so that a fit shrinks towards a line."""
    return Joined((affine_of(blocks), *features))


def _linear_width(features: DenseFeatures) -> int:
    first = features.members[0] if isinstance(features, Joined) else features
    return first.width if isinstance(first, Affine) else 1


class _Offer:
    """One pair of feature maps, ready for any stage 2 ridge."""

    def __init__(
        self, problem: TableProblem, x: DenseFeatures, z: DenseFeatures, stage1_ridge: float
    ) -> None:
        self.x, self.z, self.rows = x, z, len(problem)
        self.moments = moments_of(problem, np.arange(len(problem)), x, z)
        self.stages = TwoStage(self.moments, stage1_ridge)
        self._sample = take(problem.rows, slice(None, None, 1 + len(problem) // _SAMPLE_ROWS))

    def penalties(self, ridge: float, noise: float) -> np.ndarray:
        linear = np.arange(self.x.size) < _linear_width(self.x)
        return np.where(linear, min(ridge, noise / (self.rows * _LINEAR_VARIANCE)), ridge)

    def noise(self, ridge: float, noise: float) -> float:
        """The variance of the residuals under a ridge."""
        theta = self.stages.solve(self.penalties(ridge, noise)).theta
        return max(float(np.mean(self._sample.residual(Linear(self.x, theta)) ** 2)), _LEAST_NOISE)

    def best(self, ridges: Sequence[float], noise: float) -> tuple[float, float]:
        """Twice the highest log marginal likelihood, and the ridge that has it."""

        def evidence(ridge: float) -> float:
            gain, complexity = self.stages.evidence(self.penalties(ridge, noise))
            return self.rows * gain / noise - complexity

        return max((evidence(ridge), ridge) for ridge in ridges)


def settle(
    problem: TableProblem,
    candidates: Sequence[DenseFeatures],
    z: DenseFeatures | None,
    stage1_ridge: float | None = None,
    stage2_ridge: float | None = None,
) -> tuple[Shrunk, int]:
    """Solves on the likeliest of some features of f, and gives their place. Ridges may be chosen.

    Args:
        problem: What to solve.
        candidates: The features to choose from.
        z: The instrument's features, or None for a regression.
        stage1_ridge: λ₁.
        stage2_ridge: λ₂.
    """
    if stage1_ridge is None:
        middle = candidates[len(candidates) // 2]
        stage1_ridge = 1e-11 if z is None else _stage1_ridge(problem, middle, z)
    offers = [_Offer(problem, x, z or x, stage1_ridge) for x in candidates]
    ridges = smoothing.RIDGES.tolist() if stage2_ridge is None else [max(stage2_ridge, 1e-14)]
    # The likelihood needs the variance of the residuals, which needs a fit.
    noise = offers[len(offers) // 2].noise(1 / len(problem), 1.0)
    for coarse in (True, False):
        scored = [offer.best(ridges[:: 1 + 2 * coarse], noise) for offer in offers]
        choice = max(range(len(offers)), key=scored.__getitem__)
        best, ridge = offers[choice], scored[choice][1]
        noise = best.noise(ridge, noise)
    penalties = best.penalties(ridge, noise)
    solution = best.stages.solve(penalties)
    fit = Shrunk(
        Linear(best.x, solution.theta),
        best.z,
        solution,
        lambda moments: TwoStage(moments, stage1_ridge).solve(penalties),
        cross=best.moments.zx / len(problem),
        prior=noise / (len(problem) * penalties),
        diagnostics={"size": best.x.size, "stage2_ridge": ridge}
        | ({} if z is None else {"stage1_ridge": stage1_ridge}),
        first_stage=None if z is None else predictor(best.z, solution),
    )
    return fit, choice


def _stage1_ridge(problem: TableProblem, x: DenseFeatures, z: DenseFeatures) -> float:
    """The ridge that best predicts from Z either the features of f or the outcome."""
    rows = problem.sample(_SAMPLE_ROWS).rows
    phi = z.design(rows.instrument)
    targets = np.column_stack([rows.outcome, x.design(rows.noisy)[:, _linear_width(x) :]])
    return smoothing.stage1_ridge(phi, targets) * len(phi) / len(problem)
