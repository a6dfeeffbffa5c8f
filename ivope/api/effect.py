"""What a treatment would do to an outcome, from a table."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ivope.api import arguments
from ivope.api.compatibility import refuse_conflicts, refuse_unknown
from ivope.auto.tables import reference_for
from ivope.data.logs.loading import CSV_OPTIONS
from ivope.data.tables.gaps import unflagged
from ivope.data.tables.points import default_points, read_points
from ivope.data.tables.reading import read_tables
from ivope.data.tables.table import Table
from ivope.errors import FitError, InputError
from ivope.estimands.effect import MAX_ARMS, TreatmentEffect, terms_for
from ivope.estimators.run import estimate
from ivope.inference.answer import LEVEL
from ivope.inference.averaging import Interventions
from ivope.inference.curves import FitReader
from ivope.inference.sampling import Errors
from ivope.inference.sensitivity.shifts import check_strength
from ivope.methods.regression import Naive
from ivope.methods.two_sls import TwoSLS
from ivope.problems import tables
from ivope.results.assembly import Reporting, refuse_all_failed
from ivope.results.effect import Curve, Effect
from ivope.training.runner import Grid, Progress, Runner

_NAIVE_ROWS = 10_000  # A budget of time.
_KEEP_ROWS = ("auto", "dr")  # The other methods keep to complete rows, as their peers do.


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
    counts: Any = None,
    absorb: Any = None,
    by: Any = None,
    level: float = LEVEL,
    lower_is_better: bool = False,
    learner: Any = None,
    propensity_learner: Any = None,
    categorical: str | Sequence[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    grid: Grid | None = None,
    seed: int = 0,
    checkpoints: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
    sensitivity: float | None = None,
    **table_options: Any,
) -> Effect:
    """Estimates the mean outcome if the treatment were set to each of some values.

    Each role takes names and globs of columns, or an array with a value for each row.

    Args:
        table: A DataFrame, a mapping of arrays, or a CSV or Parquet file.
        outcome: What the treatment may change. Each of several columns has its own curves.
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
        counts: How many equal rows each stands for, as after a GROUP BY.
        absorb: Categories whose fixed effects are taken out, without being estimated.
        by: A column whose values form segments, each with its own estimate and grade.
        level: That of every interval.
        lower_is_better: Turns verdicts, rankings and advice round. Values keep their sign.
        learner: A scikit-learn regressor, cloned for each fit of a nuisance model.
        propensity_learner: A classifier to do the same for the propensities.
        categorical: Columns that hold categories, though they look like numbers.
        settings: Settings of the methods, as {"steps": 5000} or {"dfiv.steps": 5000}.
        grid: Lists of values for settings, to choose from on held-out rows.
        seed: Seeds every draw.
        checkpoints: A folder in which training is saved as it goes, and resumed from.
        progress: Is called with what is being done, and the share of it that is.
        sensitivity: Λ, to bound the answer if a hidden cause moved the odds of an action by up to
            that factor. See docs/guides/sensitivity.md.
        **table_options: How to read CSV: delimiter, decimal, thousands, encoding and skip_rows.

    Raises:
        InputError: If the table, a role or a setting can't be used.
        FitError: If every fit fails. If only some do, their curves have an `error`.

    Examples:
        >>> import ivope
        >>> tickets = ivope.generate_table("ticket", rows=2000).table
        >>> result = ivope.estimate_effect(
        ...     tickets, outcome="sales", treatment="price", instruments="fuel"
        ... )
        >>> low, high = result.average_effect["interval"]
        >>> low < -1 < high  # The true slope.
        True
    """
    refuse_unknown(estimate_effect, table_options, CSV_OPTIONS)
    runner = arguments.make_runner(seed, progress, checkpoints, learner, propensity_learner)
    reporting = Reporting(level, lower_is_better)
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
        "counts": counts,
        "absorb": absorb,
        "by": by,
    }
    names, features = (
        arguments.listed(method),
        roles | {"treated": treated, "sensitivity": check_strength(sensitivity)},
    )
    features |= {"learner": learner, "propensity_learner": propensity_learner}
    read = {
        keeps: read_tables(table, roles, categorical, table_options, incomplete=keeps)
        for keeps in dict.fromkeys(name in _KEEP_ROWS for name in names or ["auto"])
    }
    lead = next(iter(read.values()))
    if len(read) > 1 and not any(each.dropped for each in read[False]):
        read = dict.fromkeys(read, lead)  # Nothing is missing, so the methods can share their work.
    choices = arguments.choose_table_methods(lead[0], method, settings, grid)
    refuse_conflicts("effect", names, features | arguments.table_features(lead[0]))

    first = _estimand(lead[0], at, treated, control, table_options, level)
    points = first.at or Interventions({}, {})
    shown = {name: points.shown(name) for name, c in points.points.items() if not c.flags}
    same = shown if at is None and not lead[0].has_images else at
    estimands = {
        id(data): replace(
            _estimand(data, same, treated, control, table_options, level), chosen=first.chosen
        )
        for tables in read.values()
        for data in tables
        if data is not lead[0]
    } | {id(lead[0]): first}
    curves, facts = [], dict[str, dict[str, Any]]()
    for k, data in enumerate(lead):
        posed = [estimands[id(read[name in _KEEP_ROWS][k])] for name in names]
        if sensitivity is not None:
            bounded = {each: _bounded(each, float(sensitivity)) for each in posed}
            posed = [bounded[each] for each in posed]
        curves += (listed := _curves(posed, choices, reporting, runner))
        naive = next((each.effect for each in listed if each.method == "naive"), None)
        own = posed[0].at or points
        facts[data.outcome.name] = {
            "data": data.facts(),
            "extrapolated": posed[0].extrapolated,
            "naive": _naive(data.with_outcomes(), own, runner.afresh()) if naive is None else naive,
        }
    refuse_all_failed(curves)
    return Effect(
        design=lead[0].design,
        at=shown,
        treated={name: Interventions(points.treated, {}).shown(name)[0] for name in points.treated},
        results=tuple(curves),
        seed=runner.seed,
        by=lead[0].by,
        outcomes=facts if len(lead) > 1 else {},
        **facts[lead[0].outcome.name] | vars(reporting),
    )


def _bounded(estimand: TreatmentEffect, strength: float) -> TreatmentEffect:
    if not estimand.has_arms:
        raise InputError(
            f"--sensitivity bounds the odds of an arm, so it needs one treatment with at most "
            f"{MAX_ARMS} arms, and no continuous one. If its numbers stand for arms, list it under "
            "--categorical. For a dose, the method linear gives a robustness value."
        )
    return replace(estimand, sensitivity=strength)


def _curves(
    posed: Sequence[TreatmentEffect],
    choices: Sequence[arguments.Choice],
    reporting: Reporting,
    runner: Runner,
) -> list[Curve]:
    """Each method's curve for its own estimand. Methods that have the same one share their work."""
    curves: dict[int, Curve] = {}
    for estimand in dict.fromkeys(posed):
        own = {k: choice.estimator for k, choice in enumerate(choices) if posed[k] is estimand}
        found = estimate(estimand, [*own.values()], reference_for(estimand), runner.afresh())
        curves |= {k: reporting.curve(estimand, x) for k, x in zip(own, found, strict=True)}
    return [curves[k] for k in range(len(choices))]


def _estimand(
    table: Table, at: Any, treated: Any, control: Any, options: Mapping[str, Any], level: float
) -> TreatmentEffect:
    points, notices = (default_points(table), []) if at is None else read_points(at, table, options)
    points |= unflagged(table["covariates"], points)
    given = {c.name: points[c.name] for c in table["covariates"] if c.name in points}
    asked = Interventions(points, given)
    if treated is not None:
        got = read_points(treated, table, options, "--treated")[0]
        if any(len(c.values) != 1 for c in got.values()) or len(got) > len(table["treatment"]):
            raise InputError(
                "--treated takes one value for each treatment column, and nothing else."
            )
        spread = {k: replace(c, values=c.values.repeat(len(asked), 0)) for k, c in got.items()}
        asked = replace(asked, treated=spread)
    terms = terms_for(table, asked, control)
    if at is None and control is not None and len(table["treatment"]) == 1:
        asked = terms[0].arms or asked
    table = replace(table, notices=(*table.notices, *notices))
    return TreatmentEffect(table=table, at=asked, terms=terms, chosen=at is not None, level=level)


def _naive(table: Table, at: Interventions, runner: Runner) -> np.ndarray | None:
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
    return FitReader(problem, fit, Errors(problem, fit)).curve(replace(at, treated={})).value[0]
