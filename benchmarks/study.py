"""Draws the tables and plots of docs/study.md from a launch of launch/study.toml.

The tables are printed, and replace those between the marks in OUT/study.md if there is such a page.
"""

import re
from pathlib import Path

import click
import pandas as pd
from matplotlib.figure import Figure

import ivope
from ivope.experiments.figures import error_against_noise
from ivope.results.plots import BLUE, GREY, ORANGE, panels
from ivope.results.text import table

BASELINES = ("fqe", "dfqe", "dbrm")
CONTINUOUS = ("cartpole swingup", "cheetah", "walker", "humanoid")
REACH = 45  # Percent. The plot draws larger errors at its edge.


def markdown(cells: pd.DataFrame, corner: str) -> str:
    return table([corner, *cells.columns], cells.reset_index().values.tolist())


def grid(runs: pd.DataFrame, across: str, cell) -> pd.DataFrame:
    """A row for each method, in the order of the launch."""
    cells = runs.groupby(["method", across]).percent.agg(cell).unstack()
    return cells.loc[runs.method.unique(), runs[across].unique()]


def signed(percents: pd.Series) -> str:
    return ", ".join(f"{x:+.1f}".replace("-", "−") for x in percents)


def by_task(runs: pd.DataFrame) -> str:
    """Each run's error, and the mean size of those on all tasks and on continuous control."""
    cells, sizes = grid(runs, "task", signed), runs.percent.abs()
    cells["mean size"] = sizes.groupby(runs.method).mean().map("{:.1f}".format)
    if (continuous := runs.task.isin(CONTINUOUS)).any():
        means = sizes[continuous].groupby(runs.method).mean()
        cells["on the last four"] = means.map("{:.1f}".format)
    return markdown(cells.rename(index="`{}`".format), "method")


def by_noise(runs: pd.DataFrame) -> str:
    runs = runs.assign(percent=100 * runs.normalised_error)
    runs = runs.assign(case=runs.task + ", " + runs.noise.map("{:g}".format))
    cells = grid(runs, "case", signed)
    return markdown(cells.rename(index="`{}`".format).T, "task, noise")


def intervals(runs: pd.DataFrame) -> str:
    runs = runs.assign(half=50 * (runs.high - runs.low) / runs.truth.abs())
    rows = [
        [str(part), f"{own.covered.sum():.0f} of {len(own)}", f"{own.half.median():.1f}%"]
        for part, own in runs.groupby("part", sort=False)
    ]
    return table(["logs", "intervals that hold", "median half-width"], rows)


def errors(runs: pd.DataFrame) -> Figure:
    """A line for each method, with a mark for each task and the mean size of its errors."""
    means = runs.percent.abs().groupby(runs.method).mean().sort_values()
    figure, (axes,) = panels(1, 1.4 + 0.28 * len(means))
    axes.axvline(0, color=GREY, linewidth=1)
    for marker, (task, own) in zip("osD^vPX", runs.groupby("task", sort=False), strict=False):
        colours = [ORANGE if method in BASELINES else BLUE for method in own.method]
        places = means.index.get_indexer(own.method)
        axes.scatter(own.percent.clip(-REACH, REACH), places, 30, colours, marker=marker, alpha=0.7)
        axes.scatter([], [], 30, GREY, marker=marker, label=task)
    axes.set_yticks(range(len(means)), [f"{name} ({size:.1f}%)" for name, size in means.items()])
    axes.set_xlabel(f"error in % of the truth, cut at ±{REACH}; the baselines are orange")
    axes.set_ylabel("method (mean size of its errors)")
    axes.invert_yaxis()
    figure.legend(loc="outside right upper", frameon=False, fontsize="small")
    return figure


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False))
@click.option("--out", default="docs", type=click.Path(file_okay=False, path_type=Path))
def main(folder: str, out: Path) -> None:
    study = ivope.load_study(folder)
    runs = study.to_frame()
    if (runs.status != "ok").any():
        raise click.ClickException(f"{study.headline()}. Finish the launch first.")
    named = runs.task.str.partition(", ")
    runs = runs.assign(task=named[0], part=named[2].replace("", "near"))
    runs["percent"] = 100 * runs.relative_error
    near, unrelated, noise = (runs[runs.part == x] for x in ("near", "unrelated", "by noise"))
    first, repeated = near[near.seed == 0], near[near.method.isin(near.method[near.seed > 0])]
    parts = {
        "every method": (by_task, first),
        "three seeds": (by_task, repeated),
        "unrelated": (by_task, unrelated),
        "noise": (by_noise, noise),
        "intervals": (intervals, runs[runs.method == "auto"]),
    }
    (images := out / "images").mkdir(parents=True, exist_ok=True)
    errors(first).savefig(images / "study_errors.png", dpi=110)
    if figure := error_against_noise(noise):
        figure.savefig(images / "study_noise.png", dpi=110)
    page = out / "study.md"
    for name, (draw, own) in parts.items():
        if len(own):
            click.echo(f"{name}\n\n{draw(own)}\n")
        if len(own) and page.exists():
            marked, text = f"(<!-- {name} -->\n).*?(<!-- end -->)", page.read_text("utf-8")
            text = re.sub(marked, rf"\1\n{draw(own)}\n\n\2", text, flags=re.DOTALL)
            page.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
