"""Puts estimators to a question, and checks those that can't vouch for themselves."""

import functools
import time
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple

import numpy as np

from ivope.errors import FitError
from ivope.estimators.protocol import Estimation, Estimator, Posed, Question
from ivope.inference.answer import Value
from ivope.training.runner import Runner


class Assessment(NamedTuple, Generic[Posed, Value]):
    """What came of one estimator: an estimate, or why there is none."""

    method: str
    settings: dict[str, Any]
    outcome: Estimation[Posed, Value] | FitError
    seconds: float


@dataclass(eq=False)
class Assessor(Generic[Posed, Value]):
    """Assesses estimators on one question.

    Attributes:
        referee: The estimator that checks others, if any does. It runs at most once.
    """

    question: Question[Posed, Value]
    runner: Runner
    referee: Estimator[Any, Posed, Value] | None

    @functools.cached_property
    def _refereed(self) -> Assessment[Posed, Value] | None:
        return self._run(self.referee) if self.referee else None

    def __call__(self, estimator: Estimator[Any, Posed, Value]) -> Assessment[Posed, Value]:
        assessed = (estimator == self.referee and self._refereed) or self._run(estimator)
        found = assessed.outcome
        if isinstance(found, FitError) or not found.needs_check:
            return assessed
        return assessed._replace(outcome=self._checked(found))

    def _run(self, estimator: Estimator[Any, Posed, Value]) -> Assessment[Posed, Value]:
        began = time.perf_counter()
        try:
            found = estimator.estimate(self.question, self.runner)
            if not np.isfinite(found.answer.value).all():
                raise FitError("The answer isn't finite. Check the input for extreme values.")
        except FitError as error:
            seconds = time.perf_counter() - began
            return Assessment(estimator.name, estimator.settings(), error, seconds)
        return Assessment(estimator.name, found.settings, found, time.perf_counter() - began)

    def _checked(self, found: Estimation[Posed, Value]) -> Estimation[Posed, Value]:
        name, _, check, _ = self._refereed or ("", {}, None, 0)
        if not isinstance(check, Estimation):
            findings = found.findings + self.question.judge(found, None, name)
            reason = f"{name} failed. {check}" if check else "checks were turned off."
            findings.warn(
                "unchecked", f"Coverage and approximation error were not checked, since {reason}"
            )
            return replace(found, findings=findings)
        return replace(
            found,
            answer=found.answer.checked_by(check.answer),
            covers=f"{self.question.noise}, and is widened to hold the interval of {name}",
            findings=found.findings + self.question.judge(found, check, name),
            limits=found.limits + check.limits,
            modelled=check.modelled,
            picture=found.picture or check.picture,
        )
