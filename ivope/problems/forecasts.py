"""What the past says of the outcome proxies, beyond the action and the exact observations.

These forecasts are the instruments. They hold in a few numbers what many earlier steps can tell,
and no episode's come from a regression that saw it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ivope.core.features import Fourier
from ivope.core.rows import Part, Space, chunks
from ivope.core.solve import ridge
from ivope.problems.past import Past

_LAGS = 3
_DECAY = 0.8
_FOURIER = 64
_FOLDS = 5
_MOST = 8


@dataclass(frozen=True, eq=False)
class Forecasts:
    """The forecasts, and how good they are.

    Attributes:
        values: Their principal components, for each logged step.
        correlation: That of the first with the combination of the proxies which it forecasts.
        stderr: Its standard error.
    """

    values: np.ndarray
    correlation: float
    stderr: float

    @property
    def sure(self) -> float:
        """A correlation that the true one is sure to reach."""
        return max(self.correlation - 2 * self.stderr, 0.0)


def forecast(
    past: Past,
    proxies: np.ndarray,
    exact: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    further: np.ndarray,
    blocks: np.ndarray,
) -> Forecasts:
    """Forecasts the proxies' features and the reward, which is a sign of the hidden state too.

    Args:
        past: Which steps follow which.
        proxies: Features of the outcome proxies at each step.
        exact: Features of the rest of the observation.
        actions: The action's number.
        rewards: The reward.
        further: The treatment proxies.
        blocks: The independent units.
    """
    signs = _standardised(np.column_stack([proxies, rewards]))
    taken = (actions[:, None] == np.arange(actions.max() + 1)).astype(np.float32)
    step = np.hstack([signs, taken, exact[:, :_MOST]], dtype=np.float32)
    present = np.column_stack([np.ones(len(step)), past.age == 0, exact]).astype(np.float32)
    recent = [past.earlier(step, lag) for lag in range(1, _LAGS + 1)] + [past.fading(step, _DECAY)]
    recent.append(_standardised(further))
    mixed = np.hstack([recent[0], recent[-1], exact[:, :_MOST]])
    space = Space((Part("past", "vector", mixed.shape[1:]),))
    widths = 2 * mixed.var(0).sum() * np.geomspace(0.5, 4, _FOURIER) + 1e-9
    waves = Fourier.sample(space, _FOURIER, widths, np.random.default_rng(0))

    def everything(rows: np.ndarray) -> np.ndarray:
        return np.hstack([present[rows], *(x[rows] for x in recent), waves.expand((mixed[rows],))])

    fold = np.random.default_rng(0).permutation(blocks.max() + 1)[blocks] % _FOLDS
    usual = _held_out(lambda rows: present[rows], signs, actions, fold)
    gain = _held_out(everything, signs, actions, fold) - usual
    surprise = signs - usual
    # The direction is that of the forecasts alone, so no luck in the correlation chooses it.
    sizes, axes = np.linalg.eigh(gain[:, :-1].T @ gain[:, :-1])
    said, seen = gain[:, :-1] @ axes[:, -1], surprise[:, :-1] @ axes[:, -1]
    terms = np.bincount(blocks, said * seen) / np.sqrt((said @ said) * (seen @ seen) + 1e-300)
    # Each pair of episodes enters twice, as each helps to forecast the other.
    stderr = np.sqrt(2 * len(terms) * terms.var())

    sizes, axes = np.linalg.eigh(gain.T @ gain / len(gain))
    kept = np.flatnonzero(sizes >= 1e-4 * sizes[-1])[::-1][:_MOST]
    values = gain @ axes[:, kept] / (sizes[kept] * sizes[-1] + 1e-30) ** 0.25
    return Forecasts(values.astype(np.float32), float(terms.sum()), float(stderr))


def _standardised(values: np.ndarray) -> np.ndarray:
    centred = values - values.mean(0)
    return (centred / (centred.std(0) + 1e-12)).astype(np.float32)


def _held_out(
    features: Callable[[np.ndarray], np.ndarray],
    targets: np.ndarray,
    heads: np.ndarray,
    fold: np.ndarray,
) -> np.ndarray:
    """Predicts each fold from the others, with a regression for each head."""
    predicted, width = np.zeros(targets.shape), features(np.arange(1)).shape[1]
    for head in np.unique(heads):
        folds = [np.flatnonzero((heads == head) & (fold == k)) for k in range(_FOLDS)]
        sums = np.zeros((_FOLDS, width, width + targets.shape[1]))
        for own, index in zip(sums, folds, strict=True):
            for rows in chunks(index):
                x = features(rows).astype(float)
                own += x.T @ np.hstack([x, targets[rows]])
        for others, index in zip(sums.sum(0) - sums, folds, strict=True):
            coefficients = ridge(others[:, :width], others[:, width:], float(width) ** 0.5)
            for rows in chunks(index):
                predicted[rows] = features(rows) @ coefficients
    return predicted
