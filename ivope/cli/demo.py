"""`ivope demo`."""

import json
from pathlib import Path

import click

from ivope.cli.fit_options import check_outputs, progress_bar


@click.command("demo")
@click.option("--seed", type=int, default=0, show_default=True, help="Seeds every draw.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option(
    "--report", type=click.Path(dir_okay=False, path_type=Path), metavar="FILE.html",
    help="Also write a self-contained page.",
)  # fmt: skip
def command(seed: int, as_json: bool, report: Path | None) -> None:
    """Log noisy mountain car, and evaluate a better policy from those logs, beside the truth."""
    from ivope.api.demo import demo

    check_outputs(report, None)
    with progress_bar() as progress:
        found = demo(seed, progress)
    click.echo(json.dumps(found.to_dict()) if as_json else found.summary())
    for line in found.evaluation.warning_lines():
        click.echo(line, err=True)
    if report:
        from ivope.results.report import write_report

        write_report(found.evaluation, report)
