"""What a check gives, and the one function that turns that into a grade."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from ivope.errors import Notice
from ivope.inference.answer import Answer, Value

Grade = Literal["solid", "rough", "unsupported"]
GRADES: tuple[Grade, ...] = ("unsupported", "rough", "solid")
MATERIAL = 0.05  # An error of this share of a value matters, by this project's convention.

# The best grade that each warning leaves. Other warnings don't bear on the grade.
_CEILINGS: dict[Grade, str] = {
    # The value is an extrapolation, or an assumption behind it has failed.
    "unsupported": """baseline extrapolation fit_failed hidden_state illegal_action
        instrument_is_treatment low_coverage low_effective_sample mean_weight no_overlap no_support
        out_of_range policy_reads_logs staggered_adoption unlogged_action weak_instrument
        weak_proxies""",
    # The interval should hold, but something that it rests on is in question.
    "rough": """action_scale_unknown candidate_failed constant_effect covariate_after_action
        dropped_rows estimated_propensities few_clusters few_episodes fitted_tail imbalance
        irregular_steps large_weight lasting_effects leaves_logs methods_disagree moment_violation
        not_converged observe_failed overidentification policy_reads_more pooled_labels
        propensities_unused rare_rewards repeated_rows reset_rows shared_ids stage1_underfit
        step_matters unchecked unlogged_confounder""",
}
_CEILING_OF = {code: ceiling for ceiling, codes in _CEILINGS.items() for code in codes.split()}


@dataclass
class Findings:
    """Warnings, the measurements behind them, and the errors that they show.

    Attributes:
        ceiling: The best grade that they leave.
        biases: The likely size of errors that an estimate doesn't know of, by source.
        unseen: As in `Answer`, for events that the data could have missed.
        log_next: Where the logs lack support: a `where`, an `action` and a `share` for each place.
    """

    notices: list[Notice] = field(default_factory=list)
    measured: dict[str, Any] = field(default_factory=dict)
    ceiling: Grade = "solid"
    biases: dict[str, float] = field(default_factory=dict)
    unseen: tuple[float, float] = (0.0, 0.0)
    log_next: list[dict[str, Any]] = field(default_factory=list)

    @classmethod
    def of(cls, notices: Iterable[Notice]) -> "Findings":
        """The findings that some warnings amount to."""
        found = cls()
        for notice in notices:
            found.warn(notice.code, notice.message)
        return found

    def __add__(self, other: "Findings") -> "Findings":
        return Findings(
            list(dict.fromkeys(self.notices + other.notices)),
            self.measured | other.measured,
            min(self.ceiling, other.ceiling, key=GRADES.index),
            self.biases | other.biases,
            _greater(self.unseen, other.unseen),
            other.log_next or self.log_next,
        )

    @property
    def supported(self) -> bool:
        """Whether no assumption has failed, and nothing is extrapolated."""
        return self.ceiling != "unsupported"

    def warn(self, code: str, message: str, ceiling: Grade | None = None) -> None:
        """Adds a warning. Its code sets the `ceiling`, unless that is given."""
        self.notices.append(Notice(code, message))
        ceiling = ceiling or _CEILING_OF.get(code, "solid")
        self.ceiling = min(self.ceiling, ceiling, key=GRADES.index)

    def added_to(self, answer: Answer[Value]) -> Answer[Value]:
        """An answer with these errors beside its own."""
        return replace(answer.with_bias(self.biases), unseen=_greater(answer.unseen, self.unseen))


def _greater(first: tuple[float, float], second: tuple[float, float]) -> tuple[float, float]:
    return max(first[0], second[0]), max(first[1], second[1])


def material_size(value: float, spread: float) -> float:
    """The size of a material error. Near a value of 0, it is 1% of the spread of outcomes."""
    return MATERIAL * max(abs(value), 0.2 * spread)


def grade(answer: Answer[Any] | None, findings: Findings, spread: float) -> Grade:
    """`solid` if nothing is amiss, and the 95% interval reaches two material errors at most.

    `spread` is that of the logged returns or outcomes, in the answer's units.
    """
    if answer is None or not findings.supported:
        return "unsupported"
    if findings.ceiling == "rough" or not (answer.has_errors and isinstance(answer.value, float)):
        return "rough"
    low, high = answer.interval()
    return "solid" if (high - low) / 2 <= 2 * material_size(answer.value, spread) else "rough"
