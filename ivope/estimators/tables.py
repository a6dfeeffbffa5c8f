"""The questions put to a table: an effect curve, or a bandit policy's value."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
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
from ivope.estimators.protocol import Estimation, Fitted
from ivope.inference import linear
from ivope.inference.answer import Answer, Value
from ivope.methods.cevae import CEVAE
from ivope.methods.parts.base import Fit, Method, Solved
from ivope.methods.regression import Naive
from ivope.methods.two_sls import TwoSLS
from ivope.problems import tables
from ivope.problems.tables import TableProblem
from ivope.training.runner import Grid, Runner


class _Checked(NamedTuple):
    """A fit, and what is known of it whichever the question."""

    fitted: Fitted[TableProblem]
    findings: Findings
    settings: dict[str, Any]
    coefficients: dict[str, dict[str, Any]] | None


@dataclass(frozen=True, eq=False)
class TableQuestion(Generic[Value]):
    """An average of the function that a table identifies. Questions on one table share its fits.

    Attributes:
        problem: The problem that identifies the effect.
        read: Gives the answer under a fit to a problem.
    """

    noise: ClassVar[str] = "sampling noise"
    table: Table
    problem: TableProblem
    read: Callable[[TableProblem, Fit], Answer[Value]]

    def answer_with(
        self,
        method: Method[TableProblem],
        grid: Grid,
        runner: Runner,
        rivals: Sequence[Answer[Value]] = (),
    ) -> Estimation[TableProblem, Value]:
        """The interval also allows for how far any `rivals` lie from the answer."""
        fitted, findings, settings, coefficients = runner.once(
            (method, repr(grid)), lambda: self._fit(method, grid, runner)
        )
        answer = self.read(*fitted)
        sources = [self.noise] + ["the bias of shrinkage"] * int(coefficients is None)
        *most, last = sources + ["how the candidates disagree"] * bool(rivals)
        covers = f"{', '.join(most)} and {last}" if most else f"{last}, if the relation is linear"
        return Estimation(
            answer=answer.allowing_for(rivals),
            covers=covers if answer.has_errors else "",
            settings=settings,
            findings=findings,
            needs_check=not answer.has_errors,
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
        method, fit = runner.search(method, problem, grid)
        findings = Findings(measured=fit.diagnostics) + check_clusters(problem)
        straight, coefficients = isinstance(method, TwoSLS), None
        if isinstance(method, Naive | CEVAE):
            findings.warn(
                "baseline",
                f"{method.name} is a baseline for comparison. Nothing assures that it undoes the "
                "confounding, so don't read it as the effect.",
            )
        else:
            findings += runner.once(
                ("strength", straight), lambda: check_strength(problem, straight)
            )
            findings += check_moments(problem, fit) + check_first_stage(problem, fit, 0.1)
        if straight and isinstance(fit, Solved):
            reduced, coefficients = linear.ReducedForm(problem), linear.coefficients(problem, fit)
            findings += check_overidentification(reduced, fit)
            kept = reduced.anderson_rubin(fit) if self.table.design == "instruments" else None
            if kept is not None:
                findings.measured["anderson_rubin"] = {reduced.names[0]: kept}
        return _Checked(Fitted(problem, fit), findings, method.settings(), coefficients)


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
