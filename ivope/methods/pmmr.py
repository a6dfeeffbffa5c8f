"""Proximal maximum moment restriction."""

import numpy as np

from ivope.methods.parts.base import Fit
from ivope.methods.parts.kernels import KernelMethod
from ivope.methods.parts.landmarks import SEARCH_ROWS, likeliest
from ivope.methods.parts.two_stage import CrossValidation, moments_of, solve
from ivope.problems.tables import TableProblem


class PMMR(KernelMethod[TableProblem]):
    """Minimises eᵀKe / n² plus a ridge (Mastouri and others, 2021).

    With e the residuals and K the instrument's kernel, that is the two-stage objective with all
    moments weighted alike, so it has no stage 1. The ridge is cross-validated.
    """

    name: str = "pmmr"

    def solve(self, problem: TableProblem, seed: int) -> Fit:
        sample = problem.sample(SEARCH_ROWS)
        pilot = likeliest(self.changed(stage2_ridge=None), sample, seed, undersmooth=True)
        x, z, ridge = pilot.function.features, pilot.z, self.stage2_ridge
        if ridge is None:
            offered = np.geomspace(1e-4, 1e-12, 9).tolist()
            ridge = CrossValidation(problem, SEARCH_ROWS, seed).ridge(x, z, None, offered)[1]
        function = solve(
            moments_of(problem, np.arange(len(problem)), x, z), x, z, None, ridge
        ).function
        chosen = {"bandwidth": pilot.diagnostics["bandwidth"], "size": x.size}
        return Fit(function, diagnostics=chosen | {"stage2_ridge": ridge})
