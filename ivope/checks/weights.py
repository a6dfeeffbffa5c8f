"""Whether importance weights can carry an estimate."""

import numpy as np

from ivope.checks.findings import Findings
from ivope.checks.returns import MATERIAL
from ivope.inference.weighted import effective_size, mean_answer, within_range

_FEW_EFFECTIVE = 30
_LARGE_SHARE = 0.05
_UNLOGGED_SHARE = 0.01


def check_weights(
    weights: np.ndarray, groups: np.ndarray, unit: str = "rows", slack: float = 0.0
) -> Findings:
    """Warns if few units carry the weight, or if its mean is not 1, give or take `slack`."""
    size, mean, count = effective_size(weights), float(weights.mean()), len(weights)
    share = float(weights.max() / weights.sum()) if mean else 0.0
    found = Findings(
        measured={
            "effective_sample_size": size,
            "largest_weight": float(weights.max()),
            "mean_weight": mean,
        }
    )
    if size < min(_FEW_EFFECTIVE, count / 2):
        found.warn(
            "low_effective_sample",
            f"The effective sample size is {size:.3g} of {count:,} {unit}, so neither the weighted "
            "estimate nor its interval can be relied on. Log more of what the policy does, or "
            "evaluate one nearer the logging policy.",
        )
    elif share > max(_LARGE_SHARE, 10 / count):
        found.warn(
            "large_weight",
            f"One of the {count:,} {unit} has {share:.0%} of all the weight, and the effective "
            f"sample size is {size:,.0f}. Check its propensity, and expect a noisy estimate.",
        )
    # The interval is stretched by half, so that sound propensities seldom set this off.
    noise = within_range(mean_answer(weights, groups), (0, float(weights.max())), count)
    low, high = mean + 1.5 * (np.array(noise.interval) - mean)
    if abs(mean - 1) > MATERIAL + slack and not low <= 1 <= high:
        found.warn(
            "mean_weight",
            f"The weights average {mean:.3g}, where they should average 1. Either the propensities "
            "aren't those that the logger used, or the policy takes actions that the logger "
            "hardly could. Check them, and that no rows were filtered by action or outcome.",
        )
    return found


def check_support(share: float, example: str) -> Findings:
    """Warns if the policy gives a `share` of its choices to actions that the logger never takes."""
    found = Findings(measured={"unsupported_share": share})
    if share > _UNLOGGED_SHARE:
        found.warn(
            "no_support",
            f"{share:.0%} of the policy's choices are actions that the logger never takes there, "
            f"such as {example}. No weight can stand in for them, so their outcomes are a guess. "
            "Keep the policy to the logger's actions, or log the others.",
        )
    return found
