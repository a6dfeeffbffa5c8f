"""The figures of an effect."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ivope.results.effect_text import least_balanced
from ivope.results.plots import GREY, ORANGE, label, panels

_MOST_PANELS = 6
_MOST_POINTS = 200


def _slices(at: dict[str, list[Any]], treatments: list[str]) -> list[tuple[str, str, np.ndarray]]:
    """Finds where one treatment alone varies. Gives its name, a title and the points."""
    found = []
    for name in treatments:
        others = [other for other in at if other != name]
        groups: dict[tuple[Any, ...], list[int]] = {}
        for k in range(len(at[name])):
            groups.setdefault(tuple(at[other][k] for other in others), []).append(k)
        for key, points in groups.items():
            shown = (v if isinstance(v, str) else f"{v:.4g}" for v in key)
            title = ", ".join(f"{other} = {v}" for other, v in zip(others, shown, strict=True))
            found += [(name, title, np.array(points))] * (len(points) > 1)
    kept = np.unique(np.linspace(0, len(found) - 1, _MOST_PANELS).round().astype(int))
    return [found[k] for k in kept] if found else [("", "", np.arange(len(at[treatments[0]])))]


def curves(effect: Any) -> Figure:
    """Each method's curve and band, with a panel for each setting of the other columns."""
    slices = _slices(effect.at, effect.data["treatment"])
    figure, grid = panels(len(slices), 4 if len(slices) == 1 else 3)
    for (name, title, points), axes in zip(slices, grid, strict=True):
        values = [effect.at[name][k] if name else str(k + 1) for k in points]
        named = isinstance(values[0], str)
        order = np.arange(min(len(points), _MOST_POINTS)) if named else np.argsort(values)
        points, x = points[order], order if named else np.array(values)[order]
        dots = named or len(points) < 4
        for k, curve in enumerate(
            c for c in effect if c.effect is not None and c.method != "naive"
        ):
            y, (low, high) = curve.effect[points], curve.interval[points].T
            style = {"color": f"C{(k + (k > 0)) % 10}"}
            if dots:
                shifted = x + 0.03 * k * (np.ptp(x) or 1) / len(x)
                axes.errorbar(shifted, y, [y - low, high - y], fmt="o", label=curve.method, **style)
            else:
                axes.plot(x, y, label=curve.method, **style)
                axes.fill_between(x, low, high, alpha=0.15, linewidth=0, **style)
        if effect.naive is not None:
            axes.plot(x, effect.naive[points], "x" if dots else "--", color=GREY, label="naive")
        thin = x[effect.extrapolated[points]]
        marks = {"transform": axes.get_xaxis_transform(), "color": ORANGE, "label": "extrapolated"}
        if effect.extrapolated.any():
            axes.plot(thin, np.full(len(thin), 0.02), "^", **marks)
        if dots and len(x) <= 12:
            axes.set_xticks(x, [label(values[k] if named else f"{values[k]:g}", 14) for k in order])
        axes.set(xlabel=label(name or "point"), ylabel=label(effect.data["outcome"]))
        axes.set_title(label(title), fontsize="medium")
    handles = grid[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside upper right", ncols=5, frameon=False, fontsize="small")
    return figure


def balance(diagnostics: dict[str, Any]) -> Figure:
    """Each arm's histogram of propensities, and the standardised differences between the arms."""
    figure, (chances, gaps) = panels(2, 4)
    arms = diagnostics["overlap"]["arms"]
    for name, arm in list(arms.items())[:10]:
        counts = np.array(arm["histogram"])
        chances.stairs(counts / counts.sum(), np.linspace(0, 1, len(counts) + 1), label=label(name))
    chances.set(xlabel=label(f"chance of {list(arms)[-1]}"), ylabel="share of the arm's rows")
    terms = least_balanced(diagnostics["balance"])[::-1]
    for when, style in (("before", "x"), ("after", "o")):
        sizes = [abs(term[when]) for _, term in terms]
        gaps.plot(sizes, range(len(terms)), style, label=f"{when} weighting")
    gaps.axvline(0.1, color=GREY, linestyle=":")
    gaps.set_yticks(range(len(terms)), [label(name, 20) for name, _ in terms], fontsize="small")
    gaps.set(xlabel="standardised difference", xlim=(0, None))
    for axes in (chances, gaps):
        axes.legend(frameon=False, fontsize="small")
    return figure
