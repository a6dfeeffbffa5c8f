"""IV regression on what the covariates leave, and the whole function that follows from it."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ivope.core.features import DenseFeatures, Joined, Linear
from ivope.core.solve import ridge
from ivope.methods.parts.bases import leading
from ivope.methods.parts.controls import Controls, LearnedControls, LinearControls, terms_of
from ivope.methods.parts.linearised import Linearised
from ivope.problems.columns import affine_of
from ivope.problems.tables import TableProblem

# The roles that are not covariates, in the order in which X and Z hold them.
CAUSES = ("treatment", "outcome_proxies")
EXOGENOUS = ("treatment", "instruments", "treatment_proxies")
LEAST_KEPT = 0.02  # Empirical. An instrument of which the covariates leave less is their function.
TARGETS = 4  # A budget of time: the principal components of some columns that a fit is tuned to.


@dataclass(frozen=True, eq=False, kw_only=True)
class Partial(Linearised):
    """A fit from which the covariates were taken out.

    Attributes:
        controls: What took them out.
        straight: Whether the effect is one line for all rows.
        tested: Whether curvature was looked for and not found. The bias then allows for some.
        constant: Whether an effect was asked for at covariates, but the data can't show how it
            varies with them.
    """

    controls: Controls
    straight: bool = True
    tested: bool = False
    constant: bool = False


def columns_of(problem: TableProblem) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The outcome as a column, the terms of the causes, and those of their instruments."""
    x, z = terms_of(problem.regressors, CAUSES), terms_of(problem.instruments, EXOGENOUS)
    return problem.rows.outcome[:, None], x, z


def flexible_controls(problem: TableProblem, seed: int, learner: Any = None) -> Controls:
    """Controls whose curves suit the outcome, the causes and the instruments, or a `learner`'s.

    An instrument may be an interaction of covariates, as two children being of one sex is of the
    sex of each. To name it is to say that they don't interact in the outcome, so then they may not.
    A learner can't be kept from interactions, so it is not used there.
    """
    y, x, z = columns_of(problem)
    others = np.hstack([leading(m, TARGETS) for m in ((x,) if problem.regression else (x, z))])
    controls = Controls.flexible(LinearControls(problem), targets := np.hstack([y, others]), seed)
    instruments = terms_of(problem.instruments, ("instruments",))
    if instruments.size and (lost := controls.kept(instruments) < LEAST_KEPT).any():
        additive = controls.without_interactions(targets)
        if (additive.kept(instruments[:, lost]) >= LEAST_KEPT).any():
            return additive
    if learner is None or not controls.linear.blocks:
        return controls
    return LearnedControls(controls, learner, targets)


class Slopes(NamedTuple):
    """The coefficients of the causes' terms, and then of any further features.

    Attributes:
        theta: The coefficients.
        instruments: Orthonormal columns.
        loading: Takes the instruments' products with the residuals to the error in `theta`.
        residuals: What the fit leaves of the outcome.
        bias: Independent parts of the error that shrinkage leaves in `theta`, a row each.
        freedom: The effective number of coefficients.
        inverse: That of the matrix of stage 2.
    """

    theta: np.ndarray
    instruments: np.ndarray
    loading: np.ndarray
    residuals: np.ndarray
    bias: np.ndarray
    freedom: float
    inverse: np.ndarray


def solve_slopes(
    y: np.ndarray, x: np.ndarray, instruments: np.ndarray, prior: np.ndarray | None = None
) -> Slopes:
    """Two-stage least squares, in which the last coefficients may have a Gaussian prior.

    `prior` holds their variances over that of the noise. The other coefficients are never shrunk.
    """
    prior = np.empty(0) if prior is None else prior
    free, moved = x.shape[1] - len(prior), instruments.T @ x
    inverse = ridge(moved.T @ moved, np.eye(x.shape[1]), np.append(np.zeros(free), 1 / prior))
    loading = inverse @ moved.T
    theta, kept = loading @ (instruments.T @ y), loading @ moved
    residuals = y - x @ theta
    lost = (np.eye(len(theta)) - kept).T[free:]
    bias = np.sqrt(prior * np.mean(residuals**2))[:, None] * lost
    return Slopes(theta, instruments, loading, residuals, bias, float(np.trace(kept)), inverse)


def whole_fit(
    controls: Controls, x: np.ndarray, slopes: Slopes, features: Sequence[DenseFeatures] = ()
) -> Partial:
    """Adds the covariates' part to the causes', with the errors of both.

    Args:
        controls: What was taken out.
        x: The causes' terms and then `features`, as logged.
        slopes: Their coefficients.
        features: The causes' features beyond their terms.
    """
    linear, design, problem = controls.linear, controls.design, controls.linear.problem
    y, residuals, size = problem.rows.outcome, slopes.residuals, len(slopes.theta)
    left, on_terms = linear.split(np.column_stack([y, x]))
    inverse = ridge(controls.gram, np.eye(len(controls.gram)), controls.penalties)
    on_curves = inverse @ (design.T @ left)
    # How all coefficients move with those of the causes, of the curves and of the linear terms.
    count, curves = len(on_terms), len(inverse)
    by_curves = np.vstack([np.zeros((size, curves)), np.eye(curves), -controls.slopes])
    by_terms = np.eye(size + curves + count)[:, size + curves :]
    given = by_curves @ on_curves + by_terms @ on_terms
    by_slopes = np.eye(len(given), size) - given[:, 1:]
    theta = given[:, 0] + by_slopes @ slopes.theta
    loadings = [by_slopes @ slopes.loading, by_curves @ inverse, by_terms @ linear.inverse]
    # What only a learner can predict is noise to the covariates' part of the function.
    by_curves_alone = (left - design @ on_curves) @ np.append(1, -slopes.theta)
    unexplained = by_curves_alone if controls.learned.size else residuals
    shrunk = np.sqrt(np.mean(unexplained**2) * controls.penalties)[:, None] * loadings[1].T
    bias = np.vstack([slopes.bias @ by_slopes.T, shrunk])

    order = _order(problem, size - sum(f.width - 1 for f in features), size + curves)
    affine = affine_of(problem.regressors)
    joined = Joined((affine, *features, *controls.curves)) if features or curves else affine
    function = Linear(joined, theta[order])
    # The constant stands for the mean of the absorbed effects, which is an estimate too.
    effects = np.zeros(len(y))
    if problem.absorbed:
        raw = problem.rows.residual(function)[:, None]
        effects = problem.row_weights * (raw - linear.within(raw))[:, 0] / len(y)

    def scores(index: np.ndarray) -> np.ndarray:
        covariates = np.hstack([design[index], linear.terms(index)]) * unexplained[index, None]
        causes = slopes.instruments[index] * residuals[index, None]
        return np.column_stack([causes, covariates, effects[index]])

    return Partial(
        function=function,
        controls=controls,
        scores=scores,
        loading=np.hstack([*loadings, by_terms[:, :1]])[order],
        bias=bias[:, order],
        parameters=linear.count - linear.nested + controls.learned.shape[1] + slopes.freedom,
    )


def _order(problem: TableProblem, causes: int, constant: int) -> np.ndarray:
    """From the causes' terms, further features and the linear controls, to the function's order."""
    own, controls = iter(range(causes)), itertools.count(constant + 1)
    terms = [
        next(own if b.role in CAUSES else controls) for b in problem.regressors for _ in b.terms
    ]
    return np.array([constant, *terms, *range(causes, constant)])
