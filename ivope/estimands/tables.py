"""What the estimands on a table share: its segments, and the fits of methods to its problem."""

import abc
import functools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from ivope.checks import missing
from ivope.checks.agreement import check_agreement
from ivope.checks.few_groups import check_clusters
from ivope.checks.findings import Findings
from ivope.checks.first_stage import check_first_stage
from ivope.checks.moments import check_moments
from ivope.checks.overidentification import check_overidentification
from ivope.checks.repeats import check_repeats
from ivope.checks.strength import check_strength
from ivope.data.names import flag
from ivope.data.tables.table import Table
from ivope.errors import InputError
from ivope.estimands.base import Estimand, Estimation, Fitted, Segment
from ivope.estimands.fitted_function import FittedFunction
from ivope.inference import linear
from ivope.inference.answer import Answer
from ivope.inference.cross_fitting import cross_fitted
from ivope.inference.response import response_chances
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


@dataclass(frozen=True, eq=False, kw_only=True)
class TableEstimand(Estimand):
    """An estimand on a table. A segment is a table of its own, and is fitted apart.

    Attributes:
        whole: For a segment, the table that it was cut from.
    """

    table: Table
    whole: Table | None = None

    @property
    def spread(self) -> float:
        return float(self.table.outcomes.std())

    def check(self, runner: Runner) -> Findings:
        notices = (*(self.whole.notices if self.whole else ()), *self.table.notices)
        repeats = runner.once(check_repeats, lambda: check_repeats(self.table))
        empty = missing.check_outcomes(self.table, response_chances(self.table, runner))
        return Findings.of(notices) + check_clusters(self.table.groups) + repeats + empty

    def on(self, table: Table) -> Self:
        """The same estimand on a segment's table."""
        return replace(self, table=table, whole=self.table)

    def segments(self) -> Iterator[Segment]:
        table = self.table
        for label, mask in table.segments().items():
            size = table.only(np.flatnonzero(mask)).facts()["rows"]
            yield Segment(label, size, functools.partial(self._segment, mask))

    def _segment(self, mask: np.ndarray) -> Self:
        return self.on(self.table.within(mask))

    def among_segments(self, answer: Answer[float]) -> Answer[float]:
        """Segments are independent, but for the clusters that they share."""
        size, scores = int((self.whole or self.table).groups.max()) + 1, {}
        for name, own in answer.scores.items():
            if name == "rows" and self.whole and size < len(self.whole):
                scores[name] = np.bincount(self.table.unit_ids, own, size)
            else:
                scores[f"{name} of {id(self)}"] = own
        return replace(answer, scores=scores)


class _Checked(NamedTuple):
    """A fit, and what is known of it whichever the estimand."""

    problem: TableProblem
    fit: Fit
    errors: Errors
    findings: Findings
    settings: dict[str, Any]


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedAverage(TableEstimand):
    """An average of the function that a table identifies. Estimands on one table share its fits."""

    @functools.cached_property
    def problem(self) -> TableProblem:
        return identify(self.table.with_outcomes())

    @abc.abstractmethod
    def read(self, problem: TableProblem, fit: Fit, errors: Errors) -> Estimation:
        """The answers under a fit to a problem, which has those errors."""

    def solve(
        self,
        method: Method[TableProblem],
        grid: Grid,
        runner: Runner,
        rivals: Sequence[tuple[TableProblem, Fit]] = (),
    ) -> Estimation:
        """The intervals also allow for how far the answers of any `rivals` lie from these."""
        problem, fit, errors, findings, settings = runner.once(
            (repr(method), repr(grid)), lambda: self._fit(method, grid, runner)
        )
        found = self.read(problem, fit, errors)
        others = [self.read(*rival, Errors(*rival)) for rival in rivals]

        def beside(key: Hashable) -> list[Answer[Any]]:
            return [each.others[key] for each in others if key in each.others]

        sources = [self.noise, "the bias of shrinkage"]
        if isinstance(fit, Partial) and fit.straight:
            sources = [self.noise] + ["curvature too slight to tell"] * fit.tested
        *most, last = sources + ["how the candidates disagree"] * bool(rivals)
        covers = f"{', '.join(most)} and {last}" if most else f"{last}, if the relation is linear"
        return replace(
            found,
            answer=found.number.allowing_for([each.number for each in others]),
            others={key: each.allowing_for(beside(key)) for key, each in found.others.items()},
            covers=covers if errors.known else "",
            settings=settings,
            findings=findings + found.findings,
            needs_check=not errors.known or _incomplete(problem, fit),
            fitted=Fitted(problem, fit),
        )

    def judge(self, found: Estimation, reference: Estimation | None) -> Findings:
        if reference is None:
            return Findings()
        own, other = (each.others.get("curve", each.number) for each in (found, reference))
        # Two intervals' worth, or a tenth of the outcome's spread, which few would call apart.
        allowed: Any = np.maximum(2 * other.half_width, 0.1 * self.problem.spread)
        return check_agreement(own, other, reference.method, allowed)

    def function(self, fitted: Fitted) -> FittedFunction | None:
        return FittedFunction.of(fitted)

    def _fit(self, method: Method[TableProblem], grid: Grid, runner: Runner) -> _Checked:
        problem = tables.confounded(self.table) if isinstance(method, Naive) else self.problem
        if isinstance(method, DFIV) and not problem.has_images:
            method, searched = runner.search(method, problem, grid) if grid else (method, None)
            fit, staged = cross_fitted(method, problem, runner)
            facts = (searched.diagnostics if searched else {}) | fit.diagnostics
        else:
            method, fit = runner.search(method, problem, grid)
            staged, facts = fit, fit.diagnostics
        findings = Findings(measured=dict(facts))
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
        return _Checked(problem, fit, Errors(problem, fit), findings, method.settings())

    def _check_instruments(self, fit: Fit, runner: Runner) -> Findings:
        """Their strength, beyond the covariates as the fit allows for them, and their agreement."""
        problem, seed = self.problem, runner.seed
        if problem.regression:
            return Findings()
        if isinstance(fit, Partial):
            reduced = linear.ReducedForm(fit.controls)
            found = check_strength(problem, reduced, isinstance(fit, Line), self.level, seed)
            return found + check_overidentification(reduced) if fit.straight else found

        def strength() -> Findings:
            controls = None if obstacle(problem) else flexible_controls(problem, seed)
            reduced = linear.ReducedForm(controls) if controls else None
            return check_strength(problem, reduced, False, self.level, seed)

        return runner.once("strength", strength)


def _incomplete(problem: TableProblem, fit: Fit) -> bool:
    """Whether a fit may be off in a way that its own errors don't show.

    Cross-fitted networks can all miss the same detail.
    """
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
