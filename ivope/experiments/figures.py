"""The figures of a study's report."""

import pandas as pd
from matplotlib.figure import Figure

from ivope.experiments.summaries import labelled
from ivope.results.plots import BLUE, GREY, label, panels

_MOST_PANELS = 24


def _scored(frame: pd.DataFrame) -> pd.DataFrame:
    runs = labelled(frame).dropna(subset="relative_error")
    return runs.assign(percent=100 * runs.relative_error)


def errors(frame: pd.DataFrame) -> Figure | None:
    """Each run's signed error, with a line for each method and a panel for each task."""
    tasks = list(_scored(frame).groupby("task", sort=False))[:_MOST_PANELS]
    if not tasks:
        return None
    lines = min(40, max(runs.variant.nunique() for _, runs in tasks))
    figure, grid = panels(len(tasks), 1.2 + 0.22 * lines)
    for (task, runs), axes in zip(tasks, grid, strict=True):
        places, variants = pd.factorize(runs.variant)
        axes.axvline(0, color=GREY, linewidth=1)
        axes.scatter(runs.percent, places, s=16, c=BLUE, alpha=0.6, linewidths=0)
        axes.set_yticks(range(len(variants)), [label(name, 24) for name in variants])
        axes.set(title=label(str(task)), xlabel="error, % of the truth")
        axes.set_ylim(len(variants) - 0.5, -0.5)
    return figure


def error_against_noise(frame: pd.DataFrame) -> Figure | None:
    """Each method's median error and its range, for the tasks that ran at several noise levels."""
    groups = _scored(frame).groupby("task", sort=False)
    tasks = [(task, runs) for task, runs in groups if runs.noise.nunique() > 1][:_MOST_PANELS]
    if not tasks:
        return None
    figure, grid = panels(len(tasks), 4)
    for (task, runs), axes in zip(tasks, grid, strict=True):
        axes.axhline(0, color=GREY, linewidth=1)
        # Noise moves the truth, maybe through 0, so the task's range of values is a fairer unit.
        ranged = runs.normalised_error.notna().all()
        column, unit = ("normalised_error", "range") if ranged else ("relative_error", "truth")
        for variant, own in runs.groupby("variant", sort=False):
            by_noise = 100 * own.groupby("noise")[column].agg(["median", "min", "max"])
            (line,) = axes.plot(by_noise["median"], "o-", label=label(str(variant), 24))
            spread = by_noise.index, by_noise["min"], by_noise["max"]
            axes.fill_between(*spread, color=line.get_color(), alpha=0.12, linewidth=0)
        axes.set(title=label(str(task)), xlabel="action noise", ylabel=f"error, % of the {unit}")
        axes.legend(frameon=False, fontsize="small", ncols=2)
    return figure
