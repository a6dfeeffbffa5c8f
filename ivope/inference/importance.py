"""Per-decision importance sampling along episodes. A bandit's rows are episodes of one step."""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ivope.inference.answer import Answer
from ivope.inference.units import Units, outcome_range, within_range

_LARGEST_LOG = 100.0  # A weight's cube stays finite.
_NEGLIGIBLE = 0.05  # A share of the discounted sum: that of a material error.


class Residuals(NamedTuple):
    """What the weights multiply, and what is added to that.

    Attributes:
        baseline: For each episode, a model's value of its start. 0 without a model.
        errors: For each row, r + γ Q(s′, π) − Q(s, a). Without a model, the reward.
    """

    baseline: np.ndarray | float
    errors: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class ImportanceSample:
    """Logged steps, in order, with the policy's chance of each action over the behaviour policy's.

    Attributes:
        ratios: π/μ for each row.
        rewards: For each row.
        step: Each row's place in its episode.
        units: Each episode's independent unit and weight.
        coarse: If a kernel gave the ratios, the same at twice its bandwidth.
        discount: γ.
        bounds: The values that are possible, if they go beyond the logged returns.
    """

    ratios: np.ndarray
    rewards: np.ndarray
    step: np.ndarray
    units: Units
    coarse: np.ndarray | None = None
    discount: float = 1.0
    bounds: tuple[float, float] = (np.inf, -np.inf)

    @functools.cached_property
    def _first(self) -> np.ndarray:
        return np.flatnonzero(self.step == 0)

    @functools.cached_property
    def _last(self) -> np.ndarray:
        return np.append(self._first[1:], len(self.step)) - 1

    @functools.cached_property
    def weights(self) -> np.ndarray:
        """ρ: the product of each episode's ratios up to each row."""
        if not self.step.any():
            return self.ratios.clip(max=np.exp(_LARGEST_LOG))
        zero = self.ratios == 0
        terms = np.stack([np.log(np.where(zero, 1, self.ratios)), zero])
        sums = terms.cumsum(1)
        logs, zeros = sums - (sums - terms)[:, np.arange(len(zero)) - self.step]
        return np.where(zeros > 0, 0, np.exp(logs.clip(max=_LARGEST_LOG)))

    @functools.cached_property
    def final(self) -> np.ndarray:
        """Each episode's weight at its end, or once the discount has left little to earn."""
        steps = np.log(_NEGLIGIBLE) / np.log(np.clip(self.discount, 1e-9, 1 - 1e-9))
        return self.weights[np.minimum(self._last, self._first + int(steps))]

    def by_episode(self, values: np.ndarray) -> np.ndarray:
        """Each episode's discounted sum of a value for each row."""
        return np.add.reduceat(self.discount**self.step * values, self._first)

    def terms(self, residuals: Residuals, normalise: bool) -> np.ndarray:
        """A term for each episode. Their mean is the estimate, and their spread gives its error."""
        if not normalise:
            return residuals.baseline + self.by_episode(self.weights * residuals.errors)
        # An episode that has ended keeps its weight, and earns 0.
        count, kept, ended = len(self._first), self.weights[self._last], self.step[self._last] + 1
        sampled = self.units.row_weights
        weights = self.weights * sampled.repeat(ended)
        totals = np.bincount(self.step, weights) + np.bincount(ended, kept * sampled).cumsum()[:-1]
        scale = np.where(totals > 1e-100, count / totals.clip(1e-100), 0)
        means = scale * np.bincount(self.step, weights * residuals.errors) / count
        discounted = self.discount ** np.arange(len(means)) * means
        later = np.append((discounted * scale)[::-1].cumsum()[::-1], 0)
        own = self.weights * scale[self.step] * (residuals.errors - means[self.step])
        return residuals.baseline + discounted.sum() + self.by_episode(own) - kept * later[ended]

    def answer(self, residuals: Residuals, normalise: bool) -> Answer[float]:
        """The estimate. It allows for returns too rare to have been weighted, and for a kernel."""
        found = self.units.mean(self.terms(residuals, normalise))
        low, high = outcome_range(self.by_episode(self.rewards))
        found = within_range(found, (low, high), self.units.effective_size(self.final))
        found = replace(found, bounds=(min(low, self.bounds[0]), max(high, self.bounds[1])))
        if self.coarse is None:
            return found
        # A kernel's bias grows with the square of its bandwidth.
        coarse = self.units.mean(replace(self, ratios=self.coarse).terms(residuals, normalise))
        return replace(found, biases={"kernel": (coarse.value - found.value) / 3})
