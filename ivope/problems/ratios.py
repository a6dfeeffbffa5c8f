"""How likely a policy is to take the logged actions, which is the numerator of their weights."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from ivope.core.rows import chunks

Ask = Callable[[np.ndarray, np.random.Generator], np.ndarray]  # A policy's answer at some rows.

_CHUNK_CELLS = 1_000_000
_DRAWN_ROWS = 3_000_000
_MOST_DRAWS = 128


class Likelihood(NamedTuple):
    """A policy's probability, or density, of each logged action.

    Attributes:
        coarse: If a kernel gave them, the same at twice its bandwidth, which shows its bias.
        unlogged: For each row, the policy's chance of an action that the logs never show.
        example: Such an action, in words.
    """

    values: np.ndarray
    coarse: np.ndarray | None
    unlogged: np.ndarray
    example: str
    discrete: bool = False

    def unsupported(self, propensities: np.ndarray) -> np.ndarray:
        """The chance of an unlogged choice, or of one against an action that was certain."""
        sure = self.discrete & (propensities == 1)
        return np.where(sure, 1 - self.values, self.unlogged)


def draws_for(rows: int) -> int:
    """How often a policy that draws its actions is asked in each row."""
    return int(np.clip(_DRAWN_ROWS // rows, 8, _MOST_DRAWS))


def of_choices(
    chances: Ask,
    actions: np.ndarray,
    logged: np.ndarray,
    labels: Sequence[str],
    rng: np.random.Generator,
) -> Likelihood:
    """For discrete actions. `chances` gives each one's, and `logged` marks those seen."""
    taken, unlogged, usage = [], [], np.zeros(len(labels))
    for rows in chunks(np.arange(len(actions)), 1 + _CHUNK_CELLS // len(labels)):
        some = chances(rows, rng)
        taken.append(some[np.arange(len(rows)), actions[rows]])
        unlogged.append(some[:, ~logged].sum(1))
        usage += some.sum(0)
    usage *= ~logged
    example = (
        labels[int(usage.argmax())] if usage.max() > 1e-3 else "others where its propensity is 1"
    )
    return Likelihood(np.concatenate(taken), None, np.concatenate(unlogged), example, True)


def of_amounts(
    sample: Ask,
    draws: int,
    actions: np.ndarray,
    logged: np.ndarray,
    bandwidth: float | None,
    rng: np.random.Generator,
    density: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Likelihood:
    """For continuous actions: the policy's own density, or a Gaussian kernel around its draws.

    Args:
        sample: Draws an action for each of some rows.
        draws: How many to draw.
        actions: The actions to weigh.
        logged: Logged actions, which set the scale and the range.
        bandwidth: In their standard deviations. By default n^(−1/(4 + d)), which balances the
            kernel's bias against its noise.
        rng: Seeds the draws.
        density: The policy's density of the logged action at some rows, if it gives one.
    """
    low, high, scale = logged.min(0), logged.max(0), logged.std(0).clip(1e-12)
    width = scale * (bandwidth or len(logged) ** (-1 / (4 + len(scale))))
    slack, parts = scale * len(logged) ** -0.25, []
    for rows in chunks(np.arange(len(actions)), 1 + _CHUNK_CELLS // (draws * len(scale))):
        drawn = np.stack([sample(rows, rng) for _ in range(1 if density else draws)])
        outside = ((drawn < low - slack) | (drawn > high + slack)).any(2).mean(0)
        if density:
            parts.append([outside, density(rows)])
        else:
            smoothed = (_kernel(drawn, actions[rows], k * width, low, high) for k in (1, 2))
            parts.append([outside, *smoothed])
    unlogged, values, *coarse = map(np.concatenate, zip(*parts, strict=True))
    example = f"those outside the logged range, {low.min():.4g} to {high.max():.4g}"
    return Likelihood(values, coarse[0] if coarse else None, unlogged, example)


def _kernel(
    drawn: np.ndarray, actions: np.ndarray, width: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """Draws move towards their mean, so that smoothing adds as little spread as it can."""
    mean = drawn.mean(0)
    kept = np.sqrt((1 - width**2 / drawn.var(0).clip(1e-100)).clip(0))
    centers = (mean + kept * (drawn - mean)).clip(low, high)
    inside = special.ndtr((high - centers) / width) - special.ndtr((low - centers) / width)
    heights = np.exp(-(((actions - centers) / width) ** 2) / 2) / (width * np.sqrt(2 * np.pi))
    return (heights / inside.clip(1e-12)).prod(2).mean(0)
