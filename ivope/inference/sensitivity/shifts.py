"""The distance from an estimate to its bounds, at one Λ with its errors and along a grid."""

import math
import numbers
from typing import Any, NamedTuple

import numpy as np
from scipy import interpolate

from ivope.errors import InputError
from ivope.inference.answer import Answer

STRONGEST = 100.0  # Past this, the bounds are those of the outcomes' range.
SIDES = (-1, 1)


def check_strength(strength: Any) -> float | None:
    """Reads the argument `sensitivity`."""
    if strength is None:
        return None
    real = isinstance(strength, numbers.Real) and not isinstance(strength, bool)
    if not (real and 1 <= strength <= STRONGEST):
        raise InputError(
            f"--sensitivity is {strength!r}. Give the factor, from 1 to {STRONGEST:g}, by which a "
            "hidden cause may move the odds of an action, such as 1.5."
        )
    return float(strength)


def grid_with(strength: float, points: int) -> np.ndarray:
    """Values of Λ from 1 up, closer together where they are small, and the one asked for."""
    grid = STRONGEST ** (np.linspace(0, 1, points) ** 2)
    return np.sort(np.append(grid[~np.isclose(grid, strength)], strength))


def level_of(strength: float, side: int) -> float:
    """That of the quantile that bounds a mean from below, or from above."""
    return (strength if side > 0 else 1) / (strength + 1)


def excess(gaps: np.ndarray, strength: float, side: int) -> np.ndarray:
    """D, with the sign of its side, for outcomes that lie so far above their quantile."""
    return np.asarray(
        side * (strength - 1 / strength) * gaps * (level_of(strength, side) - (gaps < 0))
    )


class Shift(NamedTuple):
    """What to add to an estimate for its lower bound, and for its upper.

    Attributes:
        ends: At the Λ that was asked for.
        curves: At each of a grid, shape (2, points).
    """

    ends: tuple[Answer[float], Answer[float]]
    curves: np.ndarray

    def less(self, other: "Shift") -> "Shift":
        """That of a difference, if each of its terms may be confounded in its own way."""
        ends = self.ends[0] - other.ends[1], self.ends[1] - other.ends[0]
        return Shift(ends, self.curves - other.curves[::-1])

    def bounds(self, answer: Answer[float]) -> tuple[Answer[float], Answer[float]]:
        """An estimate's two bounds, each with the errors of both its parts."""

        def moved(end: Answer[float]) -> Answer[float]:
            if not end.value:
                return answer
            found = answer + end if answer.has_errors else Answer(answer.value + end.value)
            low, high = answer.bounds
            return found.within(min(low, answer.value), max(high, answer.value))

        return moved(self.ends[0]), moved(self.ends[1])


class Confounding(NamedTuple):
    """All that is known of one estimand's sensitivity.

    Attributes:
        strength: The Λ that was asked for.
        grid: The values of Λ in the curves.
        shifts: That of the "value", of any "gain" over a baseline, or of each average effect.
        benchmarks: The Λ that each observed covariate is worth, strongest first.
    """

    strength: float
    grid: np.ndarray
    shifts: dict[str, Shift]
    benchmarks: dict[str, float]

    def tipping_point(self, value: float, shift: Shift) -> float | None:
        """The least Λ at which the bounds on a difference reach 0, if any on the grid does."""
        curve = np.maximum.accumulate(np.abs(shift.curves[int(value < 0)]))
        if value == 0 or curve[-1] < abs(value):
            return 1.0 if value == 0 else None
        roots = interpolate.PchipInterpolator(np.log(self.grid), curve).solve(
            abs(value), extrapolate=False
        )
        return (
            math.exp(roots[0]) if len(roots) else float(self.grid[np.argmax(curve >= abs(value))])
        )
