"""The values within segments, as the fields of a result and as a table."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from ivope.results.text import number, span

if TYPE_CHECKING:
    from ivope.results.evaluation import Comparison, Estimate


def with_leads(
    segments: Mapping[str, dict[str, Any]], comparisons: "Iterable[Comparison]"
) -> dict[str, dict[str, Any]]:
    """Adds one estimate's lead over the logging policy to each of its segments."""
    leads = {
        c.segment: {"lead": c.difference, "lead_interval": c.interval, "verdict": c.verdict}
        for c in comparisons
        if c.other is None
    }
    return {label: fields | leads.get(label, {}) for label, fields in segments.items()}


def segment_rows(
    column: str, estimates: "Iterable[Estimate]", comparisons: "Iterable[Comparison]"
) -> list[list[str]]:
    """The segments as text, header first. Each policy is set against the one ranked next there."""
    below: dict[tuple[Any, ...], Comparison] = {}
    for c in (c for c in comparisons if c.other is not None):
        below.setdefault((c.segment, c.method, c.policy), c)
    rows: dict[str, list[list[str]]] = {}
    for e in estimates:
        for label, s in e.segments.items():
            row = [label, f"{s['episodes']:,}", e.policy, e.method]
            row += [number(s["value"], s["interval"]), span(s["interval"])]
            row += [number(s.get("lead")), span(s.get("lead_interval"))]
            if pair := below.get((label, e.method, e.policy)):
                row.append(f"{number(pair.difference)} {span(pair.interval)} over {pair.other}")
            elif below:
                row.append("")
            rows.setdefault(label, []).append(row)
    header = [column, "episodes", "policy", "method", "value", "95% interval"]
    header += ["lead over logging", "95% interval", *["lead over the next"] * bool(below)]
    return [header, *(row for some in rows.values() for row in some)] if rows else []
