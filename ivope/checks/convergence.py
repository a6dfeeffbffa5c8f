"""The reasons to doubt a policy's estimated value. docs/warnings.md lists their codes."""

from collections.abc import Iterator

import numpy as np

from ivope.auto.episodes import Reference
from ivope.checks.findings import Findings, check_first_stage
from ivope.checks.history import MOST_IN_CELLS, MOST_IN_MODEL
from ivope.core.rows import take
from ivope.errors import Notice
from ivope.inference.answer import Answer
from ivope.methods.parts.base import Fit
from ivope.problems.bellman import Bellman

MATERIAL = 0.05  # An error of this share of the value is worth a warning.
_THIN = 0.05
_FEW_EPISODES = 10
_STEPS_PER_HORIZON = 10
_MOMENT_ROWS = 200_000


def _tolerance(problem: Bellman, value: float) -> float:
    """The size of a material error. Near a value of 0, the spread of returns sets it."""
    return MATERIAL * max(abs(value), 0.2 * problem.spread)


def check_logs(problem: Bellman, reference: Reference, thin: float) -> Findings:
    """What limits every method on these logs and this policy."""
    weights, history = reference.weights, reference.history
    effective = float(np.abs(weights).sum() ** 2 / max(np.sum(weights**2), 1e-300))
    found = Findings(
        measured={"thin_share": thin, "effective_rows": effective, "history_share": history}
    )
    # In a table, rare steps into cells without data matter if they add up over an episode.
    unseen = reference.answer.doubts.get("unseen", 0.0)
    unlogged = any(notice.code == "unlogged_action" for notice in problem.policy.notices)
    if thin > _THIN or unlogged or unseen > _tolerance(problem, reference.answer.value):
        found.warn(
            "low_coverage",
            f"About {thin:.0%} of the policy's steps are at states or actions that the logs barely "
            "cover, so the estimate rests on extrapolation. Log more there, or evaluate a policy "
            "closer to the logging one.",
        )
    if history is not None and history > (MOST_IN_CELLS if problem.finite else MOST_IN_MODEL):
        found.warn(
            "hidden_state",
            f"The moment condition fails given the past: the step before explains {history:.0%} "
            "of how transitions vary, beyond the observation and action. Part of the state is "
            "hidden, which biases every method, or the dynamics are too abrupt for auto's model. "
            "Add any missing quantities, or recent history, to the observations.",
        )
    if problem.logs.num_episodes < _FEW_EPISODES:
        found.warn(
            "few_episodes",
            f"The logs hold only {problem.logs.num_episodes} episode(s), so the interval treats "
            "runs of steps as independent and can't see how episodes differ. Log more episodes.",
        )
    return found


def check_range(problem: Bellman, value: float) -> Iterator[Notice]:
    """Warns of a value that no sequence of the logged rewards could give."""
    low, high = problem.possible_returns()
    slack = 0.1 * _tolerance(problem, value)
    if not low - slack <= value <= high + slack:
        yield Notice(
            "out_of_range",
            f"The estimate {value:.4g} lies outside [{low:.4g}, {high:.4g}], the returns that the "
            "logged rewards allow. Don't use it: try another method, or a larger ridge.",
        )


def check_auto(problem: Bellman, reference: Reference) -> Findings:
    """What `auto` saw amiss in its own fit."""
    found, answer, measured = Findings(), reference.answer, reference.fit.diagnostics
    tolerance = _tolerance(problem, answer.value)
    found.notices += check_range(problem, answer.value)
    if "steps" not in measured:
        return found
    moved = abs(answer.value - measured["network_value"])
    if measured["steps"] < _STEPS_PER_HORIZON * problem.horizon and moved > tolerance:
        found.notices.append(_not_converged(f"the networks' own estimate is {moved:.3g} away"))
    if answer.doubt > max(tolerance / 2, answer.stderr):
        model = f" and rollouts {measured['model_value']:.4g}" if "model_value" in measured else ""
        found.warn(
            "methods_disagree",
            f"The methods and seeds within auto disagree by more than noise explains: the IV solve "
            f"gives {measured['iv_value']:.4g}{model}. The interval allows for that. Try "
            "--effort thorough, or log closer to the policy.",
        )
    return found


def check_fit(problem: Bellman, fit: Fit, value: float, reference: Reference | None) -> Findings:
    """What is amiss in another method's fit, by its own record and against `auto`'s."""
    found, tolerance = Findings(), _tolerance(problem, value)
    found.notices += [*fit.notices, *check_range(problem, value)]
    correction = 0.0
    if reference:
        tolerance = _tolerance(problem, reference.answer.value)
        gap = value - reference.answer.value
        correction = _check_moment(problem, fit, reference, tolerance, found)
        found.measured["auto_value"] = reference.answer.value
        if abs(gap) > max(tolerance, 2 * reference.answer.doubt + reference.answer.stderr):
            found.warn(
                "methods_disagree",
                f"The estimate {value:.4g} is far from auto's {reference.answer.value:.4g}. Its "
                "interval was widened to hold auto's. Prefer auto, or compare more methods.",
            )
            correction = correction or -gap
    found += check_first_stage(problem, fit, 0.0 if correction else 3 / problem.horizon)
    if len(fit.curve) >= 4:
        late = np.array(fit.curve[len(fit.curve) // 2 - 1 :])
        moving = abs(late[-1] - late[len(late) // 2]) > tolerance
        towards = np.diff(late) * correction
        creeping = towards.sum() > max(0.9 * np.abs(towards).sum(), 0.02 * correction**2)
        starved = fit.diagnostics.get("steps", np.inf) < _STEPS_PER_HORIZON * problem.horizon
        if moving or creeping:
            moved = abs(late[-1] - late[0])
            found.notices.append(_not_converged(f"the estimate moved {moved:.3g} late in training"))
        elif starved:
            found.notices.append(_not_converged("it had few steps for so long a horizon"))
    return found


def _not_converged(seen: str) -> Notice:
    return Notice("not_converged", f"The fit hasn't converged: {seen}. Raise `steps`.")


def _check_moment(
    problem: Bellman, fit: Fit, reference: Reference, tolerance: float, found: Findings
) -> float:
    """Tests the one moment that decides the value. Gives the correction it calls for, if any."""
    index = problem.whole_blocks(np.arange(len(problem)), _MOMENT_ROWS, seed=0)
    terms = reference.weights[index] * take(problem.rows, index).residual(fit.function)
    terms *= problem.spread / len(terms)
    block = np.unique(problem.blocks[index], return_inverse=True)[1]
    moment = Answer(float(terms.sum()), {"episodes": np.bincount(block, terms)})
    found.measured |= {"moment": moment.value, "moment_stderr": moment.stderr}
    # The weights are estimates too. A violation that leads away from auto's answer is theirs.
    needed = (reference.answer.value - problem.value(fit.function)) * np.sign(moment.value)
    if needed < tolerance / 2:
        return 0.0
    if fit.value is not None or abs(moment.value) <= max(tolerance, 1.3 * moment.half_width):
        return 0.0
    found.warn(
        "moment_violation",
        f"The moment condition fails where the policy goes: weighted by auto's cross-fitted "
        f"weights, the Bellman residuals add up to {moment.value:.3g} ± {moment.half_width:.2g}, "
        "which the estimate is missing. Use more features or steps, or another method.",
    )
    return moment.value
