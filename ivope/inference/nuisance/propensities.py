"""The model of the logger's choice: chances of actions, or a density."""

import numpy as np
from scipy import ndimage, special

from ivope.core.basis import Columns
from ivope.core.ridge import softmax_regression
from ivope.inference.nuisance.folds import CrossFitted, Model, cross_fit
from ivope.inference.nuisance.outcomes import outcome_model
from ivope.inference.nuisance.regression import fitted_basis, regress

_SOFTMAX_CELLS = 3_000_000  # Rows times actions.


def propensity_model(
    columns: Columns, actions: np.ndarray, num_actions: int, groups: np.ndarray, seed: int
) -> CrossFitted:
    """Predicts the chance of every action, by softmax regression."""

    def fit(rows: np.ndarray, rng: np.random.Generator) -> Model:
        return _fit_propensity(columns, actions, num_actions, rows, rng)

    return cross_fit(columns, groups, seed, fit)


def _fit_propensity(
    columns: Columns,
    actions: np.ndarray,
    num_actions: int,
    rows: np.ndarray,
    rng: np.random.Generator,
) -> Model:
    def shares_in(some: np.ndarray) -> np.ndarray:
        counts = np.bincount(actions[some], minlength=num_actions) + 0.5
        return counts / counts.sum()

    shares = shares_in(rows)

    def target(some: np.ndarray) -> np.ndarray:
        taken = actions[some, None] == np.arange(num_actions)
        return ((taken - shares) / np.sqrt(shares)).astype(np.float32)

    basis, rows = fitted_basis(columns, rows[: _SOFTMAX_CELLS // num_actions], target, rng)
    features = basis(columns, rows)
    center = features.mean(0)
    features -= center
    # Near even odds a logit moves a chance by its share, which turns one penalty into the other.
    kept, ridge = regress(features, target(rows), basis.blocks)
    design = np.column_stack([np.ones(len(rows), np.float32), features[:, kept]])
    penalties = np.append(0.1, ridge.penalties / num_actions)
    # The slopes may come from a sample, but how common each action is comes from all the rows.
    theta = softmax_regression(design, actions[rows], np.log(shares_in(rows)), penalties)
    intercepts = np.log(shares) + theta[0] - center[kept] @ theta[1:]
    return lambda columns, rows: special.softmax(
        basis(columns, rows)[:, kept] @ theta[1:] + intercepts, axis=1
    )


def estimated_propensities(
    columns: Columns, actions: np.ndarray, num_actions: int, groups: np.ndarray, seed: int
) -> np.ndarray:
    """The logger's cross-fitted probability of each action, or density if `num_actions` is 0.

    A density is that of independent parts, each with a fitted mean and scale and one shape.
    """
    if num_actions:
        chances = propensity_model(columns, actions, num_actions, groups, seed).at(actions)
        return chances.clip(1 / len(actions))
    zeros, density = np.zeros(len(actions), int), np.ones(len(actions))
    for amounts in actions.T.astype(np.float64):
        errors = amounts - outcome_model(columns, zeros, 1, amounts, groups, seed).at(zeros)
        scale = outcome_model(columns, zeros, 1, abs(errors), groups, seed).at(zeros)
        scale = scale.clip(0.1 * abs(errors).mean() + 1e-12)
        errors /= scale
        heights, edges = np.histogram(errors, 2048, density=True)
        heights = ndimage.gaussian_filter1d(heights, len(errors) ** -0.25 / (edges[1] - edges[0]))
        density *= np.interp(errors, (edges[1:] + edges[:-1]) / 2, heights) / scale
    return density
