"""One word for how far a value can be relied on."""

from collections.abc import Iterable
from typing import Literal

from ivope.checks.returns import material_size
from ivope.errors import Notice

Grade = Literal["solid", "rough", "unsupported"]

# The value is an extrapolation, or an assumption behind it has failed.
UNSUPPORTED = {
    "baseline",
    "extrapolation",
    "fit_failed",
    "hidden_state",
    "low_coverage",
    "low_effective_sample",
    "mean_weight",
    "no_support",
    "out_of_range",
    "unlogged_action",
    "weak_proxies",
}
# The interval should hold, but something that it rests on is in question.
_ROUGH = {
    "estimated_propensities",
    "few_clusters",
    "few_episodes",
    "fitted_tail",
    "large_weight",
    "methods_disagree",
    "moment_violation",
    "not_converged",
    "observe_failed",
    "policy_reads_more",
    "pooled_labels",
    "propensities_unused",
    "rare_rewards",
    "stage1_underfit",
    "step_matters",
    "unchecked",
    "unlogged_confounder",
}


def grade(
    value: float,
    interval: tuple[float, float] | None,
    spread: float,
    warnings: Iterable[Notice],
    modelled: bool = False,
) -> Grade:
    """Grades a value.

    Args:
        value: The estimate.
        interval: Its interval, which is narrow if it reaches at most two material errors each way.
        spread: The spread of logged returns or outcomes, which is the scale near a value of 0.
        warnings: All of its warnings.
        modelled: Whether it rests mostly on rollouts in a learned model.
    """
    codes = {notice.code for notice in warnings}
    if codes & UNSUPPORTED:
        return "unsupported"
    narrow = interval and (interval[1] - interval[0]) / 2 <= 2 * material_size(value, spread)
    return "solid" if narrow and not modelled and not codes & _ROUGH else "rough"
