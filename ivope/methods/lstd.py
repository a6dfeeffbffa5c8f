"""Least-squares temporal difference learning."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from ivope.core.features import DenseFeatures, Fourier, Polynomial
from ivope.errors import InputError
from ivope.methods.parts.base import Fit
from ivope.methods.parts.kernels import KernelMethod, typical_distance
from ivope.methods.parts.two_stage import cell_fit
from ivope.problems.problem import Problem


@dataclass(frozen=True, kw_only=True)
class LSTD(KernelMethod):
    """Two-stage least squares with Q's own features as instruments (Bradtke and Barto, 1996).

    Attributes:
        features: By default tabular where states repeat, and random Fourier otherwise.
        degree: The degree of polynomial features.
    """

    name: ClassVar[str] = "lstd"
    features: Literal["auto", "tabular", "polynomial", "fourier"] = "auto"
    degree: int = 2

    def bandwidths(self) -> tuple[float, ...]:
        if self.features == "polynomial":
            return (1.0,)
        return (self.bandwidth,) if self.bandwidth else (0.2, 1.0, 5.0)

    def sides(
        self, problem: Problem, bandwidth: float, rng: np.random.Generator
    ) -> tuple[DenseFeatures, DenseFeatures]:
        x: DenseFeatures = Polynomial(problem.x, self.degree)
        if self.features != "polynomial":
            bandwidth *= typical_distance(problem.z, problem.rows.instrument)
            size = self.width(problem)
            # With no instruments to spare, one bandwidth gives an answer that swings with it.
            spread = 1.0 if self.bandwidth else np.geomspace(0.03, 10, size)
            x = Fourier.sample(problem.x, size, bandwidth * spread, rng)
        return x, x

    def solve(self, problem: Problem, seed: int) -> Fit:
        if self.features == "tabular" and not problem.finite:
            raise InputError(
                "Tabular features need discrete actions and states that repeat, which these logs "
                "lack. Leave the setting `features` out, or give fourier or polynomial."
            )
        unset = (self.size, self.bandwidth, self.stage2_ridge) == (None, None, None)
        if self.features == "tabular" or (self.features == "auto" and problem.finite and unset):
            return cell_fit(problem)
        return super().solve(problem, seed)
