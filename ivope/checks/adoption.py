"""Whether units take a treatment up at different times, which fixed effects compare wrongly."""

import itertools

import numpy as np

from ivope.checks.findings import MATERIAL, Findings
from ivope.data.tables.columns import Column
from ivope.data.tables.table import Table

_FEW_REVERSALS = 0.1  # Of the switches. A treatment that comes and goes has half.
_MOST_CATEGORIES = 6  # A budget of time.


def check_adoption(table: Table) -> Findings:
    """Warns of staggered adoption under effects for both units and periods.

    Units that are treated already then serve as controls for those that start later, so an effect
    that changes with time can come out with any size, or the wrong sign (Goodman-Bacon, 2021).
    """
    found = Findings()
    factors = [*table.absorbed, *(c for c in table["covariates"] if c.levels)][:_MOST_CATEGORIES]
    for treatment in (c for c in table["treatment"] if c.kind != "image" and table.absorbed):
        on = treatment.values != treatment.values.min()
        if on.mean() > 1 - MATERIAL:  # A dose that nearly everyone has is not taken up.
            continue
        for unit, period in itertools.permutations(factors, 2):
            if any(unit is c for c in table.absorbed) and (cohorts := _cohorts(on, unit, period)):
                found.warn(
                    "staggered_adoption",
                    f"The levels of `{unit.name}` take `{treatment.name}` up in {cohorts} "
                    f"different periods of `{period.name}`, and keep it. With effects for both, "
                    "those that started earlier serve as controls, so the estimate holds only if "
                    "the effect is the same in every period since adoption. Use an estimator for "
                    "staggered adoption, such as did2s in pyfixest, or R's package did.",
                )
                return found
    return found


def _cohorts(on: np.ndarray, unit: Column, period: Column) -> int:
    """In how many periods units start for good, if that is several. Otherwise 0."""
    shares = np.bincount(period.values, on) / np.bincount(period.values).clip(1)
    # Periods with names, such as months, are in no order but that of how many have started.
    for rank in (np.arange(len(shares)), np.argsort(np.argsort(shares, kind="stable"))):
        order = np.lexsort([rank[period.values], unit.values])
        units, when, state = unit.values[order], rank[period.values][order], 1 * on[order]
        inside, change = np.diff(units) == 0, np.diff(state)
        if (inside & (np.diff(when) == 0) & (change != 0)).any():
            return 0  # The treatment varies within a unit and period.
        starts, stops = inside & (change > 0), inside & (change < 0)
        if starts.any() and stops.sum() <= _FEW_REVERSALS * starts.sum():
            # A period that a unit skips only seems to put its start off.
            latest, earliest = when[:-1][starts].max(), when[1:][starts].min()
            treated_throughout = (np.bincount(units, 1 - state)[units] == 0).any()
            if latest >= earliest or (treated_throughout and len(shares) > 2):
                return len(np.unique(when[1:][starts])) + int(treated_throughout)
    return 0
