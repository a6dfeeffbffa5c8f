"""The estimators that weight logged steps by propensities, for bandits and episodes alike."""

from typing import ClassVar

from ivope.checks.returns import check_bounds
from ivope.estimands.bandit_value import BanditValue
from ivope.estimands.base import Estimation
from ivope.estimands.bridged_value import BridgedValue
from ivope.estimands.policy_value import PolicyValue
from ivope.estimands.weighting import Weighting, Weights
from ivope.inference.answer import Answer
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

    def estimate(self, estimand: WeightedValue, runner: Runner) -> Estimation:
        logs = estimand.weighting
        weights = logs.weights(self.estimate_propensities, self.kernel_width, runner)
        answer = self.answer(logs, weights, runner)
        covers = f"{estimand.noise}, with its skew, and outcomes too rare to have been seen"
        covers += ", and the kernel's bias" * (weights.sample.coarse is not None)
        covers += ", and is widened to hold the interval of dr" * bool(answer.alternatives)
        findings = weights.findings + check_bounds(answer)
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


WEIGHTED: dict[str, Config] = {
    each.name: each for each in (ImportanceSampling(), SelfNormalised(), DoublyRobust())
}
