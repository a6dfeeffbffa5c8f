"""Numbers, tables and notes as plain text."""

import io
import math
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ivope.data.names import listed
from ivope.errors import Notice


def number(value: float | None, interval: Sequence[float] | None = None) -> str:
    """Four significant digits, or more if an interval's width needs them to show.

    There is no exponent at everyday sizes.
    """
    if value is None:
        return "-"
    digits, width = 4, interval[1] - interval[0] if interval is not None else 0
    if 1e-9 * abs(value) < width < abs(value) < math.inf:
        digits = max(4, 2 + math.floor(math.log10(abs(value))) - math.floor(math.log10(width)))
    if not 1e-4 <= abs(value) < 1e9:
        return f"{value:.{digits}g}"
    return f"{value:,.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"


def span(interval: Sequence[float] | None) -> str:
    """An interval in brackets."""
    if interval is None:
        return "-"
    return f"[{number(interval[0], interval)}, {number(interval[1], interval)}]"


def interval_name(level: float) -> str:
    """Such as "95% interval"."""
    return f"{100 * level:.4g}% interval"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Aligned columns. No cell is cut, wrapped or read as markup."""
    grid = Table(box=box.MARKDOWN, show_edge=False, pad_edge=False)
    for name in header:
        grid.add_column(Text(name))
    for row in rows:
        grid.add_row(*map(Text, row))
    output = io.StringIO()
    Console(file=output, width=10_000, color_system=None, force_jupyter=False).print(grid)
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())


def method_notes(results: Sequence[Any]) -> list[str]:
    """What each method did, where it says so, and what the intervals cover."""
    notes = [
        f"{r.method} used {r.diagnostics['recipe']}." for r in results if "recipe" in r.diagnostics
    ]
    for r in results:
        facts = r.diagnostics
        if "policy_columns" in facts:
            pairs = (f"`{name}` for {action}" for name, action in facts["policy_columns"].items())
            notes.append(f"The policy {r.policy} was read with {listed(pairs)}.")
        if "history" in facts:
            notes.append(f"The state held the {facts['history']} step(s) before each one.")
        if "plain_value" in facts and r.method == "auto":
            gap, interval = facts["plain_gap"], facts["plain_gap_interval"]
            notes.append(
                f"Without the proxies, {r.policy} gets {number(facts['plain_value'])}. They move "
                f"it by {number(gap)} {span(interval)}, which is "
                f"{'beyond' if facts['differs_from_plain'] else 'within'} noise."
            )
    for covers in dict.fromkeys(r.covers for r in results if r.covers):
        methods = dict.fromkeys(r.method for r in results if r.covers == covers)
        notes.append(f"The interval of {', '.join(methods)} covers {covers}.")
    return list(dict.fromkeys(notes))


def warning_lines(warned: Sequence[tuple[str, Sequence[Notice]]]) -> list[str]:
    """Each distinct warning once, with the names of those that have it unless all do."""
    lines = []
    for notice in dict.fromkeys(notice for _, notices in warned for notice in notices):
        whose = [name for name, notices in warned if notice in notices]
        where = "" if len(whose) == len(warned) else f" for {', '.join(whose)}"
        lines.append(f"Warning ({notice.code}){where}: {notice.message}")
    return lines
