"""`ivope launch`."""

import json
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import click

from ivope.cli.fit_options import progress_bar

_LISTED = ("kind", "task", "noise", "rows", "policy", "method", "settings", "seed", "done")


@click.command("launch")
@click.argument("experiment")
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), metavar="DIR",
    help="Where runs are kept. Those that it holds are not done again.",
)  # fmt: skip
@click.option("--workers", type=int, metavar="N", help="Processes to start. [default: one a core]")
@click.option("--scheduler", metavar="ADDRESS", help="A running Dask scheduler to join.")
@click.option("--slurm", metavar="FILE.toml", help="Start the workers in Slurm jobs.")
@click.option("--retry-failed", is_flag=True, help="Do failed runs again.")
@click.option("--dry-run", is_flag=True, help="Check the file and list the runs.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(
    experiment: str, out: Path | None, dry_run: bool, as_json: bool, **options: Any
) -> None:
    """Run an EXPERIMENT, a TOML file, on Dask. Writes DIR/results.csv and DIR/report.html."""
    from ivope.experiments.launching import launch, list_runs

    if dry_run:
        runs = list_runs(experiment, out)
        click.echo(json.dumps({"runs": runs}) if as_json else _listing(runs))
        return
    if out is None:
        raise click.UsageError("Missing option '--out'.")
    with _closing_on_signals(), progress_bar() as bar:
        study = launch(experiment, out, progress=bar if sys.stderr.isatty() else _log, **options)
    click.echo(json.dumps(study.to_dict()) if as_json else study.summary())
    click.echo(f"Did {study.ran:,} run(s). See {out / 'results.csv'} and report.html.", err=True)
    if not study.counts()["ok"]:
        raise click.exceptions.Exit(1)


@contextmanager
def _closing_on_signals() -> Iterator[None]:
    """Treats `kill` and a closed terminal as Ctrl-C, so that no Slurm job is left in the queue."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    with ExitStack() as stack:
        for number in numbers if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) == signal.SIG_DFL:  # Not under nohup.
                signal.signal(number, signal.default_int_handler)
                stack.callback(signal.signal, number, signal.SIG_DFL)
        yield


def _log(label: str, share: float) -> None:
    click.echo(f"Finished {label}.", err=True)


def _listing(runs: list[dict[str, Any]]) -> str:
    from ivope.results.text import table

    shown = [name for name in _LISTED if any(run.get(name) not in (None, "") for run in runs)]
    rows = (["" if run.get(name) is None else str(run[name]) for name in shown] for run in runs)
    left = sum(not run["done"] for run in runs)
    return f"{table(shown, rows)}\n\n{len(runs):,} runs, of which {left:,} are to do."
