"""The values within segments, as text."""

from collections.abc import Iterable, Sequence
from typing import Any

from ivope.results.base import Entry
from ivope.results.estimate import Comparison
from ivope.results.text import number, span


def segment_rows(
    column: str, entries: Sequence[Entry], comparisons: Iterable[Comparison], interval: str
) -> list[list[str]]:
    """The segments as text, header first. Each policy is set against the one ranked next there."""
    below: dict[tuple[Any, ...], Comparison] = {}
    for c in (c for c in comparisons if c.other is not None):
        below.setdefault((c.segment, c.method, c.policy), c)
    rows: dict[str, list[dict[str, str]]] = {}
    for e in entries:
        policy = getattr(e, "policy", None)
        for label, s in e.segments.items():
            unit = "rows" if "rows" in s else "episodes"
            row = {"": label, unit: f"{s[unit]:,}"} | ({"policy": policy} if policy else {})
            row["method"] = e.method
            row["value" if policy else "average effect"] = number(s["value"], s["interval"])
            row |= {interval: span(s["interval"]), "grade": s.get("grade", "")}
            if policy:
                row["lead over logging"] = f"{number(s.get('lead'))} {span(s.get('lead_interval'))}"
            if below:
                pair = below.get((label, e.method, policy))
                lead = pair and f"{number(pair.difference)} {span(pair.interval)} over {pair.other}"
                row["lead over the next"] = lead or ""
            rows.setdefault(label, []).append(row)
    listed = [row for some in rows.values() for row in some]
    return [[column, *list(listed[0])[1:]], *(list(row.values()) for row in listed)] if rows else []


def segment_notes(named: Sequence[tuple[str, Entry]]) -> list[str]:
    """What the test of whether segments differ gave, for each entry."""
    return [
        f"For {name}, the test that the segments are alike gives p = {p:.2g}."
        for name, entry in named
        if (p := (entry.segments_differ or {}).get("p_value")) is not None
    ]
