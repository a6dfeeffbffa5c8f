"""Whether stage 1 predicts what it could."""

import numpy as np

from ivope.checks.findings import Findings
from ivope.methods.parts.base import Fit
from ivope.methods.parts.criterion import Criterion
from ivope.problems.problem import Problem

_MISSED = 0.25  # Empirical: sound fits miss less.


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
