"""A bandit policy's value under a fitted bridge, with its errors."""

import numpy as np

from ivope.core.rows import chunks
from ivope.inference.answer import Answer
from ivope.inference.sampling import Errors, units_of
from ivope.methods.parts.adjusted import dense_form, regressors_of
from ivope.methods.parts.base import Fit
from ivope.problems.bandit import Actions
from ivope.problems.tables import TableProblem

_POINTS_AT_ONCE = 8192


def policy_value(
    problem: TableProblem, fit: Fit, errors: Errors, actions: Actions
) -> Answer[float]:
    """The mean of the bridge over the rows. Only a fit that ends in a solve gives errors."""
    (features, theta), blocks, rows = dense_form(fit), regressors_of(problem, fit), len(problem)
    nu, by_row, weights = np.zeros(len(theta)), [], problem.row_weights
    for index in chunks(np.arange(rows), 1 + _POINTS_AT_ONCE // len(actions.choices)):
        design = features.design(actions.query(blocks, index))
        nu += weights[index] @ design / rows
        by_row.append(design @ theta)
    units = units_of(problem)
    found = units.mean(problem.level + problem.spread * np.concatenate(by_row))
    if not errors.known:
        return Answer(found.value)
    bias = problem.spread * errors.bias(nu[None])[:, 0]
    scores = units.scores(problem.spread * errors.scores(nu[None])[:, 0])
    return found + Answer(0.0, scores, {"shrinkage": bias} if len(bias) else {})
