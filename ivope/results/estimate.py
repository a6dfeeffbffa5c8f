"""The entries of an evaluation."""

from dataclasses import dataclass, field
from typing import Any

from ivope.results.base import Entry, failed, verdict


@dataclass(frozen=True, eq=False, kw_only=True)
class Estimate(Entry):
    """One method's estimate of one policy's value. On episodes, `function` is a `QFunction`.

    Attributes:
        policy: The policy's name.
        value: The estimate, or None if the fit failed.
        interval: The interval, at the result's `level`.
        stderr: The standard error from sampling alone.
        candidates: For `auto`, the `name`, `value`, `backtest`, `error` and `weight` of each
            estimate that it blended.
        curve: The estimate at even intervals through training.
        reward: The reward column, if several were valued.
    """

    policy: str
    value: float | None
    interval: tuple[float, float] | None = None
    stderr: float | None = None
    candidates: tuple[dict[str, Any], ...] = field(default=(), repr=False)
    curve: tuple[float, ...] = field(default=(), repr=False)
    reward: str | None = None

    @classmethod
    def failure(
        cls, policy: str, method: str, error: Exception, settings: dict[str, Any], seconds: float
    ) -> "Estimate":
        """The estimate of a fit that failed."""
        facts: dict[str, Any] = {"method": method, "settings": settings, "seconds": seconds}
        return cls(policy=policy, value=None, grade="unsupported", **facts, **failed(error))


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """How much more one policy earns than another, by one method, with a paired interval.

    Attributes:
        other: The other policy's name, or None for the behaviour policy.
        supported: Whether neither estimate is graded `unsupported`.
        reward: The reward column, if several were valued.
        segment: The label of the segment that it is made within, if any.
        lower_is_better: Whether a negative difference is the better one.
    """

    method: str
    policy: str
    other: str | None
    difference: float
    interval: tuple[float, float] | None
    supported: bool = True
    reward: str | None = None
    segment: str | None = None
    lower_is_better: bool = False

    @property
    def verdict(self) -> str:
        """`better` or `worse` if it is supported and its interval excludes 0, or else `unclear`."""
        return verdict(self.interval if self.supported else None, self.lower_is_better)
