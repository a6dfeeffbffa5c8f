"""Steps whose next observation was never seen, because the person left or a gap follows.

A termination needs no next observation, so leaving the others out would select on the outcome.
Each keeps its own reward, and borrows the next observation of a like step that was followed up
(hot-deck imputation). Every estimator then learns rewards and endings from all rows.
"""

from dataclasses import replace

import numpy as np
from scipy import spatial

from ivope.core.tabular import distinct_rows
from ivope.data import trees
from ivope.data.logs.episodes import run_ends
from ivope.data.logs.logs import Logs
from ivope.data.logs.segments import segments_of
from ivope.data.trees import Tree
from ivope.errors import Notice

_NEGLIGIBLE = 0.001  # Leaving out this share of the steps moves a rate of endings by as much.
_SURELY_NONE = 10  # If half were followed up, so many would all be lost once in a thousand times.
_BINS = 8  # Of a reward. Finer ones would leave few donors to each.
_MOST_COLUMNS, _DIRECTIONS, _MOST_DONORS, _WEIGHED = 256, 16, 100_000, 16  # Budgets of time.
# Of a score against a column. Empirical: with 30 columns, the risk at the next step of those who
# were lost came out 27% too low without the scores, 11% at a weight of 1, and within 2% at this.
_SCORE_WEIGHT = 6.0


def completed(
    logs: Logs,
    *,
    seed: int,
    by: str | None = None,
    lags: int = 0,
    new_states: bool = False,
    said: bool = True,
) -> Logs:
    """Imputes what `Logs.with_every_step` lacks. What no donor resembles is no transition.

    Args:
        logs: Every step.
        seed: Seeds the choice among equal donors.
        by: The column of any segments, within which donors are found.
        lags: How many earlier steps a donor should also resemble.
        new_states: Whether a borrowed observation may be moved to one that was never logged.
        said: Whether to give a notice. No next observation bears on a sum of one step.
    """
    if (unlinked := logs.unlinked()).sum() == 0:
        return logs
    logs, going = replace(logs, next_uses=None), ~logs.terminals
    followed, left_out = going & ~unlinked, unlinked & ~going
    # At a time limit all steps are left out, whatever their outcome, so nothing is selected.
    position = logs.steps()
    last = position == position.max()
    if unlinked[last].any() and not followed[last].any() and position.any():
        left_out |= last
    if (unlinked & ~left_out).sum() <= _NEGLIGIBLE * len(logs) or not followed.any():
        return logs.without(unlinked | left_out)

    states = _numbers(logs.observations)
    groups = _groups(logs, by)
    left_out |= _never_followed(np.hstack([states, groups]), followed, unlinked & ~left_out)
    lost = np.flatnonzero(unlinked & ~left_out)
    if len(lost) == 0:
        return logs.without(left_out)
    donors = _donors(logs, states, groups, followed, lost, lags, np.random.default_rng(seed))
    uses = 1 + np.bincount(donors, minlength=len(logs))
    uses[lost] = uses[donors]

    def borrowed(now: np.ndarray, after: np.ndarray) -> np.ndarray:
        after = after.copy()
        after[lost] = _moved(now, after, followed, lost, donors) if new_states else after[donors]
        return after

    following = trees.map_leaves(borrowed, logs.observations, logs.next_observations)
    notices = (*logs.notices, _notice(logs, lost)) if said else logs.notices
    return replace(logs, next_observations=following, next_uses=uses, notices=notices).without(
        left_out
    )


def _notice(logs: Logs, lost: np.ndarray) -> Notice:
    ended = int(run_ends(logs.episode)[lost].sum())
    how = [f"{ended:,} of {logs.num_episodes:,} episodes stop without a termination"] * bool(ended)
    how += [f"{len(lost) - ended:,} steps are followed by a gap"] * (len(lost) > ended)
    return Notice(
        "drop_out",
        f"What came next is unknown for {len(lost):,} of {len(logs):,} steps "
        f"({len(lost) / len(logs):.1%}): {', and '.join(how)}. Their rewards were kept, and each "
        "was taken to go on as a like step did. That holds if being lost says nothing of the "
        "future beyond the observation, action and reward. Observe whatever makes people leave, "
        "or mark the row as a termination if leaving ends their rewards.",
    )


def _numbers(tree: Tree) -> np.ndarray:
    """Each row's numbers or, of as many as an image has, an even sample."""
    flat = (leaf.reshape(len(leaf), -1) for leaf in trees.leaves(tree))
    return trees.as_comparable(tuple(x[:, :: 1 + x.shape[1] // _MOST_COLUMNS] for x in flat))


def _groups(logs: Logs, by: str | None) -> np.ndarray:
    """What a donor must share with its recipient: the segment, and a discrete action."""
    segment = np.full(logs.num_episodes + 1, -1)
    for k, starts in enumerate(segments_of(logs, by).masks.values() if by else ()):
        segment[logs.start_episode[starts]] = k
    action = logs.actions if logs.discrete else np.zeros(len(logs))
    return np.column_stack([segment[logs.episode], action])


def _never_followed(columns: np.ndarray, followed: np.ndarray, lost: np.ndarray) -> np.ndarray:
    """Flags all rows that have a value, such as a clock's last, after which everyone was lost."""
    flagged = np.zeros(len(columns), bool)
    for column in columns.T:
        values, counts = np.unique(column[lost], return_counts=True)
        common = values[counts >= _SURELY_NONE]
        flagged |= np.isin(column, common[~np.isin(common, column[followed])])
    return flagged


def _binned(values: np.ndarray) -> np.ndarray:
    edges = np.unique(np.quantile(values, np.arange(1, _BINS) / _BINS))
    # A value that is as common as a bin, such as 0, gets one of its own.
    return np.searchsorted(edges, values, "left") + np.searchsorted(edges, values, "right")


def _donors(
    logs: Logs,
    states: np.ndarray,
    groups: np.ndarray,
    followed: np.ndarray,
    lost: np.ndarray,
    lags: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """A followed row for each lost one: a twin if there is one, and else the nearest."""
    actions = logs.actions.reshape(len(logs), -1)
    bins = np.column_stack([*map(_binned, (logs.metrics or {"": logs.rewards}).values())])
    weights = np.ones(len(logs)) if logs.weights is None else logs.weights
    now = states if logs.discrete else np.hstack([states, actions])
    past, known = [np.hstack([states, actions, bins])], logs.follows()[:, None]
    for _ in range(lags):
        past.append(np.roll(past[-1], 1, axis=0) * known)
    keys = [np.hstack([now, bins, *past[1:]]), now]

    donors, among = np.full(len(lost), -1), rng.permutation(np.flatnonzero(followed))
    outcome = distinct_rows(_numbers(trees.take(logs.next_observations, among)))[1]
    for key in keys[: 1 if lags else 2]:
        cell, left = distinct_rows(np.hstack([groups, key]))[1], donors < 0
        donors[left] = _dealt(
            cell, among[np.lexsort([outcome, cell[among]])], lost[left], weights, rng
        )
    if (left := donors < 0).any():
        points = np.hstack([1e3 * groups, _placed(logs, keys[0], followed, lost)])
        # Weights may tell what followed, so they choose among several neighbours.
        among = among[:_MOST_DONORS]
        ranks = [*range(1, 1 + min(len(among), _WEIGHED if np.ptp(weights) else 1))]
        # A neighbour that is at most twice as far as the nearest is found far sooner.
        near = among[spatial.KDTree(points[among]).query(points[lost[left]], ranks, eps=1)[1]]
        first = (rng.exponential(size=near.shape) / weights[near]).argmin(1)
        donors[left] = near[np.arange(len(near)), first]
    return donors


def _dealt(
    cell: np.ndarray,
    donors: np.ndarray,
    lost: np.ndarray,
    weights: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """One of the `donors` in each lost row's cell, or −1 if it has none.

    They come sorted by cell and then by where they led. Recipients are spread evenly over them by
    weight (systematic sampling), so the draw adds next to no noise of its own.
    """

    def spans(rows: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        ends = (np.searchsorted(cell[rows], wanted, side) for side in ("left", "right"))
        return np.append(0, weights[rows].cumsum()), *ends  # type: ignore[return-value]

    order = np.lexsort([rng.random(len(lost)), cell[lost]])
    rows, phase = lost[order], rng.random(cell.max() + 1)
    before, first, end = spans(rows, cell[rows])
    place = before[:-1] + phase[cell[rows]] * weights[rows]
    share = (place - before[first]) / (before[end] - before[first])
    total, first, end = spans(donors, cell[rows])
    drawn = np.searchsorted(total, total[first] + share * (total[end] - total[first]), "right") - 1
    return np.where(end > first, donors[np.minimum(drawn.clip(first), end - 1)], -1)[
        np.argsort(order)
    ]


def _placed(logs: Logs, keys: np.ndarray, followed: np.ndarray, lost: np.ndarray) -> np.ndarray:
    """Where each row lies. Scores for being lost, and for what follows, count the most.

    Among many columns no neighbour is near in all, and it is in those scores that it must be.
    """

    def standardised(values: np.ndarray) -> np.ndarray:
        return (values - values.mean(0)) / values.std(0).clip(1e-9)

    x, is_lost = standardised(keys), np.isin(np.arange(len(logs)), lost)
    ahead = followed & np.roll(logs.follows(), -1)
    targets = (
        (is_lost, followed | is_lost),
        (np.roll(logs.rewards, -1), ahead),
        (np.roll(logs.terminals, -1), ahead),
    )
    scores = []
    for target, rows in (pair for pair in targets if pair[1].any()):
        some = x[rows] - x[rows].mean(0)
        scores.append(x @ np.linalg.solve(some.T @ some + np.eye(x.shape[1]), target[rows] @ some))
    if x.shape[1] > _DIRECTIONS:
        x = x @ np.linalg.eigh(x.T @ x)[1][:, -_DIRECTIONS:]
    return np.hstack([x, _SCORE_WEIGHT * standardised(np.column_stack(scores))])


def _moved(
    now: np.ndarray, after: np.ndarray, followed: np.ndarray, lost: np.ndarray, donors: np.ndarray
) -> np.ndarray:
    """The donors' next values of one array, carrying over how the recipients differ from them.

    A column that never changes, or only counts up, keeps all of that difference. One of fractions
    keeps as much as usually lasts a step. Codes and pixels stay as the donor had them.
    """
    if now.ndim > 2 or now.dtype.kind == "b":
        return after[donors]
    old, new = (x.reshape(len(x), -1) for x in (now, after))
    before, following = old[followed], new[followed]
    change = following - before
    steady, found = (change == change[0]).all(0), new[donors]
    found[:, steady] = (old[lost] + change[0])[:, steady]
    for k in np.flatnonzero(~steady & (following % 1 != 0).any(0) & (np.ptp(before, axis=0) > 0)):
        slope = np.polyfit(before[:, k].astype(float), following[:, k].astype(float), 1)[0]
        moved = found[:, k] + slope * (old[lost, k] - old[donors, k])
        found[:, k] = moved.clip(following[:, k].min(), following[:, k].max())
    return found.reshape(len(lost), *now.shape[1:])
