"""What evaluating policies gives, for logged episodes and for confounded bandits alike."""

import copy
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ivope.results import text
from ivope.results.advice import advice
from ivope.results.base import Entry, Result, failed, jsonable
from ivope.results.text import number, span, table

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, kw_only=True)
class Estimate(Entry):
    """One method's estimate of one policy's value. On episodes, `function` is a `QFunction`.

    Attributes:
        policy: The policy's name.
        value: The estimate, or None if the fit failed.
        interval: The 95% interval.
        stderr: The standard error from sampling alone.
        grade: `solid`, `rough` or `unsupported`. None in a result saved before there were grades.
        candidates: For `auto`, the `name`, `value`, `backtest`, `error` and `weight` of each
            estimate that it blended.
        curve: The estimate at even intervals through training.
    """

    policy: str
    value: float | None
    interval: tuple[float, float] | None = None
    stderr: float | None = None
    grade: str | None = None
    candidates: tuple[dict[str, Any], ...] = field(default=(), repr=False)
    curve: tuple[float, ...] = field(default=(), repr=False)

    @classmethod
    def failure(
        cls, policy: str, method: str, error: Exception, settings: dict[str, Any], seconds: float
    ) -> "Estimate":
        """The estimate of a fit that failed."""
        facts: dict[str, Any] = {"method": method, "settings": settings, "seconds": seconds}
        return cls(policy=policy, value=None, grade="unsupported", **facts, **failed(error))


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """How much more one policy earns than another, by one method, with a paired 95% interval.

    Attributes:
        other: The other policy's name, or None for the logging policy.
        supported: Whether neither estimate is graded `unsupported`.
    """

    method: str
    policy: str
    other: str | None
    difference: float
    interval: tuple[float, float] | None
    supported: bool = True

    @property
    def verdict(self) -> str:
        """`better` or `worse` if it is supported and its interval excludes 0, or else `unclear`."""
        if not self.supported or self.interval is None or self.interval[0] <= 0 <= self.interval[1]:
            return "unclear"
        return "better" if self.difference > 0 else "worse"


@dataclass(frozen=True, eq=False, kw_only=True)
class Evaluation(Result[Estimate], entry=Estimate):
    """An estimate for each policy and method. It can be iterated over, and indexed by
    place, policy, method or (policy, method). The first estimate's fields are its own too.

    Attributes:
        data: Counts of what was read.
        results: The estimates, by policy and then by method, in the order given.
        comparisons: Each policy against the logging policy, and against those ranked below it.
        logged_return: The mean of what was logged: discounted returns, or a bandit's outcomes.
        logging_value: The logging policy's value, defined as the estimates are. It differs from
            `logged_return` where time limits cut episodes, or other start states were given.
        logging_interval: Its 95% interval.
        discount: γ, or None for a bandit.
        seed: The seed of the call.
        coverage: For each policy, points to draw: `logged` and `policy` of shape (points, 2),
            `thin` to flag the policy's points that the logs barely cover, and two `axes` names.
    """

    data: dict[str, Any]
    results: tuple[Estimate, ...]
    comparisons: tuple[Comparison, ...] = ()
    logged_return: float | None = None
    logging_value: float | None = None
    logging_interval: tuple[float, float] | None = None
    discount: float | None = None
    seed: int = 0
    coverage: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False)

    def _names(self, entry: Estimate) -> tuple[Any, ...]:
        return entry.policy, entry.method, (entry.policy, entry.method)

    def ranking(self, method: str | None = None) -> list[str]:
        """The policies that a method, by default the first, gave a value for, best first."""
        method = method or self.results[0].method
        values = {e.policy: e.value for e in self if e.method == method and e.value is not None}
        return sorted(values, key=lambda policy: -values[policy])

    def headline(self) -> str:
        """What was read, in one line."""
        numbers = {k.replace("_", " "): n for k, n in self.data.items() if isinstance(n, int)}
        counts = ", ".join(f"{n:,} {name}" for name, n in numbers.items())
        return counts + ("" if self.discount is None else f"; discount {self.discount:g}")

    def estimate_rows(self) -> list[list[str]]:
        """The table of estimates as text, header first."""
        verdicts = {(c.method, c.policy): c.verdict for c in self.comparisons if c.other is None}
        rows = [["policy", "method", "value", "95% interval", "grade", "vs logging", "warnings"]]
        for e in self:
            value = "failed" if e.error else number(e.value, e.interval)
            codes = ", ".join(notice.code for notice in e.warnings)
            verdict = verdicts.get((e.method, e.policy), "")
            rows.append(
                [e.policy, e.method, value, span(e.interval), e.grade or "", verdict, codes]
            )
        logged, logging = number(self.logged_return), number(self.logging_value)
        if self.logged_return is not None:
            interval = span(self.logging_interval) if logged == logging else ""
            name = "logged mean" if self.discount is None else "logged return"
            rows.append(["(logging policy)", name, logged, interval, "", "", ""])
        if self.logging_value is not None and logged != logging:
            interval = span(self.logging_interval)
            rows.append(["(logging policy)", "like for like", logging, interval, "", "", ""])
        return rows

    def ranking_rows(self) -> list[list[str]]:
        """The first method's ranking as text, header first. Empty for a single policy."""
        ranking, method = self.ranking(), self.results[0].method
        if len(ranking) < 2:
            return []
        pairs = {(c.policy, c.other): c for c in self.comparisons if c.method == method}
        rows = [["rank", "policy", "lead over the next", "95% interval", "verdict"]]
        for rank, (policy, other) in enumerate(zip(ranking, [*ranking[1:], ""], strict=True), 1):
            c = pairs.get((policy, other))
            lead = [number(c.difference), span(c.interval), c.verdict] if c else ["", "", ""]
            rows.append([str(rank), policy, *lead])
        return rows

    def candidate_rows(self) -> list[list[str]]:
        """What each blend was made of, as text, header first. Empty if there was none."""
        rows = [
            [
                e.policy,
                c["name"],
                *(number(c[k]) for k in ("value", "backtest", "error")),
                f"{c['weight']:.0%}",
            ]
            for e in self
            for c in e.candidates
        ]
        return (
            [["policy", "candidate", "value", "backtest", "likely error", "weight"], *rows]
            if rows
            else []
        )

    def advice(self) -> str:
        """Which policy to pick by the first method, or that the data can't tell."""
        return advice(self.results, self.comparisons)

    def notes(self) -> list[str]:
        """What each method did, where it says so, and what the intervals cover."""
        return text.method_notes(self.results)

    def warning_lines(self) -> list[str]:
        """Each distinct warning once, with the estimates that it concerns unless that is all."""
        return text.warning_lines([(f"{e.method} on {e.policy}", e.warnings) for e in self])

    def summary(self, warnings: bool = True) -> str:
        """The advice, the tables of estimates, ranks and candidates, and the warnings in full."""
        grids = (self.estimate_rows(), self.ranking_rows(), self.candidate_rows())
        tables = [table(t[0], t[1:]) for t in grids if t]
        lines = [self.notes(), self.warning_lines() if warnings else []]
        return "\n\n".join(
            [self.advice(), self.headline(), *tables, *("\n".join(x) for x in lines if x)]
        )

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {
            "data": copy.deepcopy(self.data),
            "results": [estimate.to_dict() for estimate in self],
            "advice": self.advice(),
            "ranking": self.ranking(),
            "comparisons": [jsonable(c) | {"verdict": c.verdict} for c in self.comparisons],
            "logged_return": self.logged_return,
            "logging_value": self.logging_value,
            "logging_interval": jsonable(self.logging_interval),
            "discount": self.discount,
            "seed": self.seed,
        }

    def to_frame(self) -> "pd.DataFrame":
        """A row for each estimate."""
        import pandas as pd

        def row(e: Estimate) -> dict[str, Any]:
            low, high = e.interval or (None, None)
            numbers = {"value": e.value, "low": low, "high": high, "stderr": e.stderr}
            codes = " ".join(notice.code for notice in e.warnings)
            rest = {"warnings": codes, "seconds": e.seconds, "error": e.error, "grade": e.grade}
            return {"policy": e.policy, "method": e.method, **numbers, **rest}

        return pd.DataFrame(map(row, self))

    def plot(self) -> "Figure":
        """A Matplotlib figure of the estimates and intervals, beside the logging policy."""
        from ivope.results import plots

        return plots.estimates(self)
