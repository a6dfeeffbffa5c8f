"""Whether instruments or proxies say enough about what is confounded."""

import numpy as np

from ivope.checks.findings import Findings
from ivope.checks.overlap import leading_axes
from ivope.core import smoothing
from ivope.core.features import Nystrom
from ivope.core.rows import Inputs
from ivope.inference.linear import ReducedForm
from ivope.methods.parts.evidence import with_linear
from ivope.methods.two_sls import obstacle
from ivope.problems.columns import Block, space_of
from ivope.problems.tables import TableProblem

WEAK_F = 10.0
_WEAK_GAIN = 30.0
_ROWS = 5000
_LANDMARKS = 150


def check_strength(problem: TableProblem, linear: bool) -> Findings:
    """Whether the instruments move what is confounded: along a line, or else in any way."""
    if problem.regression:
        return Findings()
    found, seen, weak = Findings(), "", True
    if not obstacle(problem):
        terms, joint = ReducedForm(problem).strength()
        found.measured = {"first_stage": terms, "cragg_donald": joint}
        each = {name: f["robust_f"] for name, f in terms.items()}
        name = min(each, key=each.__getitem__)
        weak, seen = each[name] < WEAK_F, f" (the first-stage F of `{name}` is {each[name]:.3g})"
        # Proxies of one cause move together, which does a bridge no harm.
        if not weak and len(each) > 1 and joint < WEAK_F / 2 and not _proxies(problem):
            weak, seen = True, f" apart from each other (the joint F is {joint:.3g})"
    if weak and not linear:
        found.measured["first_stage_gain"] = gain = _nonlinear_gain(problem)
        weak = gain < _WEAK_GAIN
    if weak and _proxies(problem):
        found.warn(
            "weak_proxies",
            f"The treatment proxies say little about the outcome proxies{seen}. Little of the "
            "confounding can then be undone, and intervals may be too narrow. Find proxies that "
            "follow the hidden cause more closely.",
        )
    elif weak:
        found.warn(
            "weak_instrument",
            f"The instruments barely move the treatment{seen}, so the estimate is unreliable and "
            "its interval may be too narrow. Find a stronger instrument, or use the "
            "Anderson–Rubin interval of 2sls.",
        )
    return found


def _proxies(problem: TableProblem) -> bool:
    return problem.regressors[-1].role == "outcome_proxies"


def _nonlinear_gain(problem: TableProblem) -> float:
    """n times the share of error that the instruments take off a cross-validated kernel fit.

    For a linear relation this is about F times the number of instruments.
    """
    sample, rng = problem.sample(_ROWS), np.random.default_rng(0)
    own = sample.own_columns()
    targets = own @ leading_axes(own, 4)

    def errors(blocks: tuple[Block, ...]) -> np.ndarray:
        if not blocks:
            return targets.var(0)
        space = space_of(blocks)
        inputs: Inputs = tuple(block.values for block in blocks)
        points = space.matrix(inputs)
        bandwidths = smoothing.relevant_bandwidths(space, points, targets)
        kernel: Nystrom = smoothing.landmark_features(space, points, bandwidths, _LANDMARKS, rng)
        design = with_linear(blocks, kernel).basis(inputs)
        return smoothing.validation_errors(design, targets).min(0)

    without, given = errors(sample.instruments[: problem.shared]), errors(sample.instruments)
    gains = len(sample) * (without / np.maximum(given, 1e-12) - 1)
    return float(gains.max() if _proxies(problem) or problem.has_images else gains.min())
