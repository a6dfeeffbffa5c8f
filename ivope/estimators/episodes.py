"""The question of what a policy would earn, put to logged episodes."""

import functools
from dataclasses import dataclass
from typing import ClassVar

from ivope.checks.agreement import check_agreement
from ivope.checks.convergence import check_convergence
from ivope.checks.findings import Findings
from ivope.checks.first_stage import check_first_stage
from ivope.checks.moments import check_weighted_moment
from ivope.checks.returns import check_range, material_error
from ivope.estimators.protocol import Estimation, Fitted
from ivope.estimators.weighted_episodes import WeightedEpisodes
from ivope.inference.answer import Answer
from ivope.inference.influence import closed_form
from ivope.methods.parts.base import Method, NeuralMethod, Solved
from ivope.methods.parts.two_stage import Counted
from ivope.problems.bellman import Bellman
from ivope.training.runner import Grid, Runner
from ivope.training.sweep import Sweep

Valuation = Estimation[Bellman, float]


@dataclass(frozen=True, eq=False)
class PolicyValue:
    """A policy's value.

    Attributes:
        problem: Its Bellman equation on the logs, or on a sample of them.
        sweep: Reaches the rest of the logs.
    """

    noise: ClassVar[str] = "sampling noise, clustered by episode"
    problem: Bellman
    sweep: Sweep

    @functools.cached_property
    def weighable(self) -> WeightedEpisodes:
        """The same question, for the estimators that use propensities."""
        return WeightedEpisodes(self.problem, self.sweep.archive)

    def answer_with(self, method: Method[Bellman], grid: Grid, runner: Runner) -> Valuation:
        method, fit = runner.search(method, self.problem, grid)
        answer = Answer(fit.value_on(self.problem))
        # A sandwich on features that were learned from the same rewards would be too narrow.
        learned = isinstance(method, NeuralMethod) and method.reads_rewards
        if isinstance(fit, Solved) and not learned:
            posed = self.problem if isinstance(fit, Counted) else method.pose(self.problem)
            fit, answer, _ = closed_form(posed, fit, self.sweep)
        return Estimation(
            answer=answer,
            covers=f"{self.noise}, and nothing else" if answer.has_errors else "",
            settings=method.settings(),
            findings=Findings(measured=fit.diagnostics) + check_range(self.problem, answer.value),
            needs_check=True,
            fitted=Fitted(self.problem, fit),
        )

    def judge(self, found: Valuation, check: Valuation | None, name: str) -> Findings:
        problem, fit = self.problem, found.fitted and found.fitted.fit
        findings, correction, best = Findings(), 0.0, (check or found).answer
        tolerance = material_error(problem, best.value)
        if check:
            if fit and check.weights is not None:
                findings, correction = check_weighted_moment(
                    problem, fit, check.weights, best.value
                )
            findings.measured["auto_value"] = best.value
            allowed = max(tolerance, 2 * best.bias + best.stderr)
            apart = check_agreement(found.answer, best, name, allowed)
            correction = correction or bool(apart.notices) * (best.value - found.answer.value)
            findings += apart
        if not fit:
            return findings
        findings += check_first_stage(problem, fit, 0.0 if correction else 3 / problem.horizon)
        return findings + check_convergence(problem, fit, tolerance, correction)
