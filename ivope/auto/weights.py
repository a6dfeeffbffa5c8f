"""The candidates of `auto` on episodes that draw on propensities."""

import numpy as np

from ivope.auto.blend import Candidate
from ivope.auto.settings import AutoSettings
from ivope.checks.confounding import check_confounding
from ivope.checks.findings import Findings, material_size
from ivope.checks.weights import Balance
from ivope.estimands.base import Estimation
from ivope.estimands.policy_value import PolicyValue
from ivope.estimands.weighting import Weights
from ivope.estimators.importance import DoublyRobust
from ivope.inference.reweighting import deconfounded
from ivope.inference.units import Units
from ivope.training.runner import Runner

_COVERS = "any distance between the fitted and the weighted value"


def _weights(estimand: PolicyValue, runner: Runner) -> Weights | None:
    """Those over whole episodes, unless they are plainly of no use."""
    logs, estimated = estimand.weighting, estimand.problem.logs.propensities is None
    if logs.obstacle() or estimand.memo.once("hopeless", lambda: logs.hopeless(runner)):
        return None
    return logs.weights(estimated, None, runner)


def _sound(weights: Weights) -> bool:
    return weights.findings.supported and not weights.cut_short


def sound_weights(estimand: PolicyValue, runner: Runner) -> bool:
    """Whether weights over whole episodes can carry a sum."""
    weights = _weights(estimand, runner)
    return weights is not None and _sound(weights)


def _mislogged(weights: Weights) -> bool:
    """Weights that are merely too uneven are no fault of the logs, nor of a fitted Q."""
    if not weights.balance.off_centre or weights.balance.too_few or weights.estimated:
        return False
    # A product of many true ratios mostly falls short of its mean. Single ratios don't.
    sample = weights.sample
    episode = np.cumsum(sample.step == 0) - 1
    steps = Units("steps", episode, sample.units.row_weights[episode])
    return Balance.of(sample.ratios, steps).off_centre or weights.balance.mean > 1


def doubly_robust(
    config: AutoSettings, estimand: PolicyValue, runner: Runner, so_far: Candidate | None
) -> Candidate | Findings | None:
    """It holds whatever is hidden. Without logged propensities, it serves a user's learners."""
    found, logged = Findings(), estimand.problem.logs.propensities is not None
    # Estimated propensities know no more than Q does, so they can't make up for its failure.
    wanted = logged or (runner.learners and so_far and so_far.found.findings.supported)
    weights = _weights(estimand, runner) if wanted else None
    if weights and _sound(weights):
        facts = estimand.weighting, weights, estimand.spread, runner
        answer, found = DoublyRobust().checked_answer(*facts)
        if found.notices:  # The fitted Q reads the same observations, so it errs as dr does.
            answer = answer.alternatives["snips"].holding("dr", answer)
        elif so_far and logged:
            found = check_confounding(answer, so_far.found.number, estimand.spread)
        weighted = Estimation(answer=answer, covers=_COVERS, findings=weights.findings + found)
        return Candidate(weighted, unbiased=logged, decisive=bool(found.notices))
    found.measured = weights.findings.measured if weights else {}
    if weights and _mislogged(weights):
        found.warn(
            "propensities_unused",
            f"The weights average {weights.balance.mean:.3g} and not 1, so they were left out. "
            "Check that the propensities are those that the behaviour policy used, and that it "
            "could take all of the policy's actions.",
        )
    if runner.learners:
        found.warn(
            "learner_unused",
            "Your learners serve the doubly robust candidate, which auto left out: its weights "
            "can't carry a sum over these episodes. To see that estimate, choose the method dr.",
        )
    return found


def reweighted_steps(
    config: AutoSettings, estimand: PolicyValue, runner: Runner, so_far: Candidate | None
) -> Candidate | Findings | None:
    """Where weights over whole episodes settle nothing, those of single steps may show a bias."""
    problem = estimand.problem
    if not (so_far and so_far.found.fitted and problem.policy.discrete):
        return None
    if problem.logs.propensities is None:
        return None
    if (weights := _weights(estimand, runner)) and (_sound(weights) or _mislogged(weights)):
        return None
    found = so_far.found
    shift = deconfounded(problem, found.solved.fit.function, found.solved.weights, runner)
    # What was hidden may last for many steps, so the shift is itself in doubt by as much.
    moved = (found.number + shift).with_bias({"lasting confounder": shift.value / 2})
    apart = check_confounding(moved, found.number, problem.spread, shift)
    if not apart.notices:
        return None
    if abs(shift.value) < material_size(found.number.value, problem.spread):
        # Errors of Q and of the behaviour model together give a small shift with nothing hidden.
        return Findings(biases={"confounding": shift.value})
    answer = moved.within(*found.number.bounds)
    weighted = Estimation(answer=answer, covers=_COVERS, findings=found.findings + apart)
    return Candidate(weighted, decisive=True)
