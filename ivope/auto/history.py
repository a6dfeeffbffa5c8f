"""`--history auto`: the shortest window after which older steps predict nothing more."""

import numpy as np
from scipy import special

from ivope.core.rows import subsample
from ivope.data.logs.logs import Logs
from ivope.nuisance.residuals import Residualiser, common_heads, few_columns, smooth_basis
from ivope.problems.history import Trail
from ivope.problems.past import Past

LONGEST = 16  # A budget of time.
_ROWS = 60_000  # A budget of time.
_WIDEST = 256  # Numbers in a window. A wider one costs a fit more than it could bring.
_DECAYS = (0.0, 0.7)  # Empirical: one older step, and a mean of about three.
_LEVEL = 0.05  # The usual one, over all tests by Bonferroni's rule.
_LEAST_SHARE = 2e-5  # Empirical. A smaller share of the variance is negligible.


def shortest_history(logs: Logs) -> int:
    """Tests rewards, endings and changes of the observation for what each window leaves out."""
    past, trail, rng = Past.of(logs), Trail.of(logs), np.random.default_rng(0)
    if trail.images:  # Pixels can't be tested this way. One frame more shows motion.
        return 1
    index = subsample(np.arange(len(logs)), _ROWS, rng)
    change = few_columns(trail.after - trail.now) * ~logs.terminals[:, None]
    targets = np.column_stack(
        [logs.rewards, *(logs.metrics or {}).values(), logs.terminals, change]
    )[index]
    left = few_columns(trail.left)
    heads = common_heads(logs.actions[index]) if logs.discrete else np.zeros(len(index), int)
    present = few_columns(trail.now, 64)[index]
    present = present if logs.discrete else np.hstack([present, logs.actions[index]])
    older = np.hstack([past.fading(left, decay) for decay in _DECAYS])
    longest = min(LONGEST, int(past.age.max()), max(1, _WIDEST // trail.left.shape[1]))
    for steps in range(longest):
        window = [past.earlier(left, lag)[index] for lag in range(1, steps + 1)]
        known = np.minimum(past.age[index], steps + 1)[:, None] == np.arange(steps + 1)
        basis = np.hstack([smooth_basis(np.hstack([present, *window[:1]])), known, *window[1:]])
        residuals = Residualiser(basis, heads)
        beyond = residuals(past.earlier(older, steps)[index])
        if not _predicts(beyond, residuals(targets), targets.var(0)):
            return steps
    return longest


def _predicts(columns: np.ndarray, residuals: np.ndarray, variances: np.ndarray) -> bool:
    """Whether some column surely explains a share of some target that isn't negligible."""
    sums, noise = columns.T @ residuals, np.sqrt((columns**2).T @ residuals**2)
    shares = sums**2 / (np.outer((columns**2).sum(0), variances) * len(columns) + 1e-300)
    tests = np.outer(columns.std(0) > 1e-6, variances > 0).sum().clip(1)
    sure = np.abs(sums) > -special.ndtri(_LEVEL / 2 / tests) * noise
    return bool(np.any(sure & (shares > _LEAST_SHARE) & (variances > 0)))
