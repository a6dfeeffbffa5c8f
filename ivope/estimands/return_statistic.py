"""What else can be asked of a policy's episodes than their mean return."""

import math
import numbers
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, cast

from ivope.checks.findings import Findings
from ivope.errors import InputError
from ivope.estimands.base import Estimand, Segment
from ivope.estimands.policy_value import PolicyValue
from ivope.inference.returns import Statistic
from ivope.training.runner import Runner

_TAILS = 0.01, 0.5  # Beyond the first, a few thousand paths show too little.


def statistics_for(
    failure: Any, below: Any, tail: Any, horizon: int | None
) -> tuple[Statistic, ...]:
    """Reads the arguments of `evaluate`."""
    if not isinstance(failure, bool):
        raise InputError(f"`failure` is {failure!r}. Give True or False.")
    if failure and horizon is None:
        raise InputError(
            "--failure is the chance of a termination within a horizon. Give --horizon."
        )
    for name, value in (("--below", below), ("--tail", tail)):
        number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if value is not None and not (number and math.isfinite(value)):
            raise InputError(f"{name} is {value!r}. Give a number.")
    if tail is not None and not _TAILS[0] <= tail <= _TAILS[1]:
        raise InputError(
            f"--tail is {tail!r}. Give a share from {_TAILS[0]} to {_TAILS[1]}, such as 0.1 for "
            "the worst tenth."
        )
    found = [Statistic("failure")] * failure
    found += [] if below is None else [Statistic("below", float(below))]
    if tail is not None:
        found += [Statistic("quantile", float(tail)), Statistic("cvar", float(tail))]
    return tuple(found)


@dataclass(frozen=True, eq=False, kw_only=True)
class ReturnStatistic(Estimand):
    """A statistic of the returns of the episodes whose mean is a `value`."""

    unit: ClassVar[str] = PolicyValue.unit

    value: PolicyValue
    statistic: Statistic

    @property
    def spread(self) -> float:
        return 1.0 if self.statistic.is_chance else self.value.spread

    def check(self, runner: Runner) -> Findings:
        """The value's errors from a lack of support reach a statistic through its mean."""
        return replace(self.value.check(runner), biases={}, unseen=(0.0, 0.0), measured={})

    def segments(self) -> Iterator[Segment]:
        for each in self.value.segments():

            def within(segment: Segment = each) -> Estimand:
                return replace(self, value=cast(PolicyValue, segment.estimand()))

            yield each._replace(estimand=within)
