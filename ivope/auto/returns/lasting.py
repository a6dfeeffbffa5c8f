"""What lasts through an episode without being observed, such as how much one customer spends.

It need not confound the mean. But a sampler draws each step afresh, and so would miss the spread
that it adds to the returns. If the state held all that matters, an episode's Bellman residuals
would be uncorrelated, so their products measure that spread.
"""

import numpy as np

from ivope.auto.returns.sampling import Sums
from ivope.auto.returns.weighing import mean_of
from ivope.checks.findings import MATERIAL, Findings
from ivope.core.features import Function
from ivope.core.rows import take
from ivope.inference.influence import residuals
from ivope.inference.returns import Paths
from ivope.problems.occupancy import episode_steps

_STANDARD_ERRORS = 3


def missed_variance(sums: Sums, q: Function) -> float:
    """The variance that independent steps leave out of a return, or 0 if noise explains it."""
    problem, logged = sums.problem, sums.logged
    run, step = (x[logged.rows] for x in episode_steps(problem))
    terms = problem.spread * problem.discount**step * residuals(take(problem.rows, logged.rows), q)
    run, weights = np.unique(run, return_inverse=True)[1], logged.paths.weights[0]
    products = np.bincount(run, terms) ** 2 - np.bincount(run, terms**2)
    found = float(np.average(products, weights=weights))
    if (
        abs(found)
        <= _STANDARD_ERRORS * np.linalg.norm(weights * (products - found)) / weights.sum()
    ):
        return 0.0

    def pairs(steps: int) -> float:
        """Of the steps of an episode that ends as often as the logged ones do."""
        each = (problem.discount * (1 - problem.episodes.terminals.mean())) ** np.arange(steps)
        return float(each.sum() ** 2 - each @ each)

    return found * pairs(sums.steps) / (pairs(logged.steps) or np.inf)


def with_variance(paths: Paths, missed: float, seed: int) -> tuple[Paths, Findings]:
    """Adds a normal effect to each path or, for a variance below 0, draws the paths together."""
    found, variance = Findings(), float(paths.returns.var())
    ratio = float(np.sqrt(max(variance + missed, 0) / variance)) if variance else np.inf
    if missed == 0 or abs(ratio - 1) < MATERIAL / 2:
        return paths, found
    found.warn(
        "lasting_effects",
        "Something that isn't observed lasts through an episode, and makes the spread of returns "
        f"{ratio:.3g} times what independent steps would give. The tails were corrected as if it "
        "were normal, and their intervals widened. Add it to the observation, or use --history.",
    )
    if missed < 0:
        return paths._replace(returns=ratio * paths.returns + (1 - ratio) * mean_of(paths)), found
    effects = np.random.default_rng(seed).normal(0, np.sqrt(missed), paths.returns.shape)
    return paths._replace(returns=paths.returns + effects), found
