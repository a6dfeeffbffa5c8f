"""How far a value moves once the past is used.

Where the observation is the whole state, Q has nothing to gain from the past. So the Bellman
equation is solved twice for what a fitted Q leaves of the rewards: on features of the present, and
with features of the past beside them. The two solves then differ by noise alone.

A behaviour policy that saw the hidden state can bias a value which the past barely moves, since its
actions tell that state better than the past does. But then whatever the past predicts of the
residuals differs between the actions, and the implied weights turn that difference into a value.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ivope.core.features import Function
from ivope.core.moments import Moments
from ivope.core.rows import Query, Rows, Space, count, subsample, take
from ivope.core.solve import TwoStage, ridge
from ivope.inference.answer import Answer
from ivope.nuisance.residuals import Residualiser, common_heads, few_columns, smooth_basis
from ivope.problems.bellman import Bellman
from ivope.problems.past import Past
from ivope.problems.problem import FEW_GROUPS

_ROWS = 30_000  # A budget of time.
_NUMBERS = 20_000_000  # A budget of memory: rows times columns.
_FEWEST_PAIRS = 200  # Empirical.
_STARTS = 1000  # A budget of time.
_DECAYS = (0.0, 0.7)  # Empirical: the last step, and a mean of about three.
_HEADS = 3  # A budget of time. With more actions, so many mixtures of them have features.
_RUN = 200  # Empirical: the rows of a unit, where episodes are few.


class Shifts(NamedTuple):
    """What the past does to one value, in the user's units.

    Attributes:
        value: The second solve's value less the first's.
        confounding: How it would move, were the actions independent of what the past tells.
        share: That of the residuals' variance which the past explains, less what chance would.
    """

    value: Answer[float]
    confounding: Answer[float]
    share: float


@dataclass(frozen=True, eq=False)
class PastShift:
    """A sample of the rows, with what came before each. It doesn't depend on the policy.

    Attributes:
        index: The problem's rows.
        units: Their independent units.
        before: Features of the steps before each.
        after: The same one step later.
        beyond_state: What the observation leaves of `before`.
        beyond_action: What the observation and the action leave of it.
        steps: How many logged steps they are. With a horizon, each is in several rows.
    """

    index: np.ndarray
    units: np.ndarray
    before: np.ndarray
    after: np.ndarray
    beyond_state: np.ndarray
    beyond_action: np.ndarray
    steps: int

    @classmethod
    def of(cls, problem: Bellman) -> "PastShift | None":
        """None if too few steps follow one another."""
        finite_horizon, rng = problem.finite_horizon, np.random.default_rng(0)
        logs, rows = (
            (finite_horizon.logs, finite_horizon.rows)
            if finite_horizon
            else (problem.logs, problem.rows)
        )
        limit = int(np.clip(_NUMBERS // problem.x.columns, 2000, _ROWS))
        rank = rng.permutation(logs.num_episodes)[logs.episode]
        kept = np.sort(np.argsort(rank, kind="stable")[:limit])
        past = Past(logs.steps()[kept], np.ones(len(kept), bool))
        if np.count_nonzero(past.age) < _FEWEST_PAIRS:
            return None
        parts = problem.domain.states.parts
        seen = Space(parts[: finite_horizon.place] if finite_horizon else parts)
        signs = _signs(seen, take(rows, kept), logs.actions[kept], logs.rewards[kept])
        before = [past.fading(signs, decay) for decay in _DECAYS]
        after = [d * x + (1 - d) * signs for d, x in zip(_DECAYS, before, strict=True)]
        source = finite_horizon.source if finite_horizon else np.arange(len(logs))
        index = subsample(np.flatnonzero(np.isin(source, kept)), 2 * limit, rng)
        place, episodes = np.searchsorted(kept, source[index]), logs.episode[kept]
        many = len(np.unique(episodes)) >= 2 * FEW_GROUPS
        units = np.unique(episodes[place] if many else place // _RUN, return_inverse=True)[1]
        earlier = np.column_stack([past.age > 0, *before]).astype(np.float32)[place]
        later = np.column_stack([np.ones(len(kept)), *after]).astype(np.float32)[place]

        logged = take(problem.rows.instrument, index)
        heads = common_heads(logged.weights[:, 0].argmax(1))
        states = both = _basis(Space(parts).matrix(problem.domain.state_of(logged)))
        if not problem.policy.discrete:
            both = np.hstack([states, _basis(problem.x.matrix(logged.points()))])
        left = Residualiser(states, 0 * heads)(earlier), Residualiser(both, heads)(earlier)
        return cls(index, units, earlier, later, left[0], left[1], len(np.unique(place)))

    def of_value(self, problem: Bellman, q: Function) -> Shifts:
        """Measures both for a policy's fitted Q."""
        rows, n = take(problem.rows, self.index), len(self.index)
        some = subsample(np.arange(count(problem.target)), _STARTS, np.random.default_rng(0))
        queries = [rows.instrument, rows.noisy.draw(0), take(problem.target, some).draw(0)]
        points = np.vstack([problem.x.matrix(query.points()) for query in queries])
        present = np.split(_basis(points), [n, 2 * n])
        pasts = [self.before, self.after, np.zeros((len(some), self.before.shape[1]), np.float32)]
        values = [q(query) for query in queries]
        # Q is a feature too, so that the solves can at least rescale it.
        known, noisy, target = (
            np.hstack(
                [value[:, None], _by_action(query, own), _by_action(query, past)], dtype=float
            )
            for value, query, own, past in zip(values, queries, present, pasts, strict=True)
        )
        design, left = known + noisy, rows.outcome - values[0] - values[1]
        # Features can be collinear, and sums in float32 could round by more than the ridge.
        sums = [known.T @ x for x in (known, design, left)]
        solves = []
        for size in (known.shape[1], known.shape[1] - _by_action(queries[2], pasts[2]).shape[1]):
            moments = Moments(n, sums[0][None, :size, :size], sums[1][:size, :size], sums[2][:size])
            solved = TwoStage(moments, 1e-4).solve(1 / (n * problem.horizon**2))
            wanted = target[:, :size].mean(0)
            weights = known[:, :size] @ solved.dual(wanted)
            residuals = left - design[:, :size] @ solved.theta
            solves.append(self._answer(problem, wanted @ solved.theta, weights * residuals))

        past, gram = self.beyond_action, self.beyond_action.T @ self.beyond_action / n
        slopes = ridge(gram, past.T @ left / n, 1e-4)
        tilt, told = weights @ self.beyond_state / n, past @ slopes
        terms = weights * (self.beyond_state @ slopes) - tilt @ slopes
        terms += past @ ridge(gram, tilt, 1e-4) * (left - told)
        share = told.var() / (left.var() + 1e-12) - past.shape[1] / self.steps
        return Shifts(
            solves[0] - solves[1], self._answer(problem, -tilt @ slopes, -terms), float(share)
        )

    def behaviour_remembers(self, problem: Bellman) -> bool:
        """Whether the past predicts the logged action, beyond the observation."""
        logged, past = take(problem.rows.instrument, self.index), self.beyond_state
        done = few_columns(
            logged.weights[:, 0] if problem.policy.discrete else logged.inputs[-1][:, 0]
        )
        correlations = past.T @ done / len(past) / (past.std(0)[:, None] + 1e-3)
        return bool(np.abs(correlations).max(initial=0) > max(0.03, 5 / np.sqrt(len(past))))

    def _answer(self, problem: Bellman, value: float, terms: np.ndarray) -> Answer[float]:
        errors = problem.spread * np.bincount(self.units, terms) / len(terms)
        return Answer(problem.spread * float(value), {"units": errors})


def _basis(points: np.ndarray) -> np.ndarray:
    return smooth_basis(few_columns(points, 48), 48)


def _signs(states: Space, rows: Rows, actions: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    """What each step shows: how the observation changed, the action, and the reward."""
    now, after = (
        states.matrix(tuple(x[:, 0] for x in query.inputs[: len(states.parts)]))
        for query in (rows.instrument, rows.noisy)
    )
    change = (after - now) * np.any(rows.noisy.weights, axis=2)[:, :1]
    done = actions[:, None] == np.arange(1, actions.max() + 1) if actions.ndim == 1 else actions
    return np.hstack([few_columns(change, 8), few_columns(done, 6), few_columns(rewards[:, None])])


def _by_action(query: Query, features: np.ndarray) -> np.ndarray:
    """Features for each action if those are few, and else for their sum and random mixtures."""
    weights = mixed = query.weights[:, 0]
    if weights.shape[1] > _HEADS:
        drawn = np.random.default_rng(0).standard_normal((weights.shape[1], _HEADS - 1), np.float32)
        mixed = np.column_stack([weights.sum(1), weights @ drawn])
    blocks = mixed[:, :, None] * features[:, None]
    return np.hstack([weights[:, _HEADS:64], blocks.reshape(len(weights), -1)])
