"""The question of what a policy would earn, where the logger saw a state that has only proxies."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

from ivope.checks.agreement import check_agreement
from ivope.checks.findings import Findings
from ivope.checks.returns import check_range, material_error
from ivope.core.rows import instrumented
from ivope.estimators.episodes import PolicyValue, Valuation
from ivope.estimators.protocol import Estimation, Estimator
from ivope.inference.answer import Answer
from ivope.inference.influence import answer, implied_weights
from ivope.methods.parts.base import Method, NeuralMethod, Solved
from ivope.problems.bellman import Bellman
from ivope.problems.bridge import Bridge
from ivope.training.runner import Grid, Runner


@dataclass(frozen=True, eq=False)
class BridgedValue:
    """A policy's value by a bridge. That is no Q function, so estimates come without one.

    Attributes:
        plain: The question that takes the observation for the state.
    """

    noise: ClassVar[str] = PolicyValue.noise
    problem: Bridge
    plain: PolicyValue

    def answer_with(self, method: Method[Any], grid: Grid, runner: Runner) -> Valuation:
        problem = self.problem
        method, fit = runner.search(method, problem, grid)
        found = Answer(fit.value_on(problem))
        if isinstance(fit, Solved) and not isinstance(method, NeuralMethod):
            weights = instrumented(problem.rows, implied_weights(problem, fit))
            terms = weights * problem.rows.residual(fit.function)
            found = answer(problem.plain, found.value, terms, fit.function(problem.target))
        return Estimation(
            answer=found,
            covers=f"{self.noise}, and nothing else" if found.has_errors else "",
            settings=method.settings(),
            findings=Findings(measured=fit.diagnostics) + check_range(problem.plain, found.value),
            needs_check=True,
            spread=problem.spread,
        )

    def judge(self, found: Valuation, check: Valuation | None, name: str) -> Findings:
        if not check:
            return Findings()
        best = check.answer
        allowed = max(material_error(self.problem.plain, best.value), best.half_width)
        apart = check_agreement(found.answer, best, name, allowed)
        return Findings(measured={"auto_value": best.value}) + apart


@dataclass(frozen=True)
class WithoutProxies:
    """An estimator that can't use the proxies, put to the plain question."""

    estimator: Estimator[PolicyValue, Bellman, float]

    @property
    def name(self) -> str:
        return self.estimator.name

    def settings(self) -> dict[str, Any]:
        return self.estimator.settings()

    def estimate(self, question: BridgedValue, runner: Runner) -> Valuation:
        found, warned = self.estimator.estimate(question.plain, runner), Findings()
        if not found.weighted:  # Logged propensities are another remedy.
            warned.warn(
                "baseline",
                f"{self.name} takes the observation for the state, so it keeps the bias that the "
                "proxies remove. It is here for comparison.",
            )
        return replace(found, findings=found.findings + warned)
