"""What estimating an effect gives."""

import copy
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ivope.errors import InputError
from ivope.inference.answer import LEVEL
from ivope.results import assumptions, effect_text, sensitivity, text
from ivope.results.base import Entry, Result, jsonable
from ivope.results.segments import segment_notes, segment_rows
from ivope.results.text import number, span, table

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_SHOWN_POINTS = 30
_SHOWN_TERMS = 12


@dataclass(frozen=True, eq=False, kw_only=True)
class Curve(Entry):
    """One method's estimate of the mean outcome at each point.

    Its `function` takes a table of all the columns that it reads.

    Attributes:
        effect: The estimates, or None if the fit failed.
        interval: The interval of each, at the result's `level`, shape (points, 2).
        difference: Each estimate less the first. For a binary treatment, the last is its effect.
        difference_interval: The interval of each difference.
        difference_stderr: Its standard error, with any bias that the interval allows for.
        p_value: That of the test that it is 0.
        coefficients: For a linear fit, each term's `estimate`, `stderr` (robust, or clustered),
            `interval` and `unadjusted_stderr`.
        average_effect: The first of `average_effects`. An image has none.
        average_effects: Each arm's contrast with its control, and each other treatment's mean
            slope: `estimate`, `stderr`, `interval`, `p_value`, `term`, `kind`, `population` and
            `verdict`. A contrast in an outcome of 0 or 1 has a `risk_ratio` too. The `grade` is
            the first's.
        outcome: The outcome's column.
        robustness_value: For `linear`, the share of the remaining variance of both treatment and
            outcome that a confounder would have to explain to erase the first average effect.
    """

    effect: np.ndarray | None
    interval: np.ndarray | None = field(default=None, repr=False)
    difference: np.ndarray | None = field(default=None, repr=False)
    difference_interval: np.ndarray | None = field(default=None, repr=False)
    difference_stderr: np.ndarray | None = field(default=None, repr=False)
    p_value: np.ndarray | None = field(default=None, repr=False)
    coefficients: dict[str, dict[str, Any]] | None = field(default=None, repr=False)
    average_effect: dict[str, Any] | None = None
    average_effects: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False)
    outcome: str | None = None
    robustness_value: float | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Effect(Result[Curve], entry=Curve):
    """A curve for each method. It can be iterated over, and indexed by place, method or outcome.

    The first curve's fields are its own too.

    Attributes:
        data: What was read: the counts of rows used and dropped, and the columns in each role.
        design: What identifies the effect: instruments, proxies, mediators or covariates.
        at: The points, by column.
        treated: The treatment whose recipients the curves are about, if any.
        results: The curves, in the order given.
        extrapolated: Marks the points that the table doesn't cover.
        naive: The plain regression at each point. With images it is fitted only if asked for.
        seed: The seed of the call.
        by: The column that segments were formed by.
        outcomes: For each of several outcomes, its `data`, `extrapolated` and `naive`. The curves
            then come an outcome at a time.
        level: That of every interval.
        lower_is_better: Whether verdicts prefer a low outcome.
    """

    data: dict[str, Any]
    design: str
    at: dict[str, list[Any]] = field(repr=False)
    treated: dict[str, Any]
    results: tuple[Curve, ...]
    extrapolated: np.ndarray = field(repr=False)
    naive: np.ndarray | None = field(repr=False)
    seed: int = 0
    by: str | None = None
    outcomes: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False)
    level: float = LEVEL
    lower_is_better: bool = False

    def _names(self, entry: Curve) -> tuple[Any, ...]:
        return entry.method, entry.outcome, (entry.outcome, entry.method)

    def of_outcome(self, outcome: str) -> "Effect":
        """The part of the result that is about one of several outcomes."""
        if outcome not in self.outcomes:
            raise KeyError(
                f"No outcome is named {outcome!r}. The names are: {list(self.outcomes)}."
            )
        own = tuple(curve for curve in self if curve.outcome == outcome)
        return replace(self, results=own, **self.outcomes[outcome], outcomes={})

    def parts(self) -> "list[Effect]":
        """A result for each outcome."""
        return [self.of_outcome(name) for name in self.outcomes] or [self]

    def segment_rows(self) -> list[list[str]]:
        """The segments as text, header first. Empty if there are none."""
        return segment_rows(self.by or "", self.results, (), self._interval)

    def headline(self) -> str:
        """What was asked, in one line."""
        data, got = self.data, ", ".join(f"{k} = {_cell(v)}" for k, v in self.treated.items())
        return (
            f"The mean {data['outcome']} if {', '.join(data['treatment'])} were set"
            f"{f', among rows with {got}' if got else ''}, by {self.design}, from "
            f"{data['rows']:,} rows"
        ) + (
            f" ({data['dropped_rows']:,} incomplete ones left out)" if data["dropped_rows"] else ""
        )

    def opening(self) -> list[str]:
        """The average effects, whose they are, and the strength of the first stage."""
        return effect_text.opening(self)

    def conclusion(self) -> str:
        """What the first method says of the first average effect, in plain words."""
        return effect_text.conclusion(self)

    def sensitivity_lines(self) -> list[str]:
        """How much hidden confounding would change the answer, in words, if that is known."""
        return sensitivity.of_effect(self)

    def assumptions(self) -> list[str]:
        """What the estimates rest on that no data can test, in plain words."""
        return assumptions.of_effect(self)

    def balance_rows(self) -> list[list[str]]:
        """For a back door with arms, the least balanced covariates as text, header first."""
        return effect_text.balance_rows(self[0].diagnostics)

    def overlap_rows(self) -> list[list[str]]:
        """The same for each arm's chances and effective size."""
        return effect_text.overlap_rows(self[0].diagnostics)

    def curve_rows(self) -> list[list[str]]:
        """The curves as text, header first, at evenly spread points if they are many."""
        curves, size = [c for c in self if c.effect is not None], len(self.extrapolated)
        naive = [] if self.naive is None or "naive" in (c.method for c in self) else [self.naive]
        names = [name for curve in curves for name in (curve.method, self._interval)]
        rows = [[*self.at, *names, *["naive"] * len(naive), ""]]
        for k in np.unique(np.linspace(0, size - 1, _SHOWN_POINTS).round().astype(int)):
            row = [_cell(column[k]) for column in self.at.values()]
            for curve in curves:
                row += _estimate(curve.effect, curve.interval, k)
            row += [number(values[k]) for values in naive]
            rows.append([*row, "extrapolated" if self.extrapolated[k] else ""])
        return rows if self.extrapolated.any() else [row[:-1] for row in rows]

    def coefficient_rows(self) -> list[list[str]]:
        """The terms of the first linear fit as text, without the covariates' if they are many."""
        terms = next((curve.coefficients for curve in self if curve.coefficients), None)
        if not terms:
            return []
        hidden = self.data.get("covariates", []) if len(terms) > _SHOWN_TERMS else []
        return [["term", "estimate", "standard error", self._interval]] + [
            [name, f"{term['estimate']:.6g}", f"{term['stderr']:.4g}", span(term["interval"])]
            for name, term in terms.items()
            if name not in hidden and name.rpartition("[")[0] not in hidden
        ]

    def notes(self) -> list[str]:
        """The difference between two points, a linear fit's tests, and what the methods did."""
        size, notes = len(self.extrapolated), []
        if size > _SHOWN_POINTS:
            notes.append(f"{_SHOWN_POINTS} of {size:,} points are shown. The JSON has them all.")
        for curve in self:
            if size == 2 and curve.effect is not None:
                gap = " ".join(_estimate(curve.difference, curve.difference_interval, 1))
                first, second = self._point_names() or ("the first point", "the second")
                notes.append(f"By {curve.method}, the change from {first} to {second} is {gap}.")
            notes += effect_text.fit_notes(curve.method, curve.diagnostics, self._interval)
        notes += segment_notes(self._named())
        return list(dict.fromkeys(notes + text.method_notes(self.results)))

    def warning_lines(self) -> list[str]:
        """Each distinct warning once, with the methods that it concerns unless that is all."""
        return self._warning_lines(self._named())

    def _named(self) -> list[tuple[str, Curve]]:
        return [(c.method + f" ({c.outcome})" * bool(self.outcomes), c) for c in self]

    def summary(self, warnings: bool = True) -> str:
        """The average effects, the curves beside the naive one, and the warnings in full."""
        if self.outcomes:
            return "\n\n".join(part.summary(warnings) for part in self.parts())
        rows = (
            self.segment_rows(),
            self.curve_rows(),
            self.coefficient_rows(),
            self.overlap_rows(),
            self.balance_rows(),
        )
        tables = [table(t[0], t[1:]) for t in rows if t]
        lines = [self.notes(), self.warning_lines() if warnings else []]
        parts = [
            "\n".join(self.opening() + self.sensitivity_lines()),
            self.headline(),
            *tables,
            *map("\n".join, lines),
        ]
        return "\n\n".join(filter(None, parts))

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {
            "data": copy.deepcopy(self.data),
            "design": self.design,
            "at": jsonable(self.at),
            "treated": jsonable(self.treated),
            "results": [curve.to_dict() for curve in self],
            "extrapolated": jsonable(self.extrapolated),
            "naive": jsonable(self.naive),
            "by": self.by,
            "outcomes": jsonable(self.outcomes),
            "level": self.level,
            "lower_is_better": self.lower_is_better,
            "seed": self.seed,
        }

    def _point_names(self) -> list[str]:
        return [", ".join(map(_cell, point)) for point in zip(*self.at.values(), strict=True)]

    def to_frame(self) -> "pd.DataFrame":
        """A row for each method and point, with its contrast against the first point.

        `effect` is the mean outcome there. `difference` is the contrast, with its interval, its
        `stderr` and its `p_value`.
        """
        import pandas as pd

        if self.outcomes:
            named = [
                self.of_outcome(name).to_frame().assign(outcome=name) for name in self.outcomes
            ]
            return pd.concat(named, ignore_index=True)

        names = self._point_names()

        def rows(curve: Curve) -> pd.DataFrame:
            low, high = (None, None) if curve.interval is None else curve.interval.T
            own = {"method": curve.method, "effect": curve.effect, "low": low, "high": high}
            own |= {"extrapolated": self.extrapolated, "difference": curve.difference}
            gaps = curve.difference_interval
            low, high = (None, None) if gaps is None else gaps.T
            own |= {"difference_low": low, "difference_high": high}
            own |= {"stderr": curve.difference_stderr, "p_value": curve.p_value}
            own |= {"contrast": [f"{name} vs {names[0]}" for name in names], "grade": curve.grade}
            at = {f"at_{name}" if name in own else name: x for name, x in self.at.items()}
            return pd.DataFrame(at | own)

        return pd.concat([rows(c) for c in self if c.effect is not None], ignore_index=True)

    def plot(self) -> "Figure":
        """A Matplotlib figure of the curves and their bands, beside the naive one."""
        from ivope.results import effect_plots

        return effect_plots.curves(self.parts()[0])

    def plot_balance(self) -> "Figure":
        """For a back door with arms, a figure of their propensities and of the covariates' balance.

        Raises:
            InputError: If there are none.
        """
        from ivope.results import effect_plots

        if not self.overlap_rows():
            raise InputError("Balance is measured only for a treatment with arms and a back door.")
        return effect_plots.balance(self[0].diagnostics)


def _cell(value: Any) -> str:
    return value if isinstance(value, str) else f"{value:,.0f}" if value % 1 == 0 else number(value)


def _estimate(values: Any, intervals: Any, point: int) -> list[str]:
    return [number(values[point]), span(intervals[point])]
