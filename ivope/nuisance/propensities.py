"""The model of the behaviour policy: probabilities of actions, or a density."""

from typing import Any

import numpy as np
from scipy import ndimage, special

from ivope.core.ridge import softmax_regression
from ivope.nuisance.basis import Columns, Model, centred, effective, fitted_basis, regress
from ivope.nuisance.folds import CrossFitted, cross_fit
from ivope.nuisance.learners import Learners, fit_classifier
from ivope.nuisance.outcomes import outcome_model

_SOFTMAX_CELLS = 3_000_000  # Rows times actions: a budget of time.
_BUILT_IN = Learners()


def propensity_model(
    columns: Columns,
    actions: np.ndarray,
    num_actions: int,
    groups: np.ndarray,
    seed: int,
    *,
    weights: np.ndarray | None = None,
    learner: Any = None,
) -> CrossFitted:
    """Predicts the probability of every action, by softmax regression or by a `learner`."""

    def fit(rows: np.ndarray, rng: np.random.Generator) -> Model:
        if learner is not None and len(columns) and np.ptp(actions[rows]):
            return fit_classifier(learner, columns, actions, num_actions, rows, weights, rng)
        return _fit_softmax(columns, actions, num_actions, rows, weights, rng)

    return cross_fit(columns, groups, seed, fit)


def _fit_softmax(
    columns: Columns,
    actions: np.ndarray,
    num_actions: int,
    rows: np.ndarray,
    weights: np.ndarray | None,
    rng: np.random.Generator,
) -> Model:
    def shares_in(some: np.ndarray) -> np.ndarray:
        counts = np.bincount(actions[some], effective(weights, some), num_actions) + 0.5
        return counts / counts.sum()

    shares = shares_in(rows)

    def target(some: np.ndarray) -> np.ndarray:
        taken = actions[some, None] == np.arange(num_actions)
        return ((taken - shares) / np.sqrt(shares)).astype(np.float32)

    basis, rows = fitted_basis(columns, rows[: _SOFTMAX_CELLS // num_actions], target, weights, rng)
    counted = effective(weights, rows)
    features, center = centred(basis(columns, rows), counted)
    # Near even odds a logit moves a chance by its share, which turns one penalty into the other.
    kept, ridge = regress(features, target(rows), counted, basis.blocks)
    design = np.column_stack([np.ones(len(rows), np.float32), features[:, kept]])
    penalties = np.append(0.1, ridge.penalties / num_actions)
    # The slopes may come from a sample, but how common each action is comes from all the rows.
    theta = softmax_regression(design, actions[rows], counted, np.log(shares_in(rows)), penalties)
    intercepts = np.log(shares) + theta[0] - center[kept] @ theta[1:]
    return lambda columns, rows: special.softmax(
        basis(columns, rows)[:, kept] @ theta[1:] + intercepts, axis=1
    )


def estimated_propensities(
    columns: Columns,
    actions: np.ndarray,
    num_actions: int,
    groups: np.ndarray,
    seed: int,
    *,
    weights: np.ndarray | None = None,
    learners: Learners = _BUILT_IN,
) -> np.ndarray:
    """The cross-fitted probability of each logged action, or its density if `num_actions` is 0.

    A density is that of independent parts, each with a fitted mean and scale and one shape.
    """
    if num_actions:
        model = propensity_model(
            columns,
            actions,
            num_actions,
            groups,
            seed,
            weights=weights,
            learner=learners.propensity,
        )
        return model.at(actions).clip(1 / len(actions))
    zeros, density = np.zeros(len(actions), int), np.ones(len(actions))

    def mean(values: np.ndarray) -> np.ndarray:
        return outcome_model(
            columns, zeros, 1, values, groups, seed, weights=weights, learner=learners.outcome
        ).at(zeros)

    for amounts in actions.T.astype(np.float64):
        errors = amounts - mean(amounts)
        scale = mean(abs(errors)).clip(0.1 * abs(errors).mean() + 1e-12)
        errors /= scale
        heights, edges = np.histogram(errors, 2048, density=True, weights=weights)
        heights = ndimage.gaussian_filter1d(heights, len(errors) ** -0.25 / (edges[1] - edges[0]))
        density *= np.interp(errors, (edges[1:] + edges[:-1]) / 2, heights) / scale
    return density
