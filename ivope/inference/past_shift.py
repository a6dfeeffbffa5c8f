"""How far a value moves once the past is used.

Where the observation is the whole state, Q has nothing to gain from the past. So the Bellman
equation is solved twice for what a fitted Q leaves of the rewards: on features of the present, and
with features of the past beside them. The two solves then differ by noise alone.
"""

import functools
from dataclasses import dataclass

import numpy as np

from ivope.core.features import Function
from ivope.core.moments import Moments
from ivope.core.rows import Query, Rows, Space, count, subsample, take
from ivope.core.solve import TwoStage
from ivope.inference.answer import Answer
from ivope.inference.leftovers import Regression, few_columns, smooth_basis
from ivope.problems.bellman import Bellman
from ivope.problems.past import Past
from ivope.problems.problem import FEW_GROUPS

_ROWS = 40_000
_NUMBERS = 20_000_000
_FEWEST_PAIRS = 200
_STARTS = 1000
_DECAYS = (0.0, 0.7)
_HEADS = 3  # With more actions, these many combinations of them have features of their own.
_RUN = 200


@dataclass(frozen=True, eq=False)
class PastShift:
    """A sample of the rows, with what came before each. It doesn't depend on the policy.

    Attributes:
        index: The problem's rows.
        units: Their independent units.
        before: Features of the steps before each.
        after: The same one step later.
    """

    index: np.ndarray
    units: np.ndarray
    before: np.ndarray
    after: np.ndarray

    @classmethod
    def of(cls, problem: Bellman) -> "PastShift | None":
        """None if too few steps follow one another."""
        countdown, rng = problem.countdown, np.random.default_rng(0)
        logs, rows = (countdown.logs, countdown.rows) if countdown else (problem.logs, problem.rows)
        limit = int(np.clip(_NUMBERS // problem.x.columns, 2000, _ROWS))
        rank = rng.permutation(logs.num_episodes)[logs.episode]
        kept = np.sort(np.argsort(rank, kind="stable")[:limit])
        past = Past(logs.steps()[kept], np.ones(len(kept), bool))
        if np.count_nonzero(past.age) < _FEWEST_PAIRS:
            return None
        states = Space(
            problem.x.parts[: countdown.place] if countdown else problem.domain.states.parts
        )
        signs = _signs(states, take(rows, kept), logs.actions[kept], logs.rewards[kept])
        before = [past.fading(signs, decay) for decay in _DECAYS]
        after = [d * x + (1 - d) * signs for d, x in zip(_DECAYS, before, strict=True)]
        source = countdown.source if countdown else np.arange(len(logs))
        index = subsample(np.flatnonzero(np.isin(source, kept)), 2 * limit, rng)
        place, episodes = np.searchsorted(kept, source[index]), logs.episode[kept]
        many = len(np.unique(episodes)) >= 2 * FEW_GROUPS
        units = np.unique(episodes[place] if many else place // _RUN, return_inverse=True)[1]
        later = (past.age > 0)[place, None]
        return cls(
            index,
            units,
            np.hstack([later, *(x[place] for x in before)], dtype="f4"),
            np.hstack([later | True, *(x[place] for x in after)], dtype="f4"),
        )

    def of_value(self, problem: Bellman, q: Function) -> Answer[float]:
        """The second solve's value less the first's, in the user's units."""
        rows, rng = take(problem.rows, self.index), np.random.default_rng(0)
        starts = take(problem.target, subsample(np.arange(count(problem.target)), _STARTS, rng))
        queries = [rows.instrument, rows.noisy.draw(0), starts.draw(0)]
        points = np.vstack([problem.x.matrix(query.points()) for query in queries])
        present = np.split(
            smooth_basis(few_columns(points, 48)), [len(self.index), 2 * len(self.index)]
        )
        pasts = [self.before, self.after, np.zeros((count(starts), self.before.shape[1]), "f4")]
        # Q is a feature too, so that the solves can at least rescale it.
        spread = functools.partial(_by_action, _mixtures(problem.x.heads))
        known, noisy, target = (
            np.hstack([q(query)[:, None], spread(query, own), spread(query, past)], dtype="f4")
            for query, own, past in zip(queries, present, pasts, strict=True)
        )
        design, left, n = known + noisy, rows.residual(q), len(known)
        sums = [(known.T @ x).astype(float) for x in (known, design, left.astype("f4"))]
        solves = []
        for size in (known.shape[1], known.shape[1] - spread(starts, pasts[2]).shape[1]):
            moments = Moments(n, sums[0][None, :size, :size], sums[1][:size, :size], sums[2][:size])
            solved = TwoStage(moments, 1e-4).solve(1 / (n * problem.horizon**2))
            wanted = target[:, :size].mean(0, dtype=float)
            weights = known[:, :size] @ solved.dual(wanted).astype("f4")
            residuals = left - design[:, :size] @ solved.theta.astype("f4")
            terms = problem.spread * np.bincount(self.units, weights * residuals) / n
            solves.append(Answer(problem.spread * float(wanted @ solved.theta), {"units": terms}))
        return solves[0] - solves[1]

    def logger_remembers(self, problem: Bellman) -> bool:
        """Whether the past predicts the logged action, beyond the observation."""
        logged, states = take(problem.rows.instrument, self.index), problem.domain.states.parts
        seen = Space(states).matrix(problem.domain.state_of(logged))
        regression = Regression(smooth_basis(few_columns(seen, 48)), np.zeros(len(seen), int))
        done = logged.weights[:, 0] if problem.policy.discrete else logged.inputs[-1][:, 0]
        past, done = regression.left_of(self.before), regression.left_of(few_columns(done))
        correlations = past.T @ done / np.sqrt(np.outer((past**2).sum(0), (done**2).sum(0)) + 1e-9)
        return bool(np.abs(correlations).max(initial=0) > max(0.03, 5 / np.sqrt(len(seen))))


def _signs(states: Space, rows: Rows, actions: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    """What each step shows: how the observation changed, the action, and the reward."""
    now, after = (
        states.matrix(tuple(x[:, 0] for x in query.inputs[: len(states.parts)]))
        for query in (rows.instrument, rows.noisy)
    )
    change = (after - now) * np.any(rows.noisy.weights, axis=2)[:, :1]
    done = actions[:, None] == np.arange(1, actions.max() + 1) if actions.ndim == 1 else actions
    return np.hstack([few_columns(change, 8), few_columns(done, 6), few_columns(rewards[:, None])])


def _mixtures(heads: int) -> np.ndarray:
    """The actions themselves if they are few, and else their sum and random combinations."""
    if heads <= _HEADS:
        return np.eye(heads, dtype="f4")
    drawn = np.random.default_rng(0).standard_normal((heads, _HEADS - 1))
    return np.column_stack([np.ones(heads), drawn]).astype("f4")


def _by_action(mixtures: np.ndarray, query: Query, features: np.ndarray) -> np.ndarray:
    weights = query.weights[:, 0]
    blocks = (weights @ mixtures)[:, :, None] * features[:, None]
    return np.hstack([weights[:, len(mixtures.T) :], blocks.reshape(len(weights), -1)])
