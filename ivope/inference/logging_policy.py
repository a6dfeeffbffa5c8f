"""The logging policy's own value, defined as a target policy's is, so that the two compare."""

from dataclasses import replace

import numpy as np

from ivope.core.features import Fourier
from ivope.core.rows import Inputs, Query, Rows, Space, count, point_query, take
from ivope.inference.answer import Answer
from ivope.inference.influence import answer, implied_weights, unfitted_residuals
from ivope.methods.parts.base import Solved
from ivope.methods.parts.kernels import typical_distance
from ivope.methods.parts.two_stage import cell_fit, moments_of, solve
from ivope.problems.bellman import Bellman

_FEATURES = 256


def logging_value(problem: Bellman) -> Answer[float]:
    """The logged return of each start, and a fitted value for whatever was not logged of it.

    That is what follows a time limit, or everything for a start that belongs to no episode.
    """
    logs, episode = problem.logs, problem.start_groups
    logged = episode >= 0
    last = np.searchsorted(logs.episode, episode, side="right") - 1
    earned = np.where(logged, logs.returns(problem.discount)[episode], 0.0)
    carried = -problem.rows.noisy.weights[last].sum((1, 2), dtype=np.float64)
    left = np.where(logged, problem.discount ** logs.steps()[last] * carried, 1.0)
    returns = (earned + left * problem.level - problem.level) / problem.spread
    terms = np.zeros(len(problem))
    if left.mean() > 1e-3:
        ends = take(problem.domain.state_of(problem.rows.noisy), last)
        for end, start in zip(ends, problem.starts, strict=True):
            end[~logged] = start[~logged]
        tails, terms = _state_values(problem, _weighted(ends, left))
        returns += tails
    return answer(problem, problem.level + problem.spread * float(returns.mean()), terms, returns)


def _weighted(states: Inputs, weights: np.ndarray) -> Query:
    return point_query(*states)._replace(weights=weights[:, None, None])


def _state_values(problem: Bellman, target: Query) -> tuple[np.ndarray, np.ndarray]:
    """Solves for V on the logged transitions. Gives it at the target, and each row's error term."""
    rows, space = problem.rows, Space(problem.domain.states.parts)
    known = point_query(*problem.domain.state_of(rows.instrument))
    noisy = _weighted(problem.domain.state_of(rows.noisy), rows.noisy.weights.sum((1, 2)))
    problem = replace(
        problem, rows=Rows(rows.outcome, known, noisy, known), x=space, z=space, target=target
    )
    everything = np.arange(len(problem))
    if problem.finite or problem.domain.states.categories is not None:
        solved: Solved = cell_fit(problem)
    else:
        size = int(np.clip(count(known) // 20, 1, _FEATURES))
        bandwidths = typical_distance(space, known) * np.geomspace(0.2, 4, size)
        x = Fourier.sample(space, size, bandwidths, np.random.default_rng(0))
        ridge = 0.1 / (len(problem) * problem.horizon**2)
        solved = solve(moments_of(problem, everything, x, x), x, x, 1e-7, ridge)
    terms = implied_weights(problem, solved)(known) * unfitted_residuals(
        problem, everything, solved
    )
    return solved.function(target), terms
