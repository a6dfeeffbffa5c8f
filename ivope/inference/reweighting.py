"""What a fitted value misses if the behaviour policy read something that the state lacks.

Weighting each step by μ̂(a|s)/μ, the chance of the action given the state alone over the
one that was really used, makes the action independent of what was hidden. No weights multiply along
an episode, so this serves any horizon. It is exact only if what was hidden is new at every step.

The shift is the covariance of those weights with Q's residuals, at one state and action.
Both also hold the errors of their fits, which go together even where nothing is hidden. Those are
functions of the state and action, so they cancel between a step and its nearest match.
"""

import numpy as np
from scipy import spatial

from ivope.core.features import Function
from ivope.core.rows import Space
from ivope.core.tabular import distinct_rows
from ivope.inference.answer import Answer
from ivope.inference.influence import answer, residuals
from ivope.nuisance import assign_folds, estimated_propensities
from ivope.nuisance.residuals import few_columns
from ivope.problems.bellman import Bellman
from ivope.training.runner import Runner

_MATCHED_COLUMNS = 8  # A budget of time: a k-d tree is slow with more.


def _matches(problem: Bellman, seed: int) -> np.ndarray:
    """For each row, a near one with the same action in another episode, or else itself."""
    states, rng = problem.domain.state_of(problem.rows.instrument), np.random.default_rng(seed)
    if problem.finite:
        points = distinct_rows(np.column_stack(states))[1][:, None] * 1.0
    else:
        points = few_columns(Space(problem.domain.states.parts).matrix(states), _MATCHED_COLUMNS)
    # Where states repeat, the last column picks among the equal ones at random.
    points = np.column_stack([points, 1e-3 * rng.random(len(problem))])
    cell = 2 * problem.logs.actions + assign_folds(problem.blocks, 2, seed)
    matches = np.arange(len(problem))
    for k in np.unique(cell):
        if len(others := np.flatnonzero(cell == k ^ 1)):
            matches[cell == k] = others[
                spatial.KDTree(points[others]).query(points[cell == k], eps=0.5)[1]
            ]
    return matches


def deconfounded(
    problem: Bellman, q: Function, weights: np.ndarray, runner: Runner
) -> Answer[float]:
    """How far that moves the value, to first order, given each row's weight in it."""
    logs, rows = problem.logs, problem.rows

    def ratios() -> np.ndarray:
        states, count = problem.domain.state_of(rows.instrument), int(logs.actions.max()) + 1
        blind = estimated_propensities(states, logs.actions, count, problem.blocks, runner.seed)
        return np.asarray(blind / logs.propensities)

    own, match = runner.once(
        "blind over logged", lambda: (ratios(), _matches(problem, runner.seed))
    )
    errors = residuals(rows, q)
    terms = weights * (own - own[match]) * (errors - errors[match]) / 2
    shift = problem.spread * float(terms.mean())
    # A pair's noise counts in the episodes of both its rows.
    terms = terms - terms.mean()
    terms += np.bincount(match, terms, len(terms))
    return answer(problem, terms, np.zeros(len(problem.start_groups)), shift)
