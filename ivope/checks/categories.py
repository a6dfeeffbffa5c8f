"""What a category of many levels still confounds, once models that shrink it have adjusted."""

import numpy as np
from scipy import special

from ivope.checks.findings import Findings
from ivope.data.tables.columns import Column
from ivope.data.tables.table import Table
from ivope.inference.answer import BEYOND_NOISE, LEVEL, Answer, beyond

MANY_LEVELS = 30  # Empirical. Fewer have rows enough, or cost little to fit unshrunk.
_FEW_ROWS = 30  # In a level and an arm: the usual least size for a mean of its own.
_SHUFFLES = 100  # A budget of time.


def with_many_levels(table: Table) -> list[Column]:
    return [column for column in table["covariates"] if len(column.levels) > MANY_LEVELS]


def has_sparse_confounder(table: Table) -> bool:
    """Whether a category with few rows in each level predicts the arm, by a permutation test."""
    rng, arms = np.random.default_rng(0), len(table.labels)
    for column in with_many_levels(table):
        cells = len(column.levels) * arms
        if len(table) >= _FEW_ROWS * cells:
            continue
        orders = (rng.permutation(table.actions) if k else table.actions for k in range(_SHUFFLES))
        sizes = np.outer(np.bincount(column.values), np.bincount(table.actions, minlength=arms))
        own, *shuffled = (
            np.sum(
                np.bincount(column.values * arms + x, minlength=cells) ** 2 / sizes.ravel().clip(1)
            )
            for x in orders
        )
        if own > np.mean(shuffled) + special.ndtri(LEVEL) * np.std(shuffled) + 1e-9:
            return True
    return False


def left_by_categories(
    table: Table, imbalance: np.ndarray, errors: np.ndarray
) -> dict[str, Answer[float]]:
    """The error of a doubly robust mean that each such category shows, by its name.

    That error is the mean product of what the weights and the outcome model each miss. Two rows of
    one level have independent noise, so one's `imbalance` times the other's weighted `errors`
    measures it (Robins and others, 2008).
    """
    found = {}
    for column in with_many_levels(table):
        codes = column.values + 1
        size, first, last, own = (
            np.bincount(codes, x) for x in (None, imbalance, errors, imbalance * errors)
        )
        terms = (first * last - own)[size > 1] / (size[size > 1] - 1) / size[size > 1].sum()
        found[column.name] = Answer(float(terms.sum()), {column.name: terms})
    return found


def surely(left: dict[str, Answer[float]]) -> dict[str, float]:
    """Those errors, less their own noise."""
    return {
        f"levels of {name}": np.sign(x.value) * beyond(x.value, x.stderr)
        for name, x in left.items()
    }


def check_categories(left: dict[str, Answer[float]]) -> Findings:
    """Warns of any such error that is beyond noise."""
    found = Findings()
    for name, error in left.items():
        if abs(error.value) > BEYOND_NOISE * error.half_width:
            found.warn(
                "imbalance",
                f"`{name}` has too few rows in each level to be adjusted for in full. What is left "
                "of it still predicts both the action and the outcome, and the interval was "
                "widened for that. Group its levels, or log the propensities.",
            )
    return found
