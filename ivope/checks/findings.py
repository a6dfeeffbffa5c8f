"""What checks give, and the check that every problem shares."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ivope.errors import Notice
from ivope.methods.parts.base import Fit
from ivope.methods.parts.criterion import Criterion
from ivope.problems.problem import Problem

_MISSED = 0.25


@dataclass
class Findings:
    """Warnings, and the measurements behind them."""

    notices: list[Notice] = field(default_factory=list)
    measured: dict[str, Any] = field(default_factory=dict)

    def __add__(self, other: "Findings") -> "Findings":
        return Findings(self.notices + other.notices, self.measured | other.measured)

    def warn(self, code: str, message: str) -> None:
        self.notices.append(Notice(code, message))


def check_first_stage(problem: Problem, fit: Fit, material: float) -> Findings:
    """Measures how much of what Z says about Tf stage 1 has missed.

    A miss whose root mean square is under `material`, in the problem's units, is let pass.
    """
    if fit.first_stage is None:
        return Findings()
    criterion = Criterion(problem, np.arange(len(problem)))
    transformed = criterion.rows.transform(fit.function)
    missed = criterion.of_residuals(transformed - fit.first_stage(criterion.rows))
    sure = max(missed.violation - 3 * missed.stderr, 0.0)
    share = min(1.0, sure / max(criterion.of_residuals(transformed).cautious, 1e-300))
    found = Findings(measured={"stage1_missed": share})
    if share > _MISSED and np.sqrt(sure) > material:
        found.warn(
            "stage1_underfit",
            f"Stage 1 misses at least {share:.0%} of what it could predict, so stage 2 fits the "
            "wrong equation. Give stage 1 more features or steps, or a smaller ridge.",
        )
    return found
