"""Cross-fitted Q functions, whose residuals make a weighted estimate doubly robust."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ivope.core.features import Function
from ivope.core.rows import Query, chunks, take
from ivope.data import trees
from ivope.data.logs.logs import Logs
from ivope.inference.importance import Residuals
from ivope.methods.lstd import LSTD
from ivope.methods.parts.kernels import STAGE1_RIDGE
from ivope.nuisance import assign_folds, fit_outcome
from ivope.problems.bellman import NEXT_DRAWS, Bellman
from ivope.problems.horizon import on_logs

Q = Callable[[Query, np.ndarray], np.ndarray]  # From a query and each row's step, in user's units.

_FOLDS = 3  # Each costs a fit of Q.
_SHORT = 16  # Past so many steps, a regression for each costs more than LSTD on them all.
_FEATURES = 600  # A budget of time.
_FEWEST_FOR_A_LEARNER = 20  # Many of scikit-learn's refuse fewer rows.


def _queries(problem: Bellman, logs: Logs, rng: np.random.Generator) -> tuple[Query, Query]:
    """Those for Q(s, a) and for Q(s, π) at each row."""
    domain = problem.domain
    own = domain.logged(logs.observations, logs.actions)
    states, ones = domain.state_of(own), np.ones(len(logs))
    return own, domain.under(problem.policy, logs.observations, states, ones, NEXT_DRAWS, rng)


class CrossFittedQ:
    """A Q for each fold of the episodes that a problem has from their start.

    Short episodes that all end are fitted backwards, with a regression for each step. That is the
    model of a bandit, if there is one step. Others are fitted by LSTD. A user's learner is always
    fitted backwards, and LSTD then gives what follows a time limit.
    """

    def __init__(
        self, problem: Bellman, logs: Logs, groups: np.ndarray, seed: int, learner: Any
    ) -> None:
        """`groups` holds the problem's group for each episode of `logs`."""
        self._problem, self._logs, self._groups = problem, logs, groups
        self._seed, self._learner = seed, learner

    def _folds(self, logs: Logs) -> np.ndarray:
        return assign_folds(logs.episode, _FOLDS, self._seed)

    @functools.cached_property
    def _solved(self) -> list[Q]:
        problem, logs, fold = self._problem, self._logs, self._folds(self._logs)
        held = (self._groups[logs.episode[fold == k]] for k in range(_FOLDS))
        return [
            _InUnits(_lstd(problem, x, self._seed), problem.level, problem.spread) for x in held
        ]

    @functools.cached_property
    def _qs(self) -> list[Q]:
        logs, rng = self._logs, np.random.default_rng(self._seed)
        if self._learner is None and (logs.steps().max() >= _SHORT or logs.timeouts.any()):
            return self._solved
        queries, fold = _queries(self._problem, logs, rng), self._folds(logs)
        facts = logs.steps(), self.completed(logs), self._problem.discount, self._learner
        return [_backwards(*facts, *queries, fold != k, rng) for k in range(_FOLDS)]

    def completed(self, logs: Logs) -> np.ndarray:
        """The rewards, plus γ Q(s′, π) at each row where a time limit cut its episode."""
        problem, cut, tails = self._problem, np.flatnonzero(logs.timeouts), np.zeros(len(logs))
        if len(cut):
            after, rng = trees.take(logs.next_observations, cut), np.random.default_rng(self._seed)
            states, ones = problem.domain.states(after), np.ones(len(cut))
            query = problem.domain.under(problem.policy, after, states, ones, NEXT_DRAWS, rng)
            tails[cut] = _by_fold(self._solved, self._folds(logs)[cut], query, ones)
        return logs.rewards + problem.discount * tails

    def residuals(self, logs: Logs) -> Residuals:
        """Each start's value and each row's residual, by the Q that was fitted without it."""
        steps, fold = logs.steps(), self._folds(logs)
        queries = _queries(self._problem, logs, np.random.default_rng(self._seed))
        own, acted = (_by_fold(self._qs, fold, query, steps) for query in queries)
        following = self._problem.discount * np.append(np.where(steps[1:] > 0, acted[1:], 0), 0)
        return Residuals(acted[steps == 0], self.completed(logs) + following - own)


def _lstd(problem: Bellman, held: np.ndarray, seed: int) -> Function:
    size = max(8, min(_FEATURES, len(problem) // 10) // problem.x.heads)
    given = {} if problem.finite else {"size": size, "bandwidth": 1.0}
    kept = ~np.isin(np.arange(problem.episodes.num_episodes), held)
    problem = replace(problem, weighted=False)
    if problem.finite and problem.finite_horizon:
        training = on_logs(problem, problem.as_logged.only(kept), np.random.default_rng(seed))
    else:
        training = problem.only(np.flatnonzero(kept[problem.groups]))
    return LSTD(stage1_ridge=STAGE1_RIDGE).changed(**given).solve(training, seed).function


@dataclass(frozen=True)
class _InUnits:
    function: Function
    level: float
    spread: float

    def __call__(self, query: Query, steps: np.ndarray) -> np.ndarray:
        return self.level + self.spread * self.function(query)


@dataclass(frozen=True)
class _ByStep:
    models: dict[int, Callable[[Any, np.ndarray], np.ndarray]]

    def __call__(self, query: Query, steps: np.ndarray) -> np.ndarray:
        values = np.zeros(len(steps))
        for step, model in self.models.items():
            for rows in chunks(np.flatnonzero(steps == step)):
                some = take(query, rows)
                values[rows] = some.total(model(some.points(), np.arange(len(rows) * some.draws)))
        return values


def _backwards(
    steps: np.ndarray,
    rewards: np.ndarray,
    discount: float,
    learner: Any,
    own: Query,
    acted: Query,
    used: np.ndarray,
    rng: np.random.Generator,
) -> Q:
    models, targets = {}, rewards.astype(np.float64)
    facts = own.points(), own.weights[:, 0].argmax(1), own.weights.shape[2], targets
    for step in np.unique(steps[used])[::-1]:
        now = rng.permutation(np.flatnonzero(used & (steps == step)))
        given = learner if len(now) >= _FEWEST_FOR_A_LEARNER else None
        models[step] = fit_outcome(*facts, now, rng, learner=given)
        if step:
            values = _ByStep({step: models[step]})(take(acted, now), steps[now])
            targets[now - 1] += discount * values
    return _ByStep(models)


def _by_fold(qs: Sequence[Q], fold: np.ndarray, query: Query, steps: np.ndarray) -> np.ndarray:
    values = np.zeros(len(fold))
    for k in np.unique(fold):
        values[fold == k] = qs[k](take(query, fold == k), steps[fold == k])
    return values
