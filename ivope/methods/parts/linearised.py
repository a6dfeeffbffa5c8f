"""A fit that carries its own errors."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ivope.core.features import DenseFeatures, Linear
from ivope.methods.parts.base import Fit


@dataclass(frozen=True, eq=False, kw_only=True)
class Linearised(Fit):
    """A fit whose coefficients err by `loading @ Σ scores`, to first order, and by a bias.

    Attributes:
        scores: Gives the scores of some rows, by their index.
        loading: Shape (coefficients, scores).
        bias: Independent parts of the error that more such rows wouldn't show, a row each.
        parameters: The degrees of freedom that the fit used up.
    """

    function: Linear[DenseFeatures]
    scores: Callable[[np.ndarray], np.ndarray]
    loading: np.ndarray
    bias: np.ndarray
    parameters: float
