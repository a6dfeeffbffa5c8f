"""Whether a policy's columns were computed from what happened in the same rows."""

import numpy as np

from ivope.checks.findings import MATERIAL, Findings
from ivope.nuisance.basis import Columns, common_levels, one_hot
from ivope.nuisance.residuals import few_columns

_ROWS, _WIDEST, _LEAVES = 4000, 32, 64  # Budgets of time.
_FEWEST_ROWS = 50  # With fewer, half of them can't show a rule.
# A policy that explores around this one explains much of it too, but not all.
_UNEXPLAINED = 0.01


def check_leak(
    name: str, states: Columns, taken: np.ndarray, outcomes: np.ndarray, chosen: np.ndarray
) -> Findings:
    """Warns if the logged action and outcome all but give what the states leave of `chosen`.

    The rows are in random order. A plain copy of the logged actions may be the behaviour policy.
    """
    from sklearn import linear_model, tree  # They are slow to import.

    found, rows = Findings(), np.arange(min(len(taken), _ROWS))
    taken = taken[rows, None] == np.arange(chosen.shape[1]) if taken.ndim == 1 else taken[rows]
    if len(rows) < _FEWEST_ROWS or np.allclose(taken, chosen := chosen[rows], atol=1e-5):
        return found
    chosen, train, held = chosen[:, np.argsort(-chosen.var(0))[:_WIDEST]], rows[::2], rows[1::2]
    known = np.column_stack(
        [np.zeros(len(rows)), one_hot(states, rows, common_levels(states, rows))]
    )
    known = np.column_stack([np.zeros(len(rows)), few_columns(known, _WIDEST)])

    def missed(x: np.ndarray) -> float:
        models = (
            linear_model.LinearRegression(),
            tree.DecisionTreeRegressor(max_leaf_nodes=_LEAVES, random_state=0),
        )
        predictions = (model.fit(x[train], chosen[train]).predict(x[held]) for model in models)
        return min(
            float(np.mean((x.reshape(len(held), -1) - chosen[held]) ** 2)) for x in predictions
        )

    before = missed(known)
    if before <= MATERIAL * chosen.var(0).mean() + 1e-12:
        return found
    if missed(np.column_stack([known, taken, outcomes[rows]])) < _UNEXPLAINED * before:
        found.warn(
            "policy_reads_logs",
            f"The policy {name} seems to have been computed from each row's logged action or "
            "outcome, which no policy knows before it acts. Neither the value nor its interval "
            "then holds. Compute it from what was known beforehand.",
        )
    return found
