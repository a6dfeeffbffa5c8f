"""The verdict: ship a policy, keep the baseline, or undecided."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from ivope.estimands.base import Estimation
from ivope.inference.answer import Answer, Variance, combination
from ivope.inference.sensitivity.shifts import Shift
from ivope.inference.simultaneous import joint_level
from ivope.results.rule import VALUE, Requirement, ShippingRule
from ivope.results.sensitivity import gain_over
from ivope.results.text import number

Metrics = Mapping[str, Mapping[str, Estimation]]  # By reward column, and then by policy.

_POWER = 0.8  # The usual chance of success that a study is sized for.
_MOST_GROWTH = 100  # Past so many times the logs, the estimate says nothing of what it would take.


class _Condition(NamedTuple):
    """It is met if the `slack` is above 0. Without a `requirement`, it is about the gain.

    Under hidden confounding, `slack` is that of the worst case, and `hoped` that of the best.
    """

    number: Answer[float]
    slack: Answer[float]
    hoped: Answer[float]
    requirement: Requirement | None

    @classmethod
    def of(
        cls,
        answer: Answer[float],
        shift: Shift | None,
        sign: int,
        limit: float,
        named: Requirement | None,
    ) -> "_Condition":
        def slack(bound: Answer[float]) -> Answer[float]:
            low, high = sorted(sign * (end - limit) for end in bound.bounds)
            found = combination([(sign, bound), (-sign, Answer(limit))])
            return replace(found, freedom=bound.freedom, bounds=(low, high))

        worst, best = (shift.bounds(answer) if shift else (answer, answer))[::sign]
        return cls(answer, slack(worst), slack(best), named)

    def ends(self, level: float) -> tuple[float, float]:
        return self.slack.interval(level)[0], self.hoped.interval(level)[1]

    def shown(self, level: float) -> bool:
        low = self.slack.interval(level)[0]
        return low > 0 or (low == 0 and self.requirement is not None)

    def refuted(self, level: float) -> bool:
        return self.hoped.interval(level)[1] < 0

    @property
    def confounded(self) -> bool:
        """Whether hidden confounding could turn it either way, however large the logs."""
        return self.slack.value < 0 < self.hoped.value

    def growth(self, level: float) -> float | None:
        """How many times the logs would settle it if the estimate held, or None if none would."""
        if self.confounded:
            return None
        side = 0 if self.slack.value > 0 else 1
        # The estimate moves too, so for that chance of success it must stand further off.
        further = 1 + float(special.ndtri(_POWER) / special.ndtri((1 + level) / 2))
        now = _grown((self.slack, self.hoped)[side], 1, 1)  # Sums its scores, once for all sizes.
        for times in np.geomspace(1.2, _MOST_GROWTH, 100):
            end = _grown(now, times, further).interval(level)[side]
            if end < 0 if side else end > 0:
                return float(times)
        return None


def _grown(answer: Answer[float], times: float, further: float) -> Answer[float]:
    """The answer from so many times the logs, with its sampling noise taken `further`."""
    (size, freedom, third), scale = answer.variance, further / math.sqrt(times)
    return replace(
        answer,
        scores={},
        pooled=Variance(size * scale**2, freedom, third * scale**3),
        unseen=(answer.unseen[0] / times, answer.unseen[1] / times),
        alternatives={k: _grown(x, times, further) for k, x in answer.alternatives.items()},
    )


class _Judged(NamedTuple):
    """A candidate's conditions, its gain first; or else why it has none, and what would help."""

    conditions: list[_Condition]
    lacking: str = ""
    settled_by: str | None = None


def _unusable(found: Estimation, what: str) -> _Judged | None:
    """Why an estimate can carry no verdict, if it can't."""
    if found.answer is None:
        return _Judged([], f"the fit of {what} failed. {found.error}")
    if found.grade == "unsupported":
        codes = ", ".join(notice.code for notice in found.findings.notices)
        reason = (
            f"the logs can't tell {what} ({codes}). More of the same logs wouldn't settle it: only "
            "other logs would, as the warnings say."
        )
        return _Judged([], reason, "other logs")
    remedy = "Leave the checks on, or use auto."
    return None if found.answer.has_errors else _Judged([], f"{what} has no interval. {remedy}")


def _judge(
    name: str, rule: ShippingRule, metrics: Metrics, base: Answer[float], sign: int
) -> _Judged:
    own = next(iter(metrics.values()))[name]
    known = own.reported.get("statistics", {}) | {VALUE: own}
    known |= {reward: policies[name] for reward, policies in metrics.items()}
    for what in (VALUE, *(each.name for each in rule.requirements)):
        if lacking := _unusable(known[what], f"its {what}"):
            return lacking
    confounded = gain_over(
        own, (rule.baseline and next(iter(metrics.values()))[rule.baseline]) or None
    )
    gain = _Condition.of(
        own.number - base, confounded and confounded[1], sign, -sign * rule.margin, None
    )

    def condition(required: Requirement) -> _Condition:
        found = known[required.name]
        shift = (bounded := found.reported.get("confounding")) and bounded.shifts["value"]
        return _Condition.of(found.number, shift, required.sign, required.limit, required)

    required = map(condition, rule.requirements)
    return _Judged([gain, *required])


class _Verdict:
    def __init__(
        self,
        rule: ShippingRule,
        level: float,
        sign: int,
        unit: str,
        size: int,
        strength: float | None,
    ) -> None:
        self.rule, self.level, self.sign, self.unit, self.size = rule, level, sign, unit, size
        self.baseline, self.strength = rule.baseline or "the logging policy", strength

    def said(self, condition: _Condition, level: float, side: int) -> str:
        """A condition, by its worse bound if `side` is −1, its better if 1, or else both."""
        required = condition.requirement
        sign, limit = (required.sign, required.limit) if required else (1, -self.rule.margin + 0)
        ends = sorted(limit + sign * end for end in condition.ends(level))
        low, high = (number(end, ends) for end in ends)
        worth = {-1: f"at least {low}", 1: f"at most {high}"}.get(
            side * sign, f"between {low} and {high}"
        )
        if required:
            name = "chance of failure" if required.name == "failure" else required.name
            return f"its {name} is {worth}, where the limit is {limit:g}"
        gain = "saving" if self.sign < 0 else "gain"
        return (
            f"its {gain} over {self.baseline} is {worth}"
            + f", where over {limit:g} would do" * bool(limit)
        )

    def fields(
        self, verdict: str, reason: str, name: str | None = None, judged: _Judged | None = None
    ) -> dict[str, Any]:
        gain = judged.conditions[0].number if judged and judged.conditions else None
        return {
            "verdict": verdict,
            "policy": name if verdict == "ship" else None,
            "reason": reason
            + (
                f" The bounds allow for hidden confounding up to Λ = {self.strength:g}."
                if gain and self.strength
                else ""
            ),
            "baseline": self.rule.baseline,
            "margin": self.rule.margin,
            "requirements": [str(each) for each in self.rule.requirements],
            "asked": self.rule.asked,
            "candidate": name,
            "difference": gain and gain.value,
            "interval": gain and list(gain.interval(self.level)),
            "settled_by": None,
            "needed": None,
        }

    def of(self, judged: Mapping[str, _Judged]) -> dict[str, Any]:
        usable = {name: x for name, x in judged.items() if x.conditions}
        ranked = sorted(usable, key=lambda name: -usable[name].conditions[0].slack.value)
        every = [each.slack for x in usable.values() for each in x.conditions]
        # A policy that fails the rule ships only if the one condition that it fails seems to hold.
        # So Bonferroni's bound over the candidates is enough, however many conditions each has.
        joint = min(joint_level(every, self.level), 1 - (1 - self.level) / max(len(usable), 1))
        among = f" That allows for trying {len(usable)} candidates." * (len(usable) > 1)
        for name in (n for n in ranked if all(x.shown(joint) for x in usable[n].conditions)):
            shown = "; ".join(self.said(each, joint, -1) for each in usable[name].conditions)
            return self.fields("ship", f"Ship {name}: {shown}.{among}", name, usable[name])

        refuted = {n: [x for x in usable[n].conditions if x.refuted(self.level)] for n in ranked}
        if left := [name for name in ranked if not refuted[name]]:
            return self.undecided(left, usable, joint, among)
        if lacking := [name for name in judged if name not in usable]:
            name, more = lacking[0], " No other candidate will do." * bool(usable)
            found = self.fields(
                "undecided", f"Undecided on {name}: {judged[name].lacking}{more}", name
            )
            return found | {"settled_by": judged[name].settled_by}
        name, best = ranked[0], "the best candidate, " * (len(ranked) > 1)
        reason = (
            f"Keep {self.baseline}: {best}{name}{',' * bool(best)} falls short, as "
            f"{self.said(refuted[name][0], self.level, 1)}.{' So do the others.' * bool(best)}"
        )
        return self.fields("keep", reason, name, usable[name])

    def undecided(
        self, left: list[str], usable: Mapping[str, _Judged], joint: float, among: str
    ) -> dict[str, Any]:
        """Goes by the best candidate that seems to pass, or else the best that is still open."""
        name = next(
            (n for n in left if all(x.slack.value > 0 for x in usable[n].conditions)), left[0]
        )
        unsure = [each for each in usable[name].conditions if not each.shown(joint)]
        failing = [each for each in unsure if each.slack.value <= 0]
        growths = {
            k: x.growth(self.level if failing else joint) or math.inf
            for k, x in enumerate(failing or unsure)
        }
        # To ship, every condition must be shown. To keep, one that is refuted is enough.
        place = (min if failing else max)(growths, key=growths.__getitem__)
        condition, growth = (failing or unsure)[place], growths[place]
        kept = [x.requirement for x in usable[name].conditions if x.shown(joint)]
        kept_to = " and ".join(map(str, filter(None, kept)))
        reason = f"Undecided on {name}: {self.said(condition, joint, 0)}.{among} "
        reason += f"It does keep to {kept_to}. " * bool(kept_to)
        found: dict[str, Any] = {"settled_by": "more logs"}
        if growth <= _MOST_GROWTH:
            found["needed"] = int(float(f"{growth * self.size:.2g}"))
            reason += (
                f"More of the same logs would settle it: about {found['needed']:,} {self.unit} in "
                f"all. If the estimate holds, it would then {'not ' * bool(failing)}ship."
            )
        elif condition.confounded:
            found["settled_by"] = "other logs"
            reason += (
                "Those bounds leave it open either way, however large the logs. Only other "
                "logs would settle it, in which the actions were drawn at random."
            )
        elif condition.slack.bias > condition.slack.stderr or condition.slack.alternatives:
            found["settled_by"] = "other logs"
            reason += (
                "Most of that doubt is not sampling noise, so more of the same logs may never "
                "settle it. Only other logs would, of behaviour that is nearer to this policy's."
            )
        else:
            reason += (
                f"That is so near the limit that {_MOST_GROWTH} times as many {self.unit} may not "
                "settle it."
            )
            if condition.requirement is None:
                reason += " If a small difference doesn't matter, say so with a margin."
        return self.fields("undecided", reason, name, usable[name]) | found


def decide(
    rule: ShippingRule, metrics: Metrics, level: float, lower_is_better: bool, unit: str, size: int
) -> dict[str, Any]:
    """Ships only where the bounds of all candidates, taken together, show every condition.

    Args:
        rule: The conditions.
        metrics: One method's estimations. The gain is that in the first reward.
        level: That of an interval. A policy that fails the rule ships at most half as often as
            one misses.
        lower_is_better: Whether a gain is a fall.
        unit: What the logs are counted in.
        size: How many of those they hold.
    """
    first, sign = next(iter(metrics.values())), -1 if lower_is_better else 1
    known = next(filter(None, (each.reported.get("confounding") for each in first.values())), None)
    verdict = _Verdict(rule, level, sign, unit, size, known and known.strength)
    if rule.baseline is None:
        base, failed = next(iter(first.values())).behaviour, "the logging policy's fit failed."
        lacking = None if base else _Judged([], failed)
    else:
        base, lacking = (
            first[rule.baseline].answer,
            _unusable(first[rule.baseline], "the baseline's value"),
        )
    if lacking or base is None:
        why = lacking or _Judged([])
        return verdict.fields("undecided", f"Undecided: {why.lacking}") | {
            "settled_by": why.settled_by
        }
    names = (name for name in first if name != rule.baseline)
    return verdict.of({name: _judge(name, rule, metrics, base, sign) for name in names})
