"""Whether the covariates leave room for a comparison: overlap, and balance between the arms."""

from typing import Any

import numpy as np
from scipy import special

from ivope.checks import table_support
from ivope.checks.categories import with_many_levels
from ivope.checks.findings import Findings
from ivope.checks.weights import Balance, check_weights
from ivope.inference.answer import LEVEL
from ivope.inference.arms import Arms
from ivope.methods.parts.bases import leading
from ivope.methods.parts.controls import Controls, LinearControls, terms_of
from ivope.problems.tables import TableProblem

_LEAST_FREE = 0.05  # The share of a dose's variance that the covariates must leave: a VIF of 20.
BALANCED = 0.1  # The usual limit on a standardised difference (Austin, 2009).
_BINS = 20
_ROWS = 20_000  # A budget of time.


def check_arms(arms: Arms, treated: int | None) -> Findings:
    """Checks each arm's support, and whether weighting leaves the arms alike."""
    table, units, got = arms.table, arms.units, arms.table.actions
    found, some = table_support.check_arms(table, treated, arms.runner.seed)
    ratios, edges = arms.ratios(treated), np.linspace(0, 1, _BINS + 1)
    each = {
        name: {
            "rows": int(np.sum(got == k)),
            "effective_rows": units.effective_size(ratios * (got == k)),
            "least_chance": float(arms.chances[:, k].min()),
            "greatest_chance": float(arms.chances[:, k].max()),
            "histogram": np.histogram(arms.chances[got == k, -1], edges)[0].tolist(),
        }
        for k, name in enumerate(table.labels)
    }
    balance = _balance(arms, ratios)
    found.measured |= {"overlap": {"lacking": some, "arms": each}, "balance": balance}
    return found + _check_balance(balance, arms)


def _check_balance(balance: dict[str, dict[str, Any]], arms: Arms) -> Findings:
    """Arms that differ by chance alone, as in a small trial, do the estimate no harm."""
    found, table = Findings(), arms.table
    sizes = [arms.units.effective_size(table.actions == k) for k in np.unique(table.actions)]
    tests = len(balance) * len(sizes) * (len(sizes) - 1)
    noise = -special.ndtri((1 - LEVEL) / max(tests, 1)) * np.sqrt(np.sum(1 / np.sort(sizes)[:2]))
    levels = tuple(f"{column.name}[" for column in with_many_levels(table))
    left = {
        name: abs(term["after"])
        for name, term in balance.items()
        if abs(term["before"]) > noise and abs(term["after"]) > BALANCED
        if not name.startswith(levels)
    }
    if left:
        worst = max(left, key=left.__getitem__)
        found.warn(
            "imbalance",
            f"After weighting, the arms still differ in {len(left)} term(s), most in `{worst}`, by "
            f"{left[worst]:.2f} standard deviations where {BALANCED} counts as balanced. The "
            "effect then rests on the model of the outcome. Keep to rows that could have got any "
            "arm, or try --treated or another propensity learner.",
        )
    return found


def check_arm_weights(balances: dict[str, Balance]) -> Findings:
    """Words the checks on weights for a back door, once for all the arms that fail them."""
    found, checked = Findings(), {name: check_weights(each) for name, each in balances.items()}
    if failed := [name for name in balances if checked[name].notices]:
        name = min(failed, key=lambda name: balances[name].size)
        found.warn(
            checked[name].notices[0].code,
            f"Few rows carry the estimate of {len(failed)} arm(s). For {name}, the effective "
            f"sample size is {balances[name].size:.3g} and the largest weight "
            f"{balances[name].largest:.3g}. Merge rare arms, keep to rows that could have got any "
            "arm, or use --treated.",
        )
    return found


def _balance(arms: Arms, ratios: np.ndarray) -> dict[str, dict[str, Any]]:
    """Each covariate's largest standardised difference between arms, before and after weighting."""
    table, sampled = arms.table, arms.units.row_weights
    got = np.unique(table.actions, return_inverse=True)[1]
    weighted, count = sampled * ratios, got.max() + 1

    def means(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.bincount(got, weights * values) / np.bincount(got, weights)

    balance: dict[str, dict[str, Any]] = {}
    for column in table["covariates"]:
        terms = [(f"{column.name}[{level}]", k) for k, level in enumerate(column.levels)]
        for name, code in terms[len(terms) == 2 :] or [(column.name, 0)]:
            values = 1.0 * (column.values == code) if column.levels else column.values
            before = means(values, sampled)
            spread = np.sqrt(means((values - before[got]) ** 2, sampled).mean()) or values.std()
            gaps = {"before": before, "after": means(values, weighted)}
            balance[name] = {
                when: float((x[1] - x[0] if count == 2 else np.ptp(x)) / (spread or 1))
                for when, x in gaps.items()
            }
    return balance


def check_dose(problem: TableProblem, seed: int) -> Findings:
    """Warns if the covariates predict nearly all of a treatment, by whatever rule."""
    sample = problem.only(problem.whole_blocks(np.arange(len(problem)), _ROWS, seed))
    doses = terms_of(sample.regressors, ("treatment",))
    controls = Controls.flexible(LinearControls(sample), leading(doses, 4), seed)
    whole = LinearControls(sample, ()).split(doses)[0]
    free = float(((controls.residuals(doses) ** 2).sum(0) / (whole**2).sum(0).clip(1e-12)).min())
    found = Findings(measured={"treatment_unexplained": free})
    if free < _LEAST_FREE:
        found.warn(
            "no_overlap",
            f"The covariates predict {1 - free:.1%} of the treatment, so hardly any similar rows "
            "got different treatments, and the effect rests on the shape that the fit assumes. "
            "Gather rows in which the treatment varies on its own.",
        )
    return found
