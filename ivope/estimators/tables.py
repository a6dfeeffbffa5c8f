"""Fits methods to one table, each at most once, and checks each fit."""

import functools
import time
from dataclasses import replace
from typing import Any, NamedTuple

from ivope.auto.tables import TableAuto, choose
from ivope.checks import strength as checks
from ivope.checks.findings import Findings
from ivope.data.tables.table import Table, flag
from ivope.errors import InputError
from ivope.inference import linear
from ivope.methods.cevae import CEVAE
from ivope.methods.parts.base import Fit, Method
from ivope.methods.registry import TABLE_METHODS
from ivope.methods.regression import Naive
from ivope.methods.two_sls import TwoSLS
from ivope.problems import tables
from ivope.problems.tables import TableProblem
from ivope.training.runner import Grid, Runner

# The kernel and the network that `auto` tries. The kernel also checks methods that give no errors.
_FAMILIES = {
    "instruments": ("kiv", "dfiv"),
    "proxies": ("kpv", "dfpv"),
    "covariates": ("kernel", "neural"),
    "mediators": ("kernel", "neural"),
}


class Fitted(NamedTuple):
    """A method's fit, and what is known of it before any question is put.

    Attributes:
        problem: What it was fitted to.
        rivals: For `auto`, the other fits that held-out rows couldn't rule out.
        coefficients: For a linear fit, its terms.
    """

    problem: TableProblem
    fit: Fit
    findings: Findings
    settings: dict[str, Any]
    seconds: float
    rivals: tuple[tuple[TableProblem, Fit], ...] = ()
    coefficients: dict[str, dict[str, Any]] | None = None

    def covers(self, checked_by: str | None) -> str:
        """Which errors its intervals allow for, in words."""
        if checked_by:
            return f"sampling noise, and is widened to hold the interval of {checked_by}"
        if self.fit.solved is None:
            return ""
        sources = ["sampling noise"] + ["the bias of shrinkage"] * (self.coefficients is None)
        sources += ["how the candidates disagree"] * bool(self.rivals)
        if len(sources) == 1:
            return "sampling noise, if the relation is linear"
        return f"{', '.join(sources[:-1])} and {sources[-1]}"


def methods_for(table: Table) -> dict[str, type]:
    """The methods that a table's roles allow, by name."""
    return {"auto": TableAuto, **TABLE_METHODS[table.design]}


class Fitter:
    """Fits methods to a table.

    Attributes:
        problem: The problem that identifies the effect.
        kernel: The method that checks those which give no errors of their own.
    """

    def __init__(self, table: Table, runner: Runner) -> None:
        _check_count(table)
        self._table, self._runner, self.problem = table, runner, tables.identified(table)
        self.kernel, self._network = (
            TABLE_METHODS[table.design][name]() for name in _FAMILIES[table.design]
        )
        self._strength = functools.cache(functools.partial(checks.check_strength, self.problem))
        self._done: dict[Method, Fitted] = {}

    def __call__(self, config: TableAuto | Method, grid: Grid | None = None) -> Fitted:
        """Fits and checks a method.

        Raises:
            FitError: If the fit fails.
        """
        if isinstance(config, TableAuto):
            return self._auto(config)
        if grid:
            return self._fit(config, grid)
        if config not in self._done:
            self._done[config] = self._fit(config, {})
        return self._done[config]

    def _auto(self, config: TableAuto) -> Fitted:
        began = time.perf_counter()
        chosen = choose(config, self.problem, self.kernel, self._network, self._runner)
        fitted, name = self(chosen.method), chosen.method.name
        recipe = f"{name}, the simplest of {', '.join(chosen.scores)} that held-out rows bear out"
        facts = {
            "recipe": recipe if chosen.scores else name,
            "chosen": name,
            "scores": chosen.scores,
        }
        return fitted._replace(
            fit=replace(fitted.fit, diagnostics=facts | fitted.fit.diagnostics),
            settings=config.settings(),
            seconds=time.perf_counter() - began,
            rivals=tuple(chosen.rivals),
        )

    def _fit(self, config: Method, grid: Grid) -> Fitted:
        began = time.perf_counter()
        problem = tables.confounded(self._table) if isinstance(config, Naive) else self.problem
        config, fit = self._runner.search(config, problem, grid)
        findings, coefficients = checks.check_table(problem), None
        if isinstance(config, Naive | CEVAE):
            findings.warn(
                "baseline",
                f"{config.name} is a baseline for comparison. Nothing assures that it undoes the "
                "confounding, so don't read it as the effect.",
            )
        else:
            findings += self._strength(isinstance(config, TwoSLS)) + checks.check_fit(problem, fit)
        if isinstance(config, TwoSLS):
            reduced, coefficients = linear.ReducedForm(problem), linear.coefficients(problem, fit)
            findings += reduced.overidentification(fit)
            if (
                self._table.design == "instruments"
                and (kept := reduced.anderson_rubin(fit)) is not None
            ):
                findings.measured["anderson_rubin"] = {reduced.names[0]: kept}
        seconds = time.perf_counter() - began
        return Fitted(problem, fit, findings, config.settings(), seconds, (), coefficients)


def _check_count(table: Table) -> None:
    instruments = [term for column in table["instruments"] for term in column.terms]
    treatments = [column.name for column in table["treatment"] if column.kind != "image"]
    if table.design == "instruments" and len(instruments) < len(treatments):
        raise InputError(
            f"There are too few instruments: {len(instruments)} ({', '.join(instruments[:8])}) for "
            f"{len(treatments)} treatments ({', '.join(treatments[:8])}). Add to "
            f"{flag('instruments')}, or move treatments that aren't confounded to --covariates."
        )
