"""What evaluating policies gives, for logged episodes and for confounded bandits alike."""

import copy
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from ivope.inference.answer import LEVEL
from ivope.results import assumptions, sensitivity, text
from ivope.results.advice import advice
from ivope.results.base import Result, jsonable
from ivope.results.estimate import Comparison, Estimate, statistic
from ivope.results.segments import segment_notes, segment_rows
from ivope.results.selection import Best, best_of, shortlist
from ivope.results.statistics import statistic_rows
from ivope.results.text import number, span, table

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

OF_THE_LOGS = ("logged_return", "logging_value", "logging_interval")


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Evaluation(Result[Estimate], entry=Estimate):
    """An estimate for each policy and method. It can be iterated over, and indexed by
    place, policy, method, (policy, method) or reward column. The first estimate's fields are its
    own too. Of several reward columns, it ranks and advises by the first.

    Attributes:
        data: Counts of what was read.
        results: The estimates, by policy and then by method, in the order given.
        comparisons: Each policy against the behaviour policy, and against those ranked below it.
        logged_return: The mean of what was logged: discounted returns, or a bandit's outcomes.
        logging_value: The behaviour policy's value, defined as the estimates are. It differs from
            `logged_return` where time limits cut episodes, or other start states were given.
        logging_interval: Its interval.
        discount: γ, or None for a bandit.
        seed: The seed of the call.
        coverage: For each policy, points to draw: `logged` and `policy` of shape (points, 2),
            `thin` to flag the policy's points that the logs barely cover, and two `axes` names.
        horizon: The number of steps after which the sum stops, if it does.
        by: The column that segments were formed by.
        segment_comparisons: As `comparisons`, within each segment.
        metrics: For each of several reward columns, its `logged_return`, `logging_value` and
            `logging_interval`. The estimates and comparisons then come a column at a time.
        level: That of every interval.
        lower_is_better: Whether rankings, verdicts and advice prefer a low value.
        decision: By the first method, the `verdict` (ship, keep or undecided), the `policy` to
            ship, and the `reason`. docs/reference/json.md lists its other keys.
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
    horizon: int | None = None
    by: str | None = None
    segment_comparisons: tuple[Comparison, ...] = field(default=(), repr=False)
    metrics: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False)
    level: float = LEVEL
    lower_is_better: bool = False
    decision: dict[str, Any] | None = None

    failure = statistic("failure")
    below = statistic("below")
    quantile = statistic("quantile")
    cvar = statistic("cvar")

    def _names(self, entry: Estimate) -> tuple[Any, ...]:
        return entry.policy, entry.method, (entry.policy, entry.method), entry.reward

    def of_metric(self, reward: str) -> "Evaluation":
        """The part of the result that is about one of several reward columns."""
        if reward not in self.metrics:
            raise KeyError(f"No metric is named {reward!r}. The names are: {list(self.metrics)}.")
        own: dict[str, Any] = {
            name: tuple(item for item in getattr(self, name) if item.reward == reward)
            for name in ("results", "comparisons", "segment_comparisons")
        }
        return replace(self, **own, **self.metrics[reward], metrics={})

    def parts(self) -> "list[Evaluation]":
        """A result for each reward column."""
        return [self.of_metric(reward) for reward in self.metrics] or [self]

    def ranking(self, method: str | None = None) -> list[str]:
        """The policies that a method, by default the first, gave a value for, best first."""
        method = method or self.results[0].method
        own = (e for e in self.parts()[0] if e.method == method)
        values = {e.policy: e.value for e in own if e.value is not None}
        return sorted(values, key=values.__getitem__, reverse=not self.lower_is_better)

    def best(self) -> Best | None:
        """The first method's best supported estimate, and those that can't be told from it."""
        first = self.parts()[0]
        return best_of(first.results, first.comparisons, self.level, self.lower_is_better)

    def shortlist(self) -> list[str]:
        """Up to three policies to try live, best first, if the logs can't settle the pick."""
        return shortlist(self.ranking(), self.best())

    def headline(self) -> str:
        """What was read, in one line."""
        numbers = {k.replace("_", " "): n for k, n in self.data.items() if isinstance(n, int)}
        counts = ", ".join(f"{n:,} {name}" for name, n in numbers.items())
        if self.discount is None:
            return counts
        steps = f"the first {self.horizon:,} step(s)" if self.horizon else "all steps"
        weight = "undiscounted" if self.discount == 1 else f"at discount {self.discount:g}"
        return f"{counts}; values are sums over {steps}, {weight}"

    def _said(self, c: Comparison) -> str:
        """Of several metrics, some may be gains and others costs."""
        if c.verdict == "unclear" or not c.reward:
            return c.verdict
        return "higher" if c.difference > 0 else "lower"

    def estimate_rows(self) -> list[list[str]]:
        """The table of estimates as text, header first."""
        verdicts = {
            (c.method, c.policy): self._said(c) for c in self.comparisons if c.other is None
        }
        rows = [["policy", "method", "value", self._interval, "grade", "vs logging", "warnings"]]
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
        rows = [["rank", "policy", "lead over the next", self._interval, "verdict"]]
        for rank, (policy, other) in enumerate(zip(ranking, [*ranking[1:], ""], strict=True), 1):
            c = pairs.get((policy, other))
            lead = [number(c.difference), span(c.interval), self._said(c)] if c else [""] * 3
            rows.append([str(rank), policy, *lead])
        return rows

    def segment_rows(self) -> list[list[str]]:
        """The segments as text, header first. Empty if there are none."""
        return segment_rows(self.by or "", self.results, self.segment_comparisons, self._interval)

    def statistic_rows(self) -> list[list[str]]:
        """What was asked beyond the mean as text, header first. Empty if nothing was."""
        return statistic_rows(self)

    def sensitivity_lines(self) -> list[str]:
        """How much hidden confounding would change the values, in words, if that was asked."""
        return sensitivity.of_evaluation(self)

    def assumptions(self) -> list[str]:
        """What the estimates rest on that no data can test, in plain words."""
        return assumptions.of_evaluation(self)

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
        first = self.parts()[0]
        by = f"By {first.reward} alone: " if first.reward else ""
        return by + advice(first.results, self.best(), self.shortlist())

    def notes(self) -> list[str]:
        """What each method did, where it says so, and what the intervals cover."""
        return segment_notes(self._named()) + text.method_notes(self.results)

    def warning_lines(self) -> list[str]:
        """Each distinct warning once, with the estimates that it concerns unless that is all."""
        return self._warning_lines(self._named())

    def _named(self) -> list[tuple[str, Estimate]]:
        return [(f"{e.method} on {e.policy}" + f" ({e.reward})" * bool(e.reward), e) for e in self]

    def summary(self, warnings: bool = True) -> str:
        """The advice, the tables of estimates, ranks and candidates, and the warnings in full."""
        tables = []
        for p in self.parts():
            grids = (
                p.estimate_rows(),
                p.statistic_rows(),
                p.ranking_rows(),
                p.segment_rows(),
                p.candidate_rows(),
            )
            tables += [f"{p.reward}:"] * bool(p.reward) + [table(t[0], t[1:]) for t in grids if t]
        lines = [self.sensitivity_lines(), self.notes(), self.warning_lines() if warnings else []]
        opening = (
            self.decision["reason"] if self.decision and self.decision["asked"] else self.advice()
        )
        return "\n\n".join([opening, self.headline(), *tables, *("\n".join(x) for x in lines if x)])

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {
            "data": copy.deepcopy(self.data),
            "results": [estimate.to_dict() for estimate in self],
            "decision": jsonable(self.decision),
            "advice": self.advice(),
            "best": jsonable(self.best()),
            "shortlist": self.shortlist(),
            "ranking": self.ranking(),
            "comparisons": [jsonable(c) | {"verdict": c.verdict} for c in self.comparisons],
            "logged_return": self.logged_return,
            "logging_value": self.logging_value,
            "logging_interval": jsonable(self.logging_interval),
            "metrics": jsonable(self.metrics),
            "by": self.by,
            "segment_comparisons": [
                jsonable(c) | {"verdict": c.verdict} for c in self.segment_comparisons
            ],
            "horizon": self.horizon,
            "discount": self.discount,
            "level": self.level,
            "lower_is_better": self.lower_is_better,
            "seed": self.seed,
        }

    def to_frame(self) -> "pd.DataFrame":
        """A row for each estimate, followed by one for each of its segments."""
        import pandas as pd

        def row(e: Estimate, segment: str | None) -> dict[str, Any]:
            own = vars(e) if segment is None else e.segments[segment]
            low, high = own["interval"] or (None, None)
            numbers = {"value": own["value"], "low": low, "high": high, "stderr": own["stderr"]}
            codes = " ".join(notice.code for notice in own.get("warnings", e.warnings))
            rest = {"warnings": codes, "seconds": e.seconds, "error": e.error}
            rest["grade"] = own.get("grade", e.grade)
            if self.by:
                low, high = own.get("lead_interval") or (None, None)
                unit = "rows" if self.discount is None else "episodes"
                rest |= {unit: own.get(unit), "lead": own.get("lead")}
                rest |= {"lead_low": low, "lead_high": high}
            for name in e.statistics:
                found = (e.statistics if segment is None else own)[name]
                low, high = found["interval"] or (None, None)
                rest |= {name: found["value"], f"{name}_low": low, f"{name}_high": high}
                rest[f"{name}_grade"] = found["grade"]
            if bounded := own.get("sensitivity"):
                rest |= dict(zip(("bound_low", "bound_high"), bounded["bounds"], strict=True))
                rest["tipping_point"] = bounded["tipping_point"]
            which: dict[str, Any] = {"reward": e.reward} if e.reward else {}
            which |= {"segment": segment} if self.by else {}
            return {"policy": e.policy, "method": e.method, **which, **numbers, **rest}

        return pd.DataFrame(row(e, segment) for e in self for segment in (None, *e.segments))

    def plot(self) -> "Figure":
        """A Matplotlib figure of the estimates and intervals, beside the behaviour policy."""
        from ivope.results import plots

        return plots.estimates(self.parts()[0])
