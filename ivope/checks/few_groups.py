"""Whether there are enough independent episodes or clusters to measure noise by."""

from ivope.checks.findings import Findings
from ivope.inference import sampling
from ivope.problems.bellman import Bellman
from ivope.problems.tables import TableProblem

_FEW_CLUSTERS = 20
_FEW_EPISODES = 10


def check_clusters(problem: TableProblem) -> Findings:
    """Warns of a table with few clusters."""
    return check_cluster_count(sampling.clusters(problem), len(problem))


def check_cluster_count(count: int, rows: int) -> Findings:
    """Warns if rows fall into few clusters."""
    found = Findings()
    if count < min(_FEW_CLUSTERS, rows):
        found.warn(
            "few_clusters",
            f"There are only {count} clusters, so standard errors are themselves uncertain and "
            "tend to be too small. Gather more clusters.",
        )
    return found


def check_episodes(problem: Bellman) -> Findings:
    """Warns of logs with few episodes."""
    found, episodes = Findings(), problem.groups.max() + 1
    if episodes < _FEW_EPISODES:
        found.warn(
            "few_episodes",
            f"The logs hold only {episodes} episode(s), so the interval treats "
            "runs of steps as independent and can't see how episodes differ. Log more episodes.",
        )
    return found
