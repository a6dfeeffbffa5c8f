"""Whether the covariates leave room for a comparison: overlap, and balance between the arms."""

from typing import Any

import numpy as np

from ivope.checks.findings import Findings
from ivope.data.tables.table import Table
from ivope.inference.arms import Arms
from ivope.inference.weighted import effective_size
from ivope.methods.parts.bases import leading
from ivope.methods.parts.controls import Controls, LinearControls, terms_of
from ivope.problems.tables import TableProblem

_RARE = 0.1  # A chance under this share of an arm's own frequency counts as none.
_LACKING = 0.2  # The share of the population that may be without an arm.
_LEAST_FREE = 0.05  # The share of a dose's variance that the covariates must leave.
_BINS = 20
_ROWS = 20_000


def check_overlap(table: Table, arms: Arms, treated: int | None) -> Findings:
    """Warns if many rows had next to no chance of some arm."""
    sampled = table.weights.values if table.weights else np.ones(len(table))
    shares = np.bincount(arms.got, sampled) / sampled.sum()
    lacking = (arms.chances < _RARE * shares) & (np.arange(len(shares)) != treated)
    share = float(np.average(lacking.any(1), weights=sampled * arms.population(treated)))
    weights, edges = sampled * arms.weights(treated), np.linspace(0, 1, _BINS + 1)
    each = {
        name: {
            "rows": int(np.sum(arms.got == k)),
            "effective_rows": effective_size(weights[arms.got == k]),
            "least_chance": float(arms.chances[:, k].min()),
            "greatest_chance": float(arms.chances[:, k].max()),
            "histogram": np.histogram(arms.chances[arms.got == k, -1], edges)[0].tolist(),
        }
        for k, name in enumerate(arms.names)
    }
    found = Findings(measured={"overlap": {"lacking": share, "arms": each}})
    if share > _LACKING:
        found.warn(
            "no_overlap",
            f"The covariates all but decide `{arms.treatment}`: {share:.0%} of the rows had "
            "next to no chance of some arm, so what it would do to them is an extrapolation that "
            "the interval may not hold. Keep to rows that could have got any arm"
            f"{', or use --treated' * (treated is None)}.",
        )
    return found


def check_balance(table: Table, arms: Arms, treated: int | None) -> Findings:
    """Each covariate's largest standardised difference between arms, before and after weighting."""
    sampled = table.weights.values if table.weights else np.ones(len(table))
    weighted, count = sampled * arms.weights(treated), len(arms.names)

    def means(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.bincount(arms.got, weights * values) / np.bincount(arms.got, weights)

    balance: dict[str, dict[str, Any]] = {}
    for column in table["covariates"]:
        terms = [(f"{column.name}[{level}]", k) for k, level in enumerate(column.levels)]
        for name, code in terms[len(terms) == 2 :] or [(column.name, 0)]:
            values = 1.0 * (column.values == code) if column.levels else column.values
            before = means(values, sampled)
            spread = (
                np.sqrt(means((values - before[arms.got]) ** 2, sampled).mean()) or values.std()
            )
            gaps = {"before": before, "after": means(values, weighted)}
            balance[name] = {
                when: float((x[1] - x[0] if count == 2 else np.ptp(x)) / spread)
                for when, x in gaps.items()
            }
    return Findings(measured={"balance": balance})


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
