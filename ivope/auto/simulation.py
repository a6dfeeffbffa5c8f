"""A policy's value by rollouts in learned models, which are first tested on logged returns."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ivope.auto.backtest import Nearest
from ivope.auto.clone import Clone
from ivope.core.ensembles import stacked, unstacked
from ivope.core.features import Function
from ivope.core.networks import Params
from ivope.core.rows import Query, take
from ivope.methods.parts.base import Plan, Stage
from ivope.methods.parts.density import DensityModel, Noise
from ivope.methods.parts.rollouts import Model, SampledSteps, Simulator
from ivope.methods.parts.soap import Soap
from ivope.problems.bellman import Bellman
from ivope.problems.finite_horizon import TimedDynamics
from ivope.problems.horizon import stationary
from ivope.problems.problem import Split
from ivope.training.learner import Resident
from ivope.training.runner import Runner

_WIDEST_STATE, _VISITS = 256, 1500  # Budgets of time.
_NOISE_SHARE = 1 / 3  # Noise of this size adds a twentieth to an error.


class Backtest(NamedTuple):
    """What a copy of the nearest episodes' behaviour earns in some models, less what they did earn.

    Attributes:
        missed: That error, for each model.
        unsure: The standard error of their mean, from the numbers of rollouts and of episodes.
        variance: That of one rollout's error.
        noise: 1 if the rollouts drew the models' noise, and otherwise 0.
        visits: Where the copy went.
    """

    missed: np.ndarray
    unsure: float
    variance: float
    noise: float
    visits: SampledSteps

    @classmethod
    def of(
        cls, gaps: np.ndarray, episodes: np.ndarray, noise: float, visits: SampledSteps
    ) -> "Backtest":
        """Takes the error of each model's rollout from the start of each listed episode."""
        used = np.unique(episodes, return_inverse=True)[1]
        by_episode = np.bincount(used, gaps.mean(0)) / np.bincount(used)
        unsure = float(by_episode.std() / np.sqrt(len(by_episode)))
        return cls(gaps.mean(1), unsure, float(gaps.var(1).mean()), noise, visits)

    def paths(self, most: int) -> int:
        """The rollouts in each model whose noise is small beside the error that is already sure."""
        sure = np.min(self.missed**2) / 4 + self.unsure**2
        needed = self.variance / len(self.missed) / (_NOISE_SHARE**2 * sure + 1e-300)
        return most // 4 * int(np.clip(np.ceil(needed / (most // 4)), 1, 4))


class Trial(NamedTuple):
    """What the models said, in the user's units. Arrays have an entry for each model.

    Attributes:
        values: The policy's value.
        backtest: What the models make of logged behaviour.
        noise: The standard error of the mean of `values`, from the number of rollouts.
        visits: Where the policy went.
    """

    values: np.ndarray
    backtest: Backtest
    noise: float
    visits: SampledSteps

    def estimate(self) -> tuple[float, float, float]:
        """The value, the backtest and the likely error, with each model weighted by its backtest.

        A backtest's error is the model's or the copy's, and the logs can't say whose. So half of it
        is taken off, and the other half is the error that remains either way.
        """
        missed, unsure = self.backtest.missed, self.backtest.unsure
        precisions = 1 / (missed**2 + unsure**2 + 1e-300)
        weights, values = precisions / precisions.sum(), self.values - missed / 2
        value = weights @ values
        # The divisor is the usual one for a weighted variance, held up where one model dominates.
        between = weights @ (values - value) ** 2 / max(1 - weights @ weights, 0.2)
        variance = weights @ missed**2 / 4 + between + self.noise**2 + unsure**2
        return float(value), float(weights @ missed), float(np.sqrt(variance))


def can_model(problem: Bellman) -> bool:
    """Whether a model of the next state is worth fitting."""
    kinds = {part.kind for part in problem.domain.states.parts}
    if not problem.policy.anywhere:  # Rollouts would need it at new states.
        return False
    if "category" in kinds:
        return problem.randomness.table is not None
    return "image" not in kinds and problem.randomness.columns <= _WIDEST_STATE


def model_of(problem: Bellman, widths: tuple[int, ...]) -> DensityModel:
    """A mixture where the state has few numbers, and a single Gaussian where it has many."""
    components = int(np.clip(16 // max(problem.randomness.columns, 1), 1, 3))
    problem = stationary(problem)
    # A softmax never gives 0, and a stray termination would cost all that the policy earns.
    dynamics = replace(problem.randomness, ends=not problem.rows.noisy.weights.any((1, 2)).all())
    return DensityModel(replace(problem, randomness=dynamics), widths, components, False)


class _Timed(NamedTuple):
    """A model that never sees the steps left, which its rollouts count down beside it."""

    model: Model
    timed: TimedDynamics

    def step(
        self, params: Params, instrument: Query, draws: int, rng: np.random.Generator, noise: Noise
    ) -> tuple[np.ndarray, Query]:
        reward, noisy = self.model.step(params, self.timed.untimed(instrument), draws, rng, noise)
        return reward, self.timed.after(instrument, noisy)


def simulator_of(
    problem: Bellman, model: Model, members: Sequence[Params], tail: Function
) -> Simulator:
    """Rolls a model of the `stationary` problem out, up to any horizon."""
    timed = problem.randomness
    return Simulator(
        problem, _Timed(model, timed) if isinstance(timed, TimedDynamics) else model, members, tail
    )


class ModelFit:
    """The training of models, which don't depend on the policy.

    Each stops where its held-out rows say.
    """

    def __init__(
        self,
        model: DensityModel,
        number: int,
        runner: Runner,
        steps: int,
        earlier: Sequence[Params] = (),
    ) -> None:
        """They start afresh, or go on from the `earlier` parameters of each."""
        problem, seeds = model.problem, [runner.reseeded(k).seed for k in range(number)]
        splits = [problem.holdout(seed) for seed in seeds]
        descent = Soap(model.density, 1.2e-2, steps, 3e-2)
        stage = Stage(
            "model", descent, steps, 256, lambda rows, *_: model.examples(rows), on_host=True
        )
        if earlier:
            stage, runner = replace(stage, start=lambda *_: stacked(earlier)), runner.reseeded(0)

        def best(seed: int, split: Split, *snapshots: Params) -> Params:
            held = take(problem.rows, problem.whole_blocks(split.held, 4096, seed))
            return model.density.best(snapshots[1::2] or snapshots, model.examples(held))[0]

        plan = Plan((stage,), lambda ran: list(map(best, seeds, splits, *map(unstacked, ran[0]))))
        source = Resident(problem.rows, tuple(split.train for split in splits))
        self.steps, self._runner = steps, runner
        self._call = plan, source, "auto: models", dict[str, object]()

    @property
    def begun(self) -> bool:
        """Whether a checkpoint holds some of it."""
        return self._runner.has_checkpoint(*self._call)

    def run(self) -> list[Params]:
        """Gives the parameters of each model."""
        return self._runner.run(*self._call)


def backtest(
    simulator: Simulator,
    nearest: Nearest,
    clone: Clone,
    paths: int,
    rng: np.random.Generator,
    ways: Sequence[float],
) -> Backtest:
    """Rolls the clone out, with the models' noise and without, and keeps the better way.

    What a model calls noise may be only its own error, as in a deterministic simulator. Drawing
    that at every step trips up a policy that the real system never would.
    """
    problem = nearest.problem
    steps = min(simulator.steps, int(np.max(nearest.last - nearest.first)) + 1)
    episodes = rng.permutation(len(nearest.first))[np.arange(paths) % len(nearest.first)]
    noises = np.array(ways)
    shape = (len(simulator.members), len(noises), len(episodes))
    starts = take(problem.acted, np.broadcast_to(nearest.first[episodes], shape).ravel()).draw(0)
    earned = nearest.returns(simulator.tail, steps)
    # Where episodes are short, the error is taken to go on at the same rate after them.
    left = np.mean(problem.discount**steps * problem.rows.noisy.weights[nearest.last].any((1, 2)))
    if problem.finite_horizon:
        clock = problem.finite_horizon.clock
        left = min(left, 1 - clock.weight(steps) / clock.weight(clock.horizon))
    scale = problem.spread / max(1 - left, 1 / problem.horizon)

    each = np.broadcast_to(noises[:, None], shape).ravel()
    visits = visits_of(simulator, paths * len(noises))
    returns = simulator.returns(starts, rng, steps, clone, each, visits).reshape(shape)
    gaps = scale * (returns - earned[episodes])
    tested, *others = (Backtest.of(gaps[:, k], episodes, x, visits) for k, x in enumerate(noises))
    for calm in others:
        if np.mean(calm.missed**2) < np.mean(tested.missed**2) - tested.unsure**2:
            tested = calm
    return tested


def visits_of(simulator: Simulator, paths: int) -> SampledSteps:
    """Samples enough steps of so many rollouts in each model to tell a share of 1% from none."""
    paths *= len(simulator.members)
    return SampledSteps(min(_VISITS / paths / simulator.problem.horizon, 1), paths)


def try_in_models(
    simulator: Simulator, nearest: Nearest, clone: Clone, paths: int, seed: int
) -> Trial:
    """Backtests the models, and rolls the policy out in them."""
    rng = np.random.default_rng(seed)
    ways = [1.0, 0.0] if simulator.problem.randomness.columns else [1.0]
    tested = backtest(simulator, nearest, clone, paths // 4, rng, ways)
    visits = visits_of(simulator, paths := tested.paths(paths))
    values = simulator.values(paths, rng, tested.noise, visits)
    noise = float(np.sqrt(values.var(1).mean() / values.size))
    return Trial(values.mean(1), tested, noise, visits)
