"""The entries of an evaluation."""

from dataclasses import dataclass, field
from typing import Any

from ivope.results.base import Entry, failed, verdict


def statistic(name: str) -> Any:
    """An attribute for one of the `statistics`, which is None unless it was asked for."""
    return property(lambda self: self.statistics.get(name), doc=f"The `{name}` among `statistics`.")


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
        statistics: Whichever of `failure`, `below`, `quantile` and `cvar` were asked for, which are
            attributes too. Each has a `value`, `interval`, `stderr`, `grade`, `warnings` and
            `candidates`, and the threshold or share that it is `at`.
        distribution: With any of those, evenly spread quantiles of the `policy`'s returns and of
            the `logged` ones.
    """

    policy: str
    value: float | None
    interval: tuple[float, float] | None = None
    stderr: float | None = None
    candidates: tuple[dict[str, Any], ...] = field(default=(), repr=False)
    curve: tuple[float, ...] = field(default=(), repr=False)
    reward: str | None = None
    statistics: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False)
    distribution: dict[str, Any] | None = field(default=None, repr=False)

    below = statistic("below")
    quantile = statistic("quantile")
    cvar = statistic("cvar")

    def __post_init__(self) -> None:
        if "failure" in self.statistics:  # The class keeps its constructor of that name.
            object.__setattr__(self, "failure", self.statistics["failure"])

    def to_dict(self) -> dict[str, Any]:
        """Each statistic has a key of its own."""
        whole = super().to_dict()
        statistics: dict[str, Any] = whole.pop("statistics")
        return whole | statistics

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
        method: The method's name.
        policy: The policy's name.
        other: The other policy's name, or None for the behaviour policy.
        difference: The policy's value less the other's.
        interval: The interval of that, in which the noise that they share has cancelled.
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
