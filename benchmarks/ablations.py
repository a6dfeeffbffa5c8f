"""What the constants of the traces are worth, on folders as benchmarks/selection.py takes them.

Each row is `auto` without its model, on the policies that logged, with some constants changed.
"""

from pathlib import Path
from unittest import mock

import click
import pandas as pd

from benchmarks.selection import measure
from ivope.problems import traces

SCALES = ("_STEP_RADIUS", "_LATE_RADIUS", "_FOCUS")
VARIANTS = {
    "default": {"_MEMORY": traces._MEMORY},
    "no traces": {"_STEP_RADIUS": 1e-9, "_LATE_RADIUS": 1e-9},
    "all rows weighted alike": {"LEAST_WEIGHT": 1.0},
    "the three distances halved": {name: getattr(traces, name) / 2 for name in SCALES},
    "doubled": {name: getattr(traces, name) * 2 for name in SCALES},
    "a memory of 10 steps": {"_MEMORY": 0.9},
}


@click.command(help=__doc__)
@click.argument("folders", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
def main(folders: list[Path]) -> None:
    click.echo("| variant | policies | median error | worst | half-width |\n" + "|---" * 5 + "|")
    for name, constants in VARIANTS.items():
        with mock.patch.multiple(traces, **constants):
            rows = pd.concat([measure(f, ["auto"], 0, {"model": False}, True) for f in folders])
        sizes = (rows.error.abs().median(), rows.error.abs().max(), rows.half_width.median())
        click.echo(f"| {name} | {len(rows)} | {' | '.join(f'{x:.1%}' for x in sizes)} |")


if __name__ == "__main__":
    main()
