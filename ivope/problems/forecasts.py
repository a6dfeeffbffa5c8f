"""What the past says of the outcome proxies, beyond the action and the exact observations.

These forecasts are the instruments. They hold in a few numbers what many earlier steps can tell,
and no episode's come from a regression that saw it.
"""

from dataclasses import dataclass

import numpy as np

from ivope.core.features import fourier_features
from ivope.nuisance.folds import assign_folds
from ivope.nuisance.residuals import Residualiser
from ivope.problems.past import Past

_LAGS = 3  # Empirical: the steps that are read one by one.
_DECAY = 0.8  # Empirical: the mean of older ones spans about five.
_FOURIER = 64  # A budget of time.
_FOLDS = 5  # The usual number, as in `nuisance.folds`.
_MOST = 8  # A budget of time: the forecasts kept, and the exact columns in the Fourier features.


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
    fourier = fourier_features(mixed, np.geomspace(0.5, 4, _FOURIER))

    def everything(rows: np.ndarray) -> np.ndarray:
        linear = [present[rows], *(x[rows] for x in recent)]
        return np.hstack([*linear, fourier.expand((mixed[rows],))])

    fold, width = assign_folds(blocks, _FOLDS, 0), everything(np.arange(1)).shape[1]
    surprise = Residualiser(present, actions, fold)(signs, present.shape[1] ** 0.5)
    gain = surprise - Residualiser(everything, actions, fold)(signs, width**0.5)
    # The direction is that of the forecasts alone, so no noise in the correlation chooses it.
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
