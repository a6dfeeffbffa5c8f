"""The flags of every command that fits, and what those commands do with a result."""

import ast
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from ivope.errors import InputError

Command = Callable[..., Any]


def _literal(text: str) -> Any:
    words = {"true": True, "false": False, "none": None}
    try:
        return words[text.lower()] if text.lower() in words else ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def _pairs(parameter: click.Parameter, given: Sequence[str]) -> Iterator[tuple[str, str]]:
    for pair in given:
        name, equals, text = pair.partition("=")
        if not equals:
            raise click.BadParameter(f"{pair!r} has no '='. Write {parameter.metavar}.")
        yield name.strip().replace("-", "_"), text.strip()


def _settings(_: click.Context, parameter: click.Parameter, given: Sequence[str]) -> dict[str, Any]:
    from ivope.data.policies.loading import load_function

    return {
        name: load_function(text) if name.rpartition(".")[2] == "network" else _literal(text)
        for name, text in _pairs(parameter, given)
    }


def _grid(_: click.Context, parameter: click.Parameter, given: Sequence[str]) -> dict[str, Any]:
    def values(text: str) -> list[Any]:
        whole = _literal(f"[{text}]")
        return whole if isinstance(whole, list) else [_literal(x.strip()) for x in text.split(",")]

    return {name: values(text) for name, text in _pairs(parameter, given)}


_OPTIONS = (
    click.option(
        "--method", "methods", multiple=True, default=["auto"], show_default=True, metavar="NAME",
        help="How to estimate. Repeat it to compare methods.",
    ),
    click.option(
        "--set", "settings", multiple=True, callback=_settings, metavar="[METHOD.]NAME=VALUE",
        help="A setting of a method, such as steps=5000 or dfiv.widths=128,128.",
    ),
    click.option(
        "--grid", multiple=True, callback=_grid, metavar="[METHOD.]NAME=V1,V2",
        help="Values of a setting to choose from, on held-out data.",
    ),
    click.option(
        "--by", metavar="COL", help="Also estimate within each value of this column, and test them."
    ),
    click.option(
        "--level", type=float, default=0.95, show_default=True, help="The level of every interval."
    ),
    click.option(
        "--lower-is-better", is_flag=True, help="Turns rankings, verdicts and advice round."
    ),
    click.option(
        "--sensitivity", type=float, metavar="LAMBDA",
        help="Also bound the answer if a hidden cause moved the odds of an action by up to this.",
    ),
    click.option("--seed", type=int, default=0, show_default=True, help="Seeds every draw."),
    click.option("--json", "as_json", is_flag=True, help="Print one JSON object."),
    click.option(
        "--report", type=click.Path(dir_okay=False, path_type=Path), metavar="FILE.html",
        help="Also write a self-contained page.",
    ),
    click.option(
        "--save", type=click.Path(path_type=Path), metavar="DIR",
        help="Also save the result, for ivope.load_result.",
    ),
    click.option(
        "--checkpoints", type=click.Path(file_okay=False, path_type=Path), metavar="DIR",
        help="Save training there as it goes, and resume from it.",
    ),
)  # fmt: skip


def fit_options(command: Command) -> Command:
    """Adds those flags. Each is a keyword of the command's function, or else of `deliver`."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def check_outputs(report: Path | None, save: Path | None) -> None:
    """Refuses, before any work is done, a place that the result couldn't be written to."""
    from ivope.data.atomic import check_writable
    from ivope.results.storage import check_destination

    if report and report.exists() and report.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--report would replace {report}, which is no page. Name an .html file.")
    if save:
        check_destination(save)
    if report:
        check_writable(report.parent)


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
    """Shows progress on stderr if that is a terminal."""
    from rich import console, progress

    terminal = console.Console(stderr=True)
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(
        *columns, console=terminal, transient=True, disable=not terminal.is_terminal
    ) as bar:
        task = bar.add_task("reading", total=1.001)  # A full bar would stop the clock.
        yield lambda label, share: bar.update(task, description=label, completed=share)


def deliver(result: Any, as_json: bool, report: Path | None, save: Path | None) -> None:
    """Prints a result and writes the files asked for. Exits with 1 if every fit failed."""
    if as_json:
        click.echo(json.dumps(result.to_dict(), allow_nan=False))
    else:
        click.echo(result.summary(warnings=False))
    for line in result.warning_lines():
        click.echo(line, err=True)
    if save:
        result.save(save)
    if report:
        from ivope.results.report import write_report

        write_report(result, report)
    if all(estimate.error for estimate in result.results):
        raise click.exceptions.Exit(1)
