"""Q, learned along some episodes, and then tested and solved for on the others."""

from dataclasses import dataclass, replace

import numpy as np

from ivope.core.features import Average, DenseFeatures, Fourier, Joined, Linear
from ivope.core.networks import Network, Neural
from ivope.core.rows import instrumented, select
from ivope.inference.answer import Answer
from ivope.inference.influence import answer, implied_weights, unfitted_residuals
from ivope.methods.parts.base import Plan, Solved, Stage
from ivope.methods.parts.criterion import learning_curve
from ivope.methods.parts.kernels import typical_distance
from ivope.methods.parts.two_stage import moments_of, solve
from ivope.problems.bellman import Bellman
from ivope.training.learner import Resident
from ivope.training.runner import Runner

_FOURIER = 128
_COEFFICIENTS = 2000


@dataclass(frozen=True, eq=False)
class Fold:
    """One network and its solve.

    Attributes:
        held: The rows of the solve, which the network never saw.
        network: The network's own Q.
        solved: The solve on its features.
        weighting: The implied weights of that, as a function.
        curve: The network's own estimate through its training.
    """

    held: np.ndarray
    network: Linear
    solved: Solved
    weighting: Linear
    curve: tuple[float, ...]


class CrossFit:
    """Folds whose held-out rows cover the problem's rows equally often.

    Attributes:
        function: The networks' mean Q.
        curve: Their mean estimate through training.
        weights: Each row's implied weight in the solves.
        residuals: Each row's residual under a network that never saw it.
    """

    def __init__(self, problem: Bellman, folds: list[Fold]) -> None:
        self.problem, self.folds = problem, folds
        self.function = Average(tuple(fold.network for fold in folds))
        self.curve = tuple(np.mean([fold.curve for fold in folds], axis=0).tolist())
        rounds = sum(len(fold.held) for fold in folds) / len(problem)
        self.weights, self.residuals, self._terms, self._left = np.zeros((4, len(problem)))
        for fold in folds:
            rows, share = (
                select(problem.rows, fold.held),
                len(problem) / len(fold.held) / len(folds),
            )
            weights = share * instrumented(rows, fold.weighting)
            left = unfitted_residuals(problem, fold.held, fold.solved)
            self.weights[fold.held] += weights
            self._terms[fold.held] += weights * left
            self._left[fold.held] += left / rounds
            self.residuals[fold.held] += rows.residual(fold.network) / rounds

    def traced(self, occupancy: np.ndarray) -> tuple[Answer[float], float]:
        """The networks' estimate less its backtest, and that backtest.

        Held-out residuals add up, along an episode, to its return less what Q predicted of it.
        """
        terms = occupancy * self.residuals
        by_start = np.array([fold.network(self.problem.target) for fold in self.folds])
        found, missed = self._mean(by_start, len(terms) * terms), self.problem.spread * terms.sum()
        return replace(found, value=found.value + missed), float(-missed)

    def solved(self, occupancy: np.ndarray) -> tuple[Answer[float], float]:
        """The mean of the solves, and its backtest."""
        by_start = np.array([fold.solved.function(self.problem.target) for fold in self.folds])
        return self._mean(by_start, self._terms), float(
            -self.problem.spread * occupancy @ self._left
        )

    def _mean(self, by_start: np.ndarray, terms: np.ndarray) -> Answer[float]:
        """Folds disagree by more than sampling explains if their networks fall short."""
        problem = self.problem
        values = problem.level + problem.spread * by_start.mean(1)
        found = answer(problem, float(values.mean()), terms, by_start.mean(0))
        steps = problem.spread * np.bincount(problem.blocks, terms) / len(terms)
        excess = (
            values.var(ddof=1) / len(values) - steps.var() * len(steps) if len(values) > 1 else 0
        )
        return replace(found, unshared=float(np.sqrt(max(excess, 0))))


def cross_fit(
    problem: Bellman,
    network: Network,
    stage: Stage,
    ridge: float,
    rounds: int,
    runner: Runner,
    settings: object,
) -> CrossFit:
    """Splits the episodes in two, `rounds` times over, and fits each way round."""
    seeds = np.random.SeedSequence(runner.seed).generate_state(rounds)
    splits = [split for seed in seeds for split in problem.folds(2, int(seed))]
    plan, folds = Plan((stage,), lambda stages: [network.function(p) for p in stages[0]]), []
    for k, (train, held) in enumerate(splits):
        label = f"auto: Q {k + 1} of {len(splits)}"
        functions = runner.reseeded(k).run(plan, Resident(problem.rows, train), label, settings)
        fit = _solve(problem, held, functions[-1], ridge, np.random.default_rng([runner.seed, k]))
        curve = learning_curve(problem, functions)
        folds.append(Fold(held, functions[-1], fit, implied_weights(problem, fit), curve))
    return CrossFit(problem, folds)


def _solve(
    problem: Bellman,
    held: np.ndarray,
    start: Linear[Neural],
    ridge: float,
    rng: np.random.Generator,
) -> Solved:
    """Solves on the network's features, shrunk towards its own last layer.

    Those features suit Q, but not the implied weights, which random features give room to.
    """
    x: DenseFeatures = start.features
    heads = problem.x.heads
    extra = min(_FOURIER, _COEFFICIENTS // heads - x.width, len(held) // (20 * heads))
    prior = start.theta
    if extra > 0:
        distance = typical_distance(problem.z, problem.rows.instrument)
        x = Joined(
            (x, Fourier.sample(problem.x, extra, distance * np.geomspace(0.1, 4, extra), rng))
        )
        prior = np.pad(prior.reshape(heads, -1), [(0, 0), (0, extra)]).ravel()
    penalty = ridge / (len(held) * problem.horizon**2)
    return solve(moments_of(problem, held, x, x), x, x, 1e-2 / len(held), penalty, prior)
