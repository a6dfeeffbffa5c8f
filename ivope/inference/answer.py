"""A value or a curve with the sources of its error, kept apart so that two can be paired."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from scipy import special

LEVEL = 0.95
_MISSED = -np.log((1 - LEVEL) / 2)  # So many events can be expected where none was seen.

Value = TypeVar("Value", float, np.ndarray)


class Variance(NamedTuple):
    """A sampling variance, the degrees of freedom with which it is known, and the third moment."""

    size: float | np.ndarray
    freedom: float
    third: float = 0.0

    @classmethod
    def of(cls, terms: np.ndarray) -> "Variance":
        """That of a sum of independent terms.

        Where a few of them carry most of it, it is known as poorly as in a small sample.
        """
        n, squares = len(terms), (terms - terms.mean()) ** 2
        if n < 2 or not squares.any():
            return cls(0.0, np.inf)
        unevenness = (squares / squares.mean()).var()
        freedom = min(n - 1, max(2, 2 * n / max(unevenness, 1e-9)))
        return cls(
            float(squares.sum()) * n / (n - 1), freedom, float(squares @ (terms - terms.mean()))
        )


@dataclass(frozen=True, eq=False)
class Answer(Generic[Value]):
    """An estimate and its errors, in the user's units.

    Attributes:
        value: One number, or an array of them for a curve.
        samples: For each independent sample that a number rests on, such as the episodes, what
            each unit of that sample adds to its error, to first order.
        biases: Errors that more of the same data wouldn't show, by source. Each has independent,
            signed parts along its first axis. In a difference, sources of one name cancel.
        check: Another method's answer to the same question, whose interval this one's must hold.
        pooled: Sampling variance that is known only as a total. A curve's is, since a term for
            each row at each point would be too large to keep. It can't be paired.
        unshared: The likely size of errors that cancel against no other answer's.
        unseen: What one more extreme event, which the data could have missed, would take from the
            value, and what one would add.
        bounds: The least and the greatest value that is possible.
    """

    value: Value
    samples: Mapping[str, np.ndarray] = field(default_factory=dict)
    biases: Mapping[str, Any] = field(default_factory=dict)
    check: "Answer[Value] | None" = None
    pooled: Variance | None = None
    unshared: float = 0.0
    unseen: tuple[float, float] = (0.0, 0.0)
    bounds: tuple[float, float] = (-np.inf, np.inf)

    def __sub__(self: "Answer[float]", other: "Answer[float]") -> "Answer[float]":
        """The paired difference, in which errors that both share cancel."""

        def less(mine: Mapping[str, Any], theirs: Mapping[str, Any]) -> dict[str, Any]:
            return {name: mine.get(name, 0) - theirs.get(name, 0) for name in {**mine, **theirs}}

        checked = self.check or other.check
        return Answer(
            self.value - other.value,
            less(self.samples, other.samples),
            less(self.biases, other.biases),
            (self.check or self) - (other.check or other) if checked else None,
            unshared=float(np.hypot(self.unshared, other.unshared)),
            unseen=(max(self.unseen[0], other.unseen[1]), max(self.unseen[1], other.unseen[0])),
        )

    @property
    def has_errors(self) -> bool:
        """Whether its sampling noise is known. Otherwise it has no interval."""
        return bool(self.samples) or self.pooled is not None

    def checked_by(self, other: "Answer[Value]") -> "Answer[Value]":
        """This answer with an interval that holds the other's, whose noise it borrows if needed."""
        noise = self if self.has_errors else other
        return replace(self, samples=noise.samples, pooled=noise.pooled, check=other)

    def allowing_for(self, rivals: "Sequence[Answer[Value]]") -> "Answer[Value]":
        """Adds the spread of other estimates, as far as its own errors don't explain that."""
        if not rivals:
            return self
        gaps = np.array([rival.value - self.value for rival in rivals]) / np.sqrt(2 * len(rivals))
        spread = np.maximum((gaps**2).sum(0), 1e-300)
        unexplained = np.maximum(1 - (self.stderr**2 + self.bias**2) / spread, 0)
        return replace(self, biases={**self.biases, "candidates": gaps * np.sqrt(unexplained)})

    def _shaped(self, numbers: Any) -> Value:
        return self.value * 0 + (numbers if np.ndim(self.value) else float(numbers))

    def _variance(self) -> Variance:
        """The total, with Welch and Satterthwaite's degrees of freedom."""
        if self.pooled is not None:
            return self.pooled
        parts = [part for part in map(Variance.of, self.samples.values()) if part.size]
        total = sum(part.size for part in parts)
        inverse = float(sum((part.size / total) ** 2 / part.freedom for part in parts))
        return Variance(total, 1 / inverse if parts else 1.0, sum(part.third for part in parts))

    @property
    def stderr(self) -> Value:
        """The standard error from sampling alone."""
        return self._shaped(np.sqrt(self._variance().size))

    @property
    def bias(self) -> Value:
        """The likely size of the other errors."""
        parts = (np.square(x).reshape(-1, *np.shape(self.value)) for x in self.biases.values())
        return self._shaped(np.sqrt(self.unshared**2 + sum(squares.sum(0) for squares in parts)))

    @property
    def half_width(self) -> Value:
        """Half the width of a symmetric interval from this answer's own errors."""
        (variance, freedom, _), tail = self._variance(), (1 + LEVEL) / 2
        sampling = special.stdtrit(freedom, tail) * np.sqrt(variance)
        return self._shaped(np.hypot(sampling, special.ndtri(tail) * self.bias))

    def _reach(self, side: int) -> Any:
        """How far the interval runs on one side. Skew lengthens the side of the long tail."""
        (variance, freedom, third), longer = self._variance(), 0.0
        if third * side > 0:
            # Hall's (1992) cubic transformation takes the skew out of a studentised mean.
            skew, quantile = abs(third) / variance**1.5, special.stdtrit(freedom, (1 + LEVEL) / 2)
            skewed = 3 / skew * (1 - np.cbrt(1 - skew * (quantile + skew / 6)))
            longer = max(skewed**2 - quantile**2, 0) * variance if skew > 1e-6 else 0.0
        return np.sqrt(self.half_width**2 + longer + (_MISSED * self.unseen[side > 0]) ** 2)

    @property
    def interval(self) -> tuple[Value, Value]:
        """The 95% interval, within the bounds, and stretched to hold that of `check`."""
        ends = [
            self.value,
            *(np.clip(self.value + s * self._reach(s), *self.bounds) for s in (-1, 1)),
        ]
        ends += self.check.interval if self.check else []
        return self._shaped(np.min(ends, axis=0)), self._shaped(np.max(ends, axis=0))
