"""Whether the past moves a value, which shows that a part of the state is hidden."""

import numpy as np

from ivope.checks.findings import Findings, material_size
from ivope.core.features import Function
from ivope.inference.answer import BEYOND_NOISE, Answer
from ivope.inference.past_shift import PastShift
from ivope.problems.bellman import Bellman

# The past also tells what a network missed of the present. On whole states, mostly below this.
_MOST_APPROXIMATION = 0.04
_CHANCE = 100  # Chance explains far less than this over the number of steps.


def check_past(
    problem: Bellman, past: PastShift | None, q: Function, answer: Answer[float], exact: bool
) -> Findings:
    """Measures any error that the past shows, and warns if that matters.

    A few features of the past undo only a part of what is hidden, so half of a material error is
    enough, unless the interval holds twice as much anyway. `exact` says that Q is tabular.
    """
    found = Findings(measured={"history_share": None, "history_shift": None})
    if past is None:
        return found
    moved, confounding, share = past.of_value(problem, q)
    found.measured = {"history_share": max(share, 0.0), "history_shift": moved.value}
    found.measured["history_shift_stderr"] = moved.stderr
    least = max(material_size(answer.value, problem.spread), answer.half_width) / 2
    hidden = share > max(_CHANCE / past.steps, 0.0 if exact else _MOST_APPROXIMATION)
    # What a network missed can pass that share too, but shifts no value beyond noise.
    hidden &= exact or any(abs(x.value) > BEYOND_NOISE * x.half_width for x in (moved, confounding))
    error, seen = hidden * float(np.hypot(moved.value, moved.stderr)), ""
    # With no share to confirm it, a shift must be surer, but it then shows less of what is hidden.
    beyond, size = (BEYOND_NOISE, least) if exact or hidden else (2 * BEYOND_NOISE, least / 2)
    if abs(moved.value) > max(beyond * moved.half_width, size):
        error = max(error, abs(moved.value))
        seen = (
            f"using the steps before moves the value by {moved.value:+.3g} ± {moved.half_width:.2g}"
        )
    remembers = past.behaviour_remembers(problem)
    if remembers and hidden:
        # The past shows that share of the residuals, and the behaviour policy may have seen all.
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
    found.biases["hidden state"] = error
    return found


def _remedy(remembers: bool, discrete: bool) -> str:
    if not remembers:
        return (
            "The behaviour policy seems not to have seen it. Try --history auto, or a longer one."
        )
    saw = "The past predicts the logged actions too, so the behaviour policy may have seen it. "
    if not discrete:
        return f"{saw}Log that, or its propensities. If the past tells it, try --history auto."
    return (
        f"{saw}Try --outcome-proxies, naming the observations that are noisy signs of it. If the "
        "past tells it exactly, as positions tell a velocity, try --history auto instead."
    )
