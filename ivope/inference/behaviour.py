"""The behaviour policy's own value, defined as a target policy's is, so that the two compare."""

from dataclasses import replace

import numpy as np

from ivope.core.rows import Inputs, Query, Rows, Space, point_query, take
from ivope.inference.answer import Answer
from ivope.inference.influence import answer, equations, solved_terms
from ivope.inference.plain import plain_solve
from ivope.problems.bellman import Bellman


def behaviour_value(problem: Bellman) -> Answer[float]:
    """The logged return of each start, and a fitted value for whatever was not logged of it.

    That is what follows a cut or a gap, or everything for a start that belongs to no episode.
    """
    logs, episode = problem.logs, problem.start_groups
    if problem.finite_horizon and (episode >= 0).any():
        episode = logs.start_episode
    logged = episode >= 0
    unbroken = logs.until_gaps()
    last = np.searchsorted(logs.episode, episode) + np.bincount(unbroken.episode)[episode] - 1
    last = np.where(logged, last, -1)
    earned = np.where(logged, unbroken.returns(problem.discount)[episode], 0.0)
    carried = problem.discount * problem.rows.noisy.weights[last].any((1, 2))
    left = np.where(logged, problem.discount ** logs.steps()[last] * carried, 1.0)
    returns = (earned + left * problem.level - problem.level) / problem.spread
    terms, returns = np.zeros(len(problem)), returns * problem.start_weights
    if left.mean() > 1e-3:
        ends = take(problem.domain.state_of(problem.rows.noisy), last)
        for end, start in zip(ends, problem.starts, strict=True):
            end[~logged] = start[~logged]
        tails, terms = _state_values(problem, _weighted(ends, left))
        returns += tails
    return answer(problem, terms, returns)


def _weighted(states: Inputs, weights: np.ndarray) -> Query:
    return point_query(*states)._replace(weights=weights[:, None, None])


def _state_values(problem: Bellman, target: Query) -> tuple[np.ndarray, np.ndarray]:
    """Solves for V on the logged transitions. Gives it at the target, and each row's error term."""
    space, finite_horizon = Space(problem.domain.states.parts), problem.finite_horizon
    if finite_horizon:
        finite_horizon = finite_horizon._replace(
            rows=_on_states(finite_horizon.rows, finite_horizon.place, problem.discount)
        )
    rows = _on_states(problem.rows, len(space.parts), problem.discount)
    problem = replace(
        problem, rows=rows, x=space, z=space, target=target, finite_horizon=finite_horizon
    )
    tabular = problem.finite or problem.domain.states.categories is not None
    solved = plain_solve(problem := equations(problem), tabular)
    return solved.function(problem.target), solved_terms(problem, solved)[0]


def _on_states(rows: Rows, parts: int, discount: float) -> Rows:
    """Not even the rounding of a policy's probabilities is left in them."""
    carried = np.array(-discount * rows.noisy.weights.any((1, 2)), np.float32)
    known = point_query(*(x[:, 0] for x in rows.instrument.inputs[:parts]))
    following = tuple(x[:, 0] for x in rows.noisy.inputs[:parts])
    return Rows(rows.outcome, known, _weighted(following, carried), known)
