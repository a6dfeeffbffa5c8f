"""A policy's value from rollouts in a learned model of the transitions."""

from typing import NamedTuple

import numpy as np

from ivope.core.features import Function
from ivope.core.networks import Params
from ivope.core.rows import Query, count, take
from ivope.methods.density import Model
from ivope.problems.bellman import Bellman

_HORIZONS = 3  # After this many, 5% of the discounted weight is left, and Q stands in for the rest.


class Rollouts(NamedTuple):
    """The mean return in the user's units, and its Monte Carlo error."""

    value: float
    stderr: float


def roll_out(
    model: Model, params: Params, tail: Function, paths: int, rng: np.random.Generator
) -> Rollouts:
    """Runs about `paths` rollouts, equally many from each start, and ends each with `tail`."""
    problem = model.problem
    assert isinstance(problem, Bellman)
    starts = count(problem.starts)
    start = rng.permutation(starts)[:paths]
    start = np.repeat(start, max(2, paths // len(start)))
    query = problem.randomness.acting(take(problem.starts, start), np.ones(len(start)), rng)
    returns, weight, live = np.zeros(len(start)), np.ones(len(start)), np.arange(len(start))
    for _ in range(int(np.ceil(_HORIZONS * problem.horizon))):
        reward, noisy = model.step(params, _one_head(query, rng), 1, rng)
        returns[live] += weight * reward
        carried = -noisy.weights.sum((1, 2))
        going = carried > 0
        live, weight = live[going], (weight * carried)[going]
        if len(live) == 0:
            break
        query = take(noisy, going)
        query = query._replace(weights=-query.weights / carried[going, None, None])
    else:
        returns[live] += weight * (problem.level + problem.spread * tail(query))
    # If only some starts were used, Q says how they differ from the rest.
    by_start = tail(problem.target)
    shift = problem.spread * (by_start.mean() - by_start[start].mean())
    within = returns.reshape(len(np.unique(start)), -1).var(1, ddof=1).mean()
    return Rollouts(float(returns.mean() + shift), float(np.sqrt(within / len(returns))))


def _one_head(query: Query, rng: np.random.Generator) -> Query:
    """Draws a discrete action by its probability."""
    cumulative = query.weights[:, 0].cumsum(1)
    chosen = (cumulative[:, :-1] < rng.random((len(cumulative), 1)) * cumulative[:, -1:]).sum(1)
    return query._replace(
        weights=(chosen[:, None] == np.arange(cumulative.shape[1]))[:, None] * 1.0
    )
