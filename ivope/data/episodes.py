"""Where episodes begin and end in a run of rows, and whether their endings can be believed."""

import numpy as np

from ivope.data import trees
from ivope.data.trees import Tree
from ivope.errors import Notice

_CHUNK_ROWS = 65_536
_CLOCK_SAMPLE_VALUES = 200_000


def first_rows(ends: np.ndarray) -> np.ndarray:
    """The first row of each episode, given a flag on each last row."""
    return np.flatnonzero(np.r_[True, ends[:-1]])


def lengths(ends: np.ndarray) -> np.ndarray:
    """The number of rows of each episode, given a flag on each last row."""
    return np.diff(np.flatnonzero(ends), prepend=-1)


def numbering(ends: np.ndarray) -> np.ndarray:
    """The episode of each row, given a flag on each last row."""
    return np.cumsum(ends) - ends


def jumps(observations: Tree, next_observations: Tree) -> np.ndarray:
    """Flags the rows whose next observation is not the following row's observation."""
    found = np.zeros(trees.num_rows(observations), bool)
    pairs = zip(trees.leaves(observations), trees.leaves(next_observations), strict=True)
    for now, following in pairs:
        # The two columns may have been stored with different precision.
        tolerance = 1e-4 * np.ptp(now, axis=0).astype(float) if now.dtype.kind == "f" else 0.0
        for start in range(0, len(now) - 1, _CHUNK_ROWS):
            rows = slice(start, min(start + _CHUNK_ROWS, len(now) - 1))
            same = np.isclose(following[rows], now[1:][rows], rtol=2e-7, atol=tolerance)
            found[rows] |= ~same.reshape(len(same), -1).all(axis=1)
    return found


def looks_shuffled(ends: np.ndarray, breaks: np.ndarray) -> bool:
    """Whether unmarked `breaks` come from rows out of order, and not from missing time limits.

    A time limit leaves runs of several rows, whereas shuffling leaves mostly single rows.
    """
    cuts = ends | breaks
    run_lengths = lengths(cuts)[breaks[cuts]]
    return bool(np.sum(run_lengths == 1) > max(2, 0.25 * len(run_lengths)))


def longest_endings(ends: np.ndarray) -> np.ndarray:
    """Flags the last rows of the episodes of the greatest length."""
    sizes = lengths(ends)
    return ends & np.repeat(sizes == sizes.max(), sizes)


def hidden_time_limit(observations: Tree, terminals: np.ndarray, ends: np.ndarray) -> list[Notice]:
    """Warns if terminations pile up at the greatest length and the state holds no clock."""
    sizes, terminated = lengths(ends), terminals[ends]
    limit = sizes.max()
    at_limit = sizes == limit
    piled_up = at_limit.sum() >= max(5, 0.05 * len(sizes), 4 * np.sum(sizes == limit - 1))
    all_alike = len(sizes) > 1 and at_limit[terminated].all() and at_limit.sum() > 1
    if limit == 1 or not terminated[at_limit].all() or not (piled_up or all_alike):
        return []
    if _tells_the_time(observations, np.flatnonzero(ends)[at_limit], limit):
        return []
    message = (
        f"{at_limit.sum()} of {len(sizes)} episodes terminate after exactly {limit} steps, none "
        "runs longer, and nothing in the observations tells the time. If that is a time limit, "
        "pass --endings-are-time-limits (endings_are_time_limits=True); otherwise the value "
        "leaves out all that would follow it."
    )
    return [Notice("time_limit_as_termination", message)]


def _tells_the_time(observations: Tree, last_rows: np.ndarray, limit: int) -> bool:
    """Whether the last steps of equally long episodes can be told from their earlier steps."""
    width = trees.as_matrix(trees.take(observations, slice(1))).shape[1]
    steps_back = np.unique(np.geomspace(1, limit, 16).round().astype(int)) - 1
    count = int(np.clip(_CLOCK_SAMPLE_VALUES // (width * len(steps_back)), 2, 200))
    rows = last_rows[:count, None] - steps_back
    states = trees.as_matrix(trees.take(observations, rows.ravel()))
    states = (states - states.mean(axis=0)) / np.maximum(states.std(axis=0), 1e-12)
    remaining = np.tile(steps_back, len(rows))
    last = remaining == 0

    def separates(scores: np.ndarray) -> bool:
        low, high = scores[last].min(axis=0), scores[last].max(axis=0)
        gap = np.maximum(low - scores[~last].max(axis=0), scores[~last].min(axis=0) - high)
        return bool(np.any(gap > 1e-9))

    if separates(states):
        return True
    # With few rows for its width, a linear fit separates anything.
    if len(states) > 3 * width:
        targets = np.stack([last, remaining], axis=1)
        if separates(states @ np.linalg.lstsq(states, targets, rcond=1e-8)[0]):
            return True
    # Numbered states: the final ones recur, yet never occur earlier.
    final, earlier = ({row.tobytes() for row in states[mask]} for mask in (last, ~last))
    return len(final) <= 0.75 * last.sum() and final.isdisjoint(earlier)
