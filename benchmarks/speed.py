"""Times whole processes, each on the one core that is the lowest this one may use (Linux)."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np
import pandas as pd

IVOPE = [sys.executable, "-m", "ivope"]
POLICY = """
import numpy as np
def policy(observations):
    return 0.85 * np.eye(3)[1 - np.sign(observations[:, 0]).astype(int)] + 0.05
"""
# A table of this many rows is drawn in a process of its own, to keep this one small.
TABLE = "import ivope, sys; ivope.generate_table(sys.argv[1], 10**6).table.to_parquet(sys.argv[2])"


def measure(label: str, *command: object) -> None:
    """Prints the seconds and peak memory of a command, and the first value in its JSON."""
    began = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True)
    last = process.stdout.read().strip().rpartition("\n")[2]
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise click.ClickException(f"{label} failed.")
    seconds = time.perf_counter() - began
    value = json.loads(last)["results"][0].get("value") if last.startswith("{") else None
    shown = "" if value is None else f"{value:.4g}"
    click.echo(f"| {label} | {seconds:.1f} | {usage.ru_maxrss / 1e6:.2f} | {shown} |")


@click.group(help=__doc__)
@click.pass_context
def main(context: click.Context) -> None:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    context.obj = Path(context.with_resource(tempfile.TemporaryDirectory()))
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(context.obj / "cache")
    click.echo("| run | seconds | peak GB | value |\n" + "|---" * 4 + "|")


@main.command()
@click.argument("folders", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--d3rlpy", "python", help="The Python of an environment that has d3rlpy.")
@click.pass_obj
def fqe(scratch: Path, folders: list[Path], python: str | None) -> None:
    """Auto, for one policy and for ten, against d3rlpy's FQE. See cases.py for FOLDERS."""
    for k, folder in enumerate(folders):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(scratch / f"cache{k}")
        discount = json.loads((folder / "case.json").read_bytes())["discount"]
        call = [*IVOPE, "evaluate", folder / "logs.npz", "--discount", discount, "--json"]
        policy = ["--policy", f"{folder}/policy.py:policy"]
        measure(f"{folder.name}: auto, empty cache", *call, *policy)
        measure(f"{folder.name}: auto", *call, *policy)
        measure(f"{folder.name}: auto, ten policies", *call, *policy * 10)
        if python:
            measure(
                f"{folder.name}: d3rlpy", python, Path(__file__).with_name("d3rlpy_fqe.py"), folder
            )
    measure("--help", *IVOPE, "--help")
    measure("inspect", *IVOPE, "inspect", folders[0] / "logs.npz")


def _drifting(episodes: int, length: int = 200) -> Iterator[tuple[str, np.ndarray]]:
    """Eight numbers drift back to 0. The action pushes the first, whose size is the cost."""
    rng = np.random.default_rng(0)
    states = rng.standard_normal((episodes, length + 1, 8), np.float32)
    actions = rng.integers(3, size=(episodes, length))
    for t in range(length):
        states[:, t + 1] = 0.95 * states[:, t] + 0.2 * states[:, t + 1]
        states[:, t + 1, 0] += 0.2 * (actions[:, t] - 1)
    yield "observations", states[:, :-1].reshape(-1, 8)
    yield "next_observations", states[:, 1:].reshape(-1, 8)
    yield "actions", actions.ravel()
    yield "rewards", -np.abs(states[:, :-1, 0]).ravel()
    yield "terminals", np.zeros(actions.size, bool)
    yield "timeouts", np.arange(actions.size) % length == length - 1


@main.command(hidden=True)
@click.argument("rows", type=int)
@click.argument("path")
def write(rows: int, path: str) -> None:
    np.savez(path, **dict(_drifting(rows // 200)))


@main.command()
@click.pass_obj
def scale(scratch: Path) -> None:
    """Auto on 1 and 10 million transitions, and the closed forms on tables of a million rows."""
    (scratch / "policy.py").write_text(POLICY)
    logs, table = scratch / "logs.npz", scratch / "table.parquet"
    for rows in (10**6, 10**7):
        subprocess.run(
            [sys.executable, __file__, "write", str(rows), logs], check=True, capture_output=True
        )
        call = ["evaluate", logs, "--policy", f"{scratch}/policy.py:policy", "--discount", 0.99]
        measure(f"auto, {rows:,} transitions", *IVOPE, *call, "--json")
    demand = "--outcome sales --treatment price --instruments cost --covariates time,group"
    proxies = (
        "--outcome revenue --treatment price --treatment-proxies cost* --outcome-proxies views"
    )
    for name, roles, methods in (("demand", demand, "2sls kiv"), ("proxy_demand", proxies, "kpv")):
        subprocess.run([sys.executable, "-c", TABLE, name, table], check=True)
        for method in methods.split():
            call = ["effect", table, *roles.split(), "--method", method, "--json"]
            measure(f"{method}, 1,000,000 rows of {name}", *IVOPE, *call)


@main.command(hidden=True)
@click.argument("path")
def panel(path: str) -> None:
    rng = np.random.default_rng(0)
    unit, year = np.divmod(np.arange(10**6), 10)
    own, (z, x, hidden, noise) = rng.standard_normal(10**5)[unit], rng.standard_normal((4, 10**6))
    a, w = z + x + own + hidden, rng.uniform(0.5, 2, 10**6)
    y = a + x + own + np.sin(year) + hidden + noise
    pd.DataFrame({"y": y, "a": a, "z": z, "x": x, "w": w, "unit": unit, "year": year}).to_parquet(
        path
    )


@main.command()
@click.pass_obj
def absorb(scratch: Path) -> None:
    """A million weighted rows, with 100,000 fixed effects of units and 10 of years."""
    table = scratch / "panel.parquet"
    subprocess.run([sys.executable, __file__, "panel", table], check=True, capture_output=True)
    roles = "--outcome y --treatment a --instruments z --covariates x --weights w --cluster unit"
    for method in ("2sls", "auto"):
        call = ["effect", table, *roles.split(), "--absorb", "unit,year", "--method", method]
        measure(f"{method}, 1,000,000 rows and 100,000 fixed effects", *IVOPE, *call, "--json")


if __name__ == "__main__":
    main()
