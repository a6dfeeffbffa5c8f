"""`ivope inspect`."""

import json
from typing import Any

import click

from ivope.cli.log_options import log_options


@click.command("inspect")
@click.argument("logs")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@log_options
def command(logs: str, as_json: bool, log_options: dict[str, Any]) -> None:
    """Show what was understood of LOGS, and anything suspicious.

    LOGS is an .npz, HDF5 (D4RL, d3rlpy), CSV, Parquet, Excel or Stata file, or an RLDS or Minari
    folder.
    """
    from ivope.data.logs.inspection import inspect_logs

    inspection = inspect_logs(logs, **log_options)
    click.echo(json.dumps(inspection.to_dict()) if as_json else inspection.summary())
    for notice in inspection.warnings:
        click.echo(f"Warning ({notice.code}): {notice.message}", err=True)
