"""Times whole processes, each on one core unless it has workers (Linux)."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import numpy as np
import pandas as pd

from tests.worlds import Valley

IVOPE = [sys.executable, "-m", "ivope"]
SELF = [sys.executable, "-m", "benchmarks.speed"]
POLICY = "from tests.worlds import Valley; policy = Valley().policy()"
# Stands for a checkpoint: an agent that misreads its observations, less so as training goes on.
CHECKPOINT = """
import functools, runpy
import numpy as np
agent = runpy.run_path({file!r})[{name!r}]
@functools.wraps(agent)
def policy(observations, *args, **kwargs):
    error = np.random.default_rng({step}).standard_normal(observations.shape[1:])
    return agent(observations * (1 + 0.3 * 0.85**{step} * error).astype("f4"), *args, **kwargs)
"""
# A table of this many rows is drawn in a process of its own, to keep this one small.
TABLE = "import ivope, sys; ivope.generate_table(sys.argv[1], 10**6).table.to_parquet(sys.argv[2])"
CORES = sorted(os.sched_getaffinity(0))


def measure(label: str, *command: object, cores: int = 1) -> list[dict]:
    """Prints the times and peak memory of a command and its first value, and gives its results."""
    os.sched_setaffinity(0, CORES[-cores:])
    began = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True)
    last = process.stdout.read().strip().rpartition("\n")[2]
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise click.ClickException(f"{label} failed.")
    found = json.loads(last) if last.startswith("{") else {"results": [{}]}
    seconds, cpu = time.perf_counter() - began, usage.ru_utime + usage.ru_stime
    value = found["results"][0].get("value")
    shown = "" if value is None else f"{value:.4g}"
    click.echo(f"| {label} | {seconds:.1f} | {cpu:.1f} | {usage.ru_maxrss / 1e6:.2f} | {shown} |")
    return found["results"]


@click.group(help=__doc__)
@click.pass_context
def main(context: click.Context) -> None:
    context.obj = Path(context.with_resource(tempfile.TemporaryDirectory()))
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(context.obj / "cache")
    click.echo("| run | seconds | CPU seconds | peak GB | value |\n" + "|---" * 5 + "|")


def _evaluate(folder: Path) -> list[object]:
    discount = json.loads((folder / "case.json").read_bytes())["discount"]
    return [*IVOPE, "evaluate", folder / "logs.npz", "--discount", discount, "--json"]


@main.command()
@click.argument("policies", nargs=-1, required=True)
@click.option("--d3rlpy", "python", help="The Python of an environment that has d3rlpy.")
@click.pass_obj
def fqe(scratch: Path, policies: list[str], python: str | None) -> None:
    """Auto against d3rlpy's FQE, on each FILE.py:NAME beside logs.npz and case.json."""
    for k, policy in enumerate(policies):
        folder = Path(policy.rpartition(":")[0]).parent
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(scratch / f"cache{k}")
        call = [*_evaluate(folder), "--policy", policy]
        measure(f"{folder.name}: auto, empty cache", *call)
        measure(f"{folder.name}: auto", *call)
        if python:
            measure(f"{folder.name}: d3rlpy", python, "-m", "benchmarks.d3rlpy_fqe", policy)
    measure("--help", *IVOPE, "--help")
    measure("inspect", *IVOPE, "inspect", folder / "logs.npz")


@main.command()
@click.argument("policy")
@click.option("--workers", default=0, help="Also on so many cores, and then with one policy more.")
@click.pass_obj
def sweep(scratch: Path, policy: str, workers: int) -> None:
    """Sixteen checkpoints made from POLICY, a FILE.py:NAME beside logs.npz and case.json."""
    (file, _, name), run = policy.rpartition(":"), scratch / "run"
    call = [*_evaluate(Path(file).parent), "--policy"]

    def write(step: int) -> None:
        text = CHECKPOINT.format(file=str(Path(file).resolve()), name=name, step=step)
        (run / f"step_{step}.py").write_text(text)

    def numbers(results: list[dict]) -> list[tuple]:
        return [(each["value"], each["interval"]) for each in results]

    run.mkdir()
    for step in range(1, 17):
        write(step)
    measure("one, empty cache", *call, run / "step_16.py:policy")
    alone = numbers(measure("one", *call, run / "step_16.py:policy"))
    together = numbers(measure("sixteen", *call, run))
    checks = {"all differ": len(dict(together)) == 16, "as alone": together[-1:] == alone}
    if workers:
        call += [run, "--checkpoints", scratch / "kept"]
        spread = measure(f"sixteen, {workers} workers", *call, "--workers", workers, cores=workers)
        write(17)
        resumed = measure("one more", *call)
        checks |= {"as on workers": numbers(spread) == together, "kept": resumed[:16] == spread}
    click.echo(checks)


@main.command(hidden=True)
@click.argument("files", type=int)
@click.argument("folder", type=Path)
def write(files: int, folder: Path) -> None:
    for k in range(files):
        np.savez(folder / f"part-{k}.npz", **Valley().logs(5000, seed=k))
    (folder / "truth.txt").write_text(str(Valley().value()))


@main.command()
@click.argument("millions", nargs=-1, required=True, type=int)
@click.pass_obj
def scale(scratch: Path, millions: list[int]) -> None:
    """Auto on so many files of a million transitions, which take 80 MB each."""
    (scratch / "policy.py").write_text(POLICY)
    writer = [*SELF, "write", str(max(millions)), scratch]
    subprocess.run(writer, check=True, capture_output=True)
    truth = float((scratch / "truth.txt").read_text())
    for files in millions:
        logs = (scratch / f"part-{k}.npz" for k in range(files))
        call = ["evaluate", *logs, "--policy", f"{scratch}/policy.py:policy", "--discount", 0.99]
        (found,) = measure(f"auto, {files} million transitions", *IVOPE, *call, "--json")
        whole = {"name": "auto", "value": found["value"], "weight": 1}
        for each in [whole | {"error": np.ptp(found["interval"]) / 3.92}, *found["candidates"]]:
            error, stated = (each["value"] - truth) / abs(truth), each["error"] / abs(truth)
            click.echo(
                f"  {each['name']}: {error:+.2%} ± {stated:.2%}, weight {each['weight']:.0%}"
            )


@main.command()
@click.pass_obj
def tables(scratch: Path) -> None:
    """The closed forms on tables of a million rows."""
    table = scratch / "table.parquet"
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
    subprocess.run([*SELF, "panel", table], check=True, capture_output=True)
    roles = "--outcome y --treatment a --instruments z --covariates x --weights w --cluster unit"
    for method in ("2sls", "auto"):
        call = ["effect", table, *roles.split(), "--absorb", "unit,year", "--method", method]
        measure(f"{method}, 1,000,000 rows and 100,000 fixed effects", *IVOPE, *call, "--json")


if __name__ == "__main__":
    main()
