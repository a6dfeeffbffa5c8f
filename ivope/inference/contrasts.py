"""The few numbers that an analyst reports: contrasts between arms, and mean slopes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from ivope.data.tables.columns import Column, label
from ivope.data.tables.table import Table
from ivope.errors import InputError
from ivope.inference.answer import LEVEL, Answer
from ivope.inference.averaging import Interventions


def arms_of(column: Column) -> np.ndarray | None:
    """The values of a treatment that is a category or takes two values. Others have none."""
    if column.kind == "image":
        return None
    values = np.unique(column.values)
    return values if column.levels or len(values) == 2 else None


class Reported(NamedTuple):
    """An answer as a result holds it. Arrays have a row for the effect and one for differences.

    Attributes:
        values: Shape (2, points).
        intervals: Shape (2, points, 2), if the answer has errors.
        averages: The average effect of each treatment or arm.
    """

    values: np.ndarray
    intervals: np.ndarray | None
    averages: dict[str, dict[str, Any]]


@dataclass(frozen=True, eq=False)
class Wanted:
    """All that is asked of a fit to a table.

    Attributes:
        at: The points of the curve.
        treatments: For each treatment that is no image, its arms, control first, or else its name.
        risks: Whether the outcome is 0 or 1.
        instrumented: Whether instruments identify the effect.
    """

    at: Interventions
    treatments: tuple[Interventions | str, ...]
    risks: bool
    instrumented: bool

    @classmethod
    def of(cls, table: Table, at: Interventions, control: Any) -> "Wanted":
        """Sets each arm against `control`, or else against the first.

        Raises:
            InputError: If no treatment has such an arm.
        """
        treatments: list[Interventions | str] = []
        known: list[str] = []
        for column in (c for c in table["treatment"] if c.kind != "image"):
            values = arms_of(column)
            if values is None:
                treatments.append(column.name)
                continue
            names = [label(name) for name in replace(column, values=values).raw()]
            known += names
            values = values[np.argsort([not _is(name, control) for name in names], kind="stable")]
            treated = {
                name: replace(c, values=c.values[:1].repeat(len(values), 0))
                for name, c in at.treated.items()
            }
            arms = {column.name: replace(column, values=values)}
            treatments.append(Interventions(arms, {}, treated))
        if control is not None and not any(_is(name, control) for name in known):
            remedy = (
                f"Choose from: {', '.join(known[:20])}."
                if known
                else "If its numbers stand for arms, list it under --categorical."
            )
            raise InputError(
                f"--control is {control!r}, which is no arm of the treatment. {remedy}"
            )
        risks = bool(np.isin(table.outcome.values, (0, 1)).all())
        return cls(at, tuple(treatments), risks, table.design == "instruments")

    @property
    def sets(self) -> tuple[Interventions | str, ...]:
        """What the columns of an answer stand for, in order."""
        return (self.at, *self.treatments)

    def _columns(self) -> Iterator[tuple[str, int, int | None]]:
        """Each average's name, its column of an answer, and its control's column if it has one."""
        place = len(self.at)
        for each in self.treatments:
            if isinstance(each, str):
                yield each, place, None
                place += 1
                continue
            (name,) = each.points
            control, *arms = map(label, each.shown(name))
            yield from (
                (f"{name}: {arm} vs {control}", place + k, place) for k, arm in enumerate(arms, 1)
            )
            place += len(each)

    def report(self, answer: Answer[np.ndarray], bounded: bool, straight: bool) -> Reported:
        """Splits an answer.

        Args:
            answer: What an estimator gave.
            bounded: Whether risks are kept within 0 and 1.
            straight: Whether the fit has one slope, which instruments give for those they move.
        """
        values, size = answer.value.copy(), len(self.at)
        ends = np.stack(answer.interval, axis=2) if answer.has_errors else None
        if bounded and self.risks:
            first = np.repeat(*self._sets())
            outside = values[0].clip(0, 1) - values[0]
            values += np.stack([outside, outside - outside[first]])
            if ends is not None:
                ends = np.stack([ends[0].clip(0, 1), ends[1]])
                levels = first != np.arange(len(first))
                ends[1, levels] = ends[1, levels].clip(-1, 1)
                ends = np.sort(np.dstack([ends, values]), axis=2)[..., ::2]
        errors, averages = np.hypot(answer.stderr, answer.bias), {}
        for name, k, control in self._columns():
            averages[name] = {
                "estimate": float(values[1, k]),
                "stderr": None if ends is None else float(errors[1, k]),
                "interval": None if ends is None else ends[1, k].tolist(),
                "term": name,
                "kind": "slope" if control is None else "contrast",
                "population": self._population(control is not None, straight),
            }
            if self.risks and control is not None and values[0, [k, control]].min() > 0:
                spreads = None if ends is None else errors[[0, 0, 1], [k, control, k]]
                averages[name]["risk_ratio"] = _risk_ratio(
                    values[0, k], values[0, control], spreads
                )
        return Reported(values[:, :size], None if ends is None else ends[:, :size], averages)

    def _population(self, contrast: bool, straight: bool) -> str:
        if self.instrumented and (contrast or straight):
            return "compliers"
        return "treated" if contrast and self.at.treated else "all"

    def _sets(self) -> tuple[np.ndarray, np.ndarray]:
        """The first column of each set, and how many it has."""
        sizes = np.array([1 if isinstance(each, str) else len(each) for each in self.sets])
        return sizes.cumsum() - sizes, sizes


def _is(name: str, control: Any) -> bool:
    """Whether an arm is the one that the user means, who may write 1.0, or true, for 1."""
    if control is None:
        return False
    given = label(control)
    try:
        return name == given or float(name) == float(given)
    except ValueError:
        return name == {"false": "0", "no": "0", "true": "1", "yes": "1"}.get(given.lower())


def _risk_ratio(risk: float, control: float, spreads: np.ndarray | None) -> dict[str, Any]:
    """By the delta method on its logarithm, from the errors of both risks and their difference."""
    if spreads is None:
        return {"estimate": float(risk / control), "interval": None}
    own, other, difference = spreads**2
    variance = own / risk**2 + other / control**2 - (own + other - difference) / (risk * control)
    reach = min(special.ndtri((1 + LEVEL) / 2) * np.sqrt(max(variance, 0)), 50)
    ratio = float(risk / control)
    return {"estimate": ratio, "interval": [ratio * float(np.exp(s * reach)) for s in (-1, 1)]}
