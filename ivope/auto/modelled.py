"""The candidates of `auto` that roll a policy out: in small models, and if need be a large one."""

import functools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from ivope.auto import extrapolation, simulation
from ivope.auto.backtest import Nearest
from ivope.auto.blend import Candidate, likely_error
from ivope.auto.clone import Clone, fit_clone
from ivope.auto.large_model import LargeModel, fit_large_model
from ivope.auto.settings import AutoSettings
from ivope.checks.drift import LEAVES, Drift, LoggedStates, check_drift
from ivope.checks.findings import Findings, material_size
from ivope.checks.log_next import where_states_lack
from ivope.core.features import Function
from ivope.core.networks import Params
from ivope.core.rows import Query, take
from ivope.estimands.base import Estimation
from ivope.estimands.policy_value import PolicyValue
from ivope.inference.answer import Answer, beyond
from ivope.methods.parts.base import scaled_steps
from ivope.methods.parts.density import DensityModel
from ivope.methods.parts.descent import WARMUP
from ivope.problems.bellman import Bellman, returns_to_go
from ivope.problems.dynamics import flatten
from ivope.problems.horizon import stationary, without_policy
from ivope.training.runner import Runner

_NARROW_STATE = 8  # Numbers. A wider state gets a third model, and longer training. Empirical.
# Budgets of time: the most rollouts in each model, and the large model's networks and updates.
_PATHS, _MEMBERS, _LARGE_STEPS = 512, 4, 8000
_BRIEF = 1 / 4  # A budget of time: the share of their training after which models are tried.
_SHIFTED = 0.15  # Actions that are 0.4 standard deviations off are another policy's. Empirical.
_ALIKE = 0.01  # Those that are a tenth of one off are the same policy's.


class Modelled:
    """One policy's rollouts.

    Attributes:
        tail: The Q that values what follows a rollout.
        trial: What the small models said, once they have.
        bracket: What the large one said, if it was asked.
        drift: Where the policy went in the better of those, if the state is a vector.
    """

    def __init__(
        self,
        config: AutoSettings,
        estimand: PolicyValue,
        nearest: Nearest,
        tail: Function,
        runner: Runner,
    ) -> None:
        self.config, self.estimand, self.runner = config, estimand, runner
        self.problem, self.nearest, self.tail = nearest.problem, nearest, tail
        self.trial: simulation.Trial | None = None
        self.bracket: extrapolation.Bracket | None = None
        self.drift: Drift | None = None

    @functools.cached_property
    def clone(self) -> Clone:
        return fit_clone(self.problem, self.nearest.rows, self.runner)

    def small(self, so_far: Candidate | None) -> Candidate | None:
        config, problem = self.config, self.problem
        if not (so_far and config.model and simulation.can_model(problem)):
            return None
        trial = self._roll_out(brief=True)
        if _brief_steps(config, problem) and not self._settled(so_far.found.number, trial):
            trial = self._roll_out(brief=False)
        return _candidate(so_far, *trial.estimate(), problem.possible_returns())

    def _roll_out(self, brief: bool) -> simulation.Trial:
        config, problem, runner = self.config, self.problem, self.runner
        models = small_models(config, problem, runner, brief)
        simulator = simulation.simulator_of(problem, *models, self.tail)
        runner.progress("auto: rollouts", 0.0)
        paths = _PATHS * math.ceil(config.work)
        trial = simulation.try_in_models(simulator, self.nearest, self.clone, paths, runner.seed)
        self.trial, self.drift = trial, self._drift(trial) if problem.randomness.columns else None
        return trial

    def _settled(self, earlier: Answer[float], trial: simulation.Trial) -> bool:
        """Whether the models raise no doubt, and better ones could hardly improve the blend.

        Even a perfect model has the noise of its backtest for an error.
        """
        own, (value, _, error) = likely_error(earlier), trial.estimate()
        now, best = (own * x / (math.hypot(own, x) or 1) for x in (error, trial.backtest.unsure))
        return (
            beyond(now, best) <= max(best, material_size(value, self.problem.spread) / 2)
            and abs(value - earlier.value) <= 2 * math.hypot(own, error)
            and self._dissent(earlier) is None
            and not (self.drift and self.drift.share > LEAVES)
        )

    def large(self, so_far: Candidate | None) -> Candidate | None:
        """Only a policy that leaves the logs is worth its time."""
        config, problem, runner = self.config, self.problem, self.runner
        if not (so_far and self.drift) or problem.episodes.terminals.all():
            return None
        earlier = so_far.found.number
        vague = earlier.half_width > 2 * material_size(earlier.value, problem.spread)
        unlike = problem.randomness.columns > _NARROW_STATE and self.clone.shift > _SHIFTED
        if not (self.drift.share > LEAVES or (vague and (unlike or config.work > 1))):
            return None
        model = _large_model(config, problem, runner)
        facts = model, self.nearest, self.clone, self.tail
        runner.progress("auto: rollouts", 0.0)
        sign, paths = 1 - 2 * self.estimand.lower_is_better, _PATHS // 2 * math.ceil(config.work)
        bracket = extrapolation.try_in_variants(*facts, sign, paths, runner.seed)
        self.bracket, self.drift = bracket, self._drift(bracket)
        value, left_open, own = bracket.estimate()
        bounds = bracket.beyond_bounds(*problem.possible_returns(), model.reward.edges)
        error = math.hypot(left_open, own)
        # The others made up for none of the pessimism, and know nothing beyond the logged states.
        exposed = math.hypot(3 * left_open, self.drift.share * (value - earlier.value))
        found = _candidate(so_far, value, float(bracket.backtest.missed[0]), error, bounds)
        return found._replace(exposes=exposed)

    def _drift(self, rolled: simulation.Trial | extrapolation.Bracket) -> Drift:
        plain, noise = stationary(self.problem), rolled.backtest.noise

        def states(query: Query) -> np.ndarray:
            return flatten(plain.domain.state_of(query))

        def logged() -> LoggedStates:
            return LoggedStates.of(states(plain.rows.instrument), plain.folds(5, 0)[0])

        (own, earned), copied = rolled.visits.sample(noise), rolled.backtest.visits.sample(noise)[0]
        alike = self.clone.shift < _ALIKE
        return self.runner.once(LoggedStates, logged).drift(
            states(own), earned, states(copied), alike
        )

    def measured(self, rows: dict[str, dict[str, Any]]) -> dict[str, Any]:
        """The diagnostics, given the blend's candidates by name."""
        if not (self.trial and (model := rows.get("model"))):
            return {}
        return {
            "model_value": model["value"],
            "model_error": model["backtest"],
            "model_weight": model["weight"],
            "model_noise": bool(self.trial.backtest.noise),
            "pessimism": self.bracket and self.bracket.pessimism,
        }

    def check_drift(self, value: float) -> Findings:
        """Goes by the better model that the policy was rolled out in."""
        problem, drift, rolled = self.problem, self.drift, self.bracket or self.trial
        if not (drift and rolled):
            return Findings()

        def places() -> list[dict[str, Any]]:
            some = np.random.default_rng(0).integers(len(problem), size=len(drift.outside))
            queries = rolled.visits.sample(rolled.backtest.noise)[0], take(problem.acted, some)
            own, logged = map(self.estimand.states_in, queries)
            return where_states_lack(own, drift.outside, logged)

        if not self.bracket:
            return check_drift(drift, 0.0, places)
        returns = returns_to_go(problem.logs, problem.discount, problem.level)
        gain = value - np.clip(value, *np.quantile(returns, [0.05, 0.95]))
        return check_drift(drift, gain / problem.spread, places)

    def _dissent(self, answer: Answer[float]) -> float | None:
        """The value in a small model, if that lies far outside an interval.

        With its whole backtest taken off, a model gives the logged return plus the difference that
        the policy makes in it.
        """
        trial = self.trial
        if trial is None or self.bracket:
            return None
        paired = trial.values - trial.backtest.missed
        furthest = float(paired[np.abs(paired - answer.value).argmax()])
        allowed = 2 * material_size(answer.value, self.problem.spread) + answer.half_width
        far = abs(furthest - answer.value) > allowed + 3 * trial.backtest.unsure
        return furthest if far else None

    def check_dissent(self, answer: Answer[float]) -> Findings:
        """Warns if one small model dissents. Even a poor one may see a failure."""
        found = Findings()
        if (furthest := self._dissent(answer)) is not None:
            found.warn(
                "methods_disagree",
                f"In one of auto's models the policy earns {furthest:.4g}, even allowing for "
                "that model's error on the logs. The other candidates outweigh it, but a small "
                "change in actions may matter more than the logs show. Log the policy itself.",
            )
        return found


def _candidate(
    so_far: Candidate, value: float, tested: float, error: float, bounds: tuple[float, float]
) -> Candidate:
    """Rollouts are taken to have the sampling noise of the estimate so far."""
    answer = Answer(value, so_far.found.number.scores).with_bias({"backtest": error})
    return Candidate(Estimation(answer=answer.within(*bounds)), tested, error)


def _model_steps(config: AutoSettings, problem: Bellman) -> int:
    usual = (6500 if problem.randomness.columns > _NARROW_STATE else 4000) * config.work
    return config.model_steps or scaled_steps(problem, int(usual))


def _brief_steps(config: AutoSettings, problem: Bellman) -> int:
    """The updates after which the small models are first tried, or 0 if they train in one go."""
    steps = int(_BRIEF * _model_steps(config, problem))
    return 0 if config.model_steps or config.work > 1 or steps < 2 * WARMUP else steps


def small_models(
    config: AutoSettings, problem: Bellman, runner: Runner, brief: bool = False
) -> tuple[DensityModel, list[Params]]:
    """The model, and its parameters under each seed, after `brief` training or all of it."""
    model, first = simulation.model_of(problem, config.model_widths), _brief_steps(config, problem)
    number = 3 if problem.randomness.columns > _NARROW_STATE or config.work > 1 else 2

    def train() -> list[Params]:
        bare = simulation.model_of(without_policy(problem), config.model_widths)
        fit = functools.partial(simulation.ModelFit, bare, number, runner)
        whole = fit(_model_steps(config, problem))
        # A checkpoint of models that train in one go is taken up as it is.
        if not first or whole.begun:
            return whole.run()
        if brief:
            return fit(first).run()
        return fit(whole.steps - first, small_models(config, problem, runner, True)[1]).run()

    return model, runner.once((config, model.density, brief and first), train)


def _large_model(config: AutoSettings, problem: Bellman, runner: Runner) -> LargeModel:
    plain = stationary(problem)
    members = _MEMBERS * (2 if config.work > 1 else 1)
    usual = _LARGE_STEPS * min(config.work, 2) * np.clip(len(plain) / 100_000, 1 / 16, 1)
    steps = config.model_steps or 100 * math.ceil(usual / 100)
    key = LargeModel, members, steps, plain.x
    model = runner.once(key, lambda: fit_large_model(problem, members, steps, runner))
    return replace(model, dynamics=plain.randomness)
