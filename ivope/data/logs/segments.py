"""Groups of episodes, by a column's value at their start."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ivope.data import trees
from ivope.data.logs.logs import Logs
from ivope.errors import InputError


class Segments(NamedTuple):
    """The groups of some logs' start states.

    Attributes:
        column: The column that tells them apart.
        masks: For each label, in sorted order, the starts that have it.
        sizes: How many episodes each has, in all the logs.
        observed: Whether the column is part of the observation.
    """

    column: str
    masks: dict[str, np.ndarray]
    sizes: dict[str, int]
    observed: bool


def segments_of(logs: Logs, by: str) -> Segments:
    """Groups the starts by a column of the step table."""
    from ivope.data.tables.segments import segment_masks  # pandas is slow to import.

    cells, observed = (
        logs.start_cells,
        [v.name for v in logs.schema.variables] if logs.schema else [],
    )
    if logs.schema and by in observed and by not in getattr(cells, "columns", ()):
        cells = logs.schema.decode(logs.start_observations)
    if cells is None:
        raise InputError("--by names a column, but these logs are no step table. Give one.")
    column, masks = segment_masks(cells, by)
    each = np.ones(len(cells))
    if logs.copies is not None:
        each = logs.copies[logs.steps() == 0][logs.start_episode]
    sizes = {label: round(each[mask].sum()) for label, mask in masks.items()}
    return Segments(column, masks, sizes, column in observed)


def starting_among(logs: Logs, starts: np.ndarray, pooled: bool) -> Logs | None:
    """Some starts, with their own episodes or, if `pooled`, with all. None if none has any."""
    kept = np.isin(np.arange(logs.num_episodes), logs.start_episode[starts]) | pooled
    if not (kept.any() and starts.any()):
        return None
    number, weights = np.append(kept.cumsum() - 1, -1), logs.start_weights
    return replace(
        logs.only(kept),
        start_observations=trees.take(logs.start_observations, starts),
        start_episode=number[logs.start_episode[starts]],
        start_weights=None if weights is None else weights[starts],
        start_cells=None,
    )


def within(logs: Logs, column: str, label: str, pooled: bool) -> Logs | None:
    """`starting_among` for the segment of a piece that has a label."""
    starts = segments_of(logs, column).masks.get(label, np.zeros(len(logs.start_episode), bool))
    return starting_among(logs, starts, pooled)
