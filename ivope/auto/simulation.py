"""Measures an IV estimate's bias in a learned model of the transitions, where the truth is known.

The IV solve errs where the policy goes beyond the logs and Q must extrapolate. The model's errors
are of another kind, and the logs can check them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ivope.auto.crossfit import CrossFit, Fold
from ivope.core.networks import Params
from ivope.core.rows import Query, chunks, take
from ivope.methods.parts.base import Plan, Snapshots, Stage
from ivope.methods.parts.density import Model
from ivope.methods.parts.descent import Descent
from ivope.methods.parts.rollouts import roll_out
from ivope.problems.bellman import Bellman
from ivope.training.learner import Resident
from ivope.training.runner import Runner

_WIDEST_STATE = 256
_DRAWS_PER_PATH = 50


class Trial(NamedTuple):
    """How an IV estimate did in the model. All values are in the user's units.

    Attributes:
        rollouts: The policy's value in the model.
        seeds: The independent parts of its error from the seed of the model's training.
        estimate: What the IV estimate would be if the model's transitions replaced the logged ones.
        noise: The standard error of that estimate's difference from the real one.
        visits: Where the policy goes in the model.
    """

    rollouts: float
    seeds: np.ndarray
    estimate: float
    noise: float
    visits: Query


def can_model(problem: Bellman) -> bool:
    """Whether a model of the next state is worth fitting."""
    kinds = {part.kind for part in problem.domain.states.parts}
    if problem.policy.logged:  # Rollouts would need it at new states.
        return False
    if "category" in kinds:
        return problem.randomness.table is not None
    return "image" not in kinds and problem.randomness.columns <= _WIDEST_STATE


def model_of(problem: Bellman, widths: tuple[int, ...]) -> Model:
    """A mixture where the state has few numbers, and a single Gaussian where it has many."""
    components = int(np.clip(16 // max(problem.randomness.columns, 1), 1, 3))
    return Model(problem, widths, components, normalise=False)


def fit_model(model: Model, steps: int, runner: Runner) -> Params:
    """Trains the model, which doesn't depend on the policy, and stops where held-out rows say."""
    problem = model.problem
    split = problem.holdout(runner.seed)
    held = model.examples(take(problem.rows, problem.whole_blocks(split.held, 4096, runner.seed)))
    descent = Descent(model.density, 6e-3, steps, 3e-2)
    stage = Stage("model", descent, steps, 128, lambda rows, *_: model.examples(rows))

    def finalize(stages: tuple[Snapshots, ...]) -> Params:
        return model.density.best(stages[0][1::2] or stages[0], held)[0]

    return runner.run(
        Plan((stage,), finalize), Resident(problem.rows, split.train), "auto: model", {}
    )


def try_in_models(
    fit: CrossFit, model: Model, trained: Sequence[Params], paths: int, seed: int
) -> Trial:
    """Rolls the policy out in each model, and repeats the IV estimate on their transitions."""
    problem, rng, each = fit.problem, np.random.default_rng(seed), paths // len(trained)
    rolled = [roll_out(problem, model, params, fit.function, each, rng) for params in trained]
    draws = _DRAWS_PER_PATH * each // len(fit.folds)
    terms = np.concatenate(
        [_residuals(problem, f, model, params, draws, rng) for f in fit.folds for params in trained]
    )
    logged = problem.spread * np.bincount(problem.blocks, fit.terms) / len(problem)
    noise = np.sqrt(logged.var() * len(logged) + terms.var() / len(terms))
    estimate = np.mean([problem.value(fold.network) for fold in fit.folds]) + terms.mean()
    values = np.array([rollouts.value for rollouts in rolled])
    # So few seeds give a poor standard error, so the larger standard deviation stands for it.
    seeds = (values - values.mean()) / np.sqrt(max(len(values) - 1, 1))
    return Trial(float(values.mean()), seeds, float(estimate), float(noise), rolled[0].visits)


def _residuals(
    problem: Bellman, fold: Fold, model: Model, params: Params, draws: int, rng: np.random.Generator
) -> np.ndarray:
    """Draws terms whose mean is that of w · residual under the model, in the user's units.

    They are the network's residuals. The solved Q has fitted the noise in these very rows.
    """
    sizes = np.abs(fold.weights).cumsum()
    chosen = np.searchsorted(sizes, (np.arange(draws) + rng.random()) / draws * sizes[-1])
    terms = []
    for part in chunks(chosen, 1 << 14):
        instrument = take(problem.rows.instrument, fold.held[part])
        reward, noisy = model.step(params, instrument, 1, rng)
        leak = 1 + noisy.weights.sum((1, 2), dtype=np.float64)
        gap = fold.network(instrument) + fold.network(noisy)
        terms.append(
            np.sign(fold.weights[part]) * (reward - problem.level * leak - problem.spread * gap)
        )
    return np.concatenate(terms) * sizes[-1] / len(sizes)
