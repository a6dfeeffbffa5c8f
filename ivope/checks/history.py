"""Whether the step before helps to predict a transition, which shows that state is hidden.

Where the observation is the whole state, the moment condition holds with the past among the
instruments too. Each test gives the share of a transition's variance that the step before surely
explains, or None if it can't be made.
"""

import numpy as np

from ivope.checks.findings import Findings
from ivope.core.features import Function
from ivope.core.networks import Params
from ivope.core.rows import subsample, take
from ivope.core.solve import ridge
from ivope.core.tabular import Tabular, distinct_rows
from ivope.methods.parts.density import Model
from ivope.problems.bellman import Bellman
from ivope.problems.problem import Problem

_PAIRS = 20_000
_FEWEST_PAIRS = 200
_STANDARD_ERRORS = 4
# The shares past which state is taken to be hidden. The test on a table has no model to err.
MOST_IN_MODEL = 0.05
MOST_IN_CELLS = 0.01


def _later_steps(problem: Problem, limit: int) -> np.ndarray | None:
    countdown = problem.countdown if isinstance(problem, Bellman) else None
    groups = problem.groups[: countdown.first_copy if countdown else None]
    later = 1 + np.flatnonzero(groups[1:] == groups[:-1])
    return (
        subsample(later, limit, np.random.default_rng(0)) if len(later) >= _FEWEST_PAIRS else None
    )


def in_cells(problem: Bellman, q: Function) -> float | None:
    """Multiplies the residuals of rows that share a cell and also the cell before it."""
    later = _later_steps(problem, 10 * _PAIRS)
    if later is None:
        return None
    rows = take(problem.rows, later)
    cells = Tabular.of(problem.rows.instrument)
    number = np.arange(cells.size, dtype=float)
    now, before = (
        cells.predict(take(problem.rows.instrument, i), number) for i in (later, later - 1)
    )
    residuals = rows.residual(q)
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


def in_model(model: Model, params: Params) -> float | None:
    """Regresses the model's errors on the step before, and scores that on the other half."""
    later = _later_steps(model.problem, _PAIRS)
    if later is None or not model.problem.randomness.columns:
        return None

    def errors(index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        batch = model.examples(take(model.problem.rows, index))
        happened = np.column_stack([batch.draws.values, batch.outcome])
        missed = (happened - model.density.means(params, batch)) * batch.draws.present[:, None]
        return happened, missed.clip(-5, 5)

    missed = errors(later)[1]
    past = np.column_stack([np.ones(len(later)), *errors(later - 1)]).clip(-5, 5)
    return _explained(past, missed)


def in_residuals(problem: Bellman, residuals: np.ndarray) -> float:
    """The same for held-out Bellman residuals, which is where hidden state would move a value.

    Abrupt contacts make a model's errors predictable too, but far less often those of Q.
    """
    later = _later_steps(problem, _PAIRS)
    if later is None or not residuals.any():
        return 0.0
    scaled = (residuals / residuals.std()).clip(-5, 5)
    before = take(problem.rows, later - 1)
    past = np.column_stack(
        [np.ones(len(later)), problem.randomness.observed(before).values, scaled[later - 1]]
    )
    return _explained(past.clip(-5, 5), scaled[later, None])


def _explained(past: np.ndarray, missed: np.ndarray) -> float:
    """The most that a regression on the past surely takes off any column's squares, held out."""
    gains = np.zeros(missed.shape)
    first = np.arange(len(past)) < len(past) // 2
    for fitted in (first, ~first):
        x = past[fitted]
        coefficients = ridge(x.T @ x / len(x), x.T @ missed[fitted] / len(x), 1e-3)
        predicted = past[~fitted] @ coefficients
        gains[~fitted] = missed[~fitted] ** 2 - (missed[~fitted] - predicted) ** 2
    batches = np.array([part.mean(0) for part in np.array_split(gains, 20)])
    sure = batches.mean(0) - _STANDARD_ERRORS * batches.std(0, ddof=1) / np.sqrt(len(batches))
    return max(0.0, float(sure.max()))


def check_history(problem: Bellman, share: float | None) -> Findings:
    """Judges the share that one of the tests above gave."""
    found = Findings(measured={"history_share": share})
    if share is not None and share > (MOST_IN_CELLS if problem.finite else MOST_IN_MODEL):
        found.warn(
            "hidden_state",
            f"The moment condition fails given the past: the step before explains {share:.0%} "
            "of how transitions vary, beyond the observation and action. Part of the state is "
            "hidden, which biases every method, or the dynamics are too abrupt for auto's model. "
            "Add any missing quantities, or recent history, to the observations.",
        )
    return found
