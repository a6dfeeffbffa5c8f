"""Kernel instrumental variable regression."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ivope.core.features import DenseFeatures, Fourier, Joined
from ivope.methods.parts.base import Fit
from ivope.methods.parts.kernels import KernelMethod, typical_distance
from ivope.methods.parts.two_stage import cell_fit
from ivope.problems.problem import Problem


@dataclass(frozen=True, kw_only=True)
class KIV(KernelMethod):
    """Two kernel ridge regressions, on independent features (Singh, Sahani and Gretton, 2019).

    The term of the residual that Z determines needs no stage 1, so its features join the
    instrument's, which reproduces it exactly.
    """

    name: ClassVar[str] = "kiv"

    def sides(
        self, problem: Problem, bandwidth: float, rng: np.random.Generator
    ) -> tuple[DenseFeatures, DenseFeatures]:
        rows, size = problem.rows, self.width(problem)
        points = rows.noisy if rows.known is None else rows.known
        x = Fourier.sample(problem.x, size, bandwidth * typical_distance(problem.x, points), rng)
        bandwidth *= typical_distance(problem.z, rows.instrument)
        if rows.known is None:
            return x, Fourier.sample(problem.z, size, bandwidth, rng)
        return x, Joined((x, Fourier.sample(problem.z, max(1, size // 2), bandwidth, rng)))

    def solve(self, problem: Problem, seed: int) -> Fit:
        # Between states that are mere names, the only kernel is the one that asks if they are
        # equal. Its exact features are indicators.
        named = all(part.kind == "category" for part in problem.x.parts)
        if problem.finite and named and problem.rows.known is not None:
            return cell_fit(problem)
        return super().solve(problem, seed)
