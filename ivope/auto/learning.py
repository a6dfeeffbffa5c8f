"""The recipe for states that don't repeat: candidates that are weighted by their measured errors.

docs/explanation/auto_formulas.md gives the formulas.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ivope.auto import backtest, simulation
from ivope.auto.blend import Candidate, blend, disagree, likely_error, row
from ivope.auto.crossfit import behaviour_q, fit_networks, q_steps
from ivope.auto.modelled import Modelled, small_models
from ivope.auto.settings import AutoSettings
from ivope.checks.convergence import not_converged, starved
from ivope.checks.findings import Findings, material_size
from ivope.checks.termination import check_termination
from ivope.estimands.base import Estimation, Fitted
from ivope.estimands.policy_value import PolicyValue
from ivope.inference.answer import Answer, beyond
from ivope.inference.influence import Influence, corrected
from ivope.methods.parts.base import Fit
from ivope.problems.bellman import Bellman
from ivope.problems.occupancy import occupancy
from ivope.training.runner import Runner

_DESCRIBED = {
    "traces": "Q learned along episodes",
    "iv": "an IV solve on its features",
    "model": "rollouts in learned models",
    "large_model": "rollouts in a large one",
}


def learn(config: AutoSettings, estimand: PolicyValue, runner: Runner) -> Estimation:
    """Blends two estimates from Q, and then that blend with rollouts in learned models."""
    root = estimand.everyone or estimand

    def learned() -> Estimation:
        candidates = _Learned(config, root, runner)
        root.memo[Modelled] = candidates.modelled
        return candidates.estimation()

    return estimand.moved(root.memo.once(config, learned))


def shared_fits(
    config: AutoSettings, problem: Bellman
) -> list[Callable[[AutoSettings, Bellman, Runner], object]]:
    """What `learn` fits once for all policies. Where states repeat it may need none of them."""
    if problem.finite and config.network is None:
        return []
    modelled = config.model and simulation.can_model(problem)
    return [behaviour_q, small_models] if modelled else [behaviour_q]


class _Learned:
    """The candidates, and the work that they share."""

    def __init__(self, config: AutoSettings, estimand: PolicyValue, runner: Runner) -> None:
        self.config, self.sweep = config, estimand.sweep
        self.problem = problem = estimand.problem.traced()
        self.networks = fit_networks(config, problem, runner)
        self.occupancy, self.nearest = occupancy(problem), backtest.Nearest.of(problem)
        by_start = problem.spread * self.networks.function(problem.target)
        # The noise that all candidates share, unless one of them has starts beyond the sample.
        self.shared = 0.0 if self.sweep else float(by_start.std() / np.sqrt(len(by_start)))
        self.modelled = Modelled(config, estimand, self.nearest, self.networks.function, runner)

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

    def estimation(self) -> Estimation:
        problem, networks = self.problem, self.networks
        proposals = {"Q": lambda _: self.from_q, "model": self.modelled.small}
        proposals |= {"large_model": self.modelled.large}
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
        measured |= self.modelled.measured(rows)
        fit = Fit(networks.function, value=answer.value, curve=networks.curve, steps=steps)
        weights = len(problem) * self.occupancy if networks.weights is None else networks.weights
        modelled = sum(row["weight"] for name, row in rows.items() if name.endswith("model"))
        checked = self._check(fit, answer, conflict, modelled)
        return replace(
            found,
            covers="approximation error, as backtests and held-out episodes measure it",
            findings=Findings(measured=measured) + found.findings + checked,
            limits=self.modelled.check_drift(answer.value),
            fitted=Fitted(problem, fit, weights),
            reported=found.reported | {"curve": networks.curve},
        )

    def _check(self, fit: Fit, answer: Answer[float], conflict: float, modelled: float) -> Findings:
        problem, alone = self.problem, self.from_q.found.number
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
        else:
            found += self.modelled.check_dissent(answer)
        return found
