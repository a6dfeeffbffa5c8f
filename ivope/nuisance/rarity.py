"""A behaviour model for one question: where is an action never taken?

A smooth model gives every action some chance everywhere. Rules have sharp edges, so this one is a
tree for each action. It only ranks the states: `checks.support` counts what was logged in them.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize, special

from ivope.core.solve import ridge
from ivope.nuisance.basis import Columns, Model, is_category, numbers_of

# Budgets of time: a tree's leaves and columns, and the rows without the action that it is shown.
_LEAVES, _COLUMNS, _OTHER_ROWS = 12, 16, 3000
_ITERATIONS, _PARTS = 30, 4
_STEEPEST = 10  # A prior on slopes: an edge is about a tenth of a standard deviation wide.
_LEAST_ROWS = 10  # In a leaf. With fewer, it would be no surprise to miss one of two actions.


def fit_rarity(columns: Columns, taken: np.ndarray, rows: np.ndarray) -> Model:
    """Predicts how often each column of `taken` is true, from some rows in random order."""
    trees = [_fit_one(columns, each[rows], rows) for each in taken.T]
    return lambda columns, rows: np.column_stack([tree(columns, rows) for tree in trees])


def _edge(x: np.ndarray, taken: np.ndarray) -> np.ndarray:
    """The intercept and slopes of a logistic curve from a chance of 0 up to a fitted ceiling.

    It lets a tree follow an edge that lies across the columns, which are standardised.
    """
    x, hits = np.column_stack([np.ones(len(x)), x]), 1.0 * taken
    slopes = ridge(x.T @ x, x.T @ (hits - hits.mean()), 1.0)
    slopes *= 2 / ((x @ slopes).std() + 1e-9)
    slopes[0] -= np.quantile(x[taken] @ slopes, 0.05)

    def loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
        ceiling, rising = special.expit(theta[0]), special.expit(x @ theta[1:])
        chance = (ceiling * rising).clip(1e-12, 1 - 1e-12)
        pull, prior = (chance - hits) / (1 - chance), theta / _STEEPEST**2
        gradient = np.append(pull.sum() * (1 - ceiling), (pull * (1 - rising)) @ x) + prior
        return prior @ theta / 2 - np.log(np.where(taken, chance, 1 - chance)).sum(), gradient

    start = np.append(special.logit(np.clip(hits.mean(), 0.01, 0.99)), slopes)
    options = {"maxiter": _ITERATIONS}
    return optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x[1:]


def _fit_one(columns: Columns, taken: np.ndarray, rows: np.ndarray) -> Model:
    from sklearn.tree import DecisionTreeClassifier  # It is slow to import.

    rates = [_rates(c[rows], taken) for c in filter(is_category, columns)]

    def plain(columns: Columns, rows: np.ndarray) -> np.ndarray:
        pairs = zip(rates, filter(is_category, columns), strict=True)
        return np.column_stack([numbers_of(columns, rows), *(f(c[rows]) for f, c in pairs)])

    every, part = plain(columns, rows), np.arange(len(rows)) % _PARTS
    # A row's own action must not be in the rate of its level, or any level would seem to matter.
    for k, codes in enumerate((c[rows] for c in filter(is_category, columns)), -len(rates)):
        for own in (part == each for each in range(_PARTS) if len(rows) >= _PARTS):
            every[own, k] = _rates(codes[~own], taken[~own])(codes[own])
    if not (every.size and taken.any()):
        rate = (taken.sum() + 0.5) / (len(taken) + 1)
        return lambda columns, rows: np.full(len(rows), rate)
    shown = taken | (np.cumsum(~taken) <= _OTHER_ROWS)
    center, spread = every.mean(0), every.std(0) + 1e-12
    x, y = (every[shown] - center) / spread, taken[shown]
    gaps = abs(x[y].mean(0) - x.mean(0)) + abs(x[y].std(0) - x.std(0))
    kept = np.argsort(-gaps, kind="stable")[:_COLUMNS]
    # A rule may have two conditions, so a second edge is sought in the rarer half of one column.
    lead = x[:, kept[0]] * np.sign(x[y, kept[0]].mean() - x[:, kept[0]].mean())
    rarer = lead <= max(np.median(lead), np.quantile(lead[y], 0.1))
    edges = np.column_stack([_edge(x, y), _edge(x[rarer], y[rarer])])

    def features(plain: np.ndarray) -> np.ndarray:
        x = (plain - center) / spread
        return np.hstack([x[:, kept], x @ edges[1:] + edges[0]])

    tree: Any = DecisionTreeClassifier(
        criterion="entropy", max_leaf_nodes=_LEAVES, min_samples_leaf=_LEAST_ROWS, random_state=0
    ).fit(features(every[shown]), y)
    in_leaf = _rates(tree.apply(features(every)), taken, prior=0.5)

    def model(columns: Columns, rows: np.ndarray) -> np.ndarray:
        x = features(plain(columns, rows))
        # Within a leaf, the rows deepest behind the edges rank first.
        return in_leaf(tree.apply(x)) * special.expit(x[:, -2:]).mean(1)

    return model


def _rates(
    codes: np.ndarray, taken: np.ndarray, prior: float | None = None
) -> Callable[[np.ndarray], np.ndarray]:
    """The rate for each code, with one more row at the `prior` rate, or else at the overall one."""
    size = int(codes.max()) + 3  # Code −1 comes first, and any that is new comes last.
    counts, hits = (np.bincount(codes + 1, weights, size) for weights in (None, taken))
    rates = (hits + (taken.mean() if prior is None else prior)) / (counts + 1)
    return lambda codes: rates[np.minimum(codes + 1, size - 1)]
