"""From assessments to the entries of a result."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ivope.checks.findings import Findings
from ivope.checks.grades import grade
from ivope.errors import FitError
from ivope.estimators.assessment import Assessment
from ivope.estimators.protocol import Fitted, Posed
from ivope.estimators.segments import Segment
from ivope.inference.answer import Answer
from ivope.inference.contrasts import Wanted
from ivope.methods.parts.partial import Partial
from ivope.problems.tables import TableProblem
from ivope.results.base import Entry, failed, jsonable
from ivope.results.effect import Curve
from ivope.results.evaluation import OF_THE_LOGGER, Estimate, Evaluation
from ivope.results.fitted_function import FittedFunction
from ivope.results.ranking import compare
from ivope.results.segments import with_leads


def _fields(
    assessed: Assessment[Posed, Any], given: Findings, wrap: Callable[[Fitted[Posed]], Any]
) -> dict[str, Any]:
    """The fields that every entry has. `given` is what was found before any fit."""
    method, settings, found, seconds = assessed
    fields = {"method": method, "settings": settings, "seconds": seconds}
    if isinstance(found, FitError):
        return fields | failed(found)
    findings = given + found.limits + found.findings
    return fields | {
        "covers": found.covers,
        "warnings": tuple(findings.notices),
        "diagnostics": jsonable(findings.measured),
        "function": wrap(found.fitted) if found.fitted else None,
    }


def as_curve(
    assessed: Assessment[TableProblem, np.ndarray], given: Findings, wanted: Wanted
) -> Curve:
    """One method's entry in an effect."""
    found, fields = assessed.outcome, _fields(assessed, given, FittedFunction.of)
    if isinstance(found, FitError):
        return Curve(effect=None, **fields)
    fit = found.fitted.fit if found.fitted else None
    if assessed.method == "naive":
        wanted = replace(wanted, instrumented=False)
    # The curve of 2sls is its coefficients' line, wherever that goes.
    bounded, straight = assessed.method != "2sls", isinstance(fit, Partial) and fit.straight
    values, intervals, averages = wanted.report(found.answer, bounded, straight)
    return Curve(
        effect=values[0],
        interval=None if intervals is None else intervals[0],
        difference=values[1],
        difference_interval=None if intervals is None else intervals[1],
        coefficients=found.coefficients,
        average_effect=next(iter(averages.values()), None),
        average_effects=averages,
        **fields,
    )


@dataclass(frozen=True, eq=False)
class Valued:
    """One method's value of one policy, with no more of the fit than a result needs.

    Attributes:
        answer: Its errors by source, for comparisons. None if the fit failed.
        within: The same for each segment, by its label.
        picture: Points that show the policy's coverage.
    """

    estimate: Estimate
    answer: Answer[float] | None = None
    within: dict[str, Answer[float]] = field(default_factory=dict)
    picture: dict[str, Any] | None = None


def valued(
    policy: str,
    assessed: Assessment[Any, float],
    given: Findings,
    segments: Mapping[str, Segment],
    wrap: Callable[[Fitted[Any]], Any] | None,
) -> Valued:
    """`wrap` gives the function that users get of a fit, if they get one."""
    method, settings, found, seconds = assessed
    if isinstance(found, FitError):
        return Valued(Estimate.failure(policy, method, found, settings, seconds))
    answer, fields = found.answer, _fields(assessed, given, wrap or (lambda _: None))
    if answer.has_errors:
        fields |= {"interval": answer.interval, "stderr": answer.stderr}
    spread = found.fitted.problem.spread if found.fitted else found.spread
    facts = (fields.get("interval"), spread, fields["warnings"], found.modelled)
    fields["grade"] = grade(answer.value, *facts)
    fields["candidates"] = tuple(jsonable(each._asdict()) for each in found.candidates)
    if found.fitted:
        fields["curve"] = tuple(map(float, found.fitted.fit.curve))
    fields["segments"] = {}
    for label, (own, episodes) in segments.items():
        interval, stderr = (own.interval, own.stderr) if own.has_errors else (None, None)
        errors = {"interval": interval, "stderr": stderr, "episodes": episodes}
        fields["segments"][label] = {"value": own.value, **errors}
    within = {label: segment.answer for label, segment in segments.items()}
    estimate = Estimate(policy=policy, value=answer.value, **fields)
    return Valued(estimate, answer, within, found.picture)


class Valuations:
    """Gathers the values of policies.

    Attributes:
        estimates: The entries.
        answers: Their values and errors, by method and then by policy.
        within: The same for each segment, by its label and method.
        pictures: Points that show each policy's coverage.
    """

    def __init__(self, values: Iterable[Valued]) -> None:
        self.estimates: list[Estimate] = []
        self.answers: dict[str, dict[str, Answer[float]]] = {}
        self.within: dict[tuple[str, str], dict[str, Answer[float]]] = {}
        self.pictures: dict[str, dict[str, Any]] = {}
        for each in values:
            policy, method = each.estimate.policy, each.estimate.method
            self.estimates.append(each.estimate)
            answers = self.answers.setdefault(method, {})
            if each.answer:
                answers[policy] = each.answer
            for label, own in each.within.items():
                self.within.setdefault((label, method), {})[policy] = own
            if each.picture:
                self.pictures[policy] = each.picture

    def evaluation(
        self,
        logging: Answer[float] | None,
        logging_within: Mapping[str, Answer[float]] | None = None,
        **facts: Any,
    ) -> Evaluation:
        """The result, with each policy set against the others and the logging policy."""
        refuse_all_failed(self.estimates)
        unsupported = {(e.method, e.policy) for e in self.estimates if e.grade == "unsupported"}
        within = tuple(
            replace(c, segment=label)
            for (label, method), found in self.within.items()
            for c in compare(method, found, (logging_within or {}).get(label), unsupported)
        )

        def completed(e: Estimate) -> Estimate:
            own = (c for c in within if (c.method, c.policy) == (e.method, e.policy))
            return replace(e, segments=with_leads(e.segments, own))

        return Evaluation(
            results=tuple(map(completed, self.estimates)),
            segment_comparisons=within,
            comparisons=tuple(
                c
                for method, found in self.answers.items()
                for c in compare(method, found, logging, unsupported)
            ),
            logging_value=logging.value if logging else None,
            logging_interval=logging.interval if logging else None,
            coverage=self.pictures,
            **facts,
        )


def of_metrics(evaluations: Mapping[str | None, Evaluation]) -> Evaluation:
    """One result for the evaluations by each reward column. The first one's facts are its own."""
    first, *others = evaluations.values()
    if not others:
        return first
    listed = {
        name: tuple(
            replace(item, reward=metric)
            for metric, each in evaluations.items()
            for item in getattr(each, name)
        )
        for name in ("results", "comparisons", "segment_comparisons")
    }
    metrics = {
        str(metric): {name: getattr(each, name) for name in OF_THE_LOGGER}
        for metric, each in evaluations.items()
    }
    changes: dict[str, Any] = {**listed, "metrics": metrics}
    return replace(first, **changes)


def refuse_all_failed(entries: Sequence[Entry]) -> None:
    """Raises the fits' errors if there is nothing else to show."""
    if all(entry.error for entry in entries):
        raise FitError(" ".join(dict.fromkeys(f"{e.method}: {e.error}" for e in entries)))
