"""Whole rows that occur more than once, as after a join on a key that wasn't unique."""

import numpy as np
import pandas as pd

from ivope.data.tables.cells import first_row
from ivope.data.tables.columns import ByRole, Column
from ivope.errors import Notice

_LEAST_SHARE = 0.01  # Of the rows. Fewer repeats shorten an interval by about 1% or less.
_FEWEST_IDS = 20  # A convention: a column with fewer values may tell rows apart by chance.


def clustering_repeats(frame: pd.DataFrame, given: ByRole) -> tuple[ByRole, list[Notice]]:
    """Warns of repeats, and makes each set of them a cluster unless there are clusters already.

    Rows of few values repeat by nature. So it takes a column, such as an id, that is not the
    outcome and that tells all the different rows apart.
    """
    columns = [c for role in given.values() for c in role]
    if any(column.kind == "image" for column in columns):
        return given, []
    plain = frame.loc[
        :, [np.ndim(cell) == 0 and not isinstance(cell, dict) for cell in frame.iloc[0]]
    ]
    codes, distinct = pd.factorize(pd.util.hash_pandas_object(plain, index=False))
    if not _FEWEST_IDS <= len(distinct) < (1 - _LEAST_SHARE) * len(frame):
        return given, []
    others = plain.drop(columns=[column.name for column in given["outcome"]])
    ids = others.columns[others.nunique() == len(distinct)]
    if ids.empty:
        return given, []
    message = (
        f"{len(frame) - len(distinct):,} rows repeat an earlier one in every column, `{ids[0]}` "
        f"included, first in {first_row(frame, pd.Index(codes).duplicated())}. A join can do that. "
        "Repeats were not taken for independent, but they do add weight. Remove them or, if they "
        "are real, give --counts."
    )
    clusters = Column("repeated rows", codes, tuple(map(str, range(len(distinct)))))
    return {"cluster": (clusters,)} | given, [Notice("repeated_rows", message)]
