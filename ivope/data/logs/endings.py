"""Whether the endings that logs mark can be believed, and whether any are unmarked.

The shares and counts at which a pattern is believed are conventions. Each finding gives a notice.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ivope.data import trees
from ivope.data.logs import episodes
from ivope.data.logs.steps import Steps
from ivope.data.trees import Tree

_CHUNK_VALUES = 1_000_000
_CLOCK_SAMPLE_VALUES = 200_000


def check_continuity(steps: Steps, ends: np.ndarray) -> tuple[Steps, np.ndarray]:
    """Compares each row with the following one. Returns the steps with notices, and the ends."""
    labelled = steps.episode is not None
    shuffled = False
    breaks = np.zeros(len(steps), bool) if steps.before_gap is None else steps.before_gap & ~ends
    if steps.next_observations is not None:
        leaps = jumps(steps.observations, steps.next_observations)
        steps = _noting_resets(steps, ends, leaps)
        breaks = breaks | (leaps & ~ends)
        shuffled = steps.step is None and steps.time is None and _looks_shuffled(ends, breaks)
    elif np.all(steps.terminals[:-1] == ends[:-1]) and not labelled:
        steps = _noting_unmarked_limit(steps, ends)

    if breaks.any():
        seen = (
            f"{breaks.sum()} row(s), first {steps.where(breaks)}, do not lead to the following "
            "row, yet no ending is marked."
        )
        if shuffled:
            steps = steps.noting(
                "rows_out_of_order",
                f"{seen} The rows seem shuffled, so their order says nothing of where episodes "
                "start. Sort them, or add episode and step columns.",
            )
            if steps.is_first is None:
                steps = replace(steps, is_first=np.zeros(len(steps), bool))
        elif labelled:
            steps = steps.noting(
                "missing_steps", f"{seen} Steps seem missing, so logged returns may be off."
            )
        else:
            steps = steps.noting(
                "unmarked_endings",
                f"{seen} Each was taken for a time limit, and the following row for a start. "
                "Add `timeouts` to confirm it, or give start states with --starts.",
            )
    early = steps.terminals & ~steps.label_ends()
    if labelled and early.any() and not shuffled:
        steps = steps.noting(
            "steps_after_termination",
            f"{early.sum()} termination(s), first in {steps.where(early)}, are followed by rows "
            "with the same episode id. Those were taken for new episodes. If they are padding, "
            "remove them.",
        )
    return steps, ends if labelled else ends | breaks


def check_terminations(steps: Steps, ends: np.ndarray) -> Steps:
    """Warns if terminations pile up at the greatest length and the state holds no clock."""
    sizes, terminated = episodes.lengths(ends), steps.terminals[ends]
    limit = sizes.max()
    at_limit = sizes == limit
    piled_up = at_limit.sum() >= max(5, 0.05 * len(sizes), 4 * np.sum(sizes == limit - 1))
    all_alike = at_limit[terminated].all() and at_limit.sum() > 1
    if limit == 1 or not terminated[at_limit].all() or not (piled_up or all_alike):
        return steps
    if _tells_the_time(steps.observations, np.flatnonzero(ends)[at_limit], limit):
        return steps
    return steps.noting(
        "time_limit_as_termination",
        f"{at_limit.sum()} of {len(sizes)} episodes terminate after exactly {limit} steps, none "
        "runs longer, and nothing in the observations tells the time. If that is a time limit, "
        "pass --endings-are-time-limits; otherwise the value "
        "leaves out all that would follow it.",
    )


def _all_but_last(leaf: np.ndarray) -> Iterator[slice]:
    stride = max(1, _CHUNK_VALUES // leaf[0].size)
    return (slice(at, min(at + stride, len(leaf) - 1)) for at in range(0, len(leaf) - 1, stride))


def jumps(observations: Tree, next_observations: Tree) -> np.ndarray:
    """Flags the rows whose next observation is not the following row's observation."""
    found = np.zeros(trees.num_rows(observations), bool)
    pairs = zip(trees.leaves(observations), trees.leaves(next_observations), strict=True)
    for now, following in pairs:
        exact = "f" not in (now.dtype.kind, following.dtype.kind)
        tolerance = 0.0 if exact else _rounding(now, following)
        for rows in _all_but_last(now):
            ahead, seen = following[rows], now[1:][rows]
            differs = ahead != seen if exact else np.abs(ahead.astype(float) - seen) > tolerance
            found[rows] |= differs.reshape(len(differs), -1).any(axis=1)
    return found


def _rounding(now: np.ndarray, following: np.ndarray) -> np.ndarray:
    """How far two columns may differ because they were stored with different precision."""
    low, high = now.min(axis=0).astype(float), now.max(axis=0).astype(float)
    single = 2e-7 * np.maximum(-low, high)
    if now.dtype == following.dtype:  # Far from zero, that could hide every change of state.
        single = np.where(high > low, np.minimum(single, 0.01 * (high - low)), single)
    return single + 1e-4 * (high - low) * (now.dtype.kind == "f")


def _looks_shuffled(ends: np.ndarray, breaks: np.ndarray) -> bool:
    """Whether unmarked `breaks` come from rows out of order, and not from missing time limits.

    A time limit leaves runs of several rows, whereas shuffling leaves mostly single rows.
    """
    cuts = ends | breaks
    run_lengths = episodes.lengths(cuts)[breaks[cuts]]
    return bool(np.sum(run_lengths == 1) > max(2, 0.25 * len(run_lengths)))


def _noting_resets(steps: Steps, ends: np.ndarray, leaps: np.ndarray) -> Steps:
    cut = np.flatnonzero((ends & ~steps.terminals)[:-1])
    if len(cut) < 3 or leaps[cut].any():
        return steps
    following = trees.as_comparable(trees.take(steps.observations, cut[:50] + 1))
    if len(np.unique(following, axis=0)) < 3:  # With so few starts, it may be chance.
        return steps
    return steps.noting(
        "reset_as_next_observation",
        "At every time limit, the next observation is the following episode's first. If the "
        "environment had already been reset, log its final observation instead, or leave out the "
        "next observations. If it ran on, these are not true starts: give them with --starts.",
    )


def _noting_unmarked_limit(steps: Steps, ends: np.ndarray) -> Steps:
    """Warns if logs that mark no time limit seem to have one."""
    moves = np.zeros(len(steps))
    for leaf in trees.leaves(steps.observations):
        scale = np.maximum(leaf.max(axis=0).astype(float) - leaf.min(axis=0), 1e-12)
        for rows in _all_but_last(leaf):
            change = np.abs(leaf[1:][rows].astype(float) - leaf[rows]) / scale
            moves[rows] += change.reshape(len(change), -1).sum(axis=1)
    # Under a limit of L steps, the observations leap after every Lth step of a run.
    taken = episodes.positions(ends)[~ends] + 1
    leaps = moves[~ends] > 4 * np.median(moves[~ends]) if len(taken) else taken > 0
    limit = None
    if 3 <= leaps.sum() <= 0.3 * len(leaps):
        spans = np.diff(taken[leaps], prepend=0)
        common = np.bincount(np.where(spans > 0, spans, taken[leaps])).argmax()
        due = taken % common == 0
        if due.sum() >= 3 and leaps[due].mean() > max(0.5, 3 * leaps.mean()):
            limit = common
    if limit is None and (steps.terminals[-1] or steps.timeouts[-1]):
        return steps
    seen = "" if limit is None else f" The observations leap every {limit} steps."
    return steps.noting(
        "no_time_limits",
        f"No time limit is marked, so each row was taken to lead to the following one.{seen} If "
        f"episodes were cut, add `timeouts` or pass --time-limit {limit or 'N'}.",
    )


def _tells_the_time(observations: Tree, last_rows: np.ndarray, limit: int) -> bool:
    """Whether the last steps of equally long episodes can be told from their earlier steps."""
    width = trees.as_matrix(trees.take(observations, slice(1))).shape[1]
    steps_back = np.unique(np.geomspace(1, limit, 16).round().astype(int)) - 1
    count = int(np.clip(_CLOCK_SAMPLE_VALUES // (width * len(steps_back)), 2, 200))
    rows = last_rows[:count, None] - steps_back
    states = trees.as_comparable(trees.take(observations, rows.ravel()))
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
    return len(final) <= 0.75 * int(last.sum()) and final.isdisjoint(earlier)
