"""The effect of a treatment: a curve, and the few numbers that an analyst reports."""

import functools
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, cast

import numpy as np

from ivope.checks import balance, empty_covariates, extrapolation
from ivope.checks.adoption import check_adoption
from ivope.checks.few_groups import ClusterNoise
from ivope.checks.findings import Findings
from ivope.data.tables.columns import Column, label
from ivope.data.tables.table import Table
from ivope.errors import InputError
from ivope.estimands.base import Estimation, Fitted
from ivope.estimands.tables import FittedAverage
from ivope.inference import linear
from ivope.inference.answer import Answer, combination
from ivope.inference.arms import Arms
from ivope.inference.averaging import Interventions
from ivope.inference.curves import FitReader
from ivope.inference.sampling import Errors
from ivope.inference.sensitivity.shifts import Confounding
from ivope.inference.sensitivity.tables import TableBounds
from ivope.methods.parts.base import Fit
from ivope.methods.parts.controls import LinearControls, terms_of
from ivope.methods.parts.partial import Partial
from ivope.methods.two_sls import Line
from ivope.problems.tables import TableProblem
from ivope.training.runner import Runner

MAX_ARMS = 100  # A chance of each, for each row, must fit in memory.


class Term(NamedTuple):
    """A treatment that has an average effect: contrasts if it has `arms`, control first."""

    column: str
    arms: Interventions | None

    @property
    def names(self) -> list[str]:
        """What its average effects are called."""
        if self.arms is None:
            return [self.column]
        control, *arms = map(label, self.arms.shown(self.column))
        return [f"{self.column}: {arm} vs {control}" for arm in arms]


def arms_of(column: Column) -> np.ndarray | None:
    """The values of a treatment that is a category or takes two values. Others have none."""
    if column.levels:
        return np.arange(len(column.levels), dtype=np.int32)
    values = np.unique(column.values) if column.kind == "number" else ()
    return np.asarray(values) if len(values) == 2 else None


def terms_for(table: Table, at: Interventions, control: Any) -> tuple[Term, ...]:
    """Sets each arm against `control`, or else against the first.

    Raises:
        InputError: If no treatment has such an arm.
    """
    terms, known = [], list[str]()
    for column in (c for c in table["treatment"] if c.kind != "image"):
        if (values := arms_of(column)) is None:
            terms.append(Term(column.name, None))
            continue
        names = [label(name) for name in replace(column, values=values).raw()]
        known += names
        exact = [name != label(control) or control is None for name in names]  # 01 is not 1.
        values = values[np.lexsort([exact, [not _is(name, control) for name in names]])]
        treated = at.only(np.zeros(len(values), int)).treated
        arms = Interventions({column.name: replace(column, values=values)}, {}, treated)
        terms.append(Term(column.name, arms))
    if control is not None and not any(_is(name, control) for name in known):
        remedy = (
            f"Choose from: {', '.join(known[:20])}."
            if known
            else "If its numbers stand for arms, list it under --categorical."
        )
        raise InputError(f"--control is {control!r}, which is no arm of the treatment. {remedy}")
    return tuple(terms)


def _is(name: str, control: Any) -> bool:
    """Whether an arm is the one that the user means, who may write 1.0, or true, for 1."""
    if control is None:
        return False
    given = label(control)
    try:
        return name == given or float(name) == float(given)
    except ValueError:
        return name == {"false": "0", "no": "0", "true": "1", "yes": "1"}.get(given.lower())


@dataclass(frozen=True, eq=False, kw_only=True)
class TreatmentEffect(FittedAverage):
    """Its answer is the first average effect or, for an image, the curve.

    Its other answers are the "curve", each ("average", name), and for an outcome of 0 or 1 each
    ("log ratio", name).

    Attributes:
        at: The points of the curve. A segment has none.
        chosen: Whether the user gave those points.
    """

    at: Interventions | None
    terms: tuple[Term, ...]
    chosen: bool = True

    def on(self, table: Table) -> Self:
        return replace(super().on(table), at=None)

    @property
    def spread(self) -> float:
        first = next((c for c in self.table["treatment"] if c.kind != "image"), None)
        per_unit = first is not None and self.terms[0].arms is None
        return super().spread / (float(first.values.std()) if first and per_unit else 1.0)

    @property
    def has_arms(self) -> bool:
        """Whether there is one treatment, with at most `MAX_ARMS` arms."""
        return len(self.table["treatment"]) == 1 and 0 < len(self.table.labels) <= MAX_ARMS

    def places(self, points: dict[str, Column]) -> np.ndarray:
        """The arm that each point sets, or −1 for a dose that is none."""
        (column,) = self.table["treatment"]
        matches = points[column.name].values[:, None] == arms_of(column)
        return np.where(matches.any(1), matches.argmax(1), -1)

    @property
    def treated(self) -> int | None:
        """The arm whose recipients the effect is about, if any."""
        arms = self.terms[0].arms
        if arms is None or not arms.treated:
            return None
        if (place := int(self.places(arms.treated)[0])) < 0:
            ((name, column),) = arms.treated.items()
            known = ", ".join(self.table.labels)
            raise InputError(
                f"No row has `{name}` = {label(column.raw()[0])}. Choose from: {known}."
            )
        return place

    @functools.cached_property
    def extrapolated(self) -> np.ndarray:
        """Marks the points that the table doesn't cover."""
        if self.at is None:
            return np.zeros(0, bool)
        return extrapolation.uncovered_points(self.table, self.problem, self.at)

    def check(self, runner: Runner) -> Findings:
        found, table = super().check(runner), self.table
        found += empty_covariates.check_effect(table) + check_adoption(table)
        if self.at is not None:
            # The ends of a default grid may be thin, while the mean slope is over logged rows.
            decisive = self.chosen or any(term.arms for term in self.terms)
            found += extrapolation.check_points(table, self.at, self.extrapolated, decisive)
        if table.design != "covariates" or not table["covariates"] or table.has_images:
            return found
        if len(table.labels) > MAX_ARMS:
            found.warn(
                "unchecked",
                f"The treatment has {len(table.labels):,} arms. Past {MAX_ARMS}, neither their "
                "overlap nor their balance is checked, and the effects rest on a model of the "
                "outcome alone. Group the arms.",
            )
        if table.absorbed or not self.has_arms:
            return found + balance.check_dose(self.problem, runner.seed)
        arms = Arms.of(table, runner)
        return found + balance.check_arms(arms, self.treated)

    def widened(self, found: Estimation, given: Findings, runner: Runner) -> Estimation:
        others, findings = dict(found.others), given + found.findings
        noises = runner.once(ClusterNoise, self._cluster_noise)
        for name in (name for term in self.terms for name in term.names if found.number.has_errors):
            average = others["average", name]
            others["average", name] = given.added_to(average)
            if noise := noises.get(name):
                others["average", name] = noise.widening(others["average", name])
            if ratio := others.get(("log ratio", name)):
                scale = ratio.stderr / (average.stderr or np.inf)
                ratio = ratio.with_bias({k: scale * size for k, size in given.biases.items()})
                others["log ratio", name] = noise.widening(ratio, scale) if noise else ratio
        worst = min(noises.values(), key=lambda noise: noise.effective, default=None)
        if self.has_arms and "curve" in others and others["curve"].has_errors:
            curve = given.added_to(others["curve"])
            others["curve"] = worst.widening(curve) if worst else curve
        findings += worst.check() if worst else Findings()
        return replace(found, answer=next(iter(others.values())), others=others, findings=findings)

    def confounding(self, strength: float, fitted: Fitted | None, runner: Runner) -> Confounding:
        bounds, (term,) = TableBounds(Arms.of(self.table, runner), strength), self.terms
        control, *arms = np.eye(len(self.table.labels))[
            self.places(cast(Interventions, term.arms).points)
        ]
        shifts = (bounds.shift(arm - control, self.treated) for arm in arms)
        return bounds.confounding(dict(zip(term.names, shifts, strict=True)))

    def _cluster_noise(self) -> dict[str, ClusterNoise]:
        """That of each average effect, as a line would weigh the rows."""
        table, problem = self.table.with_outcomes(), self.problem
        if table.groups.max() + 1 == len(table) or table.has_images:
            return {}
        values = {column.name: column.values[:, None] for column in table["treatment"]}
        x = np.hstack(
            [
                values[name] == arms.points[name].values[1:] if arms else values[name]
                for name, arms in self.terms
            ]
        )
        controls, instruments = (
            LinearControls(problem),
            terms_of(problem.instruments, ["instruments"]),
        )
        y, x, z = (
            controls.split(m)[0] for m in (table.outcome.values[:, None], 1.0 * x, instruments)
        )
        weights = np.linalg.pinv(z @ np.linalg.lstsq(z, x)[0] if z.size else x)
        root, names = controls.root[:, 0], (name for term in self.terms for name in term.names)
        residuals = (y - x @ (weights @ y))[:, 0] / root
        return {
            name: ClusterNoise.of(own * root, residuals, table.groups)
            for name, own in zip(names, weights, strict=True)
        }

    def read(self, problem: TableProblem, fit: Fit, errors: Errors) -> Estimation:
        reader, line = FitReader(problem, fit, errors), isinstance(fit, Line)
        # The curve of 2sls is its coefficients' line, wherever that goes.
        bounded, straight = (
            not line or problem.regression,
            isinstance(fit, Partial) and fit.straight,
        )
        found = self.assembled(reader.curve, reader.means, reader.slope, bounded)
        found.reported["compliers"] = [
            name
            for term in self.terms
            for name in term.names
            if problem.instruments[-1].role == "instruments" and (term.arms or straight)
        ]
        if isinstance(fit, Line):
            found.reported["coefficients"] = linear.coefficients(problem, fit, errors, self.level)
            if self.table.design == "covariates":
                found.reported["robustness_value"] = self._robustness(problem, fit)
        if self.at and self.at.covariates and isinstance(fit, Partial) and (line or fit.constant):
            found.findings.warn(
                "constant_effect",
                f"--at sets {', '.join(f'`{name}`' for name in self.at.covariates)}, but this fit "
                "has one effect for all rows, so the points differ only in their level. For each "
                "group's own effect, use --by" + ", or auto." * line + "." * (not line),
            )
        return found

    def _robustness(self, problem: TableProblem, fit: Line) -> float | None:
        """That of the first average effect."""
        column, arms = self.table["treatment"][0], self.terms[0].arms
        contrast = {column.name: 1.0}
        if column.levels and arms:
            control, arm = (f"{column.name}[{level}]" for level in arms.shown(column.name)[:2])
            contrast = {arm: 1.0, control: -1.0}
        return linear.robustness_value(problem, fit, contrast)

    def assembled(
        self,
        curve: Callable[[Interventions], Answer[np.ndarray]],
        means: Callable[[Interventions], Iterable[Answer[float]]],
        slope: Callable[[str], Answer[float]] | None = None,
        bounded: bool = True,
    ) -> Estimation:
        """Makes the answers from an estimator's curve, its means of arms and its mean slopes."""
        risks = bool(np.isin(self.table.outcomes, (0, 1)).all())
        others: dict[Hashable, Answer[Any]] = {}

        def keep(key: Hashable, answer: Answer[float]) -> None:
            others[key] = answer.without_scores() if others else answer

        for term in self.terms:
            if term.arms is None:
                if slope:
                    keep(("average", term.column), slope(term.column))
                continue
            each = (x.within(0, 1) if risks and bounded else x for x in means(term.arms))
            control = next(each)
            for name, arm in zip(term.names, each, strict=True):
                gap = arm - control
                keep(("average", name), gap.within(-1, 1) if risks and bounded else gap)
                if risks and min(arm.value, control.value) > 0:  # By the delta method.
                    ratio = combination([(1 / arm.value, arm), (-1 / control.value, control)])
                    value = float(np.log(arm.value / control.value))
                    keep(("log ratio", name), replace(ratio, value=value))
        if self.at is not None:
            points = curve(self.at)
            others["curve"] = _as_risks(points) if risks and bounded else points
        return Estimation(answer=next(iter(others.values())), others=others)


def _as_risks(curve: Answer[np.ndarray]) -> Answer[np.ndarray]:
    outside = curve.value[0].clip(0, 1) - curve.value[0]
    moved = replace(curve, value=curve.value + np.stack([outside, outside - outside[0]]))
    return moved.within(np.array([[0], [-1]]), 1)
