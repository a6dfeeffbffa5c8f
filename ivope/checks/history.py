"""Whether the past moves a value, which shows that a part of the state is hidden."""

from dataclasses import replace

import numpy as np

from ivope.checks.findings import Findings
from ivope.checks.returns import material_error
from ivope.core.features import Function
from ivope.inference.answer import Answer
from ivope.inference.past_shift import PastShift
from ivope.problems.bellman import Bellman

_BEYOND = 1.5  # Times the reach of the 95% interval: about three standard errors.
# The past also tells what a network missed of the present. On whole states, mostly below this.
_MOST_APPROXIMATION = 0.04
_CHANCE = 100  # Chance explains far less than this over the number of rows.


def allow_for_the_past(
    problem: Bellman, past: PastShift | None, q: Function, answer: Answer[float], exact: bool
) -> tuple[Answer[float], Findings]:
    """Widens the interval by any error that the past shows, and warns if that matters.

    A few features of the past undo only a part of what is hidden, so half of a material error is
    enough, unless the interval holds twice as much anyway. `exact` says that Q is tabular.
    """
    found = Findings(measured={"history_share": None, "history_shift": None})
    if past is None:
        return answer, found
    moved, confounding, share = past.of_value(problem, q)
    found.measured = {"history_share": max(share, 0.0), "history_shift": moved.value}
    found.measured["history_shift_stderr"] = moved.stderr
    least = max(material_error(problem, answer.value), answer.half_width) / 2
    hidden = share > max(_CHANCE / len(past.index), 0.0 if exact else _MOST_APPROXIMATION)
    # What a network missed can pass that share too, but shifts no value beyond noise.
    hidden &= exact or any(abs(x.value) > _BEYOND * x.half_width for x in (moved, confounding))
    error, seen = hidden * float(np.hypot(moved.value, moved.stderr)), ""
    # With no share to confirm it, a shift must be surer, but it then shows less of what is hidden.
    beyond, size = (_BEYOND, least) if exact or hidden else (2 * _BEYOND, least / 2)
    if abs(moved.value) > max(beyond * moved.half_width, size):
        error = max(error, abs(moved.value))
        seen = (
            f"using the steps before moves the value by {moved.value:+.3g} ± {moved.half_width:.2g}"
        )
    remembers = past.behaviour_remembers(problem)
    if remembers and hidden:
        # The past shows that share of the residuals, and the logger may have seen them all.
        possible = (abs(confounding.value) + confounding.stderr) / share
        if possible > max(least, bool(seen) * error):
            error = max(error, possible / 2)
            seen = (
                f"the steps before explain {share:.0%} of Q's residuals, and confounding could "
                f"move the value by {possible:.2g}"
            )
    if seen:
        remedy = _remedy(remembers, problem.policy.discrete)
        found.warn("hidden_state", f"A part of the state is hidden: {seen}. {remedy}")
    return replace(answer, unshared=float(np.hypot(answer.unshared, error))), found


def _remedy(logger_remembers: bool, discrete: bool) -> str:
    if not logger_remembers:
        return "The logger seems not to have seen it. Try --history auto, or a longer --history."
    saw = "The past predicts the logger's actions too, so it may have seen what is hidden. "
    if not discrete:
        return f"{saw}Log that, or its propensities. If the past tells it, try --history auto."
    return (
        f"{saw}Try --outcome-proxies, naming the observations that are noisy signs of it. If the "
        "past tells it exactly, as positions tell a velocity, try --history auto instead."
    )
