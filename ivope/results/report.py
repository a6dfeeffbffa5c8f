"""Renders a template, with figures as embedded images and all text escaped."""

import base64
import io
import os
import warnings
from collections.abc import Iterator, Mapping
from importlib import metadata
from typing import TYPE_CHECKING, Any

import jinja2

from ivope.data.atomic import atomic_path
from ivope.errors import InputError
from ivope.results import text
from ivope.results.assumptions import GRADES

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The template for each class of result.
_TEMPLATES = {"Evaluation": "evaluation.html", "Effect": "effect.html"}
_MISSING_GLYPH = r"Glyph \d+ .*missing from|Matplotlib currently does not support"


def _data_url(figure: "Figure") -> str:
    """A PNG, or where Matplotlib's font lacks a letter, an SVG whose text the browser draws."""
    import matplotlib

    output, kind = io.BytesIO(), "png"
    with warnings.catch_warnings():
        warnings.filterwarnings("error", _MISSING_GLYPH)
        try:
            figure.savefig(output, format="png", dpi=160, metadata={"Software": None})
        except UserWarning:
            warnings.filterwarnings("ignore", _MISSING_GLYPH)
            output, kind = io.BytesIO(), "svg+xml"
            with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "ivope"}):
                figure.savefig(output, format="svg", metadata={"Creator": None, "Date": None})
    return f"data:image/{kind};base64," + base64.b64encode(output.getvalue()).decode()


def _plain(values: Mapping[Any, Any], within: str = "") -> Iterator[tuple[str, str]]:
    """Nested facts as pairs of a name and some text."""
    for key, value in values.items():
        name = f"{within}{key}"
        if isinstance(value, list | tuple) and any(
            isinstance(x, Mapping | list | tuple) for x in value
        ):
            value = dict(enumerate(value, 1))
        if isinstance(value, Mapping):
            yield from _plain(value, f"{name} › ")
        elif value is not None:
            items = value if isinstance(value, list | tuple) else [value]
            yield (
                name,
                ", ".join(
                    text.number(x) if x is None or isinstance(x, float) else str(x) for x in items
                ),
            )


def _render(template: str, **context: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ivope.results"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(data_url=_data_url, number=text.number, span=text.span)
    environment.filters["interval_name"] = text.interval_name
    environment.filters["plain"] = _plain
    environment.globals["grades"] = GRADES
    return environment.get_template(template).render(version=metadata.version("ivope"), **context)


def notebook_view(result: Any) -> str:
    """What a result's report opens with, as a piece of HTML."""
    return _render("notebook.html", result=result, kind=type(result).__name__)


def write_page(template: str, path: str | os.PathLike[str], **context: Any) -> None:
    """Fills a template of this package, and writes it atomically."""
    page = _render(template, **context)
    with atomic_path(path) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="replace")


def write_report(result: Any, path: str | os.PathLike[str]) -> None:
    """Writes a result as one HTML page that needs no network and runs no script.

    Examples:
        >>> import ivope
        >>> tickets = ivope.generate_table("ticket", rows=2000)
        >>> result = ivope.estimate_effect(tickets.table, **tickets.roles, method="2sls")
        >>> ivope.write_report(result, "report.html")
        >>> from pathlib import Path
        >>> "Average effect" in Path("report.html").read_text(encoding="utf-8")
        True
    """
    from ivope.results import (
        plots,
        sensitivity_plots,
    )  # Importing Matplotlib writes to the home folder.

    kind = type(result).__name__
    if kind not in _TEMPLATES:
        raise InputError(f"A {kind} has no report. Give one of: {', '.join(_TEMPLATES)}.")
    write_page(_TEMPLATES[kind], path, result=result, plots=plots, bounds=sensitivity_plots.bounds)
