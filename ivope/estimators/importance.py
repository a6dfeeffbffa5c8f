"""The estimators that weight logged steps by propensities, for bandits and episodes alike."""

from typing import ClassVar

import numpy as np

from ivope.checks.confounding import check_covariates
from ivope.checks.few_groups import ClusterNoise
from ivope.checks.findings import Findings
from ivope.checks.returns import check_bounds
from ivope.estimands.bandit_value import BanditValue
from ivope.estimands.base import Estimation
from ivope.estimands.bridged_value import BridgedValue
from ivope.estimands.policy_value import PolicyValue
from ivope.estimands.weighting import Weighting, Weights
from ivope.inference.answer import Answer
from ivope.inference.importance import Residuals
from ivope.methods.parts.settings import Config, Flag, Positive
from ivope.training.runner import Runner

WeightedValue = BanditValue | PolicyValue | BridgedValue


class ImportanceSampling(Config):
    """Per-decision importance sampling (Precup, Sutton and Singh, 2000).

    Attributes:
        estimate_propensities: Whether to use cross-fitted estimates in place of logged ones.
        kernel_width: For continuous actions, the kernel's bandwidth in their standard deviations.
    """

    normalises: ClassVar[bool] = False

    name: str = "ips"
    estimate_propensities: Flag = False
    kernel_width: Positive | None = None

    def answer(self, logs: Weighting, weights: Weights, runner: Runner) -> Answer[float]:
        """The value, with its errors."""
        found = weights.sample.answer(logs.rewards(runner), self.normalises)
        if not weights.estimated:
            return found
        # An error in the propensities passes straight into this value, but hardly into dr's.
        return found.holding("dr", DoublyRobust().answer(logs, weights, runner))

    def checked_answer(
        self, logs: Weighting, weights: Weights, spread: float, runner: Runner
    ) -> tuple[Answer[float], Findings]:
        """The value, and anything that another estimate shows to be amiss in it."""
        return self.answer(logs, weights, runner), Findings()

    def residuals(self, logs: Weighting, runner: Runner) -> Residuals:
        """What its weights multiply."""
        return logs.rewards(runner)

    def _clustered(
        self, answer: Answer[float], logs: Weighting, weights: Weights, runner: Runner
    ) -> tuple[Answer[float], Findings]:
        units = weights.sample.units
        if len(np.unique(units.groups)) == len(units.groups):
            return answer, Findings()
        shares = weights.sample.weights * units.row_weights
        errors = self.residuals(logs, runner).errors
        found = ClusterNoise.of(shares / (shares.sum() or 1), errors, units.groups)
        return found.widening(answer), found.check()

    def estimate(self, estimand: WeightedValue, runner: Runner) -> Estimation:
        logs = estimand.weighting
        weights = logs.weights(self.estimate_propensities, self.kernel_width, runner)
        answer, doubts = self.checked_answer(logs, weights, estimand.spread, runner)
        answer, clustered = self._clustered(
            weights.findings.added_to(answer), logs, weights, runner
        )
        covers = f"{estimand.noise}, with its skew, and outcomes too rare to have been seen"
        covers += ", and the kernel's bias" * (weights.sample.coarse is not None)
        held = " and of ".join(answer.alternatives)
        covers += f", and is widened to hold the interval of {held}" * bool(held)
        findings = weights.findings + doubts + clustered + check_bounds(answer)
        return Estimation(
            answer=answer, covers=covers, findings=findings, needs_check=weights.cut_short
        )


class SelfNormalised(ImportanceSampling):
    """Divides each step's weights by their mean (Swaminathan and Joachims, 2015)."""

    normalises: ClassVar[bool] = True

    name: str = "snips"


class DoublyRobust(ImportanceSampling):
    """A cross-fitted model, plus its residuals under normalised weights (Jiang and Li, 2016)."""

    name: str = "dr"

    def answer(self, logs: Weighting, weights: Weights, runner: Runner) -> Answer[float]:
        return weights.sample.answer(logs.residuals(runner), normalise=True)

    def residuals(self, logs: Weighting, runner: Runner) -> Residuals:
        return logs.residuals(runner)

    def checked_answer(
        self, logs: Weighting, weights: Weights, spread: float, runner: Runner
    ) -> tuple[Answer[float], Findings]:
        answer, sample = self.answer(logs, weights, runner), weights.sample
        if weights.estimated or weights.findings.ceiling != "solid":
            return answer, Findings()
        both = logs.rewards(runner), logs.residuals(runner)
        weighted, robust = (sample.units.mean(sample.terms(each, True)) for each in both)
        if not (found := check_covariates(weighted, robust, spread)).notices:
            return answer, found
        return self.beside(answer, sample.answer(both[0], True)), found

    def beside(self, own: Answer[float], weighted: Answer[float]) -> Answer[float]:
        """The answer where the weights alone give another."""
        return own.holding("snips", weighted)


WEIGHTED: dict[str, Config] = {
    each.name: each for each in (ImportanceSampling(), SelfNormalised(), DoublyRobust())
}
