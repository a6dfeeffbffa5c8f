"""Errors of methods on folders of logs whose true value is known.

Each folder holds logs.npz, policy.py with `policy`, and case.json with `discount` and `true_value`.
"""

import json
from pathlib import Path

import click

import ivope


@click.command(help=__doc__)
@click.argument("folders", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--method", "methods", multiple=True, default=["auto"])
@click.option("--seeds", default=1)
def main(folders: list[Path], methods: list[str], seeds: int) -> None:
    click.echo(
        "| case | method | seed | error | interval | warnings | seconds |\n" + "|---" * 7 + "|"
    )
    for folder in folders:
        case = json.loads((folder / "case.json").read_bytes())
        truth, logs, policy = case["true_value"], folder / "logs.npz", f"{folder}/policy.py:policy"
        for seed in range(seeds):
            for e in ivope.evaluate(
                logs, policy, discount=case["discount"], method=methods, seed=seed
            ):
                values = [e.value, *e.interval] if e.interval else [float("nan")] * 3
                error, low, high = (f"{(x - truth) / abs(truth):+.1%}" for x in values)
                codes = " ".join(warning.code for warning in e.warnings)
                cells = [folder.name, e.method, seed, error, f"{low} to {high}", codes]
                click.echo(f"| {' | '.join(map(str, cells))} | {e.seconds:.0f} |")


if __name__ == "__main__":
    main()
