"""Features learned by temporal differences on some episodes, under an IV solve on the others."""

from dataclasses import dataclass

import numpy as np

from ivope.core.features import Average, DenseFeatures, Linear
from ivope.core.rows import take
from ivope.learner import Resident
from ivope.methods.base import Fit, Plan, Snapshots
from ivope.methods.criterion import learning_curve
from ivope.methods.fqe import FQE
from ivope.methods.two_stage import moments_of, solve
from ivope.problems.bellman import Bellman
from ivope.trust.fitting import Runner
from ivope.trust.influence import answer, implied_weights, unfitted_residuals
from ivope.trust.intervals import Answer


@dataclass(frozen=True, eq=False)
class Fold:
    """One network and its solve.

    Attributes:
        held: The rows of the solve, which the network never saw.
        function: The solved Q.
        weights: The implied weight of each of those rows.
        residuals: Their residuals.
        curve: The network's own estimate through its training, before the solve.
    """

    held: np.ndarray
    function: Linear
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

    def answer(self) -> Answer:
        """The mean of the folds. They disagree by more than noise if their features fall short."""
        problem = self.problem
        by_start = np.array([fold.function(problem.target) for fold in self.folds])
        values = problem.level + problem.spread * by_start.mean(1)
        terms = self._by_row([fold.weights * fold.residuals for fold in self.folds])
        found = answer(problem, float(values.mean()), terms, by_start.mean(0))
        if len(values) == 1:
            return found
        noise = np.mean([np.mean((f.weights * f.residuals) ** 2) / len(f.held) for f in self.folds])
        excess = max(0.0, 1 - problem.spread**2 * noise / max(values.var(ddof=1), 1e-300))
        gaps = (values - values.mean()) * np.sqrt(excess / (len(values) * (len(values) - 1)))
        return Answer(found.value, found.samples, {f"seed {k}": g for k, g in enumerate(gaps)})


def cross_fit(problem: Bellman, td: FQE, ridge: float, rounds: int, runner: Runner) -> CrossFit:
    """Splits the episodes in two, `rounds` times over, and fits each way round."""
    network, stage = td.build(problem.x), td.stage(problem)
    seeds = np.random.SeedSequence(runner.seed).generate_state(rounds)
    splits = [split for seed in seeds for split in problem.folds(2, int(seed))]
    folds = []
    for k, (train, held) in enumerate(splits):

        def finalize(stages: tuple[Snapshots, ...], held: np.ndarray = held) -> Fit:
            functions = [network.function(params) for params in stages[0]]
            x = functions[-1].features
            assert isinstance(x, DenseFeatures)
            moments = moments_of(problem, held, x, x)
            penalty = ridge / (len(held) * problem.horizon**2)
            fit = solve(moments, x, x, 1e-2 / len(held), penalty, functions[-1].theta)
            return Fit(fit.function, fit.solved, curve=learning_curve(problem, functions))

        label = f"auto: Q {k + 1} of {len(splits)}"
        fit = runner.reseeded(k).run(
            Plan((stage,), finalize), Resident(problem.rows, train), label, td.settings()
        )
        weights = implied_weights(problem, fit.solved)(take(problem.rows.instrument, held))
        residuals = unfitted_residuals(problem, held, fit.solved)
        folds.append(Fold(held, fit.function, weights, residuals, fit.curve))
    return CrossFit(problem, tuple(folds))
