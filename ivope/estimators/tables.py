"""The questions put to a table: an effect curve, or a bandit policy's value."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Generic, NamedTuple

import numpy as np

from ivope.checks.agreement import check_agreement
from ivope.checks.few_groups import check_clusters
from ivope.checks.findings import Findings
from ivope.checks.first_stage import check_first_stage
from ivope.checks.moments import check_moments
from ivope.checks.overidentification import check_overidentification
from ivope.checks.strength import check_strength
from ivope.data.tables.table import Table, flag
from ivope.errors import InputError
from ivope.estimators.cross_fitting import cross_fitted
from ivope.estimators.protocol import Estimation, Fitted
from ivope.inference import linear
from ivope.inference.answer import Answer, Value
from ivope.inference.contrasts import Wanted
from ivope.inference.curves import curve
from ivope.inference.sampling import Errors
from ivope.methods.cevae import CEVAE
from ivope.methods.dfiv import DFIV
from ivope.methods.parts.base import Fit, Method
from ivope.methods.parts.linearised import Linearised
from ivope.methods.parts.partial import Partial, flexible_controls
from ivope.methods.regression import Naive
from ivope.methods.two_sls import Line, obstacle
from ivope.problems import tables
from ivope.problems.tables import TableProblem
from ivope.training.runner import Grid, Runner


class _Checked(NamedTuple):
    """A fit, and what is known of it whichever the question."""

    fitted: Fitted[TableProblem]
    errors: Errors
    findings: Findings
    settings: dict[str, Any]
    coefficients: dict[str, dict[str, Any]] | None


@dataclass(frozen=True, eq=False)
class TableQuestion(Generic[Value]):
    """An average of the function that a table identifies. Questions on one table share its fits.

    Attributes:
        problem: The problem that identifies the effect.
        read: Gives the answer under a fit to a problem, which has those errors.
    """

    noise: ClassVar[str] = "sampling noise"
    table: Table
    problem: TableProblem
    read: Callable[[TableProblem, Fit, Errors], Answer[Value]]

    def answer_with(
        self,
        method: Method[TableProblem],
        grid: Grid,
        runner: Runner,
        rivals: Sequence[Fitted[TableProblem]] = (),
    ) -> Estimation[TableProblem, Value]:
        """The interval also allows for how far the answers of any `rivals` lie from this one."""
        fitted, errors, findings, settings, coefficients = runner.once(
            (method, repr(grid)), lambda: self._fit(method, grid, runner)
        )
        answer, fit = self.read(*fitted, errors), fitted.fit
        others = [self.read(*rival, Errors(*rival)) for rival in rivals]
        sources = [self.noise, "the bias of shrinkage"]
        if isinstance(fit, Partial) and fit.straight:
            sources = [self.noise] + ["a bend too slight to tell"] * fit.tested
        *most, last = sources + ["how the candidates disagree"] * bool(rivals)
        covers = f"{', '.join(most)} and {last}" if most else f"{last}, if the relation is linear"
        return Estimation(
            answer=answer.allowing_for(others),
            covers=covers if answer.has_errors else "",
            settings=settings,
            findings=findings,
            needs_check=not answer.has_errors or _incomplete(fitted),
            fitted=fitted,
            coefficients=coefficients,
        )

    def judge(
        self,
        found: Estimation[TableProblem, Value],
        check: Estimation[TableProblem, Value] | None,
        name: str,
    ) -> Findings:
        if check is None:
            return Findings()
        allowed: Any = np.maximum(2 * check.answer.half_width, 0.1 * self.problem.spread)
        return check_agreement(found.answer, check.answer, name, allowed)

    def _fit(self, method: Method[TableProblem], grid: Grid, runner: Runner) -> _Checked:
        problem = tables.confounded(self.table) if isinstance(method, Naive) else self.problem
        if isinstance(method, DFIV) and not problem.has_images:
            method, searched = runner.search(method, problem, grid) if grid else (method, None)
            fit, staged = cross_fitted(method, problem, runner)
            facts = (searched.diagnostics if searched else {}) | fit.diagnostics
        else:
            method, fit = runner.search(method, problem, grid)
            staged, facts = fit, fit.diagnostics
        findings, errors = Findings(measured=facts) + check_clusters(problem), Errors(problem, fit)
        if isinstance(method, Naive | CEVAE):
            findings.warn(
                "baseline",
                f"{method.name} is a baseline for comparison. Nothing assures that it undoes the "
                "confounding, so don't read it as the effect.",
            )
        else:
            findings += self._check_instruments(fit, runner)
            # A function can't predict absorbed effects, which would pass for a violation.
            findings += check_moments(problem, fit) if problem.plain else Findings()
            findings += check_first_stage(problem, staged, 0.1)
        terms = linear.coefficients(problem, fit, errors) if isinstance(fit, Line) else None
        return _Checked(Fitted(problem, fit), errors, findings, method.settings(), terms)

    def _check_instruments(self, fit: Fit, runner: Runner) -> Findings:
        """Their strength, beyond the covariates as the fit allows for them, and their agreement."""
        problem, seed = self.problem, runner.seed
        if problem.regression:
            return Findings()
        if isinstance(fit, Partial):
            reduced = linear.ReducedForm(fit.controls)
            found = check_strength(problem, reduced, isinstance(fit, Line), seed)
            return found + check_overidentification(reduced) if fit.straight else found

        def strength() -> Findings:
            lined = (
                None if obstacle(problem) else linear.ReducedForm(flexible_controls(problem, seed))
            )
            return check_strength(problem, lined, False, seed)

        return runner.once("strength", strength)


@dataclass(frozen=True, eq=False)
class EffectQuestion(TableQuestion[np.ndarray]):
    """An effect curve, and the average effects."""

    wanted: Wanted

    @classmethod
    def of(cls, table: Table, problem: TableProblem, wanted: Wanted) -> "EffectQuestion":
        return cls(table, problem, partial(curve, asked=wanted.sets), wanted)


def _incomplete(fitted: Fitted[TableProblem]) -> bool:
    """Whether a fit may be off in a way that its own errors don't show.

    Cross-fitted networks can all miss the same detail.
    """
    problem, fit = fitted
    return not isinstance(fit, Partial) and (isinstance(fit, Linearised) or can_drift(problem))


def can_drift(problem: TableProblem) -> bool:
    """Whether a line is identified, and covariates could draw a shrunken fit away from it.

    Curves in the covariates act as instruments for any fit that hasn't taken them out first.
    """
    covariates = any(block.role == "covariates" for block in problem.regressors)
    return covariates and not problem.regression and not obstacle(problem)


def identify(table: Table) -> TableProblem:
    """The problem that identifies the effect, if the roles are enough for one."""
    instruments = [term for column in table["instruments"] for term in column.terms]
    treatments = [column.name for column in table["treatment"] if column.kind != "image"]
    if table.design == "instruments" and len(instruments) < len(treatments):
        raise InputError(
            f"There are too few instruments: {len(instruments)} ({', '.join(instruments[:8])}) for "
            f"{len(treatments)} treatments ({', '.join(treatments[:8])}). Add to "
            f"{flag('instruments')}, or move treatments that aren't confounded to --covariates."
        )
    return tables.identified(table)
