"""Averages estimates of one value, each by the inverse square of its measured error."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from ivope.inference.answer import LEVEL, Answer


class Blend(NamedTuple):
    """A weighted average.

    Attributes:
        errors: The likely error of each estimate, without the part that all share.
        conflict: The part of the average's error that is due to their distance from each other.
    """

    answer: Answer[float]
    weights: np.ndarray
    errors: np.ndarray
    conflict: float


def likely_error(answer: Answer[float], shared: float = 0.0) -> float:
    """The standard deviation that would give an answer's interval, less a known part."""
    total = answer.half_width / float(special.ndtri((1 + LEVEL) / 2))
    return float(np.sqrt(max(total**2 - shared**2, answer.bias**2, 0.01 * answer.stderr**2)))


def widened(answer: Answer[float], error: float) -> Answer[float]:
    """An answer with one more independent error."""
    return replace(answer, unshared=float(np.hypot(answer.unshared, error)))


def beyond(size: float, noise: float) -> float:
    """What is left of a measured size once its noise is taken out."""
    return float(np.sqrt(max(size**2 - noise**2, 0)))


def blend(answers: Sequence[Answer[float]], errors: Sequence[float]) -> Blend:
    """The weights never depend on the values, and the result lies among them.

    Biases are averaged as if they all pointed one way, so nothing is gained by agreeing. Distance
    between the values that their errors can't explain is added to that.
    """
    variances = np.square(errors) + 1e-12 * max(errors) ** 2 + 1e-300
    weights = variances.min() / variances / np.sum(variances.min() / variances)
    values = np.array([each.value for each in answers])
    value = float(np.clip(weights @ values, values.min(), values.max()))
    samples: dict[str, np.ndarray] = {}
    for weight, each in zip(weights, answers, strict=True):
        for name, terms in each.samples.items():
            samples[name] = samples.get(name, 0) + weight * terms
    expected = weights * (1 - weights) @ variances
    conflict = beyond(np.sqrt(weights @ (values - value) ** 2), np.sqrt(expected))
    mixed = Answer(value, samples, unshared=float(weights @ [each.bias for each in answers]))
    return Blend(widened(mixed, conflict), weights, np.array(errors), conflict)
