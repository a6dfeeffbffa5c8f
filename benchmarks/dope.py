"""How well policies that never logged are ranked and valued, by the measures of DOPE.

Each folder holds logs.npz, policies.py, and case.json with `discount`, `logging_agents`,
`true_values` and `true_value_stderrs`. Errors, regrets and half-widths are shares of the span of
the true values. Run it as `python -m benchmarks.dope FOLDERS`.
"""

import json
import time
from pathlib import Path

import click
import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.selection import measure


def scores(rows: pd.DataFrame) -> dict[str, float]:
    """The measures of one method on one case."""
    span, promised = np.ptp(rows.truth), rows[(rows.grade != "unsupported") & rows.low.notna()]
    shortfalls = (rows.truth.max() - rows.sort_values("value", ascending=False).truth) / span
    return {
        "rank": stats.spearmanr(rows.value, rows.truth).statistic,
        "error": (rows.value - rows.truth).abs().mean() / span,
        "regret": shortfalls.iloc[0],
        "regret_of_3": shortfalls.iloc[:3].min(),
        "half_width": (rows.high - rows.low).mean() / 2 / span,
        "promised": len(promised),
        "hold": promised.holds.sum(),
        "logged_unsupported": ((rows.kind == "logged") & (rows.grade == "unsupported")).sum(),
    }


@click.command(help=__doc__)
@click.argument("folders", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--method", "methods", multiple=True, default=["auto", "fqe"])
@click.option("--seed", default=0)
@click.option("--settings", default="{}", help='Settings as JSON, such as {"effort": "thorough"}.')
@click.option("--out", type=click.Path(path_type=Path), help="A CSV file for every estimate.")
def main(folders: list[Path], methods: list[str], seed: int, settings: str, out: Path) -> None:
    estimates, cases = [], []
    for folder in folders:
        for method in methods:
            began = time.process_time()
            estimates.append(measure(folder, [method], seed, json.loads(settings)))
            seconds = {"cpu_seconds": time.process_time() - began}
            cases.append({"case": folder.name, "method": method} | scores(estimates[-1]) | seconds)
            click.echo(pd.Series(cases[-1]).to_json(double_precision=3), err=True)
    if out:
        pd.concat(estimates).to_csv(out, index=False)
    table = pd.DataFrame(cases)
    click.echo(table.round(2).to_string(index=False))
    click.echo(table.groupby("method").mean(numeric_only=True).round(3).to_string())


if __name__ == "__main__":
    main()
