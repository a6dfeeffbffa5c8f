"""Whether the behaviour policy could have taken a policy's actions, and how much rests on that.

A cross-fitted model ranks the pairs of a state and an action by how rarely they are logged. The
rarest of them lack support if the held-out rows agree: they hold next to none of those pairs, where
a behaviour policy that gave each action a fair chance would have left many. So thin logs are not
mistaken for a rule. Their noise is in the interval already.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ivope.checks.findings import MATERIAL, Findings
from ivope.checks.log_next import in_words, where_to_log
from ivope.checks.weights import FEW_EFFECTIVE, UNLOGGED_SHARE
from ivope.core.rows import take
from ivope.nuisance import Columns, CrossFitted, assign_folds
from ivope.nuisance.rarity import fit_rarity

if TYPE_CHECKING:
    import pandas as pd

FAIR = 0.5  # A fair chance is at least this share of an even one. A convention.
_NEAR = 0.5  # Amounts within so many standard deviations count as one action. A convention.
_STRAYS = 3  # Rows that a tree's edge may put on the wrong side: about one for each fold.
_LEAST_CHANCE = 1e-4  # A smaller chance of an action is rounding.
# Budgets of time: the actions or amounts that are examined, rows, and rows times either.
_MOST_ACTIONS, _ROWS, _AMOUNTS, _CHANCES = 64, 20_000, 60_000, 10_000_000


class Choices(NamedTuple):
    """What a policy does in some states.

    Attributes:
        states: What the behaviour policy could read.
        actions: For each state, a chance of each action, or amounts in standard deviations.
        fold: That of the logged rows which each state is or comes from.
    """

    states: Columns
    actions: np.ndarray
    fold: np.ndarray


def affordable_rows(width: int, discrete: bool) -> int:
    """How many logged rows are examined, given the number of actions or of amounts."""
    return min(_ROWS, _CHANCES // width if discrete else _AMOUNTS // min(width, 20))


def folds_of(groups: np.ndarray, seed: int) -> np.ndarray:
    """Each row's fold. Half of many rows show as much as most of a few."""
    return assign_folds(groups, 4 if len(groups) < _ROWS / 4 else 2, seed)


def lacking_support(
    logged: Choices,
    taken: np.ndarray,
    visits: Choices,
    mass: np.ndarray,
    sampled: float,
    apart: bool = False,
) -> np.ndarray:
    """Marks, for each visit, the actions or the amounts that lack support there.

    Args:
        logged: The policy at a random sample of the logged rows, in random order.
        taken: The logged actions there: numbers, or amounts like the policy's.
        visits: The policy where it goes.
        mass: The share of its steps that each visit stands for.
        sampled: The share of all logged rows that `logged` holds.
        apart: Whether each action is a policy of its own, as the arms of an effect are.
    """
    lacking = np.zeros(visits.actions.shape, bool)
    if taken.ndim == 1:
        usage = mass @ visits.actions
        used = np.argsort(-usage, kind="stable")[
            : min(_MOST_ACTIONS, np.sum(usage > _LEAST_CHANCE))
        ]
        events, fair = taken[:, None] == used, FAIR / len(np.unique(taken))
    else:
        # Each amount is judged alone. Among many, a match in all would be rare under any logger.
        used, apart = np.arange(taken.shape[1])[:_MOST_ACTIONS], True
        events = (abs(taken - logged.actions) < _NEAR)[:, used]
        fair = FAIR * 2 * _NEAR / 12**0.5  # An even spread is √12 standard deviations wide.
        logged, visits = (
            Choices([*each.states, each.actions], np.ones_like(each.actions), each.fold)
            for each in (logged, visits)
        )
    if not np.ptp(logged.fold):
        return lacking
    outside = (logged.fold != k for k in range(max(logged.fold.max(), visits.fold.max()) + 1))
    models = tuple(fit_rarity(logged.states, events, np.flatnonzero(rows)) for rows in outside)
    ranks, visited = (CrossFitted(x.states, x.fold, models).table() for x in (logged, visits))
    chances, steps = logged.actions[:, used], mass[:, None] * visits.actions[:, used]
    groups = np.arange(len(used))[:, None] if apart else np.arange(len(used))[None]
    for own in groups:
        levels, place = np.unique(np.append(ranks[:, own], visited[:, own]), return_inverse=True)
        places = np.split(place, [ranks[:, own].size])

        def so_far(k: int, weights: np.ndarray) -> np.ndarray:
            return np.bincount(places[k], weights[:, own].ravel(), len(levels)).cumsum()  # noqa: B023

        counts = so_far(0, chances * events), fair * so_far(0, chances), so_far(1, steps)
        if (last := _edge(*counts, sampled, len(groups))) is not None:
            lacking[:, used[own]] = visited[:, own] <= levels[last]
    return lacking


def _edge(
    seen: np.ndarray, fair: np.ndarray, share: np.ndarray, sampled: float, tries: int
) -> int | None:
    """How many of the rarest pairs lack support, given running totals over them.

    Args:
        seen: The logged rows that hold those pairs.
        fair: How many a fair chance would have given.
        share: The share of the policy's steps among them.
        sampled: The share of the logged rows that were counted.
        tries: How many such rankings are examined.
    """
    least, end = np.log(20 * tries), len(seen)

    def evidence(expected: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """The log likelihood ratio of a tenth of the expected rate to all of it."""
        return 0.9 * expected - np.log(10) * seen

    expected = fair
    # That ratio peaks where the rate changes. By Ville's inequality, it reaches 20 in at most 1 of
    # 20 logs that have the expected rate.
    while end and (running := evidence(expected, seen)[:end]).max() > least:
        end = int(running.argmax())
        if seen[end] <= FEW_EFFECTIVE * share[end] * sampled + min(_STRAYS, expected[end] / 10):
            # A small region may be the tip of a smooth tail. The pairs beyond are then rare too.
            beyond = min(int(np.searchsorted(fair, 2 * fair[end])), len(fair) - 1)
            rate = (seen[beyond] - seen[end] + 1) / (fair[beyond] - fair[end] + FAIR)
            sharp = evidence(min(FAIR * rate, 1) * fair[end], seen[end]) > least
            if sharp or share[end] > 2 * MATERIAL:
                return end
        # These pairs are merely rare. Some among them may be rarer still.
        expected = fair * seen[end] / fair[end]
    return None


def check_support(
    code: str, share: float, size: float, what: str, places: Callable[[], list[dict[str, Any]]]
) -> Findings:
    """Grades a `share` of the policy's choices that lack support, each of which is a guess.

    Args:
        code: That of the warning.
        share: See above.
        size: By how much the answer would be off if all were, as a standard deviation.
        what: What the share is of, in words.
        places: Says where they are.
    """
    found = Findings(measured={"thin_share": share}, biases={"support": share * size})
    if share <= UNLOGGED_SHARE:
        return found
    found.log_next, lost = places(), share > MATERIAL
    found.warn(
        code,
        f"About {share:.0%} of {what} that the behaviour policy had next to no chance of taking "
        f"there, so {'the estimate rests on a guess' if lost else 'the interval was widened'}. Log "
        f"{in_words(found.log_next)}, or keep to what was logged.",
        None if lost else "rough",
    )
    return found


def check_masks(
    masks: np.ndarray,
    chances: np.ndarray,
    states: Callable[[np.ndarray], "pd.DataFrame"],
    names: Sequence[str],
) -> Findings:
    """Warns if a policy gives any chance to an action that was illegal. `states` takes rows."""
    found, legal = Findings(), np.zeros(chances.shape, bool)
    legal[:, : masks.shape[1]] = masks[:, : chances.shape[1]]
    illegal = ~legal & (chances > _LEAST_CHANCE)
    if not (broken := np.asarray(illegal.any(1))).any():
        return found
    # Rows of either kind are sampled apart, so that a rare breach is still described.
    rng, parts = np.random.default_rng(0), (np.flatnonzero(broken), np.flatnonzero(~broken))
    drawn = [rng.permutation(rows)[: _ROWS // 4] for rows in parts]
    rows = np.concatenate(drawn)
    mass = np.where(
        broken[rows], *(len(a) / max(len(b), 1) for a, b in zip(parts, drawn, strict=True))
    )
    steps, marked = take((chances, illegal), rows)
    found.log_next = where_to_log(states(rows), steps * mass[:, None] / len(masks), marked, names)
    found.warn(
        "illegal_action",
        f"In {broken.sum():,} of {len(masks):,} logged rows the policy may take an action that the "
        f"masks forbid: {in_words(found.log_next)}. The logs can't tell what that would earn. Make "
        "the policy keep to the masks.",
    )
    return found
