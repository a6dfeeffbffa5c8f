"""A bandit policy's value under a fitted bridge, with its errors."""

from dataclasses import replace
from typing import Any

import numpy as np

from ivope.checks.findings import Findings
from ivope.checks.overlap import Overlap
from ivope.core.features import Linear
from ivope.core.rows import chunks, take
from ivope.inference.answer import Answer
from ivope.inference.curves import regressors_of
from ivope.methods.parts.base import Fit
from ivope.methods.parts.evidence import Shrunk
from ivope.problems.bandit import Actions
from ivope.problems.tables import TableProblem

_THIN = 0.1
_POINTS_AT_ONCE = 8192
_SAMPLE_ROWS = 2000


def _by_cluster(problem: TableProblem, terms: np.ndarray) -> dict[str, np.ndarray]:
    return {"rows": problem.spread * np.bincount(problem.groups, terms - terms.mean()) / len(terms)}


def logged_mean(problem: TableProblem) -> Answer:
    """The mean of the logged outcomes."""
    return Answer(problem.level, _by_cluster(problem, problem.rows.outcome))


def policy_value(problem: TableProblem, fit: Fit, actions: Actions) -> Answer:
    """The mean of the bridge over the rows. Only a fit that ends in a solve gives errors."""
    assert isinstance(fit.function, Linear)
    blocks, rows = regressors_of(problem, fit), len(problem)
    nu, by_row = np.zeros(len(fit.function.theta)), []
    for index in chunks(np.arange(rows), 1 + _POINTS_AT_ONCE // len(actions.choices)):
        design = fit.function.features.design(actions.query(blocks, index))
        nu += design.sum(0) / rows
        by_row.append(design @ fit.function.theta)
    terms, solved = np.concatenate(by_row), fit.solved
    value = problem.level + problem.spread * float(terms.mean())
    if solved is None:
        return Answer(value, {})
    weights = Linear(solved.z, solved.solution.dual(nu))(problem.rows.instrument)
    samples = _by_cluster(problem, terms + weights * problem.rows.residual(fit.function))
    if not isinstance(solved, Shrunk):
        return Answer(value, samples)
    return Answer(value, samples, {"shrinkage": problem.spread * solved.bias(nu[:, None])[:, 0]})


def doubting(answer: Answer, rivals: list[Answer]) -> Answer:
    """Adds the spread of other estimates to an answer's doubts."""
    if not rivals:
        return answer
    gaps = np.array([rival.value - answer.value for rival in rivals]) / np.sqrt(2 * len(rivals))
    return replace(answer, doubts=answer.doubts | {"candidates": gaps})


def coverage(problem: TableProblem, actions: Actions) -> tuple[Findings, dict[str, Any]]:
    """Whether rows like each one were logged under the policy's action, and points to draw."""
    blocks, rng = problem.regressors, np.random.default_rng(0)
    query = actions.query(blocks, rng.permutation(len(problem))[:_SAMPLE_ROWS])
    cumulative = query.weights[:, :, 0].cumsum(1)
    draw = (cumulative[:, :-1] < rng.random((len(cumulative), 1))).sum(1)
    overlap = Overlap(problem, tuple(np.array(block.role == "treatment") for block in blocks))
    thin, picture = overlap.of_rows(take(query.points(), np.arange(len(draw)) * query.draws + draw))
    found = Findings(measured={"thin_share": float(thin.mean())})
    if thin.mean() > _THIN:
        found.warn(
            "extrapolation",
            f"In about {thin.mean():.0%} of rows the policy takes an action that was hardly logged "
            "with such outcome proxies and covariates, so its value rests on extrapolation. Log "
            "those actions, or keep the policy closer to the logged ones.",
        )
    return found, picture
