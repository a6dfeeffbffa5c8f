"""Importance-weighted and doubly robust means, with errors clustered by group."""

from dataclasses import replace

import numpy as np

from ivope.inference.answer import Answer


def mean_answer(terms: np.ndarray, groups: np.ndarray, source: str = "rows") -> Answer[float]:
    """The mean of a term for each row, where rows of different groups are independent."""
    value = float(terms.mean())
    return Answer(value, {source: np.bincount(groups, terms - value) / len(terms)})


def weighted_terms(
    weights: np.ndarray,
    residuals: np.ndarray,
    baseline: np.ndarray | float = 0.0,
    normalise: bool = False,
) -> np.ndarray:
    """Terms whose mean is `mean(baseline + weights * residuals)`, and whose spread gives its error.

    Args:
        weights: The policy's chance of the logged action over the logger's.
        residuals: The outcomes, less a model's prediction for the logged action if there is one.
        baseline: That model's prediction under the policy.
        normalise: Whether to divide the weights by their mean, and allow for that in the spread.
    """
    if not normalise or not weights.any():
        return baseline + weights * residuals
    weights = weights / weights.mean()
    correction = np.mean(weights * residuals)
    return baseline + correction + weights * (residuals - correction)


def effective_size(weights: np.ndarray) -> float:
    """The number of equally weighted rows that would be as informative: (Σw)² / Σw²."""
    if not weights.any():
        return 0.0
    weights = weights / abs(weights).max()
    return float(weights.sum() ** 2 / (weights @ weights))


def outcome_range(outcomes: np.ndarray) -> tuple[float, float]:
    """The least and greatest outcome. A column of zeros alone, or of ones, is taken for clicks."""
    low, high = float(outcomes.min()), float(outcomes.max())
    return (0.0, 1.0) if low == high and low in (0, 1) else (low, high)


def within_range(answer: Answer[float], limits: tuple[float, float], size: float) -> Answer[float]:
    """Bounds a mean, and allows for an extreme outcome that `size` effective rows could miss."""
    value, size = float(np.clip(answer.value, *limits)), max(size, 1.0)
    unseen = ((value - limits[0]) / size, (limits[1] - value) / size)
    return replace(answer, unseen=unseen, bounds=limits)
