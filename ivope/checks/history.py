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


def allow_for_the_past(
    problem: Bellman, past: PastShift | None, q: Function, answer: Answer[float]
) -> tuple[Answer[float], Findings]:
    """Warns, and widens the interval, if the past surely moves the value by enough to matter.

    A few features of the past undo only a part of what is hidden, so a fifth of a material error
    is enough, unless the interval holds twice the shift anyway.
    """
    found = Findings(measured={"history_share": None, "history_shift": None})
    if past is None:
        return answer, found
    shift = past.of_value(problem, q)
    size, scale = abs(shift.value), 20 * material_error(problem, answer.value)
    found.measured |= {"history_shift": shift.value, "history_shift_stderr": shift.stderr}
    found.measured["history_share"] = max(size - _BEYOND * shift.half_width, 0) / scale
    if size <= max(_BEYOND * shift.half_width, scale / 100, answer.half_width / 2):
        return answer, found
    found.warn(
        "hidden_state",
        f"A part of the state is hidden: using the steps before moves the value by "
        f"{shift.value:+.3g} ± {shift.half_width:.2g}, and the whole error may be larger. "
        + _remedy(problem, past),
    )
    return replace(answer, unshared=float(np.hypot(answer.unshared, size))), found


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
