"""Groups of episodes, by a column's value at their start."""

from typing import NamedTuple

import numpy as np

from ivope.data.logs.logs import Logs
from ivope.errors import InputError

MAX_SEGMENTS = 100
MISSING = "(missing)"


class Segments(NamedTuple):
    """The groups of some logs' start states.

    Attributes:
        column: The column that tells them apart.
        masks: For each label, in sorted order, the starts that have it.
        observed: Whether the column is part of the observation.
    """

    column: str
    masks: dict[str, np.ndarray]
    observed: bool


def segments_of(logs: Logs, by: str) -> Segments:
    """Groups the starts by a column of the step table."""
    from ivope.data.tables.cells import resolve_columns  # pandas is slow to import.
    from ivope.data.tables.columns import Source

    cells, variables = logs.start_cells, logs.schema.variables if logs.schema else ()
    if (
        logs.schema
        and any(v.name == by for v in variables)
        and by not in getattr(cells, "columns", ())
    ):
        cells = logs.schema.decode(logs.start_observations)
    if cells is None:
        raise InputError("--by names a column, but these logs are no step table. Give one.")
    names = resolve_columns(cells, by, "--by")
    if len(names) != 1:
        raise InputError(f"--by names {len(names)} columns. Name one.")
    column = Source(cells[names].reset_index(drop=True), {}, {}).column(names[0], True)
    if len(column.levels) > MAX_SEGMENTS:
        raise InputError(
            f"Column `{names[0]}` has {len(column.levels):,} values at the starts, past the limit "
            f"of {MAX_SEGMENTS} segments. Add a column that groups them, and name that with --by."
        )
    labels = {**dict(enumerate(column.levels)), -1: MISSING}
    masks = {label: mask for code, label in labels.items() if (mask := column.values == code).any()}
    return Segments(names[0], masks, any(v.name == names[0] for v in variables))
