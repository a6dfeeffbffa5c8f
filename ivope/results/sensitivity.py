"""Bounds under hidden confounding, as a result holds them and in words."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ivope.estimands.base import Estimation
from ivope.inference.answer import Answer
from ivope.inference.sensitivity.shifts import STRONGEST, Confounding, Shift
from ivope.results.text import interval_name, number, span

Gain = tuple[Answer[float], Shift]  # A difference, and how far confounding could move it.
_NOISE = 1.15  # About what a covariate is worth by chance alone.


def gain_over(own: Estimation, baseline: Estimation | None) -> Gain | None:
    """A policy's gain. The behaviour policy's own value is seen, so nothing confounds that."""
    found: Confounding | None = own.reported.get("confounding")
    other = own.behaviour if baseline is None else baseline.answer
    if found is None or other is None or own.answer is None:
        return None
    if baseline is None:
        return own.answer - other, found.shifts["value"]
    if "gain" in found.shifts:
        return own.answer - other, found.shifts["gain"]
    theirs: Confounding | None = baseline.reported.get("confounding")
    return theirs and (own.answer - other, found.shifts["value"].less(theirs.shifts["value"]))


def entry(
    found: Confounding, answer: Answer[float], shift: Shift, gain: Gain | None, level: float
) -> dict[str, Any]:
    """The bounds on an answer, and the tipping point of a `gain`, which may be that answer."""

    def bounded(answer: Answer[float], shift: Shift) -> dict[str, Any]:
        low, high = shift.bounds(answer)
        interval = [low.interval(level)[0], high.interval(level)[1]] if answer.has_errors else None
        ends = min(answer.bounds[0], answer.value), max(answer.bounds[1], answer.value)
        curves = (answer.value + shift.curves).clip(*ends)
        return {"bounds": [low.value, high.value], "interval": interval, "curves": curves.tolist()}

    return {
        "lambda": found.strength,
        **bounded(answer, shift),
        "tipping_point": gain and found.tipping_point(gain[0].value, gain[1]),
        "benchmarks": found.benchmarks,
        "grid": found.grid.tolist(),
        **({"gain": bounded(*gain)} if gain and gain[0] is not answer else {}),
    }


def sentences(found: Mapping[str, Any], what: str, conclusion: str, level: float) -> list[str]:
    """The bounds on `what`, and the strength that it would take to erase a `conclusion`."""
    low, high = (number(x, found["bounds"]) for x in found["bounds"])
    interval = f", with a {interval_name(level)} of {span(x)}" if (x := found["interval"]) else ""
    lines = [
        f"If a hidden cause moved the odds of an action by a factor of up to {found['lambda']:g}, "
        f"{what} would lie between {low} and {high}{interval}."
    ]
    if not conclusion:
        return lines
    if (tipping := found["tipping_point"]) is None:
        return [*lines, f"No factor up to {STRONGEST:g} would erase {conclusion}."]
    lines.append(f"It would take a factor of {tipping:.3g} to erase {conclusion}.")
    for name, worth in list(found["benchmarks"].items())[:1]:
        if worth < _NOISE:
            return [*lines, "Nothing that you recorded moves the odds enough to give that a scale."]
        times = np.format_float_positional(math.log(tipping, worth), 2, fractional=False, trim="-")
        lines.append(
            f"A hidden cause would have to be {times} times as strong as `{name}`, the strongest "
            f"that you recorded, which moves the odds by a factor of {worth:.3g}."
        )
    return lines


def of_evaluation(result: Any) -> list[str]:
    """A paragraph for each policy, by the first method."""
    baseline = (result.decision or {}).get("baseline") or "the logging policy"
    own, lines = [e for e in result if e.method == result.method and e.sensitivity], []
    for e in own:
        about = f"its difference from {baseline}" if "gain" in e.sensitivity else ""
        what = f"the value of {e.policy}" + f" ({e.reward})" * bool(e.reward)
        lines.append(" ".join(sentences(e.sensitivity, what, about, result.level)))
    if own and result.discount is not None:
        lasting = any(x.code == "hidden_state" for e in own for x in e.warnings)
        lines.append(
            "These bounds take the hidden cause to be drawn afresh at each step."
            + " The logs show one that lasts, which they don't cover: name proxies for it."
            * lasting
        )
    return lines


def of_effect(result: Any) -> list[str]:
    """Those of the first method's average effects, and any robustness value."""
    effects = result[0].average_effects.items()
    lines = [
        " ".join(sentences(x["sensitivity"], f"the effect ({name})", "it", result.level))
        for name, x in effects
        if "sensitivity" in x
    ]
    for curve in (curve for curve in result if curve.robustness_value is not None):
        which = f" ({next(iter(curve.average_effects))})" if len(curve.average_effects) > 1 else ""
        lines.append(
            f"To erase the effect{which} that {curve.method} finds, a hidden cause would have to "
            f"explain {curve.robustness_value:.1%} of what the covariates leave unexplained in "
            "both the treatment and the outcome. That is its robustness value."
        )
    return lines
