"""From a sampler's paths to a statistic with its measured errors. See docs/guides/tails.md."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import optimize, special

from ivope.auto.blend import likely_error
from ivope.auto.returns.sampling import Logged
from ivope.inference.answer import Answer, beyond
from ivope.inference.returns import Paths, Statistic

_FIRMEST = 3.0  # No tilt moves a normal sample by more standard deviations.
_TILT_ERROR = 1 / 3  # The share of what a correction changes that is taken to be wrong. Empirical.


def tilted(paths: Paths, mean: float) -> Paths:
    """The nearest weights, in relative entropy, that give a mean. Returns keep their values."""
    if np.isclose(mean, mean_of(paths), rtol=1e-12, atol=0):
        return paths
    z = (paths.returns - mean_of(paths)) / (paths.returns.std() or 1)

    def at(strength: float) -> Paths:
        return paths._replace(weights=paths.weights * special.softmax(strength * z.clip(-8, 8)))

    def missed(strength: float) -> float:
        return mean_of(at(strength)) - mean

    if missed(-_FIRMEST) >= 0 or missed(_FIRMEST) <= 0:
        return at(math.copysign(_FIRMEST, -missed(0)))
    return at(optimize.brentq(missed, -_FIRMEST, _FIRMEST, xtol=1e-4))


def mean_of(paths: Paths) -> float:
    return float(np.average(paths.returns, weights=paths.weights))


def _angle(chance: float) -> float:
    """The scale on which a share's noise is the same, whatever the share."""
    return math.asin(math.sqrt(min(max(chance, 0), 1)))


@dataclass(frozen=True, eq=False, kw_only=True)
class Tested:
    """A sampler's paths, and the two things that they can be tested against.

    Attributes:
        paths: Those of the policy.
        drawn: The same before any correction of their spread.
        cloned: Those of a clone of the logged behaviour, unless the sampler is exact.
        logged: What that behaviour really earned.
        steps: The length of the policy's paths, which the other two may fall short of.
        value: The policy's mean return, as `auto` has it.
    """

    paths: Paths
    drawn: Paths | None = None
    cloned: Paths | None
    logged: Logged
    steps: int
    value: Answer[float]

    @cached_property
    def _aim(self) -> tuple[float, float]:
        """The mean to tilt to, by the errors of the sampler's own and of `value`, and its error."""
        own, error = mean_of(self.paths), likely_error(self.value)
        tested = mean_of(self.cloned) - mean_of(self.logged.paths) if self.cloned else 0.0
        missed = max(beyond(self.value.value - own, error), abs(tested))
        share = missed**2 / (missed**2 + error**2 or 1)
        return own + share * (self.value.value - own), error * math.sqrt(share)

    @cached_property
    def corrected(self) -> Paths:
        return tilted(self.paths, self._aim[0])

    @cached_property
    def _either_side(self) -> list[Paths]:
        """The paths at a mean that is one error lower, and one higher."""
        mean, error = self._aim
        return [tilted(self.paths, mean + side * error) for side in (-1, 1)]

    @cached_property
    def _cloned(self) -> Paths | None:
        """The clone's paths at the logged mean, so that only their shape is tested."""
        return self.cloned and tilted(self.cloned, mean_of(self.logged.paths))

    def _backtest(self, statistic: Statistic, cloned: Paths) -> tuple[float, float]:
        """By how much the statistic is too high if the paths err as the clone's, and its noise."""
        own, logged = self.corrected, self.logged.paths
        value, short, size = (
            statistic.of(own),
            self.logged.steps < self.steps,
            len(self.logged.first),
        )
        if not statistic.is_chance:
            longer = (
                max(own.returns.std() / (logged.returns.std() or np.inf), 1.0) if short else 1.0
            )
            gap = statistic.of(cloned) - statistic.of(logged)
            return longer * gap, longer * statistic.noise(logged, size)
        if short and statistic.name == "below":  # Sums of fewer steps have another threshold.
            level = np.array([value])
            statistic = replace(statistic, at=float(cloned.pooled().quantiles(level)[0, 0]))
        gap = _angle(statistic.of(cloned)) - _angle(statistic.of(logged))
        moved = math.sin(np.clip(_angle(value) - gap, 0, math.pi / 2)) ** 2
        return value - moved, math.sqrt(value * (1 - value) / size)

    def answer(self, statistic: Statistic) -> tuple[Answer[float], float | None]:
        """The statistic with all its errors but sampling noise, and its backtest.

        As for a mean, a backtest's error may be the clone's, so only half of it is taken off.
        """
        value = statistic.of(self.corrected)
        tested, noise = self._backtest(statistic, self._cloned) if self._cloned else (0.0, 0.0)
        # No tilt reaches a mean that lies beyond the paths.
        left = abs(mean_of(self.corrected) - self._aim[0])
        spread = self.paths.returns.std() + self.logged.paths.returns.std() + 1e-300
        errors = {
            "backtest": tested / 2,
            "the mean": max(abs(statistic.of(each) - value) for each in self._either_side),
            "tilt": _TILT_ERROR * (value - statistic.of(self.drawn or self.paths)),
            "beyond the paths": min(left / spread, 1.0) if statistic.is_chance else left,
        }
        value -= math.copysign(beyond(tested, noise), tested) / 2
        return Answer(value).with_bias(errors), tested if self._cloned else None
