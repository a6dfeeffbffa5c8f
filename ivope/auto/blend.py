"""How `auto` combines its candidates: each by the inverse square of its measured error."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from ivope.checks.findings import Findings, material_size
from ivope.errors import FitError, InputError
from ivope.estimands.base import Estimation
from ivope.inference.answer import LEVEL, Answer, beyond, combination

_HEARD = 1 / 3  # With less of the weight, a candidate's warnings aren't the blend's.


class Candidate(NamedTuple):
    """An estimation, and what bears on its weight.

    Attributes:
        backtest: By how much it was too high on returns that are known, if it could be tested.
        error: Its likely error, if that isn't what its interval implies.
        unbiased: Whether it is. The other is then as wrong as its distance from this one shows.
        decisive: Whether it has shown the estimate so far to be wrong.
        conflict: The part of its error that is due to the distance between what it blends.
        exposes: An error that it shows the others to have, beside those that they measured.
    """

    found: Estimation
    backtest: float | None = None
    error: float | None = None
    unbiased: bool = False
    decisive: bool = False
    conflict: float = 0.0
    exposes: float = 0.0


# Given the blend so far, if there is one, it offers a candidate, or only findings, or nothing.
Proposal = Callable[[Candidate | None], Candidate | Findings | None]


def likely_error(answer: Answer[float], shared: float = 0.0) -> float:
    """The standard deviation that would give an answer's interval, less a known part."""
    margin = math.hypot(answer.half_width, -math.log((1 - LEVEL) / 2) * np.mean(answer.unseen))
    total = margin / float(special.ndtri((1 + LEVEL) / 2))
    return float(np.sqrt(max(total**2 - shared**2, answer.bias**2, 0.01 * answer.stderr**2)))


def disagree(answer: Answer[float], conflict: float, spread: float) -> bool:
    """Whether a blend's candidates are further apart than matters, or than noise explains."""
    return conflict > max(material_size(answer.value, spread) / 2, answer.stderr)


def blend(proposals: Mapping[str, Proposal], spread: float, shared: float = 0.0) -> Candidate:
    """Hears each proposal in turn. One that fails costs only its own candidate.

    Args:
        proposals: By the names of their candidates.
        spread: That of the outcomes.
        shared: The standard error that all of them have in common.
    """
    best, leader, remarks = None, "", Findings()
    failures: list[Exception] = []
    for name, propose in proposals.items():
        try:
            offered = propose(best)
            if isinstance(offered, Candidate) and not np.isfinite(offered.found.number.value).all():
                raise FitError("Its answer isn't finite. Check the input for extreme values.")
        except (FitError, InputError) as error:
            failures.append(error)
            remarks.warn("candidate_failed", f"auto did without its candidate `{name}`. {error}")
            continue
        if isinstance(offered, Findings):
            remarks += offered
        elif offered and best:
            best = combine({leader: best, name: offered}, spread, shared)
        elif offered:
            best, leader = offered, name
    if best is None:
        raise failures[0] if failures else FitError("No candidate of auto suits this data.")
    return best._replace(found=best.found.noting(remarks))


def combine(named: Mapping[str, Candidate], spread: float, shared: float = 0.0) -> Candidate:
    """The one rule. Its result lies among the candidates' values.

    A decisive candidate has all the weight, and one whose assumptions failed has none if another's
    hold. Biases are averaged as if they all pointed one way, so nothing is gained by agreeing.
    Distance between the values that their errors can't explain is added to that. If that is large,
    one has an error that wasn't measured, and it may be any. So the interval then holds that of
    each, unless its weight fits in the tail.
    """
    candidates, found = list(named.values()), [each.found for each in named.values()]
    answers = [each.number for each in found]
    stated = [c.error or likely_error(x, shared) for c, x in zip(candidates, answers, strict=True)]
    missed = np.array([max(x.exposes for x in candidates) - c.exposes for c in candidates])
    for sure in (c.found.number for c in candidates if c.unbiased):
        gaps = [sure - each for each in answers]
        missed = np.array([beyond(gap.value, gap.stderr) for gap in gaps])
    variances = np.square(stated) + missed**2 + 1e-12 * max(stated) ** 2 + 1e-300
    ranks = [(each.decisive, each.found.findings.supported) for each in candidates]
    eligible = np.array([rank == max(ranks) for rank in ranks])
    weights = eligible * variances[eligible].min() / variances
    weights /= weights.sum()

    values = np.array([each.value for each in answers])
    value = float(np.clip(weights @ values, values.min(), values.max()))
    expected = np.sqrt(weights * (1 - weights) @ variances)
    conflict = beyond(np.sqrt(weights @ (values - value) ** 2), expected)
    own = [math.hypot(*x.unpaired.values(), gap) for x, gap in zip(answers, missed, strict=True)]
    lead, bounds = int(weights.argmax()), np.array([each.bounds for each in answers])
    answer = replace(
        combination(list(zip(weights, answers, strict=True))),
        value=value,
        unpaired={"candidates": float(weights @ own), "their disagreement": conflict},
        alternatives=answers[lead].alternatives,
        unseen=tuple(weights @ [each.unseen for each in answers]),
        bounds=(bounds[:, 0].min(), bounds[:, 1].max()),
    )
    for k, name in enumerate(named) if disagree(answer, conflict, spread) else ():
        if k != lead and weights[k] > (1 - LEVEL) / 2:
            answer = answer.holding(name, answers[k])

    findings, rows = Findings(), list[dict[str, Any]]()
    for (name, each), weight, error in zip(named.items(), weights, stated, strict=True):
        heard = each.found.findings
        findings += heard if weight >= _HEARD else Findings(measured=heard.measured)
        parts = each.found.reported.get("candidates") or [row(name, each, error, 1.0)]
        rows += [part | {"weight": float(weight * part["weight"])} for part in parts]
    blended = replace(
        found[0],
        answer=answer,
        covers=", and ".join(dict.fromkeys(each.covers for each in found if each.covers)),
        findings=findings,
        reported=found[0].reported | {"candidates": tuple(rows)},
    )
    earlier = weights @ [each.conflict for each in candidates]
    return Candidate(blended, conflict=math.hypot(earlier, conflict))


def row(name: str, candidate: Candidate, error: float, weight: float) -> dict[str, Any]:
    """A candidate as a result lists it."""
    value, backtest = candidate.found.number.value, candidate.backtest
    return {"name": name, "value": value, "backtest": backtest, "error": error, "weight": weight}
