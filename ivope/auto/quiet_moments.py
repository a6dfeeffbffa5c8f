"""Less noisy moments for a curve under an instrument, where the first stage is smooth.

Strong confounding means that the outcome's noise u follows the first stage's residual v. Along a
function of the instrument that doesn't move the treatment, v is seen, so its part of u can be taken
out. That assumes nothing of how u depends on v, as a control function would. It is three-stage
least squares, under a prior that rougher functions of the instrument move the treatment less.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

# Grids for that prior: the smoothest function's signal over the noise, and how fast that falls.
_SIGNALS, _DECAYS = np.geomspace(0.1, 1e4, 16), np.array([0.1, 0.3, 0.6])


class FirstStage(NamedTuple):
    """A treatment along orthonormal functions of its instruments.

    Attributes:
        basis: Those functions: the instruments themselves, and then curves, smoothest first.
        moved: The treatment's coefficient on each.
        signal: The share of each that is no noise, from 0 to 1.
        residuals: What they leave of the treatment.
    """

    basis: np.ndarray
    moved: np.ndarray
    signal: np.ndarray
    residuals: np.ndarray

    @classmethod
    def of(cls, treatment: np.ndarray, lines: np.ndarray, curves: np.ndarray) -> "FirstStage":
        basis, count = np.hstack([lines, curves]), curves.shape[1]
        moved = basis.T @ treatment
        residuals = treatment - basis @ moved
        ratios = np.kron(_SIGNALS[:, None], _DECAYS[:, None] ** np.arange(count))
        squares = moved[-count:] ** 2 / (residuals.var() + 1e-300)
        evidence = (squares * ratios / (1 + ratios) - np.log1p(ratios)).sum(1) / 2
        signal = special.softmax(evidence) @ (ratios / (1 + ratios))
        return cls(basis, moved, np.append(np.ones(lines.shape[1]), signal), residuals)

    def quiet(self, noise: np.ndarray) -> "Quiet":
        """What can be taken out of some residuals of the outcome."""
        v = self.residuals
        slope = noise @ v / (v @ v + 1e-300)
        explained = min(slope * (noise @ v) / (noise @ noise + 1e-300), 0.99)
        seen, kept = (1 - self.signal) * self.moved, 1 - explained * (1 - self.signal)
        return Quiet(self.basis, slope * self.basis @ seen, slope * v, kept, 1 - explained)


class Quiet(NamedTuple):
    """The part of the outcome's noise that a first stage shows.

    Attributes:
        basis: As in `FirstStage`.
        along: The noise that is taken out along those functions.
        across: The noise that is known in all other directions.
        kept: The share of each function's noise variance that is left.
        least: That share where all of v is seen.
    """

    basis: np.ndarray
    along: np.ndarray
    across: np.ndarray
    kept: np.ndarray
    least: float

    def _scaled(self, columns: np.ndarray, factors: np.ndarray) -> np.ndarray:
        return columns + (self.basis * (factors - 1)) @ (self.basis.T @ columns)

    def weighted(self, instruments: np.ndarray) -> np.ndarray:
        """Instruments under which each moment is as noisy as it was before."""
        return self._scaled(instruments, self.kept**-0.5)

    def residuals(self, noise: np.ndarray) -> np.ndarray:
        """Residuals whose moments vary as their rows suggest, so that they can be tested."""
        return self._scaled(noise - self.along - self.across, np.sqrt(self.least / self.kept))
