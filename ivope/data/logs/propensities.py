"""The behaviour policy's probability, or density, of each action that it took."""

from collections.abc import Callable, Sequence

import numpy as np

from ivope.errors import InputError

# The names of ivope, Open Bandit Pipeline and RLlib, and then RLlib's and D4RL's for logarithms.
LOG_NAMES = ("action_logp", "action_log_probs", "infos/action_log_probs")
NAMES = ("propensities", "propensity", "pscore", "propensity_score", "action_prob", *LOG_NAMES)
NONE = "none"  # As `--propensity-column`, it leaves them unread.
_ROUNDING = 1e-6  # A few steps of a float32 near 1.
_MISFIT, _FIT = 4.0, 3.5  # In standard errors. Chance passes the first once in 8,000 tables.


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


def refuse_one_actions_chance(
    values: np.ndarray,
    actions: np.ndarray,
    name: str,
    labels: Sequence[str],
    weights: np.ndarray | None = None,
    cluster: np.ndarray | None = None,
) -> None:
    """Refuses a propensity score: the chance of one of two actions, whichever of them was taken.

    Each reading of the column says how often the actions are taken. It is refused if they
    contradict it as the chance of the logged action, and bear it out as that of a fixed one.

    Args:
        values: Shape (n,). Any that `check_propensities` would refuse are left to it.
        actions: Each row's place in `labels`.
        name: Their column or key.
        labels: The names of the discrete actions.
        weights: The rows' sampling weights.
        cluster: Numbers the groups of rows that may have been assigned together.
    """
    taken = np.unique(actions if len(labels) else [])
    if len(taken) != 2 or not ((values > 0) & (values <= 1)).all():
        return
    second, each = actions == taken[1], np.ones(len(values)) if weights is None else weights

    def misfit(chances: np.ndarray) -> float:
        """How far the second action's count, and its trend, are from what its `chances` say."""
        found = 0.0
        for term in (each, each * (chances - chances.mean()).round(9)):
            scores, variance = term * (second - chances), term**2 @ (chances * (1 - chances))
            variance += np.max(term**2)  # One unlikely row is no trend.
            if cluster is not None:
                variance = max(variance, np.square(np.bincount(cluster, scores)).sum())
            found = max(found, abs(scores.sum()) / np.sqrt(variance + 1e-12))
        return found

    as_logged = misfit(np.where(second, values, 1 - values))
    as_fixed = misfit(1 - values), misfit(values)
    if as_logged > _MISFIT and min(as_fixed) < min(max(_FIT, as_logged / 8), as_logged / 2):
        fixed, other = (labels[k] for k in (taken if as_fixed[0] < as_fixed[1] else taken[::-1]))
        raise InputError(
            f"The propensity `{name}` seems to be the chance of action {fixed} in every row: the "
            f"logged actions fit that, and lie {as_logged:.0f} standard errors from its being the "
            f"chance of the action that was taken. Replace it with 1 − `{name}` where the action "
            f"is {other}. To do without propensities, pass --propensity-column {NONE}."
        )
