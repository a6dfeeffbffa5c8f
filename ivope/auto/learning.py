"""The recipe for states that don't repeat: three candidates, weighted by their measured errors.

docs/auto.md gives the formulas.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ivope.auto import backtest, extrapolation, simulation
from ivope.auto.blend import Candidate, blend, disagree, likely_error, row
from ivope.auto.clone import Clone, fit_clone
from ivope.auto.crossfit import behaviour_q, fit_networks, q_steps
from ivope.auto.large_model import LargeModel, fit_large_model
from ivope.auto.settings import AutoSettings
from ivope.checks.convergence import not_converged, starved
from ivope.checks.drift import LEAVES, Drift, LoggedStates, check_drift
from ivope.checks.findings import Findings, material_size
from ivope.checks.log_next import where_states_lack
from ivope.checks.termination import check_termination
from ivope.core.networks import Params
from ivope.core.rows import Query, take
from ivope.estimands.base import Estimation, Fitted
from ivope.estimands.policy_value import PolicyValue
from ivope.inference.answer import Answer, beyond
from ivope.inference.influence import Influence, corrected
from ivope.methods.parts.base import Fit, scaled_steps
from ivope.methods.parts.density import DensityModel
from ivope.problems.bellman import Bellman, returns_to_go
from ivope.problems.dynamics import flatten
from ivope.problems.horizon import stationary, without_policy
from ivope.problems.occupancy import occupancy
from ivope.training.runner import Runner

_NARROW_STATE = 8  # Numbers. A wider state gets a third model, and longer training. Empirical.
# Budgets of time: the most rollouts in each model, and the large model's networks and updates.
_PATHS, _MEMBERS, _LARGE_STEPS = 512, 4, 8000
_SHIFTED = (
    0.15  # Actions that are about 0.4 standard deviations off are another policy's. Empirical.
)
_DESCRIBED = {
    "traces": "Q learned along episodes",
    "iv": "an IV solve on its features",
    "model": "rollouts in learned models",
    "large_model": "rollouts in a large one",
}


def learn(config: AutoSettings, estimand: PolicyValue, runner: Runner) -> Estimation:
    """Blends two estimates from Q, and then that blend with rollouts in learned models."""
    root = estimand.everyone or estimand
    found = root.memo.once(config, lambda: _Learned(config, root, runner).estimation())
    return estimand.moved(found)


def shared_fits(
    config: AutoSettings, problem: Bellman
) -> list[Callable[[AutoSettings, Bellman, Runner], object]]:
    """What `learn` fits once for all policies. Where states repeat it may need none of them."""
    if problem.finite and config.network is None:
        return []
    modelled = config.model and simulation.can_model(problem)
    return [behaviour_q, _models] if modelled else [behaviour_q]


class _Learned:
    """The candidates, and the work that they share."""

    def __init__(self, config: AutoSettings, estimand: PolicyValue, runner: Runner) -> None:
        self.config, self.estimand, self.sweep, self.runner = (
            config,
            estimand,
            estimand.sweep,
            runner,
        )
        self.problem = problem = estimand.problem.traced()
        self.networks = fit_networks(config, problem, runner)
        self.occupancy, self.nearest = occupancy(problem), backtest.Nearest.of(problem)
        by_start = problem.spread * self.networks.function(problem.target)
        # The noise that all candidates share, unless one of them has starts beyond the sample.
        self.shared = 0.0 if self.sweep else float(by_start.std() / np.sqrt(len(by_start)))
        self.trial: simulation.Trial | None = None
        self.bracket: extrapolation.Bracket | None = None
        self.drift: Drift | None = None

    def _candidate(self, answer: Answer[float], tested: float, error: float) -> Candidate:
        answer = answer.with_bias({"backtest": error}).within(*self.problem.possible_returns())
        return Candidate(Estimation(answer=answer), tested)

    @functools.cached_property
    def _traced(self) -> tuple[Answer[float], float, float]:
        """The networks' estimate, its backtest, and the noise of a backtest."""
        answer, tested = self.networks.traced(self.occupancy)
        return answer, tested, likely_error(replace(answer, unpaired={}), self.shared)

    def traces(self, _: Candidate | None) -> Candidate:
        # The backtest was taken off this estimate, but on rows that only resemble the policy's, so
        # whether it applies is an even bet.
        answer, tested, noise = self._traced
        return self._candidate(answer, tested, beyond(tested, noise) / 2)

    def iv(self, _: Candidate | None) -> Candidate:
        answer, tested = self.networks.solved(self.occupancy)
        if self.sweep:
            fits = [(fold.network, fold.solve.weighting) for fold in self.networks.folds]
            whole = corrected(self.problem, self.sweep, Influence(fits))
            answer = replace(whole, unpaired=answer.unpaired)
        return self._candidate(answer, tested, beyond(tested, self._traced[2]))

    @functools.cached_property
    def from_q(self) -> Candidate:
        both = blend({"traces": self.traces, "iv": self.iv}, self.problem.spread, self.shared)
        answer = both.found.number
        error = backtest.extrapolation(self.networks, self.nearest, self.occupancy, answer.value)
        rows = both.found.reported.get("candidates") or [row("traces", both, answer.bias, 1.0)]
        rows = tuple(each | {"error": math.hypot(each["error"], error)} for each in rows)
        found = Findings(measured={"extrapolation_error": error}, biases={"extrapolation": error})
        return both._replace(found=replace(both.found.noting(found), reported={"candidates": rows}))

    @functools.cached_property
    def clone(self) -> Clone:
        return fit_clone(self.problem, self.nearest.rows, self.runner)

    def model(self, so_far: Candidate | None) -> Candidate | None:
        config, runner, tail = self.config, self.runner, self.networks.function
        if not (so_far and config.model and simulation.can_model(self.problem)):
            return None
        model, trained = _models(config, self.problem, runner)
        runner.progress("auto: rollouts", 0.0)
        paths = _PATHS * math.ceil(config.work)
        simulator = simulation.simulator_of(self.problem, model, trained, tail)
        self.trial = simulation.try_in_models(
            simulator, self.nearest, self.clone, paths, runner.seed
        )
        value, tested, error = self.trial.estimate()
        answer = Answer(value, so_far.found.number.scores)
        return self._candidate(answer, tested, error)._replace(error=error)

    def _drift(self, rolled: simulation.Trial | extrapolation.Bracket) -> Drift:
        plain, noise = stationary(self.problem), rolled.backtest.noise

        def states(query: Query) -> np.ndarray:
            return flatten(plain.domain.state_of(query))

        def logged() -> LoggedStates:
            return LoggedStates.of(states(plain.rows.instrument), plain.folds(5, 0)[0])

        (own, earned), copied = rolled.visits.sample(noise), rolled.backtest.visits.sample(noise)[0]
        return self.runner.once(LoggedStates, logged).drift(states(own), earned, states(copied))

    def large_model(self, so_far: Candidate | None) -> Candidate | None:
        """Only a policy that leaves the logs is worth its time."""
        problem, config, runner = self.problem, self.config, self.runner
        if not (so_far and self.trial and problem.randomness.columns):
            return None
        answer, self.drift = so_far.found.number, self._drift(self.trial)
        vague = answer.half_width > 2 * material_size(answer.value, problem.spread)
        unlike = problem.randomness.columns > _NARROW_STATE and self.clone.shift > _SHIFTED
        if not (self.drift.share > LEAVES or (vague and (unlike or config.work > 1))):
            return None
        model, paths = _large_model(config, problem, runner), _PATHS // 2 * math.ceil(config.work)
        runner.progress("auto: rollouts", 0.0)
        facts = self.nearest, self.clone, self.networks.function
        sign = -1 if self.estimand.lower_is_better else 1
        self.bracket = found = extrapolation.try_in_variants(
            model, *facts, sign, paths, runner.seed
        )
        value, left_open, own = found.estimate()
        self.drift, error = self._drift(found), math.hypot(left_open, own)
        # The others made up for none of the pessimism, and know nothing beyond the logged states.
        exposed = math.hypot(3 * left_open, self.drift.share * (value - answer.value))
        answer = Answer(value, answer.scores, unpaired={"backtest": error})
        answer = answer.within(*found.beyond_bounds(*problem.possible_returns()))
        return Candidate(
            Estimation(answer=answer), found.backtest.missed[0], error, exposes=exposed
        )

    def estimation(self) -> Estimation:
        problem, networks = self.problem, self.networks
        proposals = {"Q": lambda _: self.from_q, "model": self.model}
        proposals |= {"large_model": self.large_model}
        blended = blend(proposals, problem.spread, self.shared)
        found, conflict = blended.found, blended.conflict
        answer, rows = found.number, {each["name"]: each for each in found.reported["candidates"]}
        *most, last = (_DESCRIBED[name] for name in rows)
        recipe = (
            f"{', '.join(most)} and {last}, weighted by their measured errors" if most else last
        )
        steps = q_steps(self.config, problem)
        measured = {"recipe": recipe, "steps": steps, "network_value": networks.curve[-1]}
        measured |= {"iv_value": rows.get("iv", {}).get("value")}
        measured |= {"nearest_distance": self.nearest.distance}
        if self.trial:
            model = rows["model"]
            measured |= {"model_value": model["value"], "model_error": model["backtest"]}
            measured |= {
                "model_weight": model["weight"],
                "model_noise": bool(self.trial.backtest.noise),
            }
        if self.bracket:
            measured |= {"pessimism": self.bracket.pessimism}
        fit = Fit(networks.function, value=answer.value, curve=networks.curve, steps=steps)
        weights = len(problem) * self.occupancy if networks.weights is None else networks.weights
        modelled = sum(row["weight"] for name, row in rows.items() if name.endswith("model"))
        checked = self._check(fit, answer, conflict, modelled)
        return replace(
            found,
            covers="approximation error, as backtests and held-out episodes measure it",
            findings=Findings(measured=measured) + found.findings + checked,
            limits=self._check_drift(answer.value),
            fitted=Fitted(problem, fit, weights),
            reported=found.reported | {"curve": networks.curve},
        )

    def _check_drift(self, value: float) -> Findings:
        """Goes by the best model that the policy was rolled out in."""
        problem, drift, rolled = self.problem, self.drift, self.bracket or self.trial
        if not (drift and rolled):
            return Findings()

        def places() -> list[dict[str, Any]]:
            some = np.random.default_rng(0).integers(len(problem), size=len(drift.outside))
            queries = rolled.visits.sample(rolled.backtest.noise)[0], take(problem.acted, some)
            own, logged = map(self.estimand.states_in, queries)
            return where_states_lack(own, drift.outside, logged)

        logged = np.quantile(
            returns_to_go(problem.logs, problem.discount, problem.level), [0.05, 0.95]
        )
        gain = (value - np.clip(value, *logged)) / problem.spread
        return check_drift(drift, gain if self.bracket else 0.0, places)

    def _check(self, fit: Fit, answer: Answer[float], conflict: float, modelled: float) -> Findings:
        problem, trial, alone = self.problem, self.trial, self.from_q.found.number
        found, tolerance = check_termination(problem), material_size(answer.value, problem.spread)
        # A value that rests on a model is rough, unless Q alone would give much the same.
        alike = alone.half_width <= 2 * tolerance and abs(answer.value - alone.value) <= tolerance
        found += Findings(ceiling="rough" if modelled > 0.5 and not alike else "solid")
        if len(problem.folds(2, 0)) == 1:
            found.warn(
                "few_episodes",
                f"The logs hold only {len(problem)} transition(s), too few to hold any out, so the "
                "interval can't see overfitting and may be far too narrow. Log more.",
            )
        moved = abs(answer.value - fit.curve[-1])
        if starved(problem, fit) and moved > tolerance:
            found += not_converged(f"the networks' own estimate is {moved:.3g} away")
        if disagree(answer, conflict, problem.spread):
            found.warn(
                "methods_disagree",
                f"The candidates of auto spread {conflict:.2g} further than their measured errors "
                "explain, and the interval was widened for that. Compare them in `candidates`, try "
                "--effort thorough, or log closer to the policy.",
            )
        elif trial and not self.bracket:
            # With its whole backtest taken off, a model gives the logged return plus the difference
            # that the policy makes in it. Even a poor model may see a policy fail.
            paired = trial.values - trial.backtest.missed
            furthest = paired[np.abs(paired - answer.value).argmax()]
            allowed = 2 * tolerance + answer.half_width + 3 * trial.backtest.unsure
            if abs(furthest - answer.value) > allowed:
                found.warn(
                    "methods_disagree",
                    f"In one of auto's models the policy earns {furthest:.4g}, even allowing for "
                    "that model's error on the logs. The other candidates outweigh it, but a small "
                    "change in actions may matter more than the logs show. Log the policy itself.",
                )
        return found


def _models(
    config: AutoSettings, problem: Bellman, runner: Runner
) -> tuple[DensityModel, list[Params]]:
    """The model, and its parameters under each seed."""
    model, wide = (
        simulation.model_of(problem, config.model_widths),
        problem.randomness.columns > _NARROW_STATE,
    )

    def train() -> list[Params]:
        bare = simulation.model_of(without_policy(problem), config.model_widths)
        usual = (6500 if wide else 4000) * config.work
        steps = config.model_steps or scaled_steps(problem, int(usual))
        return simulation.fit_models(bare, 3 if wide or config.work > 1 else 2, steps, runner)

    return model, runner.once((config, model.density), train)


def _large_model(config: AutoSettings, problem: Bellman, runner: Runner) -> LargeModel:
    plain = stationary(problem)
    members = _MEMBERS * (2 if config.work > 1 else 1)
    usual = _LARGE_STEPS * min(config.work, 2) * np.clip(len(plain) / 100_000, 1 / 16, 1)
    steps = config.model_steps or 100 * math.ceil(usual / 100)
    key = LargeModel, members, steps, plain.x
    model = runner.once(key, lambda: fit_large_model(problem, members, steps, runner))
    return replace(model, dynamics=plain.randomness)
