"""What borrowed next observations cost an estimate: precision, and at worst its support."""

from collections.abc import Callable

import numpy as np

from ivope.checks.findings import MATERIAL, Findings
from ivope.problems.bellman import Bellman

_MOST_USES = 20  # Past this, under 5% of like steps were followed up.


def _uses(problem: Bellman) -> np.ndarray | None:
    uses, timed = problem.episodes.next_uses, problem.finite_horizon
    if uses is None or timed is None:
        return uses
    return np.where(problem.logs.terminals, 1, uses[timed.source])


def design_effect(problem: Bellman, occupancy: Callable[[], np.ndarray] | None = None) -> float:
    """By how much a variance grows at most, since some next observations are used many times.

    It is Kish's design effect, over the steps that go on, weighted by a policy's `occupancy`.
    """
    if (uses := _uses(problem)) is None:
        return 1.0
    weights = ~problem.logs.terminals * (occupancy() ** 2 if occupancy else 1)
    return float(np.average(uses, weights=weights)) if weights.any() else 1.0


def check_dropout(problem: Bellman, occupancy: Callable[[], np.ndarray]) -> Findings:
    """Measures how many of the policy's steps go on as another row's did."""
    if (uses := _uses(problem)) is None:
        return Findings()
    shares = occupancy() / (occupancy().sum() or 1)
    borrowed, lone = float(shares @ (1 - 1 / uses)), float(shares @ (uses > _MOST_USES))
    found = Findings(measured={"imputed_share": borrowed})
    if borrowed * problem.horizon > MATERIAL:  # The share of episodes that rest on the assumption.
        found.ceiling = "rough"
    if lone > MATERIAL:
        found.warn(
            "low_coverage",
            f"About {lone:.0%} of the policy's steps are of a kind after which nearly everyone "
            "was lost, so what follows them is a guess. Follow some of those people up.",
        )
    return found
