"""Kernel instrumental variable regression."""

import numpy as np

from ivope.core.features import DenseFeatures, Fourier, Joined
from ivope.methods.parts.base import Fit, TracedMethod
from ivope.methods.parts.kernels import KernelMethod, cross_validated, typical_distance
from ivope.methods.parts.landmarks import likeliest
from ivope.methods.parts.two_stage import cell_fit
from ivope.problems.problem import Problem
from ivope.problems.tables import TableProblem


class KIV(KernelMethod[Problem], TracedMethod[Problem]):
    """Two kernel ridge regressions (Singh, Sahani and Gretton, 2019).

    A table's rows are independent, so the likelihood of its moments tunes the fit. On episodes it
    is cross-validated. There Q(s, a) needs no stage 1, so its features join the instrument's.
    """

    name: str = "kiv"

    def solve(self, problem: Problem, seed: int) -> Fit:
        if isinstance(problem, TableProblem):
            return likeliest(self, problem, seed)
        # Between states that are mere names, the only kernel is the one that asks if they are
        # equal. Its exact features are indicators.
        if problem.finite and problem.x.parts[0].kind == "category":
            return cell_fit(problem)
        size, distance = self.width(problem), typical_distance(problem.z, problem.rows.instrument)

        def sides(bandwidth: float, rng: np.random.Generator) -> tuple[Fourier, DenseFeatures]:
            if not problem.exogenous:
                own = bandwidth * typical_distance(problem.x, problem.rows.noisy)
                x = Fourier.sample(problem.x, max(1, size // 8), own, rng)
                return x, Fourier.sample(problem.z, max(1, size // 4), 3 * distance, rng)
            x = Fourier.sample(problem.x, size, bandwidth * distance, rng)
            spare = Fourier.sample(problem.z, max(1, size // 2), bandwidth * distance, rng)
            return x, Joined((x, spare))

        return cross_validated(self, problem, sides, (0.1, 0.3, 1.0, 3.0), seed)
