"""Whether the logs hold the states and actions that a policy reaches."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import special

from ivope.checks.findings import MATERIAL, Findings, material_size
from ivope.core.rows import Query, Space, chunks, count, subsample, take
from ivope.core.tabular import Tabular
from ivope.methods.parts.rollouts import one_head
from ivope.problems.bellman import Bellman
from ivope.problems.finite_horizon import without_input
from ivope.problems.horizon import stationary

_THIN = MATERIAL  # The share of a policy's steps that may be where the logs are thin.
# These are budgets of time.
_LOGGED_ROWS = 40_000
_VISITS = 600
_STARTS = 100
_WIDEST = 64
_DRAWN = 1500
_DISTANCES = 1 << 19  # So many at a time stay in the CPU's cache.
# A neighbourhood holds at least this share of the policy's steps. It is thin if the logs have
# fewer than `_ROWS_NEEDED` rows there for each such share. Both are empirical.
_SHARE = 0.02
_ROWS_NEEDED = 2


class Unseen(NamedTuple):
    """A table's cells, the share of the policy's steps in none, and the error that may bring."""

    cells: Tabular
    share: float
    error: float


def check_coverage(
    problem: Bellman, occupancy: np.ndarray, value: float, unseen: Unseen | None
) -> tuple[Findings, dict[str, Any]]:
    """Compares where the policy goes with where the logs are, and gives points to draw.

    The policy is followed from its starts, and for one step from the logged rows in proportion to
    `occupancy`. That takes no model, and on its own logs it leads to logged states.
    """
    rng, given = np.random.default_rng(0), not problem.own_starts
    visits = _visits(problem, occupancy, rng)
    in_cells = unseen.cells.unseen(visits) > 0 if unseen else None
    if problem.finite_horizon:  # A logged step covers its state with any number of steps left.
        finite_horizon = problem.finite_horizon
        visits = without_input(visits, finite_horizon.place)
        problem = replace(
            stationary(problem), rows=finite_horizon.rows, groups=finite_horizon.logs.episode
        )
    logged = problem.rows.instrument
    limit = min(_LOGGED_ROWS, max(1000, 20_000_000 // problem.x.columns))
    sample = take(logged, subsample(np.arange(len(problem)), limit, rng))
    flagged = _thin(problem.x, visits, sample, len(problem)) if in_cells is None else in_cells
    # The later steps follow on from the logs' own starts. Of a user's, nothing more is known.
    at_start = flagged[:_STARTS].mean() ** (1 if given else 2)
    thin = unseen.share if unseen else float(max(at_start, flagged[_STARTS:].mean()))
    found = Findings(measured={"thin_share": thin})
    unlogged = problem.rows.noisy.weights[..., ~logged.weights.any((0, 1))].any()
    # In a table, rare steps into cells without data matter if they add up over an episode.
    if thin > _THIN or unlogged or (unseen and unseen.error > material_size(value, problem.spread)):
        found.warn(
            "low_coverage",
            f"{_how_many(thin)} of the policy's steps are at states or actions that the logs "
            "barely cover, so the estimate rests on extrapolation. Log more there, or evaluate a "
            "policy closer to the behaviour policy.",
        )
    drawn = take(sample, subsample(np.arange(count(sample)), _DRAWN, rng))
    return found, {**_plane(problem, drawn, visits), "thin": flagged}


def _how_many(share: float) -> str:
    return f"About {share:.0%}" if share >= 0.01 else "Under 1% but, added up, an important part"


def _visits(problem: Bellman, occupancy: np.ndarray, rng: np.random.Generator) -> Query:
    """Some starts, and then some later steps."""
    noisy, starts = problem.rows.noisy, problem.target
    mass = occupancy * noisy.weights.any((1, 2))
    later = take(starts, rng.integers(count(starts), size=_VISITS))
    if mass.any():
        later = take(noisy, rng.choice(len(mass), _VISITS, p=mass / mass.sum()))
    both = (take(starts, rng.integers(count(starts), size=_STARTS)).draw(0), later.draw(0))
    return one_head(jax.tree.map(lambda *parts: np.concatenate(parts), *both), rng)


def _points(space: Space, query: Query) -> np.ndarray:
    points = space.matrix(query.points())
    if space.columns <= _WIDEST:
        return points
    # A random projection keeps distances about as they are.
    projection = np.random.default_rng(0).standard_normal((space.columns, _WIDEST), np.float32)
    return points @ projection / np.float32(_WIDEST**0.5)


def _squared_distances(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    distances = x @ (-2 * y.T)
    distances += (x * x).sum(1)[:, None]
    distances += (y * y).sum(1)
    return distances


def _thin(space: Space, visits: Query, sample: Query, rows: int) -> np.ndarray:
    """Flags the visits around which the logs have few rows with the same discrete action."""
    visited, logged = _points(space, visits), _points(space, sample)
    visited_heads, logged_heads = (q.weights[:, 0].argmax(1) for q in (visits, sample))
    among = _squared_distances(visited, visited)
    radius = np.quantile(among, _SHARE, axis=1, keepdims=True)
    # A policy that repeats one path has no spread of its own, so the logs' spacing is a floor.
    spacing = _squared_distances(logged[:: max(1, len(logged) // 200)], logged)
    floor = np.median(np.quantile(spacing, min(1.0, 10 / len(logged)), axis=1))
    # The ball around a stray start would otherwise grow until it reached the rest.
    radius = np.maximum(radius.clip(max=4 * radius[_STARTS:].max()), floor) + 1e-4
    share = ((among <= radius) & (visited_heads[:, None] == visited_heads)).mean(1)
    near = np.zeros(len(visited), int)
    for points, heads in chunks((logged, logged_heads), _DISTANCES // len(visited)):
        close = (_squared_distances(visited, points) <= radius) & (visited_heads[:, None] == heads)
        near += np.count_nonzero(close, axis=1)
    few = near * (rows / len(logged)) < _ROWS_NEEDED * share / _SHARE
    # In small logs, even the policy's own would leave some neighbourhoods that empty by chance.
    return few & (special.pdtr(near, len(logged) * share) < _THIN / 2)


def _plane(problem: Bellman, logged: Query, visits: Query) -> dict[str, Any]:
    """Lays both samples out in two dimensions."""
    domain, rng = problem.domain, np.random.default_rng(0)
    states = Space(domain.states.parts)
    if domain.states.categories is not None or states.columns == 1:

        def place(query: Query) -> np.ndarray:
            state = np.ravel(query.inputs[0])
            if domain.actions is not None:
                return np.column_stack([state, query.inputs[-1][:, 0, 0]])
            action = query.weights[:, 0].argmax(1) + rng.uniform(-0.25, 0.25, len(state))
            return np.column_stack([state, action])

        name = "state, standardised" if domain.states.categories is None else "state, numbered"
        return {"logged": place(logged), "policy": place(visits), "axes": [name, "action"]}
    first, second = (
        _points(states, query._replace(inputs=query.inputs[: len(states.parts)]))
        for query in (logged, visits)
    )
    center = first.mean(0)
    axes = np.linalg.eigh((first - center).T @ (first - center))[1][:, :-3:-1]
    names = ["state, first principal axis", "second principal axis"]
    return {"logged": (first - center) @ axes, "policy": (second - center) @ axes, "axes": names}
