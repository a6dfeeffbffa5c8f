"""Rows that a vector environment of gymnasium spends on a reset, and that look like starts.

After an ending, such an environment ignores the next action. It answers with the new start, a
reward of 0 and no ending, so the row that was logged holds the final observation of the episode
before. Ordinary logs with sparse rewards have rows of that form too, so further signs decide. The
shares and counts at which a sign is believed are conventions.
"""

from dataclasses import replace

import numpy as np

from ivope.data import trees
from ivope.data.logs import episodes
from ivope.data.logs.steps import Steps
from ivope.errors import InputError

SKIP = "skip"
DROPPED = "row spent on a reset"
_FEWEST, _MOST, _WIDTH = 10, 200, 256  # Episodes, and numbers of each part, that are compared.


def resolve(steps: Steps, told: bool, time_limit: int | None) -> Steps:
    """Leaves out the rows of resets if it is `told` to or they are plain, and warns if in doubt."""
    after = _after_endings(steps, time_limit)
    # A piece of a streamed file begins after an ending of the piece before.
    after[0] = told and steps.table is None and steps.rows.min() > 0
    idle = _idle_reward(steps.rewards[after]) if told or steps.next_observations is not None else 0
    spent = after & (steps.rewards == idle) & ~steps.terminals
    if 2 * spent.sum() >= after.sum() and steps.next_observations is not None:
        spent[1:] &= _holds_a_final_observation(steps, spent, after)[1:]
    rows, signs = np.flatnonzero((spent & ~steps.timeouts)[:-1]), []
    needs_signs = idle or not told
    if needs_signs and len(rows) >= 3 and _others_begin_environments(after, spent):
        shifted = replace(steps, rewards=steps.rewards - idle)
        some = rows[:: 1 + len(rows) // _MOST]
        signs = _signs(shifted, some, int(np.sum(after & ~spent)), time_limit)
    if idle and not signs:  # True starts often earn one fixed reward too.
        spent = after & (steps.rewards == 0) & ~steps.terminals
    if told and 2 * spent.sum() < after.sum():
        raise InputError(
            "--after-termination skip leaves out the row of a reset, which has the final "
            f"observation, a reward of 0 and no ending. {np.sum(after & ~spent):,} of the "
            f"{after.sum():,} rows after an ending are not so, first {steps.where(after & ~spent)}"
            ". Drop the flag or, if a wrapper gave the resets a reward, set those to 0."
        )
    if told:
        return _without(steps, spent)
    if not signs:
        return steps
    is_plain = len(signs) > 1
    message = (
        f"{spent.sum():,} rows after an ending, first {steps.where(spent)}, seem to be spent on a "
        f"reset, as in gymnasium's vector environments: they earn {idle:g} and end nothing, and "
        f"{'; '.join(signs)}. They were {'left out' if is_plain else 'still taken for starts'}. "
        "Pass --after-termination skip if they are resets, or restart if they are starts."
    )
    return (_without(steps, spent) if is_plain else steps).noting("reset_rows", message)


def _idle_reward(rewards: np.ndarray) -> float:
    """What most of some rows earn. For resets that is 0, unless a wrapper has shifted it."""
    values, counts = np.unique(rewards, return_counts=True)
    return values[counts.argmax()] if 2 * counts.max(initial=0) > max(len(rewards), 2) else 0


def _after_endings(steps: Steps, time_limit: int | None) -> np.ndarray:
    """Flags the rows that follow an ending, of which those at a `time_limit` are unmarked."""
    after = np.r_[False, (steps.terminals | steps.timeouts)[:-1]]
    new_id = np.r_[False, steps.label_ends()[:-1]]
    if 2 * np.sum(after & new_id) > after.sum():  # Then a reset bears the id of the next episode,
        after |= new_id  # which may follow an unfinished one of another environment.
    if time_limit is None:
        return after
    ends = steps.ends()
    led = after[episodes.first_rows(ends)][episodes.numbering(ends)]
    return after | ((episodes.positions(ends) - led) % (time_limit + 1) == time_limit)


def _holds_a_final_observation(steps: Steps, spent: np.ndarray, after: np.ndarray) -> np.ndarray:
    """That of the row before or, where the episodes of environments take turns, that of any."""

    def hashes(tree: trees.Tree, rows: np.ndarray) -> list[int]:
        parts = trees.leaves(tree)
        return [hash(tuple(x[row].astype(np.float32).tobytes() for x in parts)) for row in rows]

    rows, last = np.flatnonzero(spent), np.flatnonzero(np.r_[after[1:], True])
    own, finals = hashes(steps.observations, rows), hashes(steps.next_observations, last)
    adjacent = np.equal(own, np.take(finals, np.searchsorted(last, rows - 1)))
    found = np.zeros(len(steps), bool)
    take_turns = steps.episode is not None and 10 * adjacent.sum() < 9 * len(rows)
    found[rows] = np.isin(own, finals) if take_turns else adjacent
    return found


def _others_begin_environments(after: np.ndarray, spent: np.ndarray) -> bool:
    """Whether the rows after an ending that are no resets could each be an environment's first.

    Those lead the logs if they are in the order of time, and are otherwise evenly spaced.
    """
    others = np.flatnonzero(after & ~spent)
    if len(others) == 0:
        return True
    spaced = np.gcd.reduce(others) * after.sum() >= 1.5 * len(after)
    return bool(len(others) <= spent.sum() and (spaced or others[-1] < spent.argmax()))


def _signs(steps: Steps, rows: np.ndarray, others: int, time_limit: int | None) -> list[str]:
    """What else tells `rows` from starts, in words. The logs' first row stands for a true one.

    `others` counts the rows after an ending that are no resets.
    """
    has_start = steps.is_first is None or steps.is_first[0] == 1
    has_next, ends, signs = steps.next_observations is not None, steps.ends(), []
    sizes = episodes.lengths(ends)
    if time_limit is None and np.all(sizes[:-1] == sizes[0]):
        return []  # The first episode would be shorter by the reset.
    earns = (steps.rewards[0] != 0 or others > 1) and np.mean(steps.rewards[rows + 1] != 0) > 0.5
    if earns and (has_next or (has_start and len(rows) >= _FEWEST)):
        signs.append("true starts and the rows after them have other rewards")
    cut, own = steps.timeouts[ends], episodes.numbering(ends)[rows]
    longer = sizes[own[cut[own] & (own < len(sizes) - 1)]] - sizes[0]
    if has_start and cut[0] and len(longer) >= 3 and np.mean(longer == 1) > 0.7:
        signs.append("their episodes reach the time limit one row later than the first")
    lead_to_the_start = False
    if len(rows) >= _FEWEST:
        seen = _scaled(steps.observations, np.r_[0, rows - 1, rows, rows + 1])
        start, (before, now, later) = seen[:1], np.split(seen[1:], 3)
        leaps = np.sign(np.abs(later - now).sum(1) - np.abs(now - before).sum(1)).mean()
        are_start, lead_there = (has_start * (x == start).all(1).mean() for x in (now, later))
        if leaps > max(0.6, 3.1 / np.sqrt(len(rows))) and are_start < 0.5:
            signs.append("the observations leap after them, not before")
        # Where a time limit falls, the final observation may be any, and even a start.
        ended = now[steps.terminals[rows - 1]]
        finals = ended if len(ended) >= _FEWEST else now
        if has_start and leaps > -0.3 and _belongs_with(start, later, finals):
            signs.append("the first observation of the logs is like the next ones, not like theirs")
        lead_to_the_start = lead_there > 0.9 and are_start < 0.5 and np.ptp(now, axis=0).any()
    # Alone this shows nothing, since other logs give the start as the final observation.
    signs += ["they repeat a final observation"] * bool(signs and has_next and len(rows) >= _FEWEST)
    return signs + ["they lead to the first observation of the logs"] * bool(lead_to_the_start)


def _scaled(observations: trees.Tree, rows: np.ndarray) -> np.ndarray:
    def narrow(leaf: np.ndarray) -> np.ndarray:
        return leaf[rows].reshape(len(rows), -1)[:, :: 1 + leaf[0].size // _WIDTH]

    seen = trees.as_comparable(trees.map_leaves(narrow, observations))
    return np.asarray(seen / np.maximum(np.ptp(seen, axis=0), 1e-12))


def _distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.array([np.abs(second - row).sum(1) for row in first])


def _belongs_with(point: np.ndarray, near: np.ndarray, far: np.ndarray) -> bool:
    """Whether two groups lie apart, and a point is in the first."""
    reach = 3 * np.quantile(np.sort(_distances(far, far))[:, 1], 0.9)
    apart = np.median(_distances(near, far).min(1)) > reach
    return bool(
        apart and _distances(point, far).min() > max(reach, 3 * _distances(point, near).min())
    )


def _without(steps: Steps, spent: np.ndarray) -> Steps:
    ends = steps.ends()
    if steps.is_first is not None:  # What marked a reset as a start passes to the following row.
        moved = spent & ~ends & (steps.is_first == 1)
        steps = replace(steps, is_first=(steps.is_first == 1) | np.roll(moved, 1))
    return steps.take(np.flatnonzero(~spent)).dropping({DROPPED: spent.sum()})
