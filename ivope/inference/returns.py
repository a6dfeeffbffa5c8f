"""Samples of returns, and the statistics that are read off them."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

LEVELS = (np.arange(200) + 0.5) / 200  # Those at which a distribution's quantiles are kept.
_ROUNDING = 1e-6
_TRIALS, _MOST_PATHS = 64, 4000  # Budgets of time.


class Paths(NamedTuple):
    """Episodes, simulated or logged. Each field has shape (replicates, paths).

    Attributes:
        returns: What each earned.
        failed: Whether it terminated.
        weights: How much it counts within its replicate.
    """

    returns: np.ndarray
    failed: np.ndarray
    weights: np.ndarray

    @classmethod
    def alike(cls, returns: np.ndarray, failed: np.ndarray, replicates: int = 1) -> "Paths":
        """Equally weighted paths, dealt to the replicates in runs."""
        return cls(*(x.reshape(replicates, -1) for x in (returns, failed, np.ones(len(failed)))))

    def pooled(self) -> "Paths":
        """All as one replicate."""
        return Paths(*(x.reshape(1, -1) for x in self))

    def _shares(self) -> np.ndarray:
        return np.asarray(self.weights / self.weights.sum(1, keepdims=True).clip(1e-300))

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Each replicate's mean of a value for each path."""
        return np.asarray((self._shares() * values).sum(1))

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        """The least return that so many are at or under, shape (replicates, levels)."""
        order = np.argsort(self.returns, axis=1)
        ranked, shares = (np.take_along_axis(x, order, 1) for x in (self.returns, self._shares()))
        places = (np.searchsorted(row[:-1], levels - 1e-9) for row in shares.cumsum(1))
        return np.array([row[place] for row, place in zip(ranked, places, strict=True)])


@dataclass(frozen=True)
class Statistic:
    """One number about the distribution of returns.

    Attributes:
        name: What it is called in a result.
        at: The threshold of `below`, or the share of the returns that the tail holds.
        sign: −1 if the worst returns are the highest.
    """

    name: Literal["failure", "below", "quantile", "cvar"]
    at: float = 0.0
    sign: int = 1

    @property
    def is_chance(self) -> bool:
        return self.name in ("failure", "below")

    def __call__(self, paths: Paths) -> np.ndarray:
        """Its value in each replicate."""
        if self.name == "failure":
            return paths.mean(paths.failed)
        if self.name == "below":  # Three rewards of 0.7 aren't below 2.1, even in single precision.
            return paths.mean(paths.returns < self.at - _ROUNDING * np.abs(paths.returns).mean())
        gains = paths._replace(returns=self.sign * paths.returns)
        edge = gains.quantiles(np.array([self.at]))
        # Rockafellar and Uryasev's (2000) form also holds where many returns equal the quantile.
        short = gains.mean((edge - gains.returns).clip(0)) / self.at
        return np.asarray(self.sign * (edge[:, 0] - short * (self.name == "cvar")))

    def of(self, paths: Paths) -> float:
        """Its value over all replicates."""
        return float(self(paths.pooled())[0])

    def noise(self, paths: Paths, size: float) -> float:
        """The standard error that it would have in so many episodes like these."""
        rng, pooled = np.random.default_rng(0), paths.pooled()
        count = int(np.clip(size, 2, _MOST_PATHS))
        drawn = rng.choice(pooled.returns.size, (_TRIALS, count), p=pooled._shares()[0])
        trials = self(
            Paths.alike(pooled.returns[0, drawn], pooled.failed[0, drawn].ravel(), _TRIALS)
        )
        return float(np.sqrt(np.mean((trials - self.of(paths)) ** 2) * count / max(size, 2)))
