"""Whether instruments or proxies say enough about what is confounded, beyond the covariates."""

import numpy as np

from ivope.checks.findings import Findings
from ivope.inference import sampling
from ivope.inference.linear import ReducedForm
from ivope.methods.parts.first_stage import learned_first_stage
from ivope.methods.parts.partial import LEAST_KEPT
from ivope.problems.tables import TableProblem

WEAK_F = 10.0  # Staiger and Stock's (1997) rule.
# A cross-fitted prediction's F has twice the spread of a column's when there is nothing to find.
WEAK_GAIN = 3 * WEAK_F
_ROWS = 20_000


def check_strength(
    problem: TableProblem, reduced: ReducedForm | None, linear: bool, level: float, seed: int
) -> Findings:
    """Whether the instruments move what is confounded: along a line, or else in any way.

    `reduced` is None where no line is identified.
    """
    found, seen, weak, bounded = Findings(), "", True, None
    if reduced is not None:
        terms, joint = reduced.strength()
        found.measured = {"first_stage": terms, "cragg_donald": joint}
        each = {name: f["effective_f"] for name, f in terms.items()}
        name = min(each, key=each.__getitem__)
        weak, seen = (
            each[name] < WEAK_F,
            f" (the effective first-stage F of `{name}` is {each[name]:.3g})",
        )
        # Proxies of one cause move together, which does a bridge no harm.
        if not weak and len(each) > 1 and joint < WEAK_F / 2 and not _proxies(problem):
            weak, seen = True, f" apart from each other (the joint F is {joint:.3g})"
        if not _proxies(problem) and (bounded := reduced.anderson_rubin(level)) is not None:
            found.measured["anderson_rubin"] = {name: bounded}
    if weak and not linear:
        index = problem.whole_blocks(np.arange(len(problem)), _ROWS, seed)
        sample = problem.only(index)
        found.measured["first_stage_gain"] = gain = gain_of(
            sample, *learned_first_stage(sample, seed)
        )
        weak = gain < WEAK_GAIN
    if reduced is not None and (kept := reduced.kept()) < LEAST_KEPT:
        weak, seen = True, f" beyond the covariates, which predict {1 - kept:.1%} of them"
    if weak and _proxies(problem):
        found.warn(
            "weak_proxies",
            f"The treatment proxies say little about the outcome proxies{seen}. Little of the "
            "confounding can then be undone, and intervals may be too narrow. Find proxies that "
            "follow the hidden cause more closely.",
        )
    elif weak:
        other = ", or use the Anderson–Rubin interval, which allows for that" * bool(bounded)
        found.warn(
            "weak_instrument",
            f"The instruments barely move the treatment{seen}, so the estimate is unreliable and "
            f"its interval may be too narrow. Find a stronger instrument{other}.",
        )
    return found


def _proxies(problem: TableProblem) -> bool:
    return problem.regressors[-1].role == "outcome_proxies"


def gain_of(problem: TableProblem, targets: np.ndarray, predictions: np.ndarray) -> float:
    """The clustered first-stage F with cross-fitted predictions as the instruments.

    It is that of the direction which is moved least or, for proxies and images, most.
    """
    predictions = predictions / np.sqrt((predictions**2).sum(0) + 1e-300)
    slopes = (predictions * targets).sum(0)
    scores = predictions * (targets - predictions * slopes)
    variances = sampling.scatter(problem.groups, scores.__getitem__, problem.copies).diagonal()
    gains = slopes.clip(min=0) ** 2 / (variances * sampling.small_sample_factor(problem, 1) + 1e-20)
    return float(gains.max() if _proxies(problem) or problem.has_images else gains.min())
