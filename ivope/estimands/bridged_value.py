"""What a policy would earn, where the behaviour policy saw a state that has only proxies."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, cast

from ivope.checks.agreement import check_agreement
from ivope.checks.findings import Findings, material_size
from ivope.core.rows import instrumented
from ivope.data.logs.proxies import Roles
from ivope.estimands.base import Estimand, Estimation, Segment
from ivope.estimands.policy_value import PolicyValue
from ivope.estimands.weighted_episodes import WeightedEpisodes
from ivope.inference.answer import Answer
from ivope.inference.influence import answer, implied_weights
from ivope.methods.parts.base import Method, NeuralMethod, Solved
from ivope.methods.registry import BRIDGE_METHODS
from ivope.problems.bridge import Bridge, bridge, forecasts_of
from ivope.training.runner import Grid, Runner


@dataclass(frozen=True, eq=False, kw_only=True)
class BridgedValue(Estimand):
    """A policy's value by a bridge. That is no Q function, so estimates come without one.

    Attributes:
        plain: The value that takes the observation for the state.
        roles: Which parts of the observation are proxies.
    """

    noise: ClassVar[str] = PolicyValue.noise
    unit: ClassVar[str] = PolicyValue.unit

    plain: PolicyValue
    roles: Roles

    @property
    def spread(self) -> float:
        return self.plain.spread

    @property
    def weighting(self) -> WeightedEpisodes:
        """Logged propensities are another remedy, which needs no proxies."""
        return self.plain.weighting

    def problem(self, runner: Runner) -> Bridge:
        plain = self.plain.problem
        forecasts = runner.once("forecasts", lambda: forecasts_of(plain, self.roles))
        return self.plain.memo.once(Bridge, lambda: bridge(plain, self.roles, forecasts))

    def check(self, runner: Runner) -> Findings:
        return self.plain.check(runner)

    def widened(self, found: Estimation, given: Findings, runner: Runner) -> Estimation:
        return self.plain.widened(found, given, runner)

    def segments(self) -> Iterator[Segment]:
        for each in self.plain.segments():

            def bridged(segment: Segment = each) -> Estimand:
                return replace(self, plain=cast(PolicyValue, segment.estimand()))

            yield each._replace(estimand=bridged)

    def solve(self, method: Method[Any], grid: Grid, runner: Runner) -> Estimation:
        if method.name not in BRIDGE_METHODS:
            warned = Findings()
            warned.warn(
                "baseline",
                f"{method.name} takes the observation for the state, so it keeps the bias that the "
                "proxies remove. It is here for comparison.",
            )
            return self.plain.solve(method, grid, runner).noting(warned)
        method, fit = runner.search(method, problem := self.problem(runner), grid)
        found = Answer(fit.value_on(problem))
        if isinstance(fit, Solved) and not isinstance(method, NeuralMethod):
            weights = instrumented(problem.rows, implied_weights(problem, fit))
            terms = weights * problem.rows.residual(fit.function)
            found = answer(problem.plain, terms, fit.function(problem.target))
        estimation = Estimation(
            answer=found,
            covers=f"{self.noise}, and nothing else" if found.has_errors else "",
            settings=method.settings(),
            findings=Findings(measured=dict(fit.diagnostics)),
            needs_check=True,
        )
        return self.plain.bounded(estimation)

    def judge(self, found: Estimation, reference: Estimation | None) -> Findings:
        if not reference:
            return Findings()
        best = reference.number
        allowed = max(material_size(best.value, self.spread), best.half_width)
        apart = check_agreement(found.number, best, reference.method, allowed)
        return Findings(measured={"auto_value": best.value}) + apart

    def behaviour_value(self, runner: Runner) -> Answer[float] | None:
        return self.plain.behaviour_value(runner)

    def function(self, fitted: Any) -> Any:
        return self.plain.function(fitted)
