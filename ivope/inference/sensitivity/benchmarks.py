"""A scale for Λ: how far leaving out each observed covariate moves the odds of an action."""

from collections.abc import Mapping

import numpy as np
from scipy import linalg, special

from ivope.nuisance.basis import is_category

_MOST = 0.99  # Λ bounds every row, but the very furthest would measure a number's outliers.
_MOST_LEVELS, _MOST_ACTIONS, _CURVED = 30, 3, 25  # Budgets of time, as are the next two.
_COST, _ROWS = 1e8, 20_000
_STEPS = 6


def _terms(column: np.ndarray, curved: bool) -> np.ndarray:
    if is_category(column):
        codes, counts = np.unique(column, return_counts=True)
        return 1.0 * (column[:, None] == codes[np.argsort(-counts)[1 : 1 + _MOST_LEVELS]])
    empty = np.isnan(column)
    filled = np.where(empty, 0.0 if empty.all() else column[~empty].mean(), column)
    z = ((filled - filled.mean()) / (filled.std() or 1)).clip(-4, 4)
    knots = np.quantile(z, [1 / 3, 2 / 3]) if curved and len(np.unique(z)) > 3 else z[:0]
    return np.column_stack([z, *(abs(z - knot) for knot in knots), *[empty] * int(empty.any())])


def benchmarks(
    columns: Mapping[str, np.ndarray], actions: np.ndarray, weights: np.ndarray, seed: int
) -> dict[str, float]:
    """Compares additive logistic models of the commonest actions, with each column and without.

    Integer columns are a category's codes, and numbers may have NaN.
    """
    if not columns or not np.ptp(actions):
        return {}
    rows = np.random.default_rng(seed).permutation(len(actions))[:_ROWS]
    blocks = [_terms(x[rows], len(columns) <= _CURVED) for x in columns.values()]
    owner = np.repeat(np.arange(-1, len(blocks)), [1, *(block.shape[1] for block in blocks)])
    kept = slice(max(2000, int(_COST / len(owner) ** 2)))
    x, rows = np.column_stack([np.ones(len(rows)), *blocks])[kept], rows[kept]
    counts = np.bincount(actions[rows])
    common = np.argsort(-counts)[: min(_MOST_ACTIONS, np.count_nonzero(counts))]
    moves = [
        _moves(x, owner, 1.0 * (actions[rows] == action), weights[rows] / weights[rows].mean())
        for action in common[: 1 if len(common) == 2 else None]
    ]
    found = dict(zip(columns, np.exp(np.max(moves, axis=0)).tolist(), strict=False))
    return dict(sorted(found.items(), key=lambda item: -item[1]))


def _moves(x: np.ndarray, owner: np.ndarray, taken: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """How far the log odds of one action move without each block of terms, up to the last."""
    ridge, theta = np.eye(x.shape[1]), np.zeros(x.shape[1])
    for _ in range(_STEPS):
        chances = special.expit(x @ theta)
        hessian = (x.T * (weights * chances * (1 - chances))) @ x + ridge
        theta += linalg.solve(hessian, (weights * (taken - chances)) @ x - theta, assume_a="pos")
    logits, chances = x @ theta, special.expit(x @ theta)
    # All the smaller models are fitted side by side. Their chances lie nearer the mean, so a
    # curvature that is at least the mean's serves every one, and no step overshoots.
    curvature = np.maximum(chances * (1 - chances), chances.mean() * (1 - chances.mean()))
    inverse = np.linalg.inv((x.T * (weights * curvature)) @ x + ridge)
    blocks = [np.flatnonzero(owner == k) for k in range(owner.max() + 1)]
    zeroing = [inverse[:, own] @ np.linalg.inv(inverse[np.ix_(own, own)]) for own in blocks]
    reduced = np.tile(theta, (len(blocks), 1))
    for step in range(2 * _STEPS):
        if step:
            gaps = weights * (taken - special.expit(reduced @ x.T))
            reduced += (gaps @ x - reduced) @ inverse
        for each, own, matrix in zip(reduced, blocks, zeroing, strict=True):
            each -= matrix @ each[own]
    return np.asarray(np.quantile(abs(reduced @ x.T - logits), _MOST, axis=1))
