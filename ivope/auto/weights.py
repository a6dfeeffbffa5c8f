"""How `auto` on episodes draws on logged propensities."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ivope.auto.blend import widened
from ivope.checks.confounding import check_confounding
from ivope.checks.findings import Findings
from ivope.checks.grades import UNSUPPORTED
from ivope.checks.returns import material_error
from ivope.estimators.episodes import PolicyValue, Valuation
from ivope.estimators.protocol import Candidate
from ivope.estimators.weighted import DoublyRobust
from ivope.inference.answer import Answer
from ivope.inference.reweighting import deconfounded
from ivope.training.runner import Runner


def with_weights(found: Valuation, question: PolicyValue, runner: Runner) -> Valuation:
    """Combines an estimate from a fitted Q with what the logger's propensities say."""
    logs, problem, method = question.weighable, question.problem, DoublyRobust()
    if problem.logs.propensities is None:
        return found
    kept = Findings()
    if not (logs.obstacle() or logs.hopeless(runner)):
        weighed = logs.weigh(method, runner)
        kept.measured, codes = weighed.findings.measured, {n.code for n in weighed.findings.notices}
        if not codes & UNSUPPORTED and not weighed.cut_short:
            weighted = method.answer(logs, weighed, runner)
            apart = check_confounding(weighted, found.answer, problem.spread)
            return _blend(found, weighted, "dr", weighed.findings, apart)
        # Weights that are merely too uneven are no fault of the logs, nor of this estimate.
        if "mean_weight" in codes and "low_effective_sample" not in codes:
            kept.warn(
                "propensities_unused",
                f"The weights average {weighed.weighing.final.mean():.3g} and not 1, so they were "
                "left out. Check that the propensities are those that the logger used, and that "
                "it could take all of the policy's actions.",
            )
    found = replace(found, findings=found.findings + kept)
    if kept.notices or not (problem.policy.discrete and found.fitted) or found.weights is None:
        return found
    shift = deconfounded(problem, found.fitted.fit.function, found.weights, runner)
    stepwise = _shifted(found.answer, shift)
    apart = check_confounding(stepwise, found.answer, problem.spread, shift)
    if not apart.notices:
        return found
    if abs(shift.value) < material_error(problem, found.answer.value):
        # Errors of Q and of the logger's model together give a small shift with nothing hidden.
        return replace(found, answer=widened(found.answer, shift.value))
    return _blend(found, stepwise, "reweighted steps", Findings(), apart)


def _sum(
    first: Mapping[str, Any], second: Mapping[str, Any], shares: tuple[float, float]
) -> dict[str, Any]:
    return {
        k: shares[0] * first.get(k, 0) + shares[1] * second.get(k, 0) for k in {**first, **second}
    }


def _shifted(answer: Answer[float], shift: Answer[float]) -> Answer[float]:
    """What was hidden may last for many steps, so the shift is itself in doubt by as much."""
    return replace(
        answer,
        value=answer.value + shift.value,
        samples=_sum(answer.samples, shift.samples, (1, 1)),
        unshared=float(np.hypot(answer.unshared, shift.value / 2)),
    )


def _error(answer: Answer[float]) -> float:
    """The standard error that would give an interval as wide."""
    return float(np.ptp(answer.interval)) / 3.92


def _blend(
    found: Valuation, weighted: Answer[float], name: str, checked: Findings, apart: Findings
) -> Valuation:
    """Weights the two by their inverse squared errors, or follows the weights if they disagree.

    The weighted value is unbiased, so whatever part of the gap its noise doesn't explain counts as
    an error of the fitted one.
    """
    fitted, gap = found.answer, weighted - found.answer
    unexplained = max(gap.value**2 - gap.stderr**2, 0)
    own, other = _error(fitted) ** 2 + unexplained, _error(weighted) ** 2
    share = 1.0 if apart.notices else own / (own + other or 1)
    earlier = found.candidates or (Candidate("fitted Q", fitted.value, None, _error(fitted), 1.0),)
    candidates = [each._replace(weight=(1 - share) * each.weight) for each in earlier]
    candidates.append(Candidate(name, weighted.value, None, _error(weighted), share))
    answer = _mixed(fitted, weighted, share, np.sign(gap.value) * np.sqrt(unexplained))
    notices = checked.notices if share > 0.5 else []
    return replace(
        found,
        answer=answer,
        covers=f"{found.covers}, and its distance from the weighted value",
        findings=found.findings + Findings(notices, checked.measured) + apart,
        modelled=found.modelled and share < 0.5,
        weighted=bool(apart.notices) and name == "dr",
        candidates=tuple(candidates),
    )


def _mixed(
    fitted: Answer[float], weighted: Answer[float], share: float, gap: float
) -> Answer[float]:
    def mix(first: float, second: float) -> float:
        return (1 - share) * first + share * second

    return Answer(
        mix(fitted.value, weighted.value),
        _sum(fitted.samples, weighted.samples, (1 - share, share)),
        _sum(fitted.biases, weighted.biases, (1 - share, share)),
        check=fitted.check if share < 0.5 else None,
        unshared=float(np.hypot(mix(fitted.unshared, weighted.unshared), (1 - share) * gap)),
        unseen=(
            mix(fitted.unseen[0], weighted.unseen[0]),
            mix(fitted.unseen[1], weighted.unseen[1]),
        ),
        bounds=weighted.bounds,
    )
