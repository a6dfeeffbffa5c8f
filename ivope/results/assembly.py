"""From estimations to results. This is where scores become intervals, at the level asked for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ivope.errors import FitError, InputError
from ivope.estimands.base import Estimation
from ivope.estimands.effect import TreatmentEffect
from ivope.inference.answer import LEVEL, Answer
from ivope.results import sensitivity
from ivope.results.base import Entry, jsonable, verdict
from ivope.results.comparisons import compare
from ivope.results.decision import decide
from ivope.results.effect import Curve
from ivope.results.estimate import Comparison, Estimate
from ivope.results.evaluation import OF_THE_LOGS, Evaluation
from ivope.results.rule import ShippingRule

_LARGEST_LOG = 50  # Keeps the ends of a risk ratio's interval finite.


@dataclass(frozen=True)
class Reporting:
    """How answers are put to the user."""

    level: float = LEVEL
    lower_is_better: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.level, float | np.floating) and 0.5 <= self.level <= 0.9999):
            raise InputError(f"--level is {self.level!r}. Give 0.5 to 0.9999, such as 0.9 for 90%.")
        if not isinstance(self.lower_is_better, bool):
            raise InputError(f"`lower_is_better` is {self.lower_is_better!r}. Give True or False.")

    def _numbers(self, answer: Answer[float] | None) -> dict[str, Any]:
        known = answer is not None and answer.has_errors
        interval, stderr = (
            (answer.interval(self.level), answer.stderr) if answer and known else (None, None)
        )
        return {"value": answer and answer.value, "interval": interval, "stderr": stderr}

    def _segment(self, found: Estimation, unit: str) -> dict[str, Any]:
        said = {"grade": found.grade, "warnings": tuple(found.findings.notices)}
        said |= {"log_next": jsonable(x)} if (x := found.findings.log_next) else {}
        return self._numbers(found.answer) | {unit: found.reported["size"]} | said

    def _statistics(self, found: Estimation, segment: str | None) -> dict[str, dict[str, Any]]:
        """What was asked of the returns beside their mean, for the whole or a segment."""
        statistics = {}
        for name, whole in found.reported.get("statistics", {}).items():
            own = whole if segment is None else whole.segments.get(segment, whole)
            said = {
                "grade": own.grade,
                "at": whole.reported.get("at"),
                "warnings": tuple(own.findings.notices),
            }
            if name in ("quantile", "cvar"):
                said["worst"] = "highest" if whole.reported.get("sign") == -1 else "lowest"
            said["candidates"] = jsonable(own.reported.get("candidates", ()))
            statistics[name] = self._numbers(own.answer) | said
        return statistics

    def evaluation(
        self,
        metrics: Mapping[str, Mapping[str, Sequence[Estimation]]],
        unit: str,
        rule: ShippingRule | None,
        **facts: Any,
    ) -> Evaluation:
        """Takes estimations by reward column, by policy and then by method.

        `facts` are further fields of the result, with a `logged_return` for each column.
        """
        earned = facts.pop("logged_return")
        parts = [
            self._of_metric(
                policies,
                unit,
                rule.baseline if rule else None,
                name if len(metrics) > 1 else None,
                logged_return=x,
                **facts,
            )
            for (name, policies), x in zip(metrics.items(), earned, strict=True)
        ]
        joined: dict[str, Any] = {
            name: tuple(item for each in parts for item in getattr(each, name))
            for name in ("results", "comparisons", "segment_comparisons")
        }
        refuse_all_failed(joined["results"])
        if len(parts) > 1:
            each = ({name: getattr(part, name) for name in OF_THE_LOGS} for part in parts)
            joined["metrics"] = dict(zip(metrics, each, strict=True))
        if rule:
            first = {m: {name: x[0] for name, x in own.items()} for m, own in metrics.items()}
            joined["decision"] = decide(
                rule, first, self.level, self.lower_is_better, unit, facts["data"][unit]
            )
        return replace(parts[0], **joined)

    def _of_metric(
        self,
        policies: Mapping[str, Sequence[Estimation]],
        unit: str,
        baseline: str | None,
        reward: str | None,
        **facts: Any,
    ) -> Evaluation:
        every = [(name, found) for name, listed in policies.items() for found in listed]

        def compared(label: str | None) -> list[Comparison]:
            methods: dict[str, dict[str, Estimation]] = {}
            for name, found in every:
                if own := found if label is None else found.segments.get(label):
                    methods.setdefault(found.method, {})[name] = own
            pairs = (compare(each, self.level, self.lower_is_better) for each in methods.values())
            return [replace(c, reward=reward, segment=label) for each in pairs for c in each]

        labels = dict.fromkeys(label for _, found in every for label in found.segments)
        within = [c for label in labels for c in compared(label)]
        leads = {
            (c.policy, c.method, c.segment): {
                "lead": c.difference,
                "lead_interval": c.interval,
                "verdict": c.verdict,
            }
            for c in within
            if c.other is None
        }

        def bounded(name: str, found: Estimation, label: str | None) -> dict[str, Any]:
            other = next(
                (x for x in policies.get(baseline or "", ()) if x.method == found.method), None
            )
            if label is not None:
                found, other = found.segments[label], other and other.segments.get(label, other)
            if not (found.answer and (known := found.reported.get("confounding"))):
                return {}
            gain = None if name == baseline else sensitivity.gain_over(found, other)
            return {
                "sensitivity": sensitivity.entry(
                    known, found.number, known.shifts["value"], gain, self.level
                )
            }

        def entry(name: str, found: Estimation) -> Estimate:
            segments = {
                label: self._segment(own, unit)
                | leads.get((name, found.method, label), {})
                | self._statistics(found, label)
                | bounded(name, found, label)
                for label, own in found.segments.items()
            }
            fields = _fields(found, "curve", "distribution") | self._numbers(found.answer)
            fields["statistics"] = self._statistics(found, None)
            fields |= bounded(name, found, None)
            candidates = tuple(jsonable(list(found.reported.get("candidates", ()))))
            return Estimate(
                policy=name, reward=reward, segments=segments, candidates=candidates, **fields
            )

        behaviour = self._numbers(every[0][1].behaviour)
        return Evaluation(
            results=tuple(entry(*pair) for pair in every),
            comparisons=tuple(compared(None)),
            segment_comparisons=tuple(within),
            logging_value=behaviour["value"],
            logging_interval=behaviour["interval"],
            coverage={name: found.picture for name, found in every if found.picture},
            **vars(self) | facts,
        )

    def curve(self, estimand: TreatmentEffect, found: Estimation) -> Curve:
        """One method's entry in an effect."""
        fields = _fields(found, "coefficients", "robustness_value")
        fields["outcome"] = estimand.table.outcome.name
        if found.answer is None:
            return Curve(effect=None, **fields)
        curve, averages = found.others["curve"], self._averages(estimand, found)
        ends = np.stack(curve.interval(self.level), axis=2) if curve.has_errors else (None, None)
        segments = {}
        for label, own in found.segments.items():
            effects = self._averages(estimand, own)
            first = next(iter(effects.values()), {})
            segments[label] = self._segment(own, estimand.unit) | {"average_effects": effects}
            segments[label] |= {
                "stderr": first.get("stderr"),
                "verdict": first.get("verdict", "unclear"),
            } | {key: first[key] for key in first.keys() & {"sensitivity"}}
        return Curve(
            effect=curve.value[0],
            interval=ends[0],
            difference=curve.value[1],
            difference_interval=ends[1],
            difference_stderr=np.hypot(curve.stderr, curve.bias)[1] if curve.has_errors else None,
            p_value=curve.p_value()[1] if curve.has_errors else None,
            average_effect=next(iter(averages.values()), None),
            average_effects=averages,
            sensitivity=next(iter(averages.values()), {}).get("sensitivity"),
            segments=segments,
            **fields,
        )

    def _averages(self, estimand: TreatmentEffect, found: Estimation) -> dict[str, dict[str, Any]]:
        averages = {}
        for term in estimand.terms if found.answer else ():
            for name in term.names:
                answer = found.others["average", name]
                interval = self._numbers(answer)["interval"]
                population = "treated" if term.arms and term.arms.treated else "all"
                sure = interval if found.findings.supported else None
                averages[name] = {
                    "estimate": answer.value,
                    "stderr": interval and float(np.hypot(answer.stderr, answer.bias)),
                    "interval": interval and list(interval),
                    "p_value": interval and answer.p_value(),
                    "term": name,
                    "kind": "contrast" if term.arms else "slope",
                    "population": "compliers"
                    if name in found.reported.get("compliers", ())
                    else population,
                    "verdict": verdict(sure, self.lower_is_better),
                }
                if known := found.reported.get("confounding"):
                    gain = answer, known.shifts[name]
                    averages[name]["sensitivity"] = sensitivity.entry(
                        known, *gain, gain, self.level
                    )
                if ratio := found.others.get(("log ratio", name)):
                    ends = self._numbers(ratio)["interval"]
                    averages[name]["risk_ratio"] = {
                        "estimate": float(np.exp(ratio.value)),
                        "interval": ends and np.exp(np.minimum(ends, _LARGEST_LOG)).tolist(),
                    }
        return averages


def _fields(found: Estimation, *reported: str) -> dict[str, Any]:
    """The fields that every entry has, and some that an estimator may have reported."""
    names = ("function", "segments_differ", *reported)
    return {name: found.reported[name] for name in names if name in found.reported} | {
        "method": found.method,
        "grade": found.grade,
        "covers": found.covers,
        "warnings": tuple(found.findings.notices),
        "diagnostics": jsonable(found.findings.measured),
        "log_next": jsonable(found.findings.log_next),
        "settings": found.settings,
        "seconds": found.seconds,
        "error": found.error,
    }


def refuse_all_failed(entries: Sequence[Entry]) -> None:
    """Raises the fits' errors if there is nothing else to show."""
    if all(entry.error for entry in entries):
        raise FitError(" ".join(dict.fromkeys(f"{e.method}: {e.error}" for e in entries)))
