"""A Bellman solve with nothing to tune: for segments, sampling weights and the behaviour policy."""

import numpy as np

from ivope.core.features import Fourier
from ivope.methods.parts.base import Solved
from ivope.methods.parts.kernels import STAGE1_RIDGE, typical_distance
from ivope.methods.parts.two_stage import cell_fit, moments_of, solve
from ivope.problems.bellman import Bellman

# Budgets that keep the solve under a second, with 20 logged steps for each coefficient.
_FEATURES = 256
_COEFFICIENTS = 1024
_STEPS_EACH = 20


def plain_solve(problem: Bellman, tabular: bool) -> Solved:
    """Solves exactly, or by LSTD on random Fourier features of many bandwidths."""
    if tabular:
        return cell_fit(problem)
    space, steps = (
        problem.x,
        problem.finite_horizon.first_copy if problem.finite_horizon else len(problem),
    )
    most = min(_FEATURES, max(_COEFFICIENTS // space.heads, 2))
    size = int(np.clip(steps // (_STEPS_EACH * space.heads), 1, most))
    bandwidths = typical_distance(space, problem.rows.instrument) * np.geomspace(0.2, 4, size)
    x = Fourier.sample(space, size, bandwidths, np.random.default_rng(0))
    moments = moments_of(problem, np.arange(len(problem)), x, x)
    return solve(moments, x, x, STAGE1_RIDGE, 0.1 / (len(problem) * problem.horizon**2))
