"""What importance sampling needs of an estimand, be it on a bandit's rows or on episodes."""

import abc
from typing import NamedTuple

from ivope.checks.findings import Findings
from ivope.checks.weights import Balance, check_unlogged, check_weights
from ivope.inference.importance import ImportanceSample, Residuals
from ivope.training.runner import Runner


class Weights(NamedTuple):
    """A policy's importance weights on some logs.

    Attributes:
        findings: What is amiss in them.
        estimated: Whether the propensities came from a model.
        cut_short: Whether a material part of the sum lies past the logged steps.
    """

    sample: ImportanceSample
    balance: Balance
    findings: Findings
    estimated: bool
    cut_short: bool = False

    @classmethod
    def checked(
        cls, sample: ImportanceSample, unit: str, unlogged: float, example: str, slack: float | None
    ) -> "Weights":
        """`slack` is given for estimated propensities: how far their noise lifts the mean."""
        balance = Balance.of(sample.final, sample.units, slack or 0.0)
        found = check_weights(balance, unit, slack is not None) + check_unlogged(unlogged, example)
        found.measured["propensities"] = "logged" if slack is None else "estimated"
        if slack is not None:
            found.warn(
                "estimated_propensities",
                "The propensities were estimated, by cross-fitting. The value holds only if the "
                "data includes everything that the behaviour policy read and that bears on the "
                "outcome. Log the true ones, if you can.",
            )
        return cls(sample, balance, found, slack is not None)


class Weighting(abc.ABC):
    """A policy on logs whose steps can be weighted."""

    @abc.abstractmethod
    def weights(self, estimated: bool, width: float | None, runner: Runner) -> Weights:
        """The weights, from `estimated` propensities if need be, and a kernel of some `width`.

        Raises:
            InputError: If there are no propensities, and none may be estimated.
        """

    @abc.abstractmethod
    def rewards(self, runner: Runner) -> Residuals:
        """The rewards, with a fitted value for whatever follows a time limit."""

    @abc.abstractmethod
    def residuals(self, runner: Runner) -> Residuals:
        """Those of a cross-fitted model."""
