"""The model of the outcome under each action.

Its penalties are chosen within each fold. Only the two numbers of a logistic link, for outcomes
that take two values, come from all folds.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse, special

from ivope.core.basis import Columns
from ivope.core.ridge import block_ridge, softmax_regression
from ivope.inference.nuisance.folds import CrossFitted, Model, cross_fit
from ivope.inference.nuisance.regression import fitted_basis, regress, strongest

_LINK_ROWS = 8192  # From each fold.


def outcome_model(
    columns: Columns,
    actions: np.ndarray,
    num_actions: int,
    outcomes: np.ndarray,
    groups: np.ndarray,
    seed: int,
) -> CrossFitted:
    """Predicts the outcome of every action: a curve that all share, and a shrunken one for each.

    A continuous action goes among the columns, with `actions` all 0 and `num_actions` 1.
    """

    def fit(rows: np.ndarray, rng: np.random.Generator) -> Model:
        return fit_outcome(columns, actions, num_actions, outcomes, rows, rng)

    model = cross_fit(columns, groups, seed, fit)
    low, high = outcomes.min(), outcomes.max()
    if low < high and np.isin(outcomes, (low, high)).all():
        return _linked(model, actions, outcomes == high, low, high)
    return model


def _linked(
    model: CrossFitted, actions: np.ndarray, events: np.ndarray, low: float, high: float
) -> CrossFitted:
    """Passes predictions through a logistic curve (Platt, 1999), if that plainly improves them."""
    held = [np.flatnonzero(model.fold == k) for k in range(len(model.models))]
    held = [rows[:: 1 + len(rows) // _LINK_ROWS] for rows in held]
    pairs = zip(model.models, held, strict=True)
    plain = np.concatenate([m(model.columns, r)[np.arange(len(r)), actions[r]] for m, r in pairs])
    seen, center, scale = events[np.concatenate(held)], plain.mean(), plain.std() or 1.0
    design = np.column_stack([np.ones(len(plain)), (plain - center) / scale]).astype(np.float32)
    theta = softmax_regression(design, seen.astype(int), np.zeros(2), np.full(2, 0.5))
    shift, slope = theta[:, 1] - theta[:, 0]

    def link(predictions: np.ndarray) -> np.ndarray:
        return low + (high - low) * special.expit(shift + slope * (predictions - center) / scale)

    def linked(inner: Model) -> Model:
        return lambda columns, rows: link(inner(columns, rows))

    before, after = (np.sum((x - np.where(seen, high, low)) ** 2) for x in (plain, link(plain)))
    # By Akaike's rule, its two numbers must each save twice the mean squared error.
    if slope <= 0 or after > before * (1 - 4 / len(plain)):
        return model
    return replace(model, models=tuple(map(linked, model.models)))


def fit_outcome(
    columns: Columns,
    actions: np.ndarray,
    num_actions: int,
    outcomes: np.ndarray,
    rows: np.ndarray,
    rng: np.random.Generator,
) -> Model:
    """Fits the model of `outcome_model` on some rows, which are in random order."""
    low, high = outcomes[rows].min(), outcomes[rows].max()
    level, spread = outcomes[rows].mean(), outcomes[rows].std() or 1.0

    def target(some: np.ndarray) -> np.ndarray:
        return ((outcomes[some, None] - level) / spread).astype(np.float32)

    basis, rows = fitted_basis(columns, rows, target, rng)
    rows = rows[np.argsort(actions[rows], kind="stable")]
    features, left, chosen = basis(columns, rows), target(rows), actions[rows]
    center = features.mean(0)
    features -= center
    counts = np.bincount(chosen, minlength=num_actions)
    by_action = sparse.csr_array(
        (np.ones(len(rows), np.float32), (chosen, np.arange(len(rows)))), (num_actions, len(rows))
    )

    def within(x: np.ndarray) -> np.ndarray:
        return x - (by_action @ x / counts.clip(1)[:, None].astype(np.float32))[chosen]

    # Rows are compared within an action, lest the shared curve take up the actions' own effects.
    theta = np.zeros((len(center), num_actions))
    kept, shared = regress(within(features), within(left), basis.blocks)
    theta[kept] = shared.coefficients.T
    left = left[:, 0] - features @ theta[:, 0]
    intercepts = np.zeros(num_actions)
    if num_actions > 1:
        kept, own = _by_action(features, left, counts, basis.blocks)
        intercepts = own[:, 0]
        theta[kept] += own[:, 1:].T
    intercepts, theta = intercepts - center @ theta, theta.astype(np.float32)
    return lambda columns, rows: np.clip(
        level + spread * (basis(columns, rows) @ theta + intercepts), low, high
    )


def _by_action(
    features: np.ndarray, targets: np.ndarray, counts: np.ndarray, blocks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """An intercept and slopes for each action, on rows sorted by action, and the features used."""
    cuts = np.cumsum(counts)[:-1]
    pairs = list(zip(np.split(features, cuts), np.split(targets, cuts), strict=True))
    scores = sum(((y - y.mean()) @ x) ** 2 for x, y in pairs if len(y))
    kept = strongest(scores / (np.einsum("ij,ij->j", features, features) + 1e-9), len(counts))
    grams, crosses = [], []
    for x, y in pairs:
        design = np.column_stack([np.ones(len(x)), x[:, kept]])
        grams.append(design.T @ design)
        crosses.append(y @ design)
    labels = np.append(-1, blocks[kept])
    ridge = block_ridge(np.stack(grams), np.stack(crosses), targets @ targets, len(targets), labels)
    return kept, ridge.coefficients
