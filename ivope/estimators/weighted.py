"""The estimators that weight logged steps by propensities, for bandits and episodes alike."""

import abc
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from ivope.checks.findings import Findings
from ivope.checks.weights import check_support, check_weights
from ivope.estimators.protocol import Estimation
from ivope.inference.answer import Answer
from ivope.inference.importance import Residuals, Weighing
from ivope.methods.parts.settings import Config, Flag, Positive
from ivope.problems.problem import Problem
from ivope.training.runner import Runner


class Weighed(NamedTuple):
    """A policy's weights on some logs.

    Attributes:
        findings: What is amiss in them.
        estimated: Whether the propensities came from a model.
        cut_short: Whether a material part of the sum lies past the logged steps.
    """

    weighing: Weighing
    findings: Findings
    estimated: bool
    cut_short: bool = False


class Weighable(abc.ABC):
    """A policy's value, asked of logs whose steps can be weighted."""

    noise: ClassVar[str]
    unit: ClassVar[str]  # What an episode is called.

    @abc.abstractmethod
    def weigh(self, method: "Weighted", runner: Runner) -> Weighed:
        """The weights.

        Raises:
            InputError: If there are no propensities, and none may be estimated.
        """

    @abc.abstractmethod
    def rewards(self, runner: Runner) -> Residuals:
        """The rewards, with a fitted value for whatever follows a time limit."""

    @abc.abstractmethod
    def residuals(self, runner: Runner) -> Residuals:
        """Those of a cross-fitted model."""

    def checked(
        self, weighing: Weighing, unlogged: float, example: str, slack: float | None
    ) -> Weighed:
        """Checks weights. `slack` is given for estimated ones: how far noise lifts their mean."""
        found = check_weights(weighing.final, weighing.groups, self.unit, slack or 0.0)
        found += check_support(unlogged, example)
        found.measured["propensities"] = "logged" if slack is None else "estimated"
        if slack is not None:
            found.warn(
                "estimated_propensities",
                "The propensities were estimated, by cross-fitting. The value holds only if the "
                "data includes everything that the logger read and that bears on the outcome. "
                "Log the true ones, if you can.",
            )
        return Weighed(weighing, found, slack is not None)


class HasWeights(Protocol):
    """A question that weights can answer."""

    @property
    def weighable(self) -> Weighable:
        """Its logs and policy."""


class Weighted(Config):
    """Per-decision importance sampling (Precup, Sutton and Singh, 2000).

    Attributes:
        estimate_propensities: Whether to use cross-fitted estimates in place of logged ones.
        kernel_width: For continuous actions, the kernel's bandwidth in their standard deviations.
    """

    normalises: ClassVar[bool] = False
    name: str = "ips"
    estimate_propensities: Flag = False
    kernel_width: Positive | None = None

    def answer(self, question: Weighable, weighed: Weighed, runner: Runner) -> Answer[float]:
        """The value, with its errors."""
        found = weighed.weighing.answer(question.rewards(runner), self.normalises)
        if not weighed.estimated:
            return found
        # An error in the propensities passes straight into this value, but hardly into dr's.
        return found.checked_by(DoublyRobust().answer(question, weighed, runner))

    def estimate(self, question: HasWeights, runner: Runner) -> Estimation[Problem, float]:
        logs = question.weighable
        weighed = logs.weigh(self, runner)
        return self.estimation(logs, weighed, self.answer(logs, weighed, runner))

    def estimation(
        self, question: Weighable, weighed: Weighed, answer: Answer[float]
    ) -> Estimation[Problem, float]:
        """An answer with what is known of it."""
        covers = f"{question.noise}, with its skew, and outcomes too rare to have been seen"
        covers += ", and the kernel's bias" * (weighed.weighing.coarse is not None)
        covers += ", and is widened to hold the interval of dr" * bool(answer.check)
        findings = weighed.findings + check_bounds(answer)
        return Estimation(
            answer=answer,
            covers=covers,
            settings=self.settings(),
            findings=findings,
            needs_check=weighed.cut_short,
            weighted=True,
        )


class SelfNormalised(Weighted):
    """Divides each step's weights by their mean (Swaminathan and Joachims, 2015)."""

    normalises: ClassVar[bool] = True
    name: str = "snips"


class DoublyRobust(Weighted):
    """A cross-fitted model, plus its residuals under normalised weights (Jiang and Li, 2016)."""

    name: str = "dr"

    def answer(self, question: Weighable, weighed: Weighed, runner: Runner) -> Answer[float]:
        return weighed.weighing.answer(question.residuals(runner), normalise=True)


def check_bounds(answer: Answer[float]) -> Findings:
    """Warns of a value whose weights took it past anything that was earned."""
    found, (low, high) = Findings(), answer.bounds
    if abs(answer.value - np.clip(answer.value, low, high)) > 2 * answer.stderr + 1e-6 * abs(high):
        found.warn(
            "out_of_range",
            f"The estimate {answer.value:.4g} lies outside [{low:.4g}, {high:.4g}], which the "
            "logged outcomes allow. Check the propensities, or use snips or auto.",
        )
    return found


WEIGHTED: dict[str, Config] = {m.name: m for m in (Weighted(), SelfNormalised(), DoublyRobust())}
