"""An estimate with its influence scores and bias terms. Every interval is computed from those."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from scipy import special

LEVEL = 0.95  # The default, and the level at which checks and grades always judge.
# A check fires this many 95% margins from 0. That is three standard errors, which noise alone
# reaches once in 300 times.
BEYOND_NOISE = 1.5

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
        scores: For each independent sample that a number rests on, such as the episodes, the
            influence score of each unit: what it adds to the error, to first order.
        biases: Errors that more of the same data wouldn't show, by source. Each has independent,
            signed parts along its first axis. In a difference, sources of one name cancel.
        unpaired: The likely size of other such errors, by source, which never cancel.
        alternatives: Other methods' answers, by name, whose intervals this one's must hold.
        pooled: Sampling variance that is known only as a total. A curve's is, since a score for
            each unit at each point would be too large to keep. It never cancels.
        freedom: The degrees of freedom of a classical t interval. Without them, they are
            estimated from the scores, and the interval allows for their skew.
        unseen: What one more extreme event, which the data could have missed, would take from the
            value, and what one would add.
        bounds: The least and the greatest value that is possible.
    """

    value: Value
    scores: Mapping[str, np.ndarray] = field(default_factory=dict)
    biases: Mapping[str, Any] = field(default_factory=dict)
    unpaired: Mapping[str, float] = field(default_factory=dict)
    alternatives: "Mapping[str, Answer[Value]]" = field(default_factory=dict)
    pooled: Variance | None = None
    freedom: float | None = None
    unseen: tuple[float, float] = (0.0, 0.0)
    bounds: tuple[Any, Any] = (-np.inf, np.inf)

    def __add__(self: "Answer[float]", other: "Answer[float]") -> "Answer[float]":
        return combination([(1, self), (1, other)])

    def __sub__(self: "Answer[float]", other: "Answer[float]") -> "Answer[float]":
        """The paired difference, in which errors that both share cancel."""
        return combination([(1, self), (-1, other)])

    @property
    def has_errors(self) -> bool:
        """Whether its sampling noise is known. Otherwise it has no interval."""
        return bool(self.scores) or self.pooled is not None

    def with_bias(self, sizes: Mapping[str, float]) -> "Answer[Value]":
        """This answer with more unpaired errors."""
        return replace(self, unpaired=_in_quadrature([self.unpaired, sizes]))

    def inflated(self, design_effect: float) -> "Answer[Value]":
        """This answer, and its alternatives, with so many times their sampling variance."""
        scores = {name: each * np.sqrt(design_effect) for name, each in self.scores.items()}
        others = {name: each.inflated(design_effect) for name, each in self.alternatives.items()}
        return replace(self, scores=scores, alternatives=others)

    def holding(self, name: str, other: "Answer[Value]") -> "Answer[Value]":
        """This answer with one more alternative, whose sampling noise it borrows if needed."""
        noise = self if self.has_errors else other
        borrowed = replace(self, scores=noise.scores, pooled=noise.pooled, freedom=noise.freedom)
        return replace(borrowed, alternatives={**self.alternatives, name: other})

    def within(self, low: Any, high: Any) -> "Answer[Value]":
        """This answer, and its alternatives, moved to within bounds."""
        others = {name: each.within(low, high) for name, each in self.alternatives.items()}
        value = self._shaped(np.clip(self.value, low, high))
        return replace(self, value=value, alternatives=others, bounds=(low, high))

    def allowing_for(self, rivals: "Sequence[Answer[Value]]") -> "Answer[Value]":
        """Adds the spread of other estimates, as far as its own errors don't explain that."""
        if not rivals:
            return self
        gaps = np.array([rival.value - self.value for rival in rivals]) / np.sqrt(2 * len(rivals))
        spread = np.maximum((gaps**2).sum(0), 1e-300)
        unexplained = np.maximum(1 - (self.stderr**2 + self.bias**2) / spread, 0)
        return replace(self, biases={**self.biases, "candidates": gaps * np.sqrt(unexplained)})

    def without_scores(self) -> "Answer[Value]":
        """The same interval in less memory, for a number that won't be paired."""
        return replace(self, scores={}, pooled=self.variance) if self.scores else self

    def _shaped(self, numbers: Any) -> Value:
        return self.value * 0 + (numbers if np.ndim(self.value) else float(numbers))

    @property
    def variance(self) -> Variance:
        """The total from sampling, with Welch and Satterthwaite's degrees of freedom."""
        if self.pooled is not None and not self.scores:
            return self.pooled
        every = [*map(Variance.of, self.scores.values()), self.pooled]
        parts = [part for part in every if part is not None and part.size]
        total = sum(part.size for part in parts)
        if self.freedom is not None:
            return Variance(total, self.freedom)
        inverse = float(sum((part.size / total) ** 2 / part.freedom for part in parts))
        return Variance(total, 1 / inverse if parts else 1.0, sum(part.third for part in parts))

    @property
    def stderr(self) -> Value:
        """The standard error from sampling alone."""
        return self._shaped(np.sqrt(self.variance.size))

    @property
    def bias(self) -> Value:
        """The likely size of the other errors."""
        parts = (np.square(x).reshape(-1, *np.shape(self.value)) for x in self.biases.values())
        unpaired = sum(size**2 for size in self.unpaired.values())
        return self._shaped(np.sqrt(unpaired + sum(squares.sum(0) for squares in parts)))

    @property
    def half_width(self) -> Value:
        """Half the width of a symmetric 95% interval from this answer's own errors."""
        return self._shaped(self._margin(0, LEVEL))

    def _margin(self, side: int, level: float) -> Any:
        """How far the interval runs on one side. Skew lengthens the side of the long tail."""
        (variance, freedom, third), tail = self.variance, (1 + level) / 2
        quantile = special.stdtrit(freedom, tail)
        if third * side > 0 and (skew := abs(third) / variance**1.5) > 1e-6:
            # Hall's (1992) cubic transformation takes the skew out of a studentised mean.
            quantile = max(quantile, 3 / skew * (1 - np.cbrt(1 - skew * (quantile + skew / 6))))
        # Poisson's limit on the expected number of events where none was seen.
        missed = -np.log(1 - tail) * self.unseen[side > 0] * abs(side)
        return np.sqrt(quantile**2 * variance + (special.ndtri(tail) * self.bias) ** 2 + missed**2)

    def interval(self, level: float = LEVEL) -> tuple[Value, Value]:
        """The interval, within the bounds, and stretched to hold those of the alternatives."""
        ends = [np.clip(self.value + s * self._margin(s, level), *self.bounds) for s in (-1, 1)]
        ends += [self.value, *(e for x in self.alternatives.values() for e in x.interval(level))]
        return self._shaped(np.min(ends, axis=0)), self._shaped(np.max(ends, axis=0))

    def p_value(self) -> Value:
        """That of the two-sided test that the value is 0, which no alternative may contradict."""
        variance, freedom, _ = self.variance
        error = np.sqrt(variance + self.bias**2)
        with np.errstate(all="ignore"):  # A value of exactly 0 has no p-value.
            found = 2 * special.stdtr(
                freedom * (error**2 / variance) ** 2, -abs(self.value) / error
            )
        for other in self.alternatives.values():
            found = np.maximum(found, np.where(other.value * self.value > 0, other.p_value(), 1))
        return self._shaped(found)


def beyond(size: float, noise: float) -> float:
    """What is left of a measured size once its noise is taken out."""
    return float(np.sqrt(max(size**2 - noise**2, 0)))


def combination(terms: Sequence[tuple[float, Answer[float]]]) -> Answer[float]:
    """A weighted sum of answers. Scores and biases of one source add up unit by unit."""
    names = dict.fromkeys(name for _, each in terms for name in each.alternatives)
    pooled = [(k**2 * x.pooled.size, x.pooled.freedom) for k, x in terms if x.pooled is not None]
    freedoms = [each.freedom for _, each in terms if each.freedom is not None]
    low, high = np.max([abs(k) * np.array(x.unseen)[:: -1 if k < 0 else 1] for k, x in terms], 0)
    return Answer(
        float(sum(k * each.value for k, each in terms)),
        _paired((k, each.scores) for k, each in terms),
        _paired((k, each.biases) for k, each in terms),
        _in_quadrature({n: k * x for n, x in each.unpaired.items()} for k, each in terms),
        {n: combination([(k, x.alternatives.get(n, x)) for k, x in terms]) for n in names},
        Variance(sum(v for v, _ in pooled), min(f for _, f in pooled)) if pooled else None,
        min(freedoms) if len(freedoms) == len(terms) else None,
        (float(low), float(high)),
    )


def _paired(terms: Iterable[tuple[float, Mapping[str, Any]]]) -> dict[str, Any]:
    """Samples of one name and different sizes are different samples, so they are kept apart."""
    sums: dict[str, Any] = {}
    for weight, sources in terms:
        for name, parts in sources.items():
            if np.shape(sums.get(name, parts)) != np.shape(parts):
                name = f"{name} {np.shape(parts)}"
            sums[name] = sums.get(name, 0) + weight * parts
    return sums


def _in_quadrature(terms: Iterable[Mapping[str, float]]) -> dict[str, float]:
    sums: dict[str, float] = {}
    for sizes in terms:
        sums |= {name: float(np.hypot(sums.get(name, 0), x)) for name, x in sizes.items() if x}
    return sums
