"""Fits methods for one policy, and gives each fit its interval and warnings."""

import functools
import time
from dataclasses import replace
from typing import Any, NamedTuple

from ivope.auto.episodes import Auto, AutoRunner, Reference
from ivope.checks import convergence as checks
from ivope.checks.coverage import coverage
from ivope.checks.findings import Findings
from ivope.errors import FitError
from ivope.inference.answer import Answer
from ivope.methods.parts.base import Fit, Method, NeuralMethod
from ivope.problems.bellman import Bellman
from ivope.training.runner import Grid, Runner
from ivope.training.sweep import closed_form

_SAMPLING = "sampling noise, clustered by episode"


class Assessment(NamedTuple):
    """A fit with all that is known of how far to trust it."""

    fit: Fit
    answer: Answer
    covers: str
    findings: Findings
    settings: dict[str, Any]
    seconds: float


class _Shared(NamedTuple):
    reference: Reference
    findings: Findings
    seconds: float


class Assessor:
    """Runs `auto` at most once, and checks the other methods against it if `checked`.

    Attributes:
        picture: Points that show coverage, once `auto` has run.
    """

    def __init__(self, problem: Bellman, runner: Runner, auto: AutoRunner, checked: bool) -> None:
        self._problem, self._runner, self._auto, self._checked = problem, runner, auto, checked
        self.picture: dict[str, Any] | None = None

    @functools.cached_property
    def _shared(self) -> _Shared | FitError:
        began = time.perf_counter()
        try:
            reference = self._auto(self._problem)
        except FitError as error:
            return error
        thin, self.picture = coverage(self._problem, reference)
        findings = checks.check_logs(self._problem, reference, thin)
        return _Shared(reference, findings, time.perf_counter() - began)

    def assess(self, config: Auto | Method, grid: Grid) -> Assessment:
        """Fits a method.

        Raises:
            FitError: If the fit fails.
        """
        return self._of_auto(config) if isinstance(config, Auto) else self._of_method(config, grid)

    def _of_auto(self, config: Auto) -> Assessment:
        if isinstance(self._shared, FitError):
            raise self._shared
        reference, shared, seconds = self._shared
        findings = shared + checks.check_auto(self._problem, reference)
        findings.measured["approximation_error"] = reference.answer.doubt
        covers = f"{_SAMPLING}, and the states and actions without data"
        if reference.unseen is None:
            sources = (
                "seeds and families of methods"
                if "model_value" in reference.fit.diagnostics
                else "seeds"
            )
            covers = f"{_SAMPLING}, and approximation error, from how {sources} disagree"
        return Assessment(
            reference.fit, reference.answer, covers, findings, config.settings(), seconds
        )

    def _of_method(self, config: Method, grid: Grid) -> Assessment:
        problem, began = self._problem, time.perf_counter()
        config, fit = self._runner.search(config, problem, grid)
        answer = Answer(problem.value(fit.function) if fit.value is None else fit.value, {})
        # A sandwich on features that were learned from the same episodes would be too narrow.
        if fit.solved and not isinstance(config, NeuralMethod):
            fit, answer, _ = closed_form(problem, fit, self._auto.sweep)
        seconds = time.perf_counter() - began
        shared = self._shared if self._checked else None
        if not isinstance(shared, _Shared):
            findings = checks.check_fit(problem, fit, answer.value, None)
            reason = f"auto failed. {shared}" if shared else "checks were turned off."
            findings.warn(
                "unchecked", f"Coverage and approximation error were not checked, since {reason}"
            )
            covers = f"{_SAMPLING}, and nothing else" if answer.samples else ""
            return Assessment(fit, answer, covers, findings, config.settings(), seconds)
        reference = shared.reference
        answer = replace(
            answer, samples=answer.samples or reference.answer.samples, check=reference.answer
        )
        findings = shared.findings + checks.check_fit(problem, fit, answer.value, reference)
        covers = f"{_SAMPLING}, and is widened to hold the interval of auto"
        return Assessment(fit, answer, covers, findings, config.settings(), seconds)
