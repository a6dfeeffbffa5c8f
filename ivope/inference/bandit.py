"""A bandit policy's value under a fitted bridge, with its errors."""

import numpy as np

from ivope.core.rows import chunks
from ivope.inference.answer import Answer
from ivope.inference.sampling import Errors
from ivope.methods.parts.adjusted import dense_form, regressors_of
from ivope.methods.parts.base import Fit
from ivope.problems.bandit import Actions
from ivope.problems.tables import TableProblem

_POINTS_AT_ONCE = 8192


def _by_cluster(problem: TableProblem, terms: np.ndarray) -> dict[str, np.ndarray]:
    return {"rows": problem.spread * np.bincount(problem.groups, terms - terms.mean()) / len(terms)}


def logged_mean(problem: TableProblem) -> Answer[float]:
    """The mean of the logged outcomes."""
    return Answer(problem.level, _by_cluster(problem, problem.rows.outcome))


def policy_value(
    problem: TableProblem, fit: Fit, errors: Errors, actions: Actions
) -> Answer[float]:
    """The mean of the bridge over the rows. Only a fit that ends in a solve gives errors."""
    (features, theta), blocks, rows = dense_form(fit), regressors_of(problem, fit), len(problem)
    nu, by_row = np.zeros(len(theta)), []
    for index in chunks(np.arange(rows), 1 + _POINTS_AT_ONCE // len(actions.choices)):
        design = features.design(actions.query(blocks, index))
        nu += design.sum(0) / rows
        by_row.append(design @ theta)
    terms = np.concatenate(by_row)
    value = problem.level + problem.spread * float(terms.mean())
    if not errors.known:
        return Answer(value)
    samples = _by_cluster(problem, terms + rows * errors.by_row(nu[None])[:, 0])
    bias = problem.spread * errors.bias(nu[None])[:, 0]
    return Answer(value, samples, {"shrinkage": bias} if len(bias) else {})
