"""Features learned by temporal differences on some episodes, under an IV solve on the others."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ivope.core.features import Average, DenseFeatures, Fourier, Function, Joined, Linear
from ivope.core.networks import Neural, Params
from ivope.core.rows import take
from ivope.inference.answer import Answer
from ivope.inference.influence import answer, implied_weights, unfitted_residuals
from ivope.methods.fqe import FQE
from ivope.methods.parts.base import Plan, Snapshots, Solved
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
        params: The network's parameters.
        network: Its own Q.
        function: The solved Q.
        weighting: The implied weights, as a function.
        weights: Those of the held rows.
        residuals: Their residuals.
        curve: The network's own estimate through its training, before the solve.
    """

    held: np.ndarray
    params: Params
    network: Linear
    function: Function
    weighting: Linear
    weights: np.ndarray
    residuals: np.ndarray
    curve: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class CrossFit:
    """Folds whose held-out rows cover the problem's rows equally often."""

    problem: Bellman
    folds: tuple[Fold, ...]

    @property
    def function(self) -> Average:
        return Average(tuple(fold.function for fold in self.folds))

    @property
    def curve(self) -> tuple[float, ...]:
        return tuple(np.mean([fold.curve for fold in self.folds], axis=0).tolist())

    def _by_row(self, values: list[np.ndarray]) -> np.ndarray:
        """Joins the folds' rows so that the mean over all rows is the mean of the folds' means."""
        total = np.zeros(len(self.problem))
        for fold, each in zip(self.folds, values, strict=True):
            total[fold.held] += each * len(total) / (len(fold.held) * len(self.folds))
        return total

    @property
    def weights(self) -> np.ndarray:
        return self._by_row([fold.weights for fold in self.folds])

    @property
    def terms(self) -> np.ndarray:
        """w · residual for each row."""
        return self._by_row([fold.weights * fold.residuals for fold in self.folds])

    def answer(self) -> Answer:
        """The mean of the folds. They disagree by more than noise if their features fall short."""
        problem = self.problem
        by_start = np.array([fold.function(problem.target) for fold in self.folds])
        values = problem.level + problem.spread * by_start.mean(1)
        found = answer(problem, float(values.mean()), self.terms, by_start.mean(0))
        if len(values) == 1:
            return found
        noise = np.mean([np.mean((f.weights * f.residuals) ** 2) / len(f.held) for f in self.folds])
        excess = max(0.0, 1 - problem.spread**2 * noise / max(values.var(ddof=1), 1e-300))
        gaps = (values - values.mean()) * np.sqrt(excess / (len(values) * (len(values) - 1)))
        return Answer(found.value, found.samples, {f"seed {k}": g for k, g in enumerate(gaps)})


def cross_fit(
    problem: Bellman, td: FQE, ridge: float, rounds: int, runner: Runner, earlier: Sequence[Params]
) -> CrossFit:
    """Splits the episodes in two, `rounds` times over, and fits each way round.

    Each fold's network begins from that in `earlier`, which was trained for another policy.
    """
    network, stage = td.build(problem.x), td.stage(problem)
    seeds = np.random.SeedSequence(runner.seed).generate_state(rounds)
    splits = [split for seed in seeds for split in problem.folds(2, int(seed))]
    folds = []
    for k, (train, held) in enumerate(splits):
        label = f"auto: Q {k + 1} of {len(splits)}"
        plan: Plan[Snapshots] = Plan(
            (replace(stage, start=earlier[k] if earlier else None),), operator.itemgetter(0)
        )
        source = Resident(problem.rows, train)
        snapshots = runner.reseeded(k).run(plan, source, label, td.settings())
        functions = [network.function(params) for params in snapshots]
        fit = _solve(problem, held, functions[-1], ridge, np.random.default_rng([runner.seed, k]))
        weighting = implied_weights(problem, fit)
        weights = weighting(take(problem.rows.instrument, held))
        residuals = unfitted_residuals(problem, held, fit)
        curve = learning_curve(problem, functions)
        folds.append(
            Fold(
                held,
                snapshots[-1],
                functions[-1],
                fit.function,
                weighting,
                weights,
                residuals,
                curve,
            )
        )
    return CrossFit(problem, tuple(folds))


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
