"""A policy's value by rollouts in learned models, which are first tested on logged returns."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ivope.auto.backtest import Nearest
from ivope.auto.clone import fit_clone
from ivope.core.features import Function
from ivope.core.networks import Params
from ivope.core.rows import Query, point_query, take
from ivope.methods.parts.base import Plan, Snapshots, Stage
from ivope.methods.parts.density import Model
from ivope.methods.parts.descent import Descent
from ivope.methods.parts.rollouts import Simulator
from ivope.problems.bellman import Bellman
from ivope.problems.countdown import TimedDynamics
from ivope.problems.horizon import stationary
from ivope.training.learner import Resident
from ivope.training.runner import Runner

_WIDEST_STATE = 256


class Trial(NamedTuple):
    """What the models said, in the user's units. Arrays have an entry for each model.

    Attributes:
        values: The policy's value.
        backtests: What a copy of the nearest episodes' behaviour earns, less what they did earn.
        noise: The standard error of the mean of `values`, from the number of rollouts.
        backtest_noise: That of the mean of `backtests`, from the number of episodes too.
        noisy: Whether the rollouts drew the models' noise.
    """

    values: np.ndarray
    backtests: np.ndarray
    noise: float
    backtest_noise: float
    noisy: bool

    def estimate(self) -> tuple[float, float, float]:
        """The value, the backtest and the likely error, with each model weighted by its backtest.

        A backtest's error is the model's or the copy's, and the logs can't say whose. So half of it
        is taken off, and the other half is the error that remains either way.
        """
        precisions = 1 / (self.backtests**2 + self.backtest_noise**2 + 1e-300)
        weights, values = precisions / precisions.sum(), self.values - self.backtests / 2
        value = weights @ values
        # The divisor is the usual one for a weighted variance, held up where one model dominates.
        between = weights @ (values - value) ** 2 / max(1 - weights @ weights, 0.2)
        variance = (
            weights @ self.backtests**2 / 4 + between + self.noise**2 + self.backtest_noise**2
        )
        return float(value), float(weights @ self.backtests), float(np.sqrt(variance))


def can_model(problem: Bellman) -> bool:
    """Whether a model of the next state is worth fitting."""
    kinds = {part.kind for part in problem.domain.states.parts}
    if not problem.policy.anywhere:  # Rollouts would need it at new states.
        return False
    if "category" in kinds:
        return problem.randomness.table is not None
    return "image" not in kinds and problem.randomness.columns <= _WIDEST_STATE


def model_of(problem: Bellman, widths: tuple[int, ...]) -> Model:
    """A mixture where the state has few numbers, and a single Gaussian where it has many."""
    components = int(np.clip(16 // max(problem.randomness.columns, 1), 1, 3))
    timed, problem = problem.randomness, stationary(problem)
    # A softmax never gives 0, and a stray termination would cost all that the policy earns.
    dynamics = replace(problem.randomness, ends=not problem.rows.noisy.weights.any((1, 2)).all())
    facts = replace(problem, randomness=dynamics), widths, components, False
    return _TimedModel(timed, *facts) if isinstance(timed, TimedDynamics) else Model(*facts)


class _TimedModel(Model):
    """A model that never sees the steps left, which its rollouts count down beside it."""

    def __init__(self, timed: TimedDynamics, *facts: Any) -> None:
        super().__init__(*facts)
        self._timed = timed

    def step(
        self,
        params: Params,
        instrument: Query,
        draws: int,
        rng: np.random.Generator,
        noise: float = 1.0,
    ) -> tuple[np.ndarray, Query]:
        reward, noisy = super().step(params, self._timed.untimed(instrument), draws, rng, noise)
        return reward, self._timed.after(instrument, noisy)


def without_policy(problem: Bellman) -> Bellman:
    """The transitions alone, so that not even rounding ties a model to a policy."""
    problem = stationary(problem)
    rows = problem.rows
    going = rows.noisy.weights.any((1, 2), keepdims=True)
    carried = np.array(-problem.discount * going, np.float32)
    noisy = point_query(*problem.domain.state_of(rows.noisy))._replace(weights=carried)
    return replace(problem, rows=rows._replace(noisy=noisy, traces=None))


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
    nearest: Nearest,
    model: Model,
    trained: Sequence[Params],
    tail: Function,
    paths: int,
    runner: Runner,
) -> Trial:
    """Backtests the models, with their noise and without, and rolls out in the better way.

    What a model calls noise may be only its own error, as in a deterministic simulator. Drawing
    that at every step trips up a policy that the real system never would.
    """
    problem, rng = nearest.problem, np.random.default_rng(runner.seed)
    simulators = [Simulator(problem, model, params, tail) for params in trained]
    clone = fit_clone(problem, nearest.rows, runner)
    steps = min(simulators[0].steps, int(np.max(nearest.last - nearest.first)) + 1)
    episodes = rng.permutation(len(nearest.first))[np.arange(paths // 4) % len(nearest.first)]
    starts, earned = take(problem.acted, nearest.first[episodes]), nearest.returns(tail, steps)
    # Where episodes are short, the error is taken to go on at the same rate after them.
    left = np.mean(problem.discount**steps * problem.rows.noisy.weights[nearest.last].any((1, 2)))
    if problem.countdown:
        clock = problem.countdown.clock
        left = min(left, 1 - clock.weight(steps) / clock.weight(clock.horizon))
    scale = problem.spread / max(1 - left, 1 / problem.horizon)

    def backtest(noise: float) -> tuple[np.ndarray, float]:
        each = [
            replace(s, noise=noise).returns(starts.draw(0), rng, steps, clone) for s in simulators
        ]
        gaps = scale * (np.array(each) - earned[episodes])
        used = np.unique(episodes, return_inverse=True)[1]
        by_episode = np.bincount(used, gaps.mean(0)) / np.bincount(used)
        return gaps.mean(1), float(by_episode.std() / np.sqrt(len(by_episode)))

    (missed, unsure), noisy = backtest(1.0), True
    if problem.randomness.columns and np.sqrt(np.mean(missed**2)) > unsure:
        calm = backtest(0.0)
        if np.mean(calm[0] ** 2) < np.mean(missed**2) - unsure**2:
            (missed, unsure), noisy = calm, False
    values = np.array([replace(s, noise=float(noisy)).values(paths, rng) for s in simulators])
    noise = float(np.sqrt(values.var(1).mean() / values.size))
    return Trial(values.mean(1), missed, noise, unsure, noisy)
