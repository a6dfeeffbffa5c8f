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
# The past also tells what a network missed of the present. On whole states, that stays below this.
_MOST_APPROXIMATION = 0.04


def allow_for_the_past(
    problem: Bellman, past: PastShift | None, q: Function, answer: Answer[float], exact: bool
) -> tuple[Answer[float], Findings]:
    """Warns, and widens the interval, if the past surely moves the value by enough to matter.

    A few features of the past undo only a part of what is hidden, so a fifth of a material error
    is enough, unless the interval holds twice the shift anyway. `exact` says that Q is tabular.
    """
    found = Findings(measured={"history_share": None, "history_shift": None})
    if past is None:
        return answer, found
    moved, confounding, share = past.of_value(problem, q)
    least = max(material_error(problem, answer.value) / 5, answer.half_width / 2)
    shifts = [moved, *[confounding] * (exact or share > _MOST_APPROXIMATION)]
    sure = [each for each in shifts if abs(each.value) > max(_BEYOND * each.half_width, least)]
    shift = max(sure or [moved], key=lambda each: abs(each.value))
    found.measured = {"history_share": max(share, 0.0), "history_shift": shift.value}
    found.measured["history_shift_stderr"] = shift.stderr
    if not sure:
        return answer, found
    found.warn(
        "hidden_state",
        "A part of the state is hidden: allowing for the steps before moves the value by "
        f"{shift.value:+.3g} ± {shift.half_width:.2g}, and the whole error may be larger. "
        + _remedy(problem, past),
    )
    return replace(answer, unshared=float(np.hypot(answer.unshared, shift.value))), found


def _remedy(problem: Bellman, past: PastShift) -> str:
    if not past.logger_remembers(problem):
        return "The logger seems not to have seen it. Try --history auto, or a longer --history."
    saw = "The past predicts the logger's actions too, so it may have seen what is hidden. "
    if not problem.policy.discrete:
        return f"{saw}Log that, or its propensities. If the past tells it, try --history auto."
    return (
        f"{saw}Try --outcome-proxies, naming the observations that are noisy signs of it. If the "
        "past tells it exactly, as positions tell a velocity, try --history auto instead."
    )
