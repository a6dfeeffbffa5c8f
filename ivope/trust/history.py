"""Whether the step before helps to predict a transition, which shows that state is hidden.

Where the observation is the whole state, the moment condition holds with the past among the
instruments too.
"""

import numpy as np

from ivope.core.networks import Params
from ivope.core.rows import subsample, take
from ivope.core.solve import ridge
from ivope.core.tabular import Tabular, distinct_rows
from ivope.methods.density import Model
from ivope.problems.bellman import Bellman
from ivope.trust.auto import Reference

_PAIRS = 20_000
_FEWEST_PAIRS = 200
_STANDARD_ERRORS = 4


def explained_by_history(problem: Bellman, reference: Reference) -> float | None:
    """The share of a transition's variance that the step before surely explains, if testable."""
    later = 1 + np.flatnonzero(problem.groups[1:] == problem.groups[:-1])
    if len(later) < _FEWEST_PAIRS:
        return None
    if problem.finite:
        return _in_cells(
            problem, reference, subsample(later, 10 * _PAIRS, np.random.default_rng(0))
        )
    if reference.model and problem.randomness.columns:
        return _in_model(*reference.model, subsample(later, _PAIRS, np.random.default_rng(0)))
    return None


def _in_cells(problem: Bellman, reference: Reference, later: np.ndarray) -> float:
    """Multiplies the residuals of rows that share a cell and also the cell before it."""
    rows = take(problem.rows, later)
    cells = Tabular.of(problem.rows.instrument)
    number = np.arange(cells.size, dtype=float)
    now, before = (
        cells.predict(take(problem.rows.instrument, i), number) for i in (later, later - 1)
    )
    residuals = rows.residual(reference.fit.function)
    cell = distinct_rows(now[:, None])[1]
    residuals -= (np.bincount(cell, residuals) / np.bincount(cell))[cell]
    total = np.sum(residuals**2)
    if total < 1e-10 * len(later):
        return 0.0
    history = np.column_stack([now, before])
    earned, cell = problem.logs.rewards[later - 1], distinct_rows(before[:, None])[1]
    lucky = earned > (np.bincount(cell, earned) / np.bincount(cell))[cell] + 1e-6 * earned.std()
    shares = []
    # A hidden context may show in the last reward alone.
    for key in (history, np.column_stack([now, lucky])):
        group = distinct_rows(key)[1]
        sizes = np.maximum(np.bincount(group) - 1, 1)
        products = (np.bincount(group, residuals) ** 2 - np.bincount(group, residuals**2)) / sizes
        squares = np.bincount(group, residuals**2) ** 2 - np.bincount(group, residuals**4)
        noise = np.sqrt(2 * np.sum(squares.clip(0) / sizes**2))
        shares.append((products.sum() - _STANDARD_ERRORS * noise) / total)
    return max(0.0, *shares)


def _in_model(model: Model, params: Params, later: np.ndarray) -> float:
    """Regresses the model's errors on the step before, and scores that on the other half."""

    def errors(index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        batch = model.examples(take(model.problem.rows, index))
        happened = np.column_stack([batch.draws.values, batch.outcome])
        missed = (happened - model.density.means(params, batch)) * batch.draws.present[:, None]
        return happened, missed.clip(-5, 5)

    missed = errors(later)[1]
    past = np.column_stack([np.ones(len(later)), *errors(later - 1)]).clip(-5, 5)
    gains = np.zeros(missed.shape)
    first = np.arange(len(later)) < len(later) // 2
    for fitted in (first, ~first):
        x = past[fitted]
        coefficients = ridge(x.T @ x / len(x), x.T @ missed[fitted] / len(x), 1e-3)
        predicted = past[~fitted] @ coefficients
        gains[~fitted] = missed[~fitted] ** 2 - (missed[~fitted] - predicted) ** 2
    batches = np.array([part.mean(0) for part in np.array_split(gains, 20)])
    sure = batches.mean(0) - _STANDARD_ERRORS * batches.std(0, ddof=1) / np.sqrt(len(batches))
    return max(0.0, float(sure.max()))
