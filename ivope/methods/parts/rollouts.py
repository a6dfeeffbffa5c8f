"""Rollouts of a policy in a learned model of the transitions."""

from typing import NamedTuple

import jax
import numpy as np

from ivope.core.features import Function
from ivope.core.networks import Params
from ivope.core.rows import Query, count, take
from ivope.methods.parts.density import Model
from ivope.problems.bellman import Bellman

_HORIZONS = 3  # After this many, 5% of the discounted weight is left, and Q stands in for the rest.
_VISITS = 2000


class Rollouts(NamedTuple):
    """What the rollouts earned and where they went.

    Attributes:
        value: The mean return, in the user's units.
        errors: What each rollout adds to the Monte Carlo error of `value`.
        visits: States and actions, drawn in proportion to their discounted weight.
    """

    value: float
    errors: np.ndarray
    visits: Query


def roll_out(
    problem: Bellman,
    model: Model,
    params: Params,
    tail: Function,
    paths: int,
    rng: np.random.Generator,
) -> Rollouts:
    """Runs `paths` rollouts, spread evenly over the starts, and ends each with `tail`."""
    starts = count(problem.starts)
    start = rng.permutation(starts)[np.arange(paths) % starts]
    query = problem.randomness.acting(take(problem.starts, start), np.ones(paths), rng)
    returns, weight, live = np.zeros(paths), np.ones(paths), np.arange(paths)
    visits, mass = one_head(query, rng), np.zeros(paths)
    visits = jax.tree.map(np.copy, visits)
    for _ in range(int(np.ceil(_HORIZONS * problem.horizon))):
        acted = one_head(query, rng)
        # Each path keeps one of its steps, by weighted reservoir sampling.
        mass[live] += weight
        kept = rng.random(len(live)) * mass[live] < weight
        for old, new in zip(jax.tree.leaves(visits), jax.tree.leaves(acted), strict=True):
            old[live[kept]] = new[kept]
        reward, noisy = model.step(params, acted, 1, rng)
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
    # Q says how the starts that were used differ from all of them.
    by_start = problem.spread * tail(problem.target)
    gaps = returns - by_start[start]
    mass = mass.cumsum()
    chosen = np.searchsorted(
        mass, (np.arange(min(paths, _VISITS)) + 0.5) / min(paths, _VISITS) * mass[-1]
    )
    return Rollouts(float(by_start.mean() + gaps.mean()), gaps / paths, take(visits, chosen))


def one_head(query: Query, rng: np.random.Generator) -> Query:
    """Draws each row's discrete action in proportion to its weight. The query has one draw."""
    cumulative = np.abs(query.weights[:, 0]).cumsum(1)
    chosen = (cumulative[:, :-1] < rng.random((len(cumulative), 1)) * cumulative[:, -1:]).sum(1)
    weights = chosen[:, None] == np.arange(cumulative.shape[1])
    return query._replace(weights=weights[:, None].astype(np.float32))
