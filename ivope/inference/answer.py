"""An estimate with the sources of its error, kept apart so that two estimates can be paired."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special

LEVEL = 0.95


@dataclass(frozen=True, eq=False)
class Answer:
    """A value and its errors, in the user's units.

    Attributes:
        value: The estimate.
        samples: For each independent sample that it rests on, such as the episodes, what each
            unit of that sample adds to the error, to first order.
        doubts: Signed sizes of errors that more of the same data wouldn't show, by source. A
            source may have an array of independent parts.
        check: Another method's answer to the same question, whose interval this one's must hold.
    """

    value: float
    samples: dict[str, np.ndarray]
    doubts: dict[str, Any] = field(default_factory=dict)
    check: "Answer | None" = None

    def __sub__(self, other: "Answer") -> "Answer":
        """The paired difference, in which errors that both share cancel."""

        def less(mine: dict, theirs: dict) -> dict:
            return {name: mine.get(name, 0) - theirs.get(name, 0) for name in mine | theirs}

        checked = self.check or other.check
        return Answer(
            self.value - other.value,
            less(self.samples, other.samples),
            less(self.doubts, other.doubts),
            (self.check or self) - (other.check or other) if checked else None,
        )

    def _variances(self) -> list[tuple[float, float]]:
        """Each sample's variance, and the degrees of freedom of that estimate.

        Where a few units carry most of the variance, it is known as poorly as in a small sample.
        """
        found = []
        for terms in self.samples.values():
            n, squares = len(terms), (terms - terms.mean()) ** 2
            if n > 1 and squares.sum() > 0:
                unevenness = (squares / squares.mean()).var()
                freedom = min(n - 1, max(2, 2 * n / max(unevenness, 1e-9)))
                found.append((float(squares.sum()) * n / (n - 1), freedom))
        return found

    @property
    def stderr(self) -> float:
        """The standard error from sampling alone."""
        return float(np.sqrt(sum(variance for variance, _ in self._variances())))

    @property
    def doubt(self) -> float:
        """The size of the other errors."""
        return float(np.sqrt(sum(np.sum(np.square(parts)) for parts in self.doubts.values())))

    @property
    def half_width(self) -> float:
        """Half the width of the interval from this answer's own errors."""
        variances, sampling = self._variances(), 0.0
        if variances:
            total = sum(variance for variance, _ in variances)
            freedom = 1 / sum((variance / total) ** 2 / n for variance, n in variances)
            sampling = special.stdtrit(freedom, (1 + LEVEL) / 2) * np.sqrt(total)
        return float(np.hypot(sampling, special.ndtri((1 + LEVEL) / 2) * self.doubt))

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval, stretched to hold that of `check`."""
        ends = [self.value - self.half_width, self.value + self.half_width]
        ends += self.check.interval if self.check else []
        return min(ends), max(ends)
