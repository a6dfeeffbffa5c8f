"""Cross-fitted Q functions, whose residuals make a weighted estimate doubly robust."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ivope.core.features import Function, Linear
from ivope.core.rows import Query, chunks, take
from ivope.data import trees
from ivope.data.logs.logs import Logs
from ivope.inference.importance import Residuals
from ivope.methods.lstd import LSTD
from ivope.methods.parts.induction import induct
from ivope.methods.parts.kernels import STAGE1_RIDGE
from ivope.nuisance import Model, fit_outcome
from ivope.problems.bellman import NEXT_DRAWS, Bellman

Q = Callable[[Query, np.ndarray], np.ndarray]  # From a query and each row's step, in user's units.

_FOLDS = 3
_SHORT = 16
_FEATURES = 600


def folds_of(logs: Logs, seed: int) -> np.ndarray:
    """Each row's fold, which is its episode's."""
    return (np.random.default_rng(seed).permutation(logs.num_episodes) % _FOLDS)[logs.episode]


def _queries(problem: Bellman, logs: Logs, rng: np.random.Generator) -> tuple[Query, Query]:
    """Those for Q(s, a) and for Q(s, π) at each row."""
    domain = problem.domain
    own = domain.logged(logs.observations, logs.actions)
    states, ones = domain.state_of(own), np.ones(len(logs))
    return own, domain.under(problem.policy, logs.observations, states, ones, NEXT_DRAWS, rng)


def fit_folds(problem: Bellman, logs: Logs, groups: np.ndarray, seed: int) -> list[Q]:
    """A Q for each fold of some of a problem's episodes, which are in these of its groups.

    Short episodes that all end are fitted backwards, with a regression for each step. That is the
    model of a bandit, if there is one step. Others are fitted by LSTD.
    """
    fold, rng = folds_of(logs, seed), np.random.default_rng(seed)
    if logs.steps().max() < _SHORT and not logs.timeouts.any():
        queries = _queries(problem, logs, rng)
        outside = (np.flatnonzero(fold != k) for k in range(_FOLDS))
        return [_backwards(logs, problem.discount, *queries, rows, rng) for rows in outside]
    held = (groups[logs.episode[fold == k]] for k in range(_FOLDS))
    return [_Solved(_lstd(problem, each, seed), problem.level, problem.spread) for each in held]


def _lstd(problem: Bellman, held: np.ndarray, seed: int) -> Function:
    if problem.finite and (countdown := problem.countdown):
        found = induct(problem, countdown, np.flatnonzero(~np.isin(countdown.logs.episode, held)))
        return Linear(found.cells, found.q)
    size = max(8, min(_FEATURES, len(problem) // 10) // problem.x.heads)
    given = {} if problem.finite else {"size": size, "bandwidth": 1.0}
    training = problem.only(np.flatnonzero(~np.isin(problem.groups, held)))
    return LSTD(stage1_ridge=STAGE1_RIDGE).changed(**given).solve(training, seed).function


@dataclass(frozen=True)
class _Solved:
    function: Function
    level: float
    spread: float

    def __call__(self, query: Query, steps: np.ndarray) -> np.ndarray:
        return self.level + self.spread * self.function(query)


@dataclass(frozen=True)
class _ByStep:
    models: dict[int, Model]

    def __call__(self, query: Query, steps: np.ndarray) -> np.ndarray:
        values = np.zeros(len(steps))
        for step, model in self.models.items():
            for rows in chunks(np.flatnonzero(steps == step)):
                some = take(query, rows)
                values[rows] = some.total(model(some.points(), np.arange(len(rows) * some.draws)))
        return values


def _backwards(
    logs: Logs,
    discount: float,
    own: Query,
    acted: Query,
    rows: np.ndarray,
    rng: np.random.Generator,
) -> Q:
    models = {}
    steps, targets = logs.steps(), logs.rewards.astype(np.float64)
    columns, actions = own.points(), own.weights[:, 0].argmax(1)
    for step in np.unique(steps[rows])[::-1]:
        now = rng.permutation(rows[steps[rows] == step])
        models[step] = fit_outcome(columns, actions, own.weights.shape[2], targets, now, rng)
        if step:
            values = _ByStep({step: models[step]})(take(acted, now), steps[now])
            targets[now - 1] += discount * values
    return _ByStep(models)


def _by_fold(qs: Sequence[Q], fold: np.ndarray, query: Query, steps: np.ndarray) -> np.ndarray:
    values = np.zeros(len(fold))
    for k in np.unique(fold):
        values[fold == k] = qs[k](take(query, fold == k), steps[fold == k])
    return values


def tails(problem: Bellman, qs: Sequence[Q], logs: Logs, seed: int) -> np.ndarray:
    """γ Q(s′, π) at each row where a time limit cut its episode, and 0 at the others."""
    cut, found = np.flatnonzero(logs.timeouts), np.zeros(len(logs))
    if len(cut):
        after, rng = trees.take(logs.next_observations, cut), np.random.default_rng(seed)
        states, ones = problem.domain.states(after), np.ones(len(cut))
        query = problem.domain.under(problem.policy, after, states, ones, NEXT_DRAWS, rng)
        found[cut] = _by_fold(qs, folds_of(logs, seed)[cut], query, logs.steps()[cut] + 1)
    return problem.discount * found


def residuals(problem: Bellman, qs: Sequence[Q], logs: Logs, seed: int) -> Residuals:
    """Each start's value and each row's residual, by the Q that was fitted without it."""
    steps, fold = logs.steps(), folds_of(logs, seed)
    queries = _queries(problem, logs, np.random.default_rng(seed))
    own, acted = (_by_fold(qs, fold, query, steps) for query in queries)
    following = np.append(np.where(steps[1:] > 0, acted[1:], 0), 0)
    later = problem.discount * following + tails(problem, qs, logs, seed)
    return Residuals(acted[steps == 0], logs.rewards + later - own)
