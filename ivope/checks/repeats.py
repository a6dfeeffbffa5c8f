"""Whether whole rows occur more than once, as after a join on a key that wasn't unique."""

import numpy as np
import pandas as pd

from ivope.checks.findings import Findings
from ivope.data.tables.cells import first_row
from ivope.data.tables.table import Table

_LEAST_SHARE = 0.01  # Of the rows. Fewer repeats shorten an interval by about 1% or less.
_FEWEST_IDS, _FEW_VALUES = 20, 200  # Conventions: with fewer values, rows may repeat by nature.
_MOST_INFLATION = 1.42  # With so much more variance than it knows of, a 95% interval holds in 90%.


def check_repeats(table: Table) -> Findings:
    """Warns of repeats, unless --counts made them.

    Rows of few values repeat by nature. So it takes a column, such as an id, that is not the
    outcome and that tells all the different rows apart.
    """
    found, frame = Findings(), table.frame
    if "counts" in table.given or table.has_images:
        return found
    nested = (
        n
        for n in frame
        if frame[n].dtype == object
        if not frame[n].map(pd.api.types.is_scalar).all()
    )
    flat = frame.drop(columns=list(nested))
    codes, distinct = pd.factorize(pd.util.hash_pandas_object(flat, index=False))
    if not _FEWEST_IDS <= len(distinct) < (1 - _LEAST_SHARE) * len(frame):
        return found
    # A covariate of few values may decide all the rest.
    modelled = [c.name for role in table.roles.values() for c in role] * (
        len(distinct) < _FEW_VALUES
    )
    others = flat.drop(columns=[table.outcome.name, *modelled], errors="ignore")
    if (ids := others.columns[others.nunique() == len(distinct)]).empty:
        return found
    inflation = 1 if "cluster" in table.given else np.bincount(codes)[codes].mean()
    found.warn(
        "repeated_rows",
        f"{len(frame) - len(distinct):,} rows repeat an earlier one in every column, `{ids[0]}` "
        f"included, first in {first_row(frame, pd.Index(codes).duplicated())}. A join can do that. "
        "Each was counted, so the interval may be too narrow. Remove them or, if they are real, "
        "keep one of each and give --counts.",
        "unsupported" if inflation > _MOST_INFLATION else None,
    )
    return found
