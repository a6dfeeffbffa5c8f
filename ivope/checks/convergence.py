"""Whether training had settled when it stopped."""

import numpy as np

from ivope.checks.findings import Findings
from ivope.errors import Notice
from ivope.methods.parts.base import Fit
from ivope.problems.problem import Problem

_STEPS_PER_HORIZON = 10  # Empirical: a reward takes several updates to be carried one step back.


def starved(problem: Problem, fit: Fit) -> bool:
    """Whether a fit had too few updates to carry rewards over the horizon."""
    return fit.steps is not None and fit.steps < _STEPS_PER_HORIZON * problem.horizon


def check_convergence(problem: Problem, fit: Fit, tolerance: float, correction: float) -> Findings:
    """Warns if the estimate still moved late in training, or crept towards a correction."""
    if len(fit.curve) < 4:
        return Findings()
    late = np.array(fit.curve[len(fit.curve) // 2 - 1 :])
    moving = abs(late[-1] - late[len(late) // 2]) > tolerance
    towards = np.diff(late) * correction
    if moving or towards.sum() > max(0.9 * np.abs(towards).sum(), 0.02 * correction**2):
        return not_converged(f"the estimate moved {abs(late[-1] - late[0]):.3g} late in training")
    if starved(problem, fit):
        return not_converged("it had few steps for so long a horizon")
    return Findings()


def not_converged(seen: str) -> Findings:
    """The warning, with what was seen."""
    return Findings.of(
        [Notice("not_converged", f"The fit hasn't converged: {seen}. Raise `steps`.")]
    )
