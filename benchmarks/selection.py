"""Errors on logs from several agents, for policies that logged, are near one that did, or are far.

Each folder holds logs.npz, policies.py, and case.json with `discount`, `logging_agents`,
`true_values` and `true_value_stderrs`, as benchmarks/mixed_logs.py writes them.
"""

import json
from pathlib import Path

import click
import pandas as pd
from scipy import stats

import ivope


def measure(
    folder: Path, methods: list[str], seed: int, settings: dict, logged: bool = False
) -> pd.DataFrame:
    """A row for each policy and method, with errors and half-widths as shares of the truth."""
    case = json.loads((folder / "case.json").read_bytes())
    truths = case["true_values"]
    policies = {
        name: f"{folder}/policies.py:{name}"
        for name in (case["logging_agents"] if logged else truths)
    }
    options = {"discount": case["discount"], "seed": seed, "settings": settings}
    rows = ivope.evaluate(folder / "logs.npz", policies, method=methods, checks=False, **options)
    rows = rows.to_frame().astype({"low": float, "high": float})
    truth = rows.policy.map(truths)
    # The truth is a mean of rollouts, so an interval is allowed that mean's own noise.
    noise = 1.96 * rows.policy.map(case["true_value_stderrs"])
    reach = (rows.high - rows.value).where(truth > rows.value, rows.value - rows.low)
    kind = rows.policy.map(lambda name: "near" if name.endswith("_near") else "far")
    return rows.assign(
        task=folder.name,
        kind=kind.mask(rows.policy.isin(case["logging_agents"]), "logged"),
        truth=truth,
        error=(rows.value - truth) / truth.abs(),
        half_width=(rows.high - rows.low) / 2 / truth.abs(),
        holds=(rows.value - truth) ** 2 <= reach**2 + noise**2,
    )


def summary(rows: pd.DataFrame) -> str:
    """The figures that the manual gives."""
    rows = rows.assign(size=rows.error.abs(), solid=rows.grade == "solid")
    rows["uncovered"] = rows.warnings.fillna("").str.contains("low_coverage")
    by_kind = rows.groupby(["method", "kind"]).agg(
        policies=("size", "count"),
        median=("size", "median"),
        worst=("size", "max"),
        half_width=("half_width", "median"),
        holds=("holds", "sum"),
        solid=("solid", "sum"),
        low_coverage=("uncovered", "sum"),
    )
    lines = [by_kind.round(3).to_string()]
    errors = rows.pivot(index=["task", "policy"], columns="method", values="size")
    for method, own in rows.groupby("method"):
        close = own[own.kind != "far"].groupby("task")
        ranks = [stats.spearmanr(task.value, task.truth).statistic for _, task in close]
        covered, wrong = own[~own.uncovered], own.solid & ~own.holds & (own["size"] > 0.05)
        wins = (errors[method] < errors["fqe"]).sum() if "fqe" in errors else "-"
        lines.append(
            f"{method}: mean rank correlation {sum(ranks) / len(ranks):.2f}; {covered.holds.sum()} "
            f"of {len(covered)} intervals hold without low_coverage; {wrong.sum()} solid and "
            f"wrong; beats fqe on {wins} of {len(own)}"
        )
    return "\n".join(lines)


@click.command(help=__doc__)
@click.argument("folders", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--method", "methods", multiple=True, default=["auto", "fqe"])
@click.option("--seed", default=0)
@click.option("--settings", default="{}", help="Settings of the methods, as JSON.")
@click.option("--logged", is_flag=True, help="Only the policies that logged.")
@click.option("--out", type=click.Path(path_type=Path), help="A CSV file for every estimate.")
def main(
    folders: list[Path], methods: list[str], seed: int, settings: str, logged: bool, out: Path
) -> None:
    rows = pd.concat(
        [measure(folder, methods, seed, json.loads(settings), logged) for folder in folders]
    )
    if out:
        rows.to_csv(out, index=False)
    shown = ["task", "policy", "method", "error", "half_width", "grade", "warnings", "seconds"]
    click.echo(rows[shown].round(3).to_string(index=False))
    click.echo(summary(rows))


if __name__ == "__main__":
    main()
