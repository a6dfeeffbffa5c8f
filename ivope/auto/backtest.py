"""What the logs know of the returns near a policy, which is what candidates are tested against."""

from dataclasses import dataclass

import numpy as np

from ivope.auto.crossfit import Networks
from ivope.core.features import Function
from ivope.core.rows import take
from ivope.problems.bellman import Bellman
from ivope.problems.occupancy import episode_steps, from_starts
from ivope.problems.traces import distances

_NEAREST_SHARE = 0.1  # Empirical: logs that mix agents seldom hold over ten.
_FEWEST_NEAREST = 10  # The fewest episodes that show their own noise.
_DRAWN_ROWS = 8000  # A budget of time.
_LEAST_AGREEMENT = 1 / 3  # Below this a ratio to it is mostly noise.


@dataclass(frozen=True, eq=False)
class Nearest:
    """The logged episodes that are most like the policy's, which are all if noise hides which.

    Attributes:
        rows: Their rows.
        first: The first row of each.
        last: The last.
        distance: How far their actions are from the policy's, on average.
    """

    problem: Bellman
    rows: np.ndarray
    first: np.ndarray
    last: np.ndarray
    distance: float

    @classmethod
    def of(cls, problem: Bellman) -> "Nearest":
        run = episode_steps(problem)[0]
        apart = distances(problem.rows.instrument, problem.acted, problem.policy.discrete)
        lengths = np.bincount(run)
        means = np.bincount(run, apart) / lengths
        noise = np.sqrt(np.bincount(run, (apart - means[run]) ** 2)) / lengths
        usable = from_starts(problem)
        ranked = np.flatnonzero(usable)[np.argsort(means[usable])]
        some = ranked[: max(_FEWEST_NEAREST, int(_NEAREST_SHARE * len(ranked)))]
        edge = means[some[-1]]
        kept = usable & (means <= edge + 2 * np.median(noise[some]) + max(edge, 0) / 4)
        first = np.flatnonzero(problem.traces.first)
        ends = first[kept], (first + lengths - 1)[kept]
        return cls(problem, np.flatnonzero(kept[run]), *ends, float(means[kept].mean()))

    def returns(self, tail: Function, steps: int) -> np.ndarray:
        """What each earned in at most `steps`, and `tail` after that, in the problem's units."""
        problem, (run, step) = self.problem, episode_steps(self.problem)
        discounted = problem.rows.outcome * problem.discount**step * (step < steps)
        last = np.minimum(self.last, self.first + steps - 1)
        left = -tail(take(problem.rows.noisy, last)) * problem.discount ** step[last]
        return np.bincount(run, discounted)[run[self.first]] + left


def extrapolation(
    networks: Networks, nearest: Nearest, occupancy: np.ndarray, value: float
) -> float:
    """The likely error of Q in going from the logged behaviour to the policy.

    That step rests on Q's advantages, which no backtest sees. Networks trained on different
    episodes agree on those by some ρ, and a regression so unreliable finds only ρ of a true gain.
    Or it misses a change altogether, which is taken to be the spread of logged returns for each
    standard deviation that the actions move. On the policy's own logs both are 0. Without this
    error, Q outweighs the models even where the policy earns twice what was logged.
    """
    problem, q = networks.problem, networks.function
    index = np.random.default_rng(0).choice(
        len(occupancy), _DRAWN_ROWS, p=occupancy / occupancy.sum()
    )
    logged, acted = take((problem.rows.instrument, problem.acted), index)
    first, last = (
        f.network(logged) - f.network(acted) for f in (networks.folds[0], networks.folds[-1])
    )
    sizes = first @ first + last @ last
    agreement = max(2 * first @ last / sizes, 0.0) if sizes else 1.0
    # What the nearest episodes earned, and the rewards as the occupancy weights them, both moved
    # to the policy's starts. A value between those two is no extrapolation.
    first_rows = np.flatnonzero(problem.traces.first)[from_starts(problem)]
    at_start, starts = q(take(problem.acted, first_rows)), q(problem.target).mean()
    earned = (nearest.returns(q, len(problem)) - q(take(problem.acted, nearest.first))).mean()
    weighted = occupancy @ problem.rows.outcome - at_start.mean()
    shown = problem.level + problem.spread * (starts + np.sort([earned, weighted]))
    gain = abs(value - np.clip(value, *shown))
    # Discrete actions are matched exactly, wherever the policy's were logged at all.
    apart = distances(logged, acted, True).mean() if problem.policy.discrete else nearest.distance
    missed = gain / max(agreement, _LEAST_AGREEMENT), problem.spread * np.sqrt(max(apart, 0))
    return float((1 - agreement) * np.hypot(*missed))
