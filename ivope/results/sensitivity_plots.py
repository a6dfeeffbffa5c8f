"""The figure of the bounds under hidden confounding."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.interpolate import PchipInterpolator

from ivope.results.plots import BLUE, GREY, MOST_PANELS, ORANGE, best_few, label, panels

_MOST_MARKS = 5
_APART = 0.04  # Of the axis. Names that are nearer would be written over each other.


def bounds(result: Any) -> Figure | None:
    """The bounds against Λ: on each average effect, or on each policy's gain."""
    if hasattr(result, "average_effects"):
        own = {name: x.get("sensitivity") for name, x in result.average_effects.items()}
        what = "average effect"
    else:
        own = {e.policy: e.sensitivity for e in result if e.method == result.method}
        own = {k: own[k] for k in best_few(result, [k for k in own if "gain" in (own[k] or ())])}
        what = "difference from the baseline"
    if not (shown := [(name, x) for name, x in own.items() if x][:MOST_PANELS]):
        return None
    figure, grid = panels(len(shown), 3.4)
    for (name, found), axes in zip(shown, grid, strict=True):
        _draw(axes, found)
        axes.set_ylabel(what)
        axes.set_title(label(name), fontsize="medium", pad=10)
    handles = grid[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside upper right", ncols=3, frameon=False)
    return figure


def _draw(axes: Any, found: dict[str, Any]) -> None:
    marks, grid = list(found["benchmarks"].items())[:_MOST_MARKS], np.array(found["grid"])
    last = max(found["lambda"], found["tipping_point"] or 1, *(x for _, x in marks), 1.5) ** 1.25
    x = np.geomspace(1, min(last, grid[-1]), 100)
    curves = found.get("gain", found)["curves"]
    low, high = (PchipInterpolator(np.log(grid), y)(np.log(x)) for y in curves)
    axes.fill_between(x, low, high, color=BLUE, alpha=0.25, linewidth=0, label="bounds")
    axes.axhline(0, color=GREY, linewidth=0.8)
    axes.axvline(found["lambda"], color=BLUE, linestyle="--", label="as asked")
    axes.plot([found["tipping_point"] or np.nan], [0], "o", color=ORANGE, label="tipping point")
    top, written = {"transform": axes.get_xaxis_transform(), "clip_on": False}, np.inf
    for column, worth in ((column, min(worth, x[-1])) for column, worth in marks):
        axes.plot([worth], [1], "v", color=GREY, **top)
        written = min(worth, written / x[-1] ** _APART)
        style = {"rotation": 90, "ha": "center", "va": "top", "size": "small"}
        axes.text(written, 0.96, label(column, 16), **style, **top)
    ticks = np.unique(np.geomspace(1, x[-1], 6).round(1))
    axes.set(xscale="log", xlabel="Λ")
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.set_xlim(1, x[-1])
    axes.minorticks_off()
