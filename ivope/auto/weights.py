"""The candidates of `auto` on episodes that draw on propensities."""

from dataclasses import replace

from ivope.auto.blend import Candidate
from ivope.auto.settings import AutoSettings
from ivope.checks.confounding import check_confounding
from ivope.checks.findings import Findings, material_size
from ivope.estimands.base import Estimation
from ivope.estimands.policy_value import PolicyValue
from ivope.estimators.importance import DoublyRobust
from ivope.inference.reweighting import deconfounded
from ivope.training.runner import Runner

_COVERS = "its distance from the weighted value"


def doubly_robust(
    config: AutoSettings, estimand: PolicyValue, runner: Runner, so_far: Candidate | None
) -> Candidate | Findings | None:
    """It holds whatever is hidden. Without logged propensities, it serves a user's learners."""
    logs, estimated = estimand.weighting, estimand.problem.logs.propensities is None
    if estimated and not runner.learners:
        return None
    found = Findings()
    # Estimated propensities know no more than Q does, so they can't make up for its failure.
    futile = estimated and not (so_far and so_far.found.findings.supported)
    if not (futile or logs.obstacle() or logs.hopeless(runner)):
        weights = logs.weights(estimated, None, runner)
        if weights.findings.supported and not weights.cut_short:
            answer = DoublyRobust().answer(logs, weights, runner)
            if so_far and not estimated:
                found = check_confounding(answer, so_far.found.number, estimand.spread)
            estimand.memo[doubly_robust] = True
            weighted = Estimation(answer=answer, covers=_COVERS, findings=weights.findings + found)
            return Candidate(weighted, unbiased=not estimated, decisive=bool(found.notices))
        found.measured = weights.findings.measured
        # Weights that are merely too uneven are no fault of the logs, nor of a fitted Q.
        if weights.balance.off_centre and not (weights.balance.too_few or estimated):
            estimand.memo[doubly_robust] = True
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
    problem, settled = estimand.problem, doubly_robust in estimand.memo
    if settled or not (so_far and problem.policy.discrete) or problem.logs.propensities is None:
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
    answer = replace(moved, bounds=found.number.bounds)
    weighted = Estimation(answer=answer, covers=_COVERS, findings=found.findings + apart)
    return Candidate(weighted, decisive=True)
