"""Whether a few rewards decide a value, so that others like them may be missing from the logs."""

import numpy as np

from ivope.checks.findings import Findings
from ivope.problems.bellman import Bellman

_FEW_EVENTS = 20  # With fewer, their count is off by half in one set of logs in twenty.


def check_tails(problem: Bellman, weights: np.ndarray) -> Findings:
    """Measures what events that are rare could add, given each row's implied weight.

    An event is a reward far from the mean or, if all rewards are the same, any other outcome.
    """
    found, logs = Findings(), problem.episodes
    share = np.sum(weights**2) / max(np.abs(weights).sum(), 1e-300) / len(logs)
    gaps = logs.rewards - logs.rewards.mean()
    if np.ptp(logs.rewards) == 0 and (logs.rewards[0] == 0 or not logs.terminals.any()):
        found.warn(
            "rare_rewards",
            f"Every logged reward is {logs.rewards[0]:g}, so the logs can't show what else could "
            "happen. The interval allows for a rare reward that differs by 1, or a rare ending. "
            "Log until some other outcome occurs.",
        )
        found.unseen = share * max(problem.level, 1), share * max(-problem.level, 1)
        return found
    squares = (gaps / (np.abs(gaps).max() or 1)) ** 2
    events = squares.sum() ** 2 / (np.sum(squares**2) or 1)
    if not 0 < events < min(_FEW_EVENTS, len(gaps) / _FEW_EVENTS):
        return found
    found.warn(
        "rare_rewards",
        f"About {events:.0f} row(s) carry the variance of the rewards, such as one of "
        f"{logs.rewards[squares.argmax()]:.4g}. The interval allows for more of that size, but "
        "not for larger ones that were never seen. Log more, or cap the rewards.",
    )
    found.unseen = -share * gaps.min(), share * gaps.max()
    return found
