"""What a check gives."""

from dataclasses import dataclass, field
from typing import Any

from ivope.errors import Notice


@dataclass
class Findings:
    """Warnings, and the measurements behind them."""

    notices: list[Notice] = field(default_factory=list)
    measured: dict[str, Any] = field(default_factory=dict)

    def __add__(self, other: "Findings") -> "Findings":
        return Findings(self.notices + other.notices, self.measured | other.measured)

    def warn(self, code: str, message: str) -> None:
        self.notices.append(Notice(code, message))
