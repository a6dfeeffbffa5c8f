"""What a check gives, and the one function that turns that into a grade."""

import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from importlib import resources
from typing import Any, Literal

from ivope.errors import Notice
from ivope.inference.answer import Answer, Value

Grade = Literal["solid", "rough", "unsupported"]
GRADES: tuple[Grade, ...] = ("unsupported", "rough", "solid")
MATERIAL = 0.05  # An error of this share of a value matters, by this project's convention.

WARNINGS = tomllib.loads(resources.files(__package__).joinpath("warnings.toml").read_text("utf-8"))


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
        ceiling = ceiling or WARNINGS.get(code, {}).get("grade", "solid")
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
