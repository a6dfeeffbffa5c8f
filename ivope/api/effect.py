"""What a treatment would do to an outcome, from a table."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ivope.api.arguments import Choice, choose_table_methods, make_runner
from ivope.auto.tables import TableAuto, referee
from ivope.checks import balance, extrapolation
from ivope.checks.findings import Findings
from ivope.data.tables.points import default_points, read_points
from ivope.data.tables.table import Table, read_tables
from ivope.errors import FitError, InputError, Notice
from ivope.estimators.assessment import Assessor
from ivope.estimators.back_door import BackDoorDR
from ivope.estimators.tables import EffectQuestion, identify
from ivope.inference.arms import Arms
from ivope.inference.averaging import Interventions
from ivope.inference.contrasts import Wanted
from ivope.inference.curves import curve
from ivope.inference.sampling import Errors
from ivope.methods.regression import Naive
from ivope.methods.two_sls import TwoSLS
from ivope.problems import tables
from ivope.problems.tables import TableProblem
from ivope.results.assembly import as_curve, refuse_all_failed
from ivope.results.effect import Effect
from ivope.training.runner import Grid, Progress, Runner

_NAIVE_ROWS = 10_000


def estimate_effect(
    table: Any = None,
    *,
    outcome: Any,
    treatment: Any,
    covariates: Any = None,
    instruments: Any = None,
    treatment_proxies: Any = None,
    outcome_proxies: Any = None,
    mediators: Any = None,
    method: str | Sequence[str] = "auto",
    at: Any = None,
    treated: Any = None,
    control: Any = None,
    cluster: Any = None,
    weights: Any = None,
    absorb: Any = None,
    categorical: str | Sequence[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    grid: Grid | None = None,
    seed: int = 0,
    checkpoints: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
    **table_options: Any,
) -> Effect:
    """Estimates the mean outcome if the treatment were set to each of some values.

    Each role takes names and globs of columns, or an array with a value for each row.

    Args:
        table: A DataFrame, a mapping of arrays, or a CSV or Parquet file.
        outcome: What the treatment may change.
        treatment: What would be set.
        covariates: Observed causes of the outcome that the treatment doesn't change.
        instruments: What moves the treatment, and reaches the outcome in no other way.
        treatment_proxies: Signs of a hidden cause that don't themselves affect the outcome.
        outcome_proxies: Signs of it that the treatment doesn't affect, and that don't affect it.
        mediators: What carries all of the treatment's effect.
        method: A method's name, or several.
        at: A table of treatments and any covariates, an array of treatments, or text such as
            "12,16". Covariates that it leaves out are averaged over. By default, a grid over the
            logged treatments.
        treated: A treatment. The effect is then that on the rows which got it.
        control: The arm that the others are set against. By default, the first in sorted order.
        cluster: Marks rows that aren't independent of each other.
        weights: Sampling weights: how many of the population each row stands for.
        absorb: Categories whose fixed effects are taken out, without being estimated.
        categorical: Columns that hold categories, though they look like numbers.
        settings: Settings of the methods, as {"steps": 5000} or {"dfiv.steps": 5000}.
        grid: Lists of values for settings, to choose from on held-out rows.
        seed: Seeds every draw.
        checkpoints: A folder in which training is saved as it goes, and resumed from.
        progress: Is called with what is being done, and the share of it that is.
        **table_options: How to read CSV: delimiter, decimal, thousands, encoding and skip_rows.

    Raises:
        InputError: If the table, a role or a setting can't be used.
        FitError: If every fit fails. If only some do, their curves have an `error`.
    """
    runner = make_runner(seed, progress, checkpoints)
    roles = {
        "outcome": outcome,
        "treatment": treatment,
        "covariates": covariates,
        "instruments": instruments,
        "treatment_proxies": treatment_proxies,
        "outcome_proxies": outcome_proxies,
        "mediators": mediators,
        "cluster": cluster,
        "weights": weights,
        "absorb": absorb,
    }
    (data,) = read_tables(table, roles, categorical, table_options)
    problem, choices = identify(data), choose_table_methods(data, method, settings, grid)
    _refuse_unweighted(problem, choices)
    points, notices = _interventions(data, at, treated, table_options)
    wanted = Wanted.of(data, points, control)
    if at is None and control is not None and len(data["treatment"]) == 1:
        (points,) = (each for each in wanted.treatments if isinstance(each, Interventions))
        wanted = replace(wanted, at=points)
    uncovered, extrapolated = extrapolation.of_points(data, problem, points)
    given = Findings([*data.notices, *notices, *uncovered])
    given += _comparability(data, problem, points, runner)
    assess = Assessor(EffectQuestion.of(data, problem, wanted), runner, referee(data))
    curves = [as_curve(assess(c.estimator), given, wanted) for c in choices]
    refuse_all_failed(curves)
    naive = next((each.effect for each in curves if each.method == "naive"), None)
    return Effect(
        data=data.facts(),
        design=data.design,
        at={name: points.shown(name) for name in points.points},
        treated={name: Interventions(points.treated, {}).shown(name)[0] for name in points.treated},
        results=tuple(curves),
        extrapolated=extrapolated,
        naive=_naive(data, points, runner) if naive is None else naive,
        seed=runner.seed,
    )


def _refuse_unweighted(problem: TableProblem, choices: Sequence[Choice]) -> None:
    for config, _ in choices if not problem.plain else ():
        if not isinstance(config, TableAuto | TwoSLS | BackDoorDR):
            raise InputError(
                f"{config.name} can't take --weights or --absorb. Choose auto, or else 2sls with "
                "instruments or proxies, and linear or dr with covariates alone."
            )


def _comparability(
    table: Table, problem: TableProblem, at: Interventions, runner: Runner
) -> Findings:
    """Overlap and balance, where the covariates alone are to undo the confounding."""
    if table.design != "covariates" or not table["covariates"] or table.has_images:
        return Findings()
    if table.absorbed or not Arms.exist(table):
        return balance.check_dose(problem, runner.seed)
    arms = runner.once(Arms, lambda: Arms.of(table, runner.seed))
    treated = arms.treated(at)
    return balance.check_overlap(table, arms, treated) + balance.check_balance(table, arms, treated)


def _interventions(
    table: Table, at: Any, treated: Any, options: Mapping[str, Any]
) -> tuple[Interventions, list[Notice]]:
    points, notices = (default_points(table), []) if at is None else read_points(at, table, options)
    wanted = Interventions(
        points, {c.name: points[c.name] for c in table["covariates"] if c.name in points}
    )
    if treated is None:
        return wanted, notices
    if table.design == "instruments":
        raise InputError(
            "Instruments identify the effect on the treated only where it equals everyone's. "
            "Leave out --treated."
        )
    got = read_points(treated, table, options, "--treated")[0]
    if any(len(column.values) != 1 for column in got.values()) or len(got) > len(
        table["treatment"]
    ):
        raise InputError("--treated takes one value for each treatment column, and nothing else.")
    spread = {k: replace(c, values=c.values.repeat(len(wanted), 0)) for k, c in got.items()}
    return replace(wanted, treated=spread), notices


def _naive(table: Table, wanted: Interventions, runner: Runner) -> np.ndarray | None:
    """The plain regression, quickly, to set beside the estimates."""
    if table.has_images:
        return None
    problem = tables.confounded(table)
    method = Naive() if problem.plain else TwoSLS()
    problem = problem.sample(_NAIVE_ROWS, runner.seed) if problem.plain else problem
    try:
        fit = runner.fit(method, problem)
    except FitError:
        return None
    return curve(problem, fit, Errors(problem, fit), [replace(wanted, treated={})]).value[0]
