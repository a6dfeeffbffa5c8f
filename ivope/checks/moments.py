"""Whether a fit meets the moment condition that it was to solve."""

import numpy as np

from ivope.checks.findings import Findings, material_size
from ivope.core.rows import take
from ivope.inference.answer import Answer
from ivope.methods.parts.base import Fit
from ivope.methods.parts.criterion import Criterion
from ivope.problems.bellman import Bellman
from ivope.problems.problem import Problem

_VIOLATION = 0.01  # As a share of the outcome's variance: an error of a tenth of its spread.
_MOMENT_ROWS = 200_000


def check_moments(problem: Problem, fit: Fit) -> Findings:
    """Tests whether Z predicts the residuals in any way."""
    score = Criterion(problem, np.arange(len(problem)))(fit.function)
    found = Findings(measured={"moment_violation": score.violation})
    if score.violation - 4 * score.stderr > _VIOLATION:
        found.warn(
            "moment_violation",
            f"The fit misses structure in the data: its residuals can still be predicted, by "
            f"{score.violation:.1%} of the outcome's variance. Compare a more flexible method, "
            "or give this one more steps.",
        )
    return found


def check_weighted_moment(
    problem: Bellman, fit: Fit, weights: np.ndarray, reference: float
) -> tuple[Findings, float]:
    """Tests the one moment that decides a value, by the weights and the value of `auto`.

    Gives the correction that it calls for too, which is 0 if the fit passes.
    """
    found, tolerance = Findings(), material_size(reference, problem.spread)
    index = problem.whole_blocks(np.arange(len(problem)), _MOMENT_ROWS, seed=0)
    terms = weights[index] * take(problem.rows, index).residual(fit.function)
    terms *= problem.spread / len(terms)
    block = np.unique(problem.blocks[index], return_inverse=True)[1]
    moment = Answer(float(terms.sum()), {"episodes": np.bincount(block, terms)})
    found.measured |= {"moment": moment.value, "moment_stderr": moment.stderr}
    # The weights are estimates too. A violation that leads away from auto's answer is theirs.
    needed = (reference - problem.value(fit.function)) * np.sign(moment.value)
    if needed < tolerance / 2:
        return found, 0.0
    if fit.value is not None or abs(moment.value) <= max(tolerance, 1.3 * moment.half_width):
        return found, 0.0
    found.warn(
        "moment_violation",
        f"The moment condition fails where the policy goes: weighted by auto's cross-fitted "
        f"weights, the Bellman residuals add up to {moment.value:.3g} ± {moment.half_width:.2g}, "
        "which the estimate is missing. Use more features or steps, or another method.",
    )
    return found, moment.value
