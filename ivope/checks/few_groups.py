"""Whether there are enough independent episodes or clusters to measure noise by."""

import numpy as np

from ivope.checks.findings import Findings
from ivope.problems.problem import FEW_GROUPS

_FEW_CLUSTERS = 20  # The low end of what Cameron and Miller (2015) call few.


def check_clusters(groups: np.ndarray) -> Findings:
    """Warns if rows fall into few clusters."""
    found, count, rows = Findings(), int(groups.max()) + 1, len(groups)
    if count < min(_FEW_CLUSTERS, rows):
        found.warn(
            "few_clusters",
            f"There are only {count} clusters, so standard errors are themselves uncertain and "
            "tend to be too small. Gather more clusters.",
        )
    return found


def check_episodes(episodes: int) -> Findings:
    """Warns of logs with few episodes."""
    found = Findings()
    if episodes < FEW_GROUPS:
        found.warn(
            "few_episodes",
            f"The logs hold only {episodes} episode(s), so the interval treats "
            "runs of steps as independent and can't see how episodes differ. Log more episodes.",
        )
    return found
