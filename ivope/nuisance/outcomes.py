"""The model of the outcome under each action.

The built-in one chooses its penalties within each fold. Only the two numbers of a logistic link,
for outcomes that take two values, come from all folds.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse, special

from ivope.core.ridge import block_ridge, softmax_regression
from ivope.nuisance.basis import (
    Columns,
    Model,
    centred,
    effective,
    fitted_basis,
    regress,
    strongest,
)
from ivope.nuisance.folds import CrossFitted, cross_fit
from ivope.nuisance.learners import fit_regressor

_LINK_ROWS = 8192  # From each fold: a budget of time, and ample for two numbers.


def outcome_model(
    columns: Columns,
    actions: np.ndarray,
    num_actions: int,
    outcomes: np.ndarray,
    groups: np.ndarray,
    seed: int,
    *,
    weights: np.ndarray | None = None,
    learner: Any = None,
) -> CrossFitted:
    """Predicts the outcome of every action: a curve that all share, and a shrunken one for each.

    A continuous action goes among the columns, with `actions` all 0 and `num_actions` 1. With
    sampling `weights` the model is the population's. A `learner` replaces the built-in model.
    Rows whose outcome is NaN are predicted, and not learned from.
    """
    seen = ~np.isnan(outcomes)

    def fit(rows: np.ndarray, rng: np.random.Generator) -> Model:
        rows = rows[seen[rows]] if seen[rows].any() else np.flatnonzero(seen)
        return fit_outcome(
            columns, actions, num_actions, outcomes, rows, rng, weights=weights, learner=learner
        )

    model = cross_fit(columns, groups, seed, fit)
    low, high = outcomes[seen].min(), outcomes[seen].max()
    if learner is None and low < high and np.isin(outcomes[seen], (low, high)).all():
        return _linked(model, actions, outcomes, weights, low, high)
    return model


def _linked(
    model: CrossFitted,
    actions: np.ndarray,
    outcomes: np.ndarray,
    weights: np.ndarray | None,
    low: float,
    high: float,
) -> CrossFitted:
    """Passes predictions through a logistic curve (Platt, 1999), if that plainly improves them."""
    held = [np.flatnonzero(model.fold == k) for k in range(len(model.models))]
    held = [rows[~np.isnan(outcomes[rows])][:: 1 + len(rows) // _LINK_ROWS] for rows in held]
    pairs = ((m, rows) for m, rows in zip(model.models, held, strict=True) if len(rows))
    plain = np.concatenate([m(model.columns, r)[np.arange(len(r)), actions[r]] for m, r in pairs])
    seen, center, scale = outcomes[np.concatenate(held)] == high, plain.mean(), plain.std() or 1.0
    design = np.column_stack([np.ones(len(plain)), (plain - center) / scale]).astype(np.float32)
    weights = effective(weights, np.concatenate(held))
    theta = softmax_regression(design, seen.astype(int), weights, np.zeros(2), np.full(2, 0.5))
    shift, slope = theta[:, 1] - theta[:, 0]

    def link(predictions: np.ndarray) -> np.ndarray:
        return low + (high - low) * special.expit(shift + slope * (predictions - center) / scale)

    def linked(inner: Model) -> Model:
        return lambda columns, rows: link(inner(columns, rows))

    before, after = (weights @ (x - np.where(seen, high, low)) ** 2 for x in (plain, link(plain)))
    # By Akaike's rule, its two numbers must each save twice the mean squared error.
    if slope <= 0 or after > before * (1 - 4 / weights.sum()):
        return model
    return replace(model, models=tuple(map(linked, model.models)))


def fit_outcome(
    columns: Columns,
    actions: np.ndarray,
    num_actions: int,
    outcomes: np.ndarray,
    rows: np.ndarray,
    rng: np.random.Generator,
    *,
    weights: np.ndarray | None = None,
    learner: Any = None,
) -> Model:
    """Fits the model of `outcome_model` on some rows, which are in random order."""
    if learner is not None and len(columns):
        return fit_regressor(learner, columns, actions, num_actions, outcomes, rows, weights, rng)
    low, high, spread = outcomes[rows].min(), outcomes[rows].max(), outcomes[rows].std() or 1.0
    level = np.average(outcomes[rows].astype(float), weights=effective(weights, rows))

    def target(some: np.ndarray) -> np.ndarray:
        return ((outcomes[some, None] - level) / spread).astype(np.float32)

    basis, rows = fitted_basis(columns, rows, target, weights, rng)
    rows = rows[np.argsort(actions[rows], kind="stable")]
    left, chosen, weights = target(rows), actions[rows], effective(weights, rows)
    features, center = centred(basis(columns, rows), weights)
    shares = weights / np.bincount(chosen, weights).astype(np.float32)[chosen]
    means = sparse.csr_array((shares, (chosen, np.arange(len(rows)))), (num_actions, len(rows)))

    def within(x: np.ndarray) -> np.ndarray:
        return x - (means @ x)[chosen]

    # Rows are compared within an action, lest the shared curve take up the actions' own effects.
    theta = np.zeros((len(center), num_actions))
    kept, shared = regress(within(features), within(left), weights, basis.blocks)
    theta[kept] = shared.coefficients.T
    left = left[:, 0] - features @ theta[:, 0]
    intercepts = np.zeros(num_actions)
    if num_actions > 1:
        counts = np.bincount(chosen, minlength=num_actions)
        kept, own = _by_action(features, left, weights, counts, basis.blocks)
        intercepts = own[:, 0]
        theta[kept] += own[:, 1:].T
    intercepts, theta = intercepts - center @ theta, theta.astype(np.float32)
    return lambda columns, rows: np.clip(
        level + spread * (basis(columns, rows) @ theta + intercepts), low, high
    )


def _by_action(
    features: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    counts: np.ndarray,
    blocks: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """An intercept and slopes for each action, on rows sorted by action, and the features used."""
    cuts = np.cumsum(counts)[:-1]
    parts = list(zip(*(np.split(x, cuts) for x in (features, targets, weights)), strict=True))
    scores = sum((w * centred(y, w)[0] @ x) ** 2 for x, y, w in parts if len(y))
    kept = strongest(scores / (np.einsum("ij,ij->j", features, features) + 1e-9), len(counts))
    grams, crosses = [], []
    for x, y, w in parts:
        design = np.column_stack([np.ones(len(x)), x[:, kept]]) * np.sqrt(w)[:, None]
        grams.append(design.T @ design)
        crosses.append(y * np.sqrt(w) @ design)
    sums = np.stack(grams), np.stack(crosses), weights @ targets**2, float(weights.sum())
    return kept, block_ridge(*sums, np.append(-1, blocks[kept])).coefficients
