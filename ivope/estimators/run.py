"""The one path: from an estimand and its estimators to checked and graded estimations."""

import functools
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ivope.checks.findings import Findings, grade
from ivope.errors import FitError, InputError
from ivope.estimands.base import Estimand, Estimation, Estimator, Segment
from ivope.inference.answer import Answer
from ivope.inference.segments import segments_differ
from ivope.problems.problem import FEW_GROUPS
from ivope.training.runner import Runner


def estimate(
    estimand: Estimand,
    estimators: Sequence[Estimator],
    reference: Estimator | None,
    runner: Runner,
) -> list[Estimation]:
    """Puts each estimator to an estimand, and then to each of its segments.

    One whose errors are incomplete is checked against the `reference`, if there is one.
    """
    wholes = _graded(estimand, estimators, reference, runner, (FitError,))
    by_segment = {
        segment.label: _within(segment, estimators, reference, runner)
        for segment in (estimand.segments() if any(each.answer for each in wholes) else ())
    }
    found = []
    for k, whole in enumerate(wholes):
        reported = whole.reported
        if whole.fitted:
            reported = reported | {"function": estimand.function(whole.fitted)}
        parts = {label: parts[k] for label, (_, parts) in by_segment.items() if whole.answer}
        if parts:
            tested = [
                own.among_segments(part.answer)
                for (own, _), part in zip(by_segment.values(), parts.values(), strict=True)
                if own and part.findings.supported and part.answer and part.answer.has_errors
            ]
            reported = reported | {"segments_differ": segments_differ(tested, whole.number)}
        found.append(replace(whole, fitted=None, reported=reported, segments=parts))
    return found


def _within(
    segment: Segment, estimators: Sequence[Estimator], reference: Estimator | None, runner: Runner
) -> tuple[Estimand | None, list[Estimation]]:
    """What can't be done within a segment costs that segment alone."""
    estimand = None
    try:
        estimand, own = segment.estimand(), runner.within(("segment", segment.label))
        found = _graded(estimand, estimators, reference, own, (FitError, InputError))
    except (FitError, InputError) as error:
        found = [Estimation(answer=None, method=e.name, error=str(error)) for e in estimators]
    for k, each in enumerate(found):
        if each.error:
            lacking = Findings()
            lacking.warn("no_segments", f"This segment has no estimate. {each.error}")
            each = replace(each, findings=lacking)
        elif segment.size < FEW_GROUPS:  # So few can't show their own noise.
            each = replace(each, answer=Answer(each.number.value))
        reported = each.reported | {"size": segment.size}
        found[k] = replace(each, fitted=None, picture=None, reported=reported)
    return estimand, found


def _graded(
    estimand: Estimand,
    estimators: Sequence[Estimator],
    reference: Estimator | None,
    runner: Runner,
    failures: tuple[type[Exception], ...],
) -> list[Estimation]:
    @functools.cache
    def referred() -> Estimation | None:
        return _run(reference, estimand, runner, failures) if reference else None

    given, behaviour, found = estimand.check(runner), estimand.behaviour_value(runner), []
    for estimator in estimators:
        own = (estimator == reference and referred()) or _run(estimator, estimand, runner, failures)
        if own.answer and own.needs_check:
            own = _checked(estimand, own, referred())
        if own.answer:
            own = estimand.widened(own, given, runner)
        graded = grade(own.answer, own.findings, estimand.spread)
        found.append(replace(own, grade=graded, behaviour=behaviour))
    if estimand.sensitivity is None or not any(each.answer for each in found):
        return found
    fitted = next((x.fitted for x in found if x.fitted and not x.needs_check), None)
    more = {"confounding": estimand.confounding(estimand.sensitivity, fitted, runner)}
    return [replace(each, reported=each.reported | more) for each in found]


def _run(
    estimator: Estimator,
    estimand: Estimand,
    runner: Runner,
    failures: tuple[type[Exception], ...],
) -> Estimation:
    began = time.perf_counter()
    try:
        found = estimator.estimate(estimand, runner)
        if not all(np.isfinite(x.value).all() for x in (found.number, *found.others.values())):
            raise FitError("The answer isn't finite. Check the input for extreme values.")
    except failures as error:
        found = Estimation(answer=None, error=str(error))
        found.findings.warn("fit_failed", str(error))
    settings, seconds = found.settings or estimator.settings(), time.perf_counter() - began
    return replace(found, method=estimator.name, settings=settings, seconds=seconds)


def _checked(estimand: Estimand, found: Estimation, reference: Estimation | None) -> Estimation:
    """Takes the reference's answers as alternatives, and what it found of the data."""
    if reference is None or reference.answer is None:
        findings = estimand.judge(found, None)
        why = f"{reference.method} failed. {reference.error}" if reference else "checks were off."
        findings.warn(
            "unchecked", f"Coverage and approximation error were not checked, since {why}"
        )
        return found.noting(findings)
    name = reference.method
    return replace(
        found,
        answer=found.number.holding(name, reference.answer),
        others={
            key: each.holding(name, reference.others[key])
            for key, each in found.others.items()
            if key in reference.others
        },
        covers=f"{estimand.noise}, and is widened to hold the interval of {name}",
        findings=reference.limits + found.findings + estimand.judge(found, reference),
        picture=found.picture or reference.picture,
    )
