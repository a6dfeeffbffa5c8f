"""The behaviour policy's probability, or density, of each action that it took."""

from collections.abc import Callable

import numpy as np

from ivope.errors import InputError

# The names of ivope, Open Bandit Pipeline and RLlib, and then RLlib's and D4RL's for logarithms.
LOG_NAMES = ("action_logp", "action_log_probs", "infos/action_log_probs")
NAMES = ("propensities", "propensity", "pscore", "propensity_score", "action_prob", *LOG_NAMES)
NONE = "none"  # As `--propensity-column`, it leaves them unread.
_ROUNDING = 1e-6  # A few steps of a float32 near 1.


def from_column(values: np.ndarray, name: str) -> np.ndarray:
    """A column's values as float64, exponentiated if its name is a known one for logarithms."""
    values = np.asarray(values, np.float64)
    if name.lower() not in LOG_NAMES:
        return values
    return np.where(np.isneginf(values), 0.0, np.exp(values.clip(-700, 700)))


def check_propensities(
    values: np.ndarray, name: str, discrete: bool, where: Callable[[np.ndarray], str]
) -> np.ndarray:
    """Refuses propensities that no policy could have had, and takes rounding off the others.

    Args:
        values: Shape (n,), with NaN where one is missing.
        name: Their column or key.
        discrete: Whether they are probabilities. A density may be above 1.
        where: Names the first of the rows that a mask flags, as in "line 7".
    """
    most = 1 + _ROUNDING if discrete else np.finfo(float).max
    bad = ~((values > 0) & (values <= most))
    if not bad.any():
        return np.minimum(values, 1.0) if discrete else values
    if (flagged := np.isnan(values)).any():
        found, remedy = "empty or NaN", "Give every row the probability of its action"
    elif (flagged := values < 0).any():
        found, remedy = "below 0", "If these are logarithms, give their exponentials"
    elif (flagged := values == 0).any():
        found = "0"
        remedy = (
            "An action that was taken had a chance above 0. If it was rounded, give more digits"
        )
    else:
        flagged, found = bad, "above 1" if discrete else "infinite"
        remedy = (
            "If these are percentages, divide them by 100; if they are inverse weights, give their "
            "reciprocals; if they are densities, pass --action-type continuous"
        )
    raise InputError(
        f"The propensity `{name}` is {found} in {flagged.sum():,} row(s), first in "
        f"{where(flagged)}. {remedy}. To do without propensities, pass --propensity-column {NONE}."
    )
