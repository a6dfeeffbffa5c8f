"""Whether importance weights can carry an estimate."""

from typing import NamedTuple

import numpy as np

from ivope.checks.findings import MATERIAL, Findings
from ivope.inference.answer import BEYOND_NOISE
from ivope.inference.units import Units, within_range

FEW_EFFECTIVE = 30  # The usual least size at which a mean is taken to be normal.
# Noise in a divisor lifts a mean, by up to a quarter in trials. A policy that copies the logged
# actions doubles it at least.
_NOISY_MEAN = 1.5
UNLOGGED_SHARE = 0.01  # Of choices. Each may be wrong by several times the value.


class Balance(NamedTuple):
    """How importance weights are spread.

    Attributes:
        size: The effective sample size.
        units: The same without them.
        largest: The largest of them.
        share: The greatest share that one has of their sum.
        off_centre: Whether their mean is materially far from 1, and beyond its noise.
    """

    size: float
    units: float
    largest: float
    share: float
    mean: float
    off_centre: bool

    @classmethod
    def of(cls, weights: np.ndarray, units: Units, slack: float = 0.0) -> "Balance":
        """`slack` is how far the noise in estimated propensities may lift the mean."""
        count, largest, mean = units.effective_size(), float(weights.max()), units.mean(weights)
        ends = within_range(mean, (0, largest), count).interval()
        low, high = mean.value + BEYOND_NOISE * (np.array(ends) - mean.value)
        off_centre = abs(mean.value - 1) > MATERIAL + slack and not low <= 1 <= high
        share = largest / (mean.value * count) if mean.value else 0.0
        return cls(units.effective_size(weights), count, largest, share, mean.value, off_centre)

    @property
    def too_few(self) -> bool:
        """Whether too few units carry the weight."""
        return self.size < min(FEW_EFFECTIVE, self.units / 2)


def check_weights(balance: Balance, unit: str = "rows", estimated: bool = False) -> Findings:
    """Warns if few units carry the weight, or if its mean is not 1."""
    size, count, largest, share, mean, off_centre = balance
    found = Findings(
        measured={"effective_sample_size": size, "largest_weight": largest, "mean_weight": mean}
    )
    if balance.too_few:
        found.warn(
            "low_effective_sample",
            f"The effective sample size is {size:.3g} of {count:,.0f} {unit}, so neither the "
            "weighted estimate nor its interval can be relied on. Log more of what the policy "
            "does, or evaluate one nearer the behaviour policy.",
        )
    elif share > max(MATERIAL, 10 / count):
        found.warn(
            "large_weight",
            f"One of the {count:,.0f} {unit} has {share:.0%} of all the weight, and the effective "
            f"sample size is {size:,.0f}. Check its propensity, and expect a noisy estimate.",
        )
    if off_centre and estimated and 1 < mean < _NOISY_MEAN:
        found.warn(
            "mean_weight",
            f"The weights average {mean:.3g}, where they should average 1, so the estimated "
            "propensities are noisy. They were scaled to 1. Log the true ones, if you can.",
            "rough",
        )
    elif off_centre:
        found.warn(
            "mean_weight",
            f"The weights average {mean:.3g}, where they should average 1. Either the propensities "
            "aren't the behaviour policy's, or the policy takes actions which that one hardly "
            "could. Check them, that no rows were filtered by action or outcome, and that the "
            "policy wasn't computed from the logged actions.",
        )
    return found


def check_unlogged(share: float, example: str) -> Findings:
    """Warns if the policy gives a `share` of its choices to actions that are never logged."""
    found = Findings(measured={"unsupported_share": share})
    if share > UNLOGGED_SHARE:
        found.warn(
            "no_support",
            f"{share:.0%} of the policy's choices are actions that the behaviour policy never "
            f"takes there, such as {example}. No weight can stand in for them, so their outcomes "
            "are a guess. Keep the policy to the logged actions, or log the others.",
        )
    return found
