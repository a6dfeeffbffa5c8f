"""A continuous policy's own density, which it may offer as `density(observations, actions)`."""

from collections.abc import Callable

import numpy as np

from ivope.data.policies.policy import PolicyFunction
from ivope.data.printing import printing_to_stderr
from ivope.data.trees import Tree


def own_density(
    function: PolicyFunction, observed: Callable[[np.ndarray], Tree], actions: np.ndarray
) -> Callable[[np.ndarray], np.ndarray] | None:
    """What gives the density of the logged action at some rows, or None if the policy has none."""
    given = function.density
    if not callable(given):
        return None

    def density(rows: np.ndarray) -> np.ndarray:
        try:
            with printing_to_stderr():
                values = np.asarray(given(observed(rows), actions[rows]), np.float64).ravel()
        except Exception as error:
            raise function.error(
                f"raised {type(error).__name__}: {error}. Its `density` must take a batch of "
                f"observations, and actions of shape (n, {actions.shape[1]})."
            ) from error
        if len(values) != len(rows) or not (np.isfinite(values) & (values >= 0)).all():
            raise function.error(
                "has a `density` that doesn't give one finite number from 0 up for each row. If "
                "it gives logarithms, return their exponentials."
            )
        return values

    return density
