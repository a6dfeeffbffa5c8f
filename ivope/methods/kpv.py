"""Kernel proxy variables."""

from ivope.methods.parts.base import Fit
from ivope.methods.parts.kernels import KernelMethod
from ivope.methods.parts.landmarks import likeliest
from ivope.problems.tables import TableProblem


class KPV(KernelMethod[TableProblem]):
    """KIV with the bridge as f (Mastouri and others, 2021), and undersmoothed.

    The answer is an average of the bridge, which sheds the noise of a narrow kernel but keeps the
    bias of a wide one.
    """

    name: str = "kpv"

    def solve(self, problem: TableProblem, seed: int) -> Fit:
        return likeliest(self, problem, seed, undersmooth=True)
