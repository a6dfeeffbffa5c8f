"""What a table's empty outcomes leave in doubt, once their rows have been kept."""

import numpy as np

from ivope.checks import log_next
from ivope.checks.findings import MATERIAL, Findings
from ivope.data.tables.table import Table
from ivope.inference.units import Units

_NOTABLE = 0.01  # Of the rows. With fewer lost, even a wrong assumption about them moves little.
_HARDLY_SEEN = 0.05


def check_outcomes(table: Table, chances: np.ndarray) -> Findings:
    """Says how many outcomes are missing, and whether some kind of row never has one."""
    found, units = Findings(), Units.of(table)
    if table.seen.all():
        return found
    lost = units.mean(1.0 * ~table.seen).value
    # Where few respond at all, as to a survey, those few may still be of every kind.
    lacking = units.mean(1.0 * (chances < _HARDLY_SEEN * min(1, 2 * (1 - lost)))).value
    found.measured |= {"missing_outcomes": lost, "least_response_chance": float(chances.min())}
    found.warn(
        "missing_outcomes",
        f"`{table.outcome.name}` is empty in {np.sum(~table.seen):,} of {len(table):,} rows. They "
        "were kept, and taken to be like the rows with the same treatment and covariates that have "
        "one. That fails if the outcome itself decides who is missing. Add whatever predicts that "
        "to the covariates or, if empty means 0, fill those cells in.",
        "rough" if lost > _NOTABLE else "solid",
    )
    if lacking > MATERIAL:
        found.warn(
            "no_overlap",
            f"About {log_next.percent(lacking)} of the rows are of a kind that hardly ever has "
            f"`{table.outcome.name}` recorded, so their outcomes are a guess. Leave those rows "
            "out, or follow some of them up.",
        )
    return found
