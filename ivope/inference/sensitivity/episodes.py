"""Bounds on a policy's value by the robust Bellman equation (Bruns-Smith and Zhou, 2023).

The confounder is drawn afresh at each step, so the bound of a table applies to r + γ V(s′) at every
one. A fitted Q already gives the value at Λ = 1. Only the distance U from it to the robust Q is
solved for, on cells of like states. Where states repeat often, each is a cell of its own, and the
solution is exact whatever the Q.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ivope.core.features import Function
from ivope.core.rows import Query, count, take
from ivope.core.tabular import Tabular
from ivope.inference.answer import Answer
from ivope.inference.sensitivity.shifts import SIDES, Shift, level_of
from ivope.inference.sensitivity.tables import weighted_quantiles
from ivope.nuisance.residuals import few_columns
from ivope.problems.bellman import Bellman
from ivope.problems.dynamics import flatten
from ivope.problems.finite_horizon import TimedDynamics, with_input

POINTS = 9  # Budgets of time: the values of Λ,
_ROWS, _CELLS = 40_000, 1024  # the steps, and the pairs of a cell and an action.
_CELL_ROWS = 50  # For each action. A quantile of fewer would flatter its own loss.
# The worst case is found anew at each of the last steps, and then whenever their number has grown
# so much. Far from the end it hardly changes.
_EVERY_STEP, _GROWTH = 8, 1.5
_LEFT = 1e-3  # A sum without a horizon stops where this share of its weight is left.
_POOLING = 0.1  # The likely error of a shift on cells that pool states, as a share. Empirical.


class _Span(NamedTuple):
    """Steps of the backward induction that share their worst case.

    Attributes:
        moves: From each cell to the next ones, discounted.
        terms: What each row adds to its cell's U, at the first of them.
    """

    steps: int
    moves: sparse.csr_array
    terms: np.ndarray


class RobustBellman:
    """A problem's logged steps on cells of states, with the residuals of a fitted Q."""

    def __init__(self, problem: Bellman, q: Function, seed: int) -> None:
        self.problem, timed, logs = problem, problem.finite_horizon, problem.episodes
        kept = np.random.default_rng(seed).random(logs.num_episodes) < _ROWS / len(logs)
        few = kept.sum() < 100 and len(logs) > _ROWS  # Long episodes give some of their rows.
        chosen = (
            np.random.default_rng(seed).random(len(logs)) < _ROWS / len(logs)
            if few
            else kept[logs.episode]
        )
        self.index = index = np.flatnonzero(chosen)
        rows = take((timed or problem).rows, index)
        self.linked = ~timed.unlinked[index] if timed else np.ones(len(index), bool)
        self.weights = (
            logs.weights[index]
            if problem.weighted and logs.weights is not None
            else np.ones(len(index))
        )
        faded = math.log(_LEFT) / math.log(np.clip(problem.discount, 1e-9, 1 - 1e-12))
        self.steps = timed.clock.horizon if timed else math.ceil(min(faded, 10 * problem.horizon))
        self.knots = [1]
        while self.knots[-1] < self.steps:
            last = self.knots[-1]
            self.knots.append(
                min(last + 1 if last < _EVERY_STEP else round(last * _GROWTH), self.steps)
            )

        def value(query: Query, left: int) -> np.ndarray:
            if timed:
                query = with_input(query, timed.place, timed.clock(np.full(count(query), left)))
            return np.asarray(
                (left > 0 or not timed)
                * (problem.spread * q(query) + problem.level * query.weights.sum((1, 2)))
            )

        def residuals(left: int) -> np.ndarray:
            return np.asarray(
                logs.rewards[index] - value(rows.noisy, left - 1) - value(rows.instrument, left)
            )

        # At the first step of the induction nothing follows, which a horizon's Q knows.
        stationary = None if timed else residuals(1)
        self.residuals = [
            residuals(left) if stationary is None else stationary for left in self.knots
        ]
        dynamics = problem.randomness
        target = (
            dynamics.untimed(problem.target)
            if isinstance(dynamics, TimedDynamics)
            else problem.target
        )
        queries = rows.instrument, rows.noisy, target
        states = self._states(queries, lambda query: value(query, self.steps), seed)
        own, following, starts = (
            Query((x[:, None],), each.weights) for x, each in zip(states, queries, strict=True)
        )
        cells = Tabular.of(own)
        self.cell = (cells.design(own) @ np.arange(cells.size)).round().astype(np.int64)
        self.following, self.starts = -cells.design(following), cells.design(starts)
        self.state = np.nonzero(cells.counts)[0]
        mass = np.bincount(self.cell, self.weights)
        self.chance = mass / np.bincount(self.state, mass)[self.state]
        self.bounds = np.append(0, np.bincount(self.cell).cumsum())

    def _states(
        self, queries: tuple[Query, ...], value: Callable[[Query], np.ndarray], seed: int
    ) -> list[np.ndarray]:
        """Each query's leaves in a tree of the logged action, Q, and the size of its residual."""
        from sklearn import tree  # It is slow to import.

        heads = queries[0].weights.shape[2]
        encoded = [flatten(tuple(x[:, 0] for x in each.inputs)) for each in queries]
        even = (each._replace(weights=np.full_like(each.weights, 1 / heads)) for each in queries)
        levels = [value(each) for each in even]
        every = np.column_stack([few_columns(np.vstack(encoded)), np.concatenate(levels)]).astype(
            np.float32
        )
        x = np.split(every, np.cumsum([len(each) for each in encoded])[:-1])
        y = np.column_stack([levels[0], abs(self.residuals[-1]), queries[0].weights[:, 0]])
        fitted = tree.DecisionTreeRegressor(
            min_samples_leaf=_CELL_ROWS * heads,
            max_leaf_nodes=max(_CELLS // heads, 2),
            random_state=seed % 2**32,
        ).fit(x[0], (y - y.mean(0)) / y.std(0).clip(1e-9))
        leaves = [fitted.apply(each).astype(np.int32) for each in x]
        distinct = len(np.unique(encoded[0], axis=0)) if self.problem.finite else np.inf
        self.pooled = len(np.unique(leaves[0])) < distinct
        return leaves

    def _tilts(
        self, outcomes: np.ndarray, weights: np.ndarray, strength: float, side: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The worst likelihood ratios for those who acted otherwise, and each cell's quantile."""
        if strength == 1:
            return np.ones(len(outcomes)), np.zeros(len(self.chance))
        order = np.argsort(self.cell + 0.9 * (outcomes - outcomes.min()) / (np.ptp(outcomes) or 1))
        level = np.array([level_of(strength, side)])
        place = weighted_quantiles(weights[order], self.bounds, level)[0]
        above = np.empty(len(order), bool)
        above[order] = np.arange(len(order)) > place[self.cell[order]]
        tilts, edge = np.where(above == (side > 0), strength, 1 / strength), order[place]
        # The row at the quantile takes whatever makes the ratios average 1.
        tilts[edge] += np.bincount(self.cell, weights * (1 - tilts)) / weights[edge].clip(1e-300)
        return tilts, outcomes[edge]

    def _solve(
        self, strength: float, side: int
    ) -> tuple[np.ndarray, list[_Span], list[np.ndarray]]:
        """U in each cell with all steps left, the spans that led there, and their mean excess."""
        u, spans, excesses = np.zeros(len(self.chance)), [], []
        cell, rows, doubted = self.cell, np.arange(len(self.cell)), 1 - self.chance
        for left, before, residuals in zip(
            self.knots, [0, *self.knots], self.residuals, strict=False
        ):
            weights = self.weights * (self.linked | (left == 1))
            shares = weights / np.bincount(cell, weights).clip(1e-300)[cell]
            outcomes = residuals + self.following @ u
            tilts, quantiles = self._tilts(outcomes, weights, strength, side)
            excess = (tilts - 1) * (outcomes - quantiles[cell])
            bound = outcomes + doubted[cell] * excess
            worst = sparse.csr_array((shares * (1 + doubted[cell] * (tilts - 1)), (cell, rows)))
            earned, moves = worst @ residuals, worst @ self.following
            spans.append(
                _Span(
                    left - before, moves, shares * (bound - np.bincount(cell, shares * bound)[cell])
                )
            )
            excesses.append(np.bincount(cell, shares * excess))
            for _ in range(left - before):
                u = earned + moves @ u
        return u, spans, excesses

    def _answer(self, strength: float, side: int) -> Answer[float]:
        """The mean of U over the starts, with what each episode adds to its error."""
        problem, (u, spans, excesses) = self.problem, self._solve(strength, side)
        shares = problem.start_weights / len(problem.start_weights)
        visits, terms, doubt = shares @ self.starts, np.zeros(len(self.cell)), np.zeros(len(u))
        for span, excess in zip(spans[::-1], excesses[::-1], strict=True):
            seen = np.zeros(len(u))
            for _ in range(span.steps):
                seen, visits = seen + visits, visits @ span.moves
            terms += seen[self.cell] * span.terms
            doubt += seen * excess
        # The propensities are estimates too.
        usual, mass = (
            np.bincount(self.state, doubt * self.chance),
            np.bincount(self.state[self.cell], self.weights),
        )
        terms -= self.weights * ((doubt - usual[self.state]) / mass[self.state])[self.cell]
        by_start, logs = self.starts @ u, problem.episodes
        value = float(shares @ by_start)
        if problem.blocks is not problem.groups:
            return Answer(value, {"steps": terms})
        scores = np.bincount(logs.episode[self.index], terms, logs.num_episodes)
        logged = problem.start_groups >= 0
        scores += np.bincount(
            problem.start_groups[logged], (shares * (by_start - value))[logged], len(scores)
        )
        return Answer(
            value,
            {problem.sample: scores / np.sqrt(1 if problem.copies is None else problem.copies)},
        )

    def shift(self, strength: float, grid: np.ndarray) -> Shift:
        """From the value at Λ = 1 to its bounds."""
        plain, starts = self._answer(1.0, 1), self.problem.start_weights @ self.starts
        low, high = (self._answer(strength, side) - plain for side in SIDES)
        low, high = (
            x.with_bias({"pooled states": _POOLING * x.value * self.pooled}) for x in (low, high)
        )

        def at(each: float, side: int) -> float:
            if each in (1, strength):
                return (low if side < 0 else high).value * (each > 1)
            return (
                float(starts @ self._solve(each, side)[0]) / len(self.problem.start_weights)
                - plain.value
            )

        return Shift((low, high), np.array([[at(each, side) for each in grid] for side in SIDES]))
