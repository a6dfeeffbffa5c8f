"""Episodes that have a sampling weight, or that stand for several equal ones."""

from dataclasses import replace

import numpy as np

from ivope.data import counts, limits, trees
from ivope.data.logs import episodes
from ivope.data.logs.steps import Steps, StepTable
from ivope.errors import InputError


def repeated(steps: Steps, ends: np.ndarray, share: float) -> tuple[Steps, np.ndarray]:
    """Repeats each episode by its count, and leaves out those with a weight or a count of 0.

    What is left of the counts goes into `weights` and `copies`. `share` is as in `counts.repeats`.
    """
    if steps.weights is None and steps.counts is None:
        return steps, ends
    first, lengths = episodes.first_rows(ends), episodes.lengths(ends)
    weights, counted = (_by_episode(steps, ends, role) for role in ("weights", "counts"))
    unlinked = ~steps.terminals[ends] & (steps.next_observations is None) & (lengths > 1)
    times, left = counts.repeats(counted * (weights > 0), lengths - unlinked, share)
    if not times.any():
        raise InputError("Every episode has a weight or a count of 0. Check those columns.")
    steps = steps.dropping({"row with a weight or a count of 0": lengths[times == 0].sum()})
    if (left > 1).any():
        copies = left.repeat(lengths)
        steps = replace(steps, weights=weights.repeat(lengths) * copies, copies=copies)
    if (times == 1).all():
        return steps, ends
    row_bytes = sum(leaf[:1].nbytes for leaf in trees.leaves(steps.observations))
    limits.check_size(nbytes=2 * row_bytes * int(times @ lengths))
    sizes = lengths.repeat(times)
    rows = (first.repeat(times) - sizes.cumsum() + sizes).repeat(sizes) + np.arange(sizes.sum())
    table = steps.table and _repeated_table(steps.table, steps.rows, times.repeat(lengths))
    return replace(steps.take(rows), table=table), ends[rows]


def _by_episode(steps: Steps, ends: np.ndarray, role: str) -> np.ndarray:
    """Each episode's weight or count, which all its rows must give."""
    if (values := getattr(steps, role)) is None:
        return np.ones(ends.sum())
    (name,) = steps.origin.get(role, [role])
    counts.check_amounts(values, name, role, steps.where)
    if (changes := np.r_[False, (values[1:] != values[:-1]) & ~ends[:-1]]).any():
        raise InputError(
            f"Column `{name}` (--{role}) changes within an episode, first in "
            f"{steps.where(changes)}. Give one value for each episode, repeated on its rows."
        )
    return np.asarray(values[ends])


def _repeated_table(table: StepTable, labels: np.ndarray, times: np.ndarray) -> StepTable:
    """The table with its rows repeated, so that a policy's columns count as the episodes do."""
    each = np.ones(len(table.frame), int)
    each[table.frame.index.get_indexer(labels)] = times
    rows = np.arange(len(each)).repeat(each)
    return StepTable(table.frame.iloc[rows], trees.take(table.observations, rows))
