"""What was asked beyond the mean, as text."""

from collections.abc import Mapping
from typing import Any

from ivope.results.text import interval_name, number, span


def _words(name: str, found: Mapping[str, Any]) -> str:
    at, worst = found["at"] or 0, found.get("worst")
    return {
        "failure": "chance of a termination",
        "below": f"chance of a return under {at:g}",
        "quantile": f"edge of the {worst} {100 * at:g}% (quantile)",
        "cvar": f"mean of the {worst} {100 * at:g}% (CVaR)",
    }[name]


def statistic_rows(result: Any) -> list[list[str]]:
    """A row for each policy, statistic and segment, header first. Every method has the same."""
    rows = []
    for entry in (e for e in result if e.method == result.method):
        for name, whole in entry.statistics.items():
            for label, found in [
                ("all", whole),
                *((k, x[name]) for k, x in entry.segments.items()),
            ]:
                numbers = number(found["value"], found["interval"]), span(found["interval"])
                where = [label] * bool(result.by)
                rows.append([entry.policy, _words(name, whole), *where, *numbers, found["grade"]])
    header = ["policy", "", *[result.by] * bool(result.by), "value", interval_name(result.level)]
    return [[*header, "grade"], *rows] if rows else []
