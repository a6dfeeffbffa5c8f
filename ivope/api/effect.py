"""What a treatment would do to an outcome, from a table."""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ivope.api.arguments import Choice, choose_table_methods, make_runner
from ivope.checks.overlap import Overlap
from ivope.data.tables.points import Points, default_points, read_points
from ivope.data.tables.table import Table, read_table
from ivope.errors import FitError, InputError, Notice
from ivope.estimators.tables import Fitter
from ivope.inference.averaging import Question
from ivope.inference.curves import Band, band
from ivope.methods.regression import Naive
from ivope.problems import tables
from ivope.problems.columns import encode
from ivope.results.effect import Curve, Effect
from ivope.results.evaluation import jsonable
from ivope.results.fitted_function import FittedFunction
from ivope.training.runner import Grid, Progress, Runner

_THIN = 0.3  # Past this share of a point's population without rows near it, it is extrapolated.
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
    cluster: Any = None,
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
        at: A table of treatments and any covariates, or an array of treatments. Covariates that it
            leaves out are averaged over. By default, a grid over the logged treatments.
        treated: A treatment. The effect is then that on the rows which got it.
        cluster: Marks rows that aren't independent of each other.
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
    }
    data = read_table(table, roles, categorical, table_options)
    fitter = Fitter(data, runner)
    choices = choose_table_methods(data, method, settings, grid)
    question, notices = _question(data, at, treated, table_options)
    fixed = encode(fitter.problem.regressors, question.points, len(question))[1]
    extrapolated = Overlap(fitter.problem, fixed).of_question(question) > _THIN
    notices = [*data.notices, *notices, *_extrapolation(data, question.points, extrapolated)]
    curves = [_curve(fitter, choice, question, notices) for choice in choices]
    if all(curve.error for curve in curves):
        raise FitError(" ".join(f"{curve.method}: {curve.error}" for curve in curves))
    naive = next((curve.effect for curve in curves if curve.method == "naive"), None)
    return Effect(
        data=data.facts(),
        design=data.design,
        at={name: _shown(column.raw()) for name, column in question.points.items()},
        treated={name: _shown(column.raw())[0] for name, column in question.treated.items()},
        results=tuple(curves),
        extrapolated=extrapolated,
        naive=_naive(data, question, runner) if naive is None else naive,
        seed=runner.seed,
    )


def _shown(values: np.ndarray) -> list[Any]:
    """Images are listed by number."""
    return [f"image {k + 1}" for k in range(len(values))] if values.ndim > 1 else values.tolist()


def _question(
    table: Table, at: Any, treated: Any, options: Mapping[str, Any]
) -> tuple[Question, list[Notice]]:
    points, notices = (default_points(table), []) if at is None else read_points(at, table, options)
    question = Question(
        points, {c.name: points[c.name] for c in table["covariates"] if c.name in points}
    )
    if treated is None:
        return question, notices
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
    spread = {k: replace(c, values=c.values.repeat(len(question), 0)) for k, c in got.items()}
    return replace(question, treated=spread), notices


def _extrapolation(table: Table, points: Points, flagged: np.ndarray) -> list[Notice]:
    if not flagged.any():
        return []
    first = table["treatment"][0]
    values = list(dict.fromkeys(np.array(_shown(points[first.name].raw()), object)[flagged]))
    shown = [value if isinstance(value, str) else f"{value:.4g}" for value in values]
    shown = shown if len(shown) <= 8 else [*shown[:4], "…", *shown[-3:]]
    lacking = "the range of the outcome proxies" if table.design == "proxies" else "such rows"
    message = (
        f"At {flagged.sum():,} of {len(flagged):,} points (`{first.name}` = {', '.join(shown)}) "
        f"the table doesn't cover {lacking}, so the curve there is an extrapolation that its band "
        "may not hold. Rely on the other points, or gather data there."
    )
    return [Notice("extrapolation", message)]


def _curve(fitter: Fitter, choice: Choice, question: Question, notices: list[Notice]) -> Curve:
    began, name = time.perf_counter(), choice.config.name
    try:
        fitted = fitter(*choice)
        found = band(fitted.problem, fitted.fit, question)
        found = found.doubting([band(*rival, question) for rival in fitted.rivals])
        if found.stderr is None:
            found = replace(found, check=band(*fitter(fitter.kernel)[:2], question))
        if not np.isfinite(found.value).all():
            raise FitError("The curve isn't finite. Check --at for values far outside the table's.")
    except FitError as error:
        return Curve(
            method=name,
            effect=None,
            warnings=(Notice("fit_failed", str(error)),),
            settings=choice.config.settings(),
            seconds=time.perf_counter() - began,
            error=str(error),
        )
    assert found.interval is not None
    interval, difference_interval = np.stack(found.interval, axis=2)
    return Curve(
        method=name,
        effect=found.value[0],
        interval=interval,
        difference=found.value[1],
        difference_interval=difference_interval,
        covers=fitted.covers(fitter.kernel.name if found.check else None),
        coefficients=fitted.coefficients,
        warnings=(*notices, *fitted.findings.notices, *_disagreement(found, fitter)),
        diagnostics=jsonable(fitted.fit.diagnostics | fitted.findings.measured),
        settings=fitted.settings,
        seconds=time.perf_counter() - began,
        function=FittedFunction.of(fitted),
    )


def _disagreement(found: Band, fitter: Fitter) -> list[Notice]:
    if found.check is None or found.check.interval is None:
        return []
    low, high = (end[0] for end in found.check.interval)
    allowed = np.maximum(high - low, 0.1 * fitter.problem.spread)
    far = np.abs(found.value[0] - found.check.value[0]) > allowed
    message = (
        f"At {far.mean():.0%} of the points the curve is far from that of {fitter.kernel.name}. "
        "Its band was widened to hold that one's. Prefer auto, or compare more methods."
    )
    return [Notice("methods_disagree", message)] if far.mean() > 0.25 else []


def _naive(table: Table, question: Question, runner: Runner) -> np.ndarray | None:
    """The plain regression, quickly, to set beside the estimates."""
    if table.has_images:
        return None
    problem = tables.confounded(table).sample(_NAIVE_ROWS, runner.seed)
    try:
        return band(problem, runner.fit(Naive(), problem), replace(question, treated={})).value[0]
    except FitError:
        return None
