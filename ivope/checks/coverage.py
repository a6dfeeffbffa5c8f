"""Whether logged episodes hold the states and actions that a policy reaches."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from ivope.checks import log_next, support
from ivope.checks.drift import NEIGHBOURS, neighbour_distances
from ivope.checks.findings import MATERIAL, Findings
from ivope.checks.leaks import check_leak
from ivope.checks.regions import place_of
from ivope.checks.weights import Balance
from ivope.core.rows import Inputs, Query, Space, chunks, count, take
from ivope.core.tabular import Tabular
from ivope.inference.units import Units
from ivope.methods.parts.rollouts import one_head
from ivope.problems.bellman import Bellman
from ivope.problems.finite_horizon import without_input
from ivope.problems.traces import known_ratios

if TYPE_CHECKING:
    import pandas as pd

# Budgets of time: the three kinds of visits, held-out states, drawn points, and columns.
_STARTS, _LATER, _ANY = 500, 3000, 2000
_PROBES, _DRAWN, _WIDEST = 500, 1500, 256


def check_coverage(
    problem: Bellman, occupancy: np.ndarray, states: "Callable[[Query], pd.DataFrame]", seed: int
) -> tuple[Findings, dict[str, Any]]:
    """Checks the policy's actions wherever it goes, and gives points to draw.

    The policy is followed from its starts, and for one step from the logged rows in proportion to
    `occupancy`. That takes no model, and on its own logs it leads to logged states.
    """
    rng, logs, discrete = np.random.default_rng(seed), problem.episodes, problem.policy.discrete
    source = problem.finite_horizon.source if problem.finite_horizon else np.arange(len(problem))
    steps, each_once = np.unique(source, return_index=True)
    width = problem.x.heads if discrete else logs.actions.shape[1]
    rows = rng.permutation(each_once)[: support.affordable_rows(width, discrete)]
    fold = support.folds_of(problem.blocks, seed) if len(rows) > 1 else np.zeros(len(problem), int)
    visits, origin, mass = _visits(problem, occupancy, rng)
    logged, acted = take((problem.rows.instrument, problem.acted), rows)
    here, there = _choices(problem, acted, fold[rows]), _choices(problem, visits, fold[origin])
    taken = problem.logs.actions[rows] if discrete else logged.inputs[-1][:, 0]
    lacking = support.lacking_support(here, taken, there, mass, len(rows) / len(steps))

    names = [*logs.action_names(), *map(str, range(len(logs.action_names()), width))]
    if discrete:
        lacking |= np.bincount(logs.actions, minlength=width) == 0
    if problem.finite:
        cells = Tabular.of(_untimed(problem, take(problem.rows.instrument, each_once)))
        unseen = cells.unseen_heads(_untimed(problem, visits))
        lacking |= unseen & avoids_cells(cells)
    thin = (there.actions * lacking).sum(1) if discrete else lacking.max(1) * 1.0
    if discrete and not problem.finite:
        mass = _staying(mass, thin, float(occupancy.sum()))

    def places() -> list[dict[str, Any]]:
        if discrete:
            return log_next.where_to_log(
                states(visits), mass[:, None] * there.actions, lacking, names
            )
        amounts = problem.domain.actions.undo(there.actions)  # type: ignore[union-attr]
        return log_next.where_to_log_amounts(states(visits), mass, thin > 0, amounts)

    # All that follows a first step rests on it, and a discrete one has no neighbour to stand in.
    share = float(max(mass @ thin, discrete * thin[:_STARTS].mean()))
    size, what = max(abs(problem.level), problem.spread), "the policy's steps take an action"
    found = support.check_support("low_coverage", share, size, what, places)
    if not problem.own_starts:
        starts = take(visits, slice(_STARTS))
        if problem.finite:
            strange = unseen[:_STARTS].min(1)
        else:
            strange = _strange(problem, logged, here.fold, starts)
        others = take(acted, slice(_STARTS))
        found += _check_starts(
            strange,
            share,
            lambda: log_next.where_states_lack(states(starts), strange, states(others)),
        )
        thin[:_STARTS] += strange
    if found.supported and discrete:
        found += _check_propensities(problem, each_once, float(thin[-_ANY:].mean()))
    if discrete and logs.action_masks is not None:
        asked = take(problem.acted, each_once)
        masks, chances = logs.action_masks[steps], asked.weights[:, 0]
        found += support.check_masks(masks, chances, lambda some: states(take(asked, some)), names)
    if problem.policy.logged:
        facts = here.states, taken, problem.logs.rewards[rows], here.actions
        found += check_leak(problem.policy.name, *facts)
    shown = np.r_[:100, _STARTS : _STARTS + 600]
    picture = _plane(problem, take(logged, slice(_DRAWN)), one_head(take(visits, shown), rng))
    return found, picture | {"thin": thin[shown] > 0.5}


def avoids_cells(cells: Tabular) -> bool:
    """Whether a table's empty cells are the behaviour policy's doing, and not chance.

    The rows that are alone in their cell show how much of its chance lies on empty ones (Good and
    Turing). That is set against what a fair chance of each logged action would put there, which
    is halved, since cells with more rows than that leave few of them alone.
    """
    counts = cells.counts[:, cells.counts.any(0)]
    return bool(np.sum(counts == 1) < support.FAIR / 2 * counts.sum(1) @ (counts == 0).mean(1))


def _visits(
    problem: Bellman, occupancy: np.ndarray, rng: np.random.Generator
) -> tuple[Query, np.ndarray, np.ndarray]:
    """Some starts, some later steps, and some next states of any rows, which count for nothing.

    Also gives the row that each comes from, and its share of the policy's steps.
    """
    noisy, weights = problem.rows.noisy, problem.start_weights
    onward = occupancy * -noisy.weights.sum((1, 2), dtype=np.float64)
    starts = rng.choice(len(weights), _STARTS, p=weights / weights.sum())
    origin = np.searchsorted(problem.groups[: _first_copy(problem)], problem.start_groups[starts])
    first, total = take(problem.target, starts).draw(0), onward.sum()
    if total > 0:
        rows = rng.choice(len(onward), _LATER, p=onward / total)
        rows = np.append(rows, rng.choice(np.flatnonzero(noisy.weights.any((1, 2))), _ANY))
        later = take(noisy, rows).draw(0)
    else:
        rows, later = origin[again := np.arange(_LATER + _ANY) % _STARTS], take(first, again)
    visits = _joined(first, later)
    visits = visits._replace(weights=visits.weights / visits.weights.sum((1, 2), keepdims=True))
    mass = np.repeat([1 / _STARTS, total / _LATER, 0], [_STARTS, _LATER, _ANY]) / (1 + total)
    return visits, np.append(origin, rows).clip(max=len(problem) - 1), mass


def _joined(*queries: Query) -> Query:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *queries)


def _staying(mass: np.ndarray, thin: np.ndarray, steps: float) -> np.ndarray:
    """Moves the shares of the visits towards those of the logs, where that finds more `thin`.

    No episode that went on through a region without support resembles the policy's, so occupancy
    counts only the first step there. The logs show how long a stay lasts, which is `steps` at most.
    """
    entered, logged = mass @ thin, thin[-_ANY:].mean()
    if logged <= entered:
        return mass
    moved = np.clip(entered * (steps - 1) / (logged - entered), 0, 1)
    return (1 - moved) * mass + moved * (np.arange(len(mass)) >= len(mass) - _ANY) / _ANY


def _first_copy(problem: Bellman) -> int:
    return problem.finite_horizon.first_copy if problem.finite_horizon else len(problem)


def _untimed(problem: Bellman, query: Query) -> Query:
    """A logged step covers its state with any number of steps left."""
    horizon = problem.finite_horizon
    return without_input(query, horizon.place) if horizon else query


def _states(problem: Bellman, query: Query) -> tuple[Space, Inputs]:
    kept = slice(problem.finite_horizon and problem.finite_horizon.place)
    return Space(problem.domain.states.parts[kept]), problem.domain.state_of(query)[kept]


def _points(problem: Bellman, query: Query) -> np.ndarray:
    space, states = _states(problem, query)
    if space.columns <= _WIDEST:
        return space.matrix(states)
    # A random projection keeps distances about as they are.
    projection = np.random.default_rng(0).standard_normal((space.columns, 64), np.float32) / 8
    return np.vstack([space.matrix(some) @ projection for some in chunks(states, 256)])


def _choices(problem: Bellman, query: Query, fold: np.ndarray) -> support.Choices:
    space, states = _states(problem, query)
    named = len(states) == 1 and space.parts[0].kind == "category"
    actions = query.weights[:, 0] if problem.policy.discrete else query.inputs[-1][:, 0]
    return support.Choices(states if named else [_points(problem, query)], actions, fold)


def _strange(problem: Bellman, logged: Query, fold: np.ndarray, starts: Query) -> np.ndarray:
    """Flags the starts that are further from the logged states than any held-out one of those."""
    points, held = _points(problem, logged), fold == fold[0]
    if min(held.sum(), (~held).sum()) < NEIGHBOURS:
        return np.zeros(count(starts), bool)

    radius = neighbour_distances(points[held][:_PROBES], points[~held]).max()
    return neighbour_distances(_points(problem, starts), points) > radius + 1e-4


def _check_starts(
    strange: np.ndarray, share: float, places: Callable[[], list[dict[str, Any]]]
) -> Findings:
    found = Findings(measured={"thin_share": max(share, float(strange.mean()))})
    if strange.mean() > MATERIAL:
        found.log_next = places()
        where = " or ".join(place_of(each["where"]) for each in found.log_next)
        found.warn(
            "low_coverage",
            f"About {strange.mean():.0%} of the start states are unlike any logged state, so the "
            f"estimate rests on extrapolation. Log episodes that start {where}.",
        )
    return found


def _check_propensities(problem: Bellman, rows: np.ndarray, known: float) -> Findings:
    """The mean of π/μ is the chance of an action that was possible, whatever the logger read.

    A `known` share of the logged states lacks support, whether or not the policy goes there.
    """
    found = Findings()
    ratios = known_ratios(problem.policy, problem.logs, problem.rows.instrument, problem.acted)
    if ratios is None or known == 1:
        return found
    weights = problem.row_weights[rows]
    units = Units("steps", problem.blocks[rows], weights / weights.mean())
    balance = Balance.of(ratios[rows] / (1 - known), units)
    if balance.off_centre and balance.mean < 1:
        found.measured["thin_share"] = 1 - balance.mean
        found.warn(
            "low_coverage",
            f"By the logged propensities, about {1 - balance.mean:.0%} of the policy's steps take "
            "an action that the behaviour policy had next to no chance of taking, for a reason "
            "that the observation doesn't show. Add what it read, or the action masks. If it "
            "could take any action, the propensities are wrong.",
        )
    return found


def _plane(problem: Bellman, logged: Query, visits: Query) -> dict[str, Any]:
    """Lays both samples out in two dimensions."""
    domain, rng = problem.domain, np.random.default_rng(0)
    if domain.states.categories is not None or _states(problem, logged)[0].columns == 1:

        def place(query: Query) -> np.ndarray:
            state = np.ravel(query.inputs[0])
            if domain.actions is not None:
                return np.column_stack([state, query.inputs[-1][:, 0, 0]])
            action = query.weights[:, 0].argmax(1) + rng.uniform(-0.25, 0.25, len(state))
            return np.column_stack([state, action])

        name = "state, standardised" if domain.states.categories is None else "state, numbered"
        return {"logged": place(logged), "policy": place(visits), "axes": [name, "action"]}
    first, second = _points(problem, logged), _points(problem, visits)
    center = first.mean(0)
    axes = np.linalg.eigh((first - center).T @ (first - center))[1][:, :-3:-1]
    names = ["state, first principal axis", "second principal axis"]
    return {"logged": (first - center) @ axes, "policy": (second - center) @ axes, "axes": names}
