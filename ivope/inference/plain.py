"""A Bellman solve with nothing to tune, for the side questions that a result answers."""

from dataclasses import replace

import numpy as np

from ivope.core.features import Fourier, Linear
from ivope.inference.influence import implied_weights, induced_terms, unfitted_residuals
from ivope.methods.parts.base import Solved
from ivope.methods.parts.induction import induct
from ivope.methods.parts.kernels import typical_distance
from ivope.methods.parts.two_stage import cell_fit, moments_of, solve
from ivope.problems.bellman import Bellman

_FEATURES = 256
_COEFFICIENTS = 1024


def plain_solve(
    problem: Bellman, episodes: np.ndarray, tabular: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Solves on the flagged episodes. Gives f at the target, and each row's error term."""
    if tabular and problem.countdown:
        used = np.flatnonzero(episodes[problem.countdown.logs.episode])
        found = induct(problem, problem.countdown, used)
        return Linear(found.cells, found.q)(problem.target), induced_terms(problem, found, used)[0]
    index = np.flatnonzero(episodes[problem.groups])
    some = problem if episodes.all() else replace(problem.only(index), countdown=None)
    rows, space, instrument = np.arange(len(some)), problem.x, some.rows.instrument
    if tabular:
        solved: Solved = cell_fit(some)
    else:
        steps = len(some) * (problem.countdown.first_copy if problem.countdown else len(problem))
        most = min(_FEATURES, max(_COEFFICIENTS // space.heads, 2))
        size = int(np.clip(steps // (20 * space.heads * len(problem)), 1, most))
        bandwidths = typical_distance(space, instrument) * np.geomspace(0.2, 4, size)
        x = Fourier.sample(space, size, bandwidths, np.random.default_rng(0))
        ridge = 0.1 / (len(some) * problem.horizon**2)
        solved = solve(moments_of(some, rows, x, x), x, x, 1e-7, ridge)
    terms = np.zeros(len(problem))
    terms[index] = implied_weights(some, solved)(instrument) * unfitted_residuals(
        some, rows, solved
    )
    return solved.function(problem.target), terms * len(problem) / len(some)
