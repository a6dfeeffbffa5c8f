"""Least-squares temporal difference learning."""

from typing import Literal

import numpy as np

from ivope.core.features import DenseFeatures, Fourier, Polynomial
from ivope.errors import InputError
from ivope.methods.parts.base import Fit, TracedMethod
from ivope.methods.parts.kernels import KernelMethod, cross_validated, typical_distance
from ivope.methods.parts.products import product_sides
from ivope.methods.parts.settings import Size
from ivope.methods.parts.two_stage import cell_fit
from ivope.problems.problem import Problem


class LSTD(KernelMethod[Problem], TracedMethod[Problem]):
    """Two-stage least squares with Q's own features as instruments (Bradtke and Barto, 1996).

    With proxies, it takes products of principal features, of the observation and of the past.

    Attributes:
        features: By default tabular where states repeat, and random Fourier otherwise.
        degree: The degree of polynomial features.
    """

    name: str = "lstd"
    features: Literal["auto", "tabular", "polynomial", "fourier"] = "auto"
    degree: Size = 2

    def solve(self, problem: Problem, seed: int) -> Fit:
        if not problem.exogenous:
            return self._with_other_instruments(problem, seed)
        if self.features == "tabular" and not problem.finite:
            raise InputError(
                "Tabular features need discrete actions and states that repeat, which these logs "
                "lack. Leave the setting `features` out, or give fourier or polynomial."
            )
        unset = (self.size, self.bandwidth, self.stage2_ridge) == (None, None, None)
        if self.features == "tabular" or (self.features == "auto" and problem.finite and unset):
            return cell_fit(problem)
        if self.features == "polynomial":
            x = Polynomial(problem.x, self.degree)
            return cross_validated(self, problem, lambda *_: (x, x), (1.0,), seed)
        size, distance = self.width(problem), typical_distance(problem.z, problem.rows.instrument)
        # With no instruments to spare, one bandwidth gives an answer that swings with it.
        spread = 1.0 if self.bandwidth else np.geomspace(0.03, 10, size)

        def sides(bandwidth: float, rng: np.random.Generator) -> tuple[Fourier, Fourier]:
            x = Fourier.sample(problem.x, size, bandwidth * distance * spread, rng)
            return x, x

        return cross_validated(self, problem, sides, (0.2, 1.0, 5.0), seed)

    def _with_other_instruments(self, problem: Problem, seed: int) -> Fit:
        if self.features == "polynomial":
            sides: tuple[DenseFeatures, DenseFeatures]
            sides = Polynomial(problem.x, self.degree), Polynomial(problem.z, self.degree)
        elif self.features == "auto":
            sides = product_sides(problem, self.size)
        else:
            raise InputError("With proxies, the features of lstd are auto or polynomial.")
        return cross_validated(self, problem, lambda *_: sides, (1.0,), seed)
