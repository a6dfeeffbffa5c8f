"""Figures of an evaluation. They are made without pyplot, so no global state changes."""

import io
import math
import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ivope.results.text import interval_name

BLUE, ORANGE, GREY = "#1f6fb2", "#d9730d", "#8a8f98"
MOST_PANELS = 8
_MOST_TICKS = 24


class Picture(Figure):
    """A figure that a notebook shows even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        output = io.BytesIO()
        self.savefig(output, format="png")
        return output.getvalue()


def label(text: str, longest: int = 44) -> str:
    """A user's name as a label: its end if it is long, and never read as a formula."""
    return (text if len(text) <= longest else "…" + text[1 - longest :]).replace("$", r"\$")


def panels(count: int, height: float) -> tuple[Figure, list[Any]]:
    """A figure with `count` axes, at most two abreast."""
    rows = math.ceil(count / 2)
    figure = Picture(figsize=(8, rows * height), layout="constrained")
    axes = [figure.add_subplot(rows, min(count, 2), k + 1) for k in range(count)]
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    return figure, axes


def estimates(evaluation: Any) -> Figure:
    """Each estimate and its interval on a line of its own."""
    shown = [e for e in evaluation.results if e.value is not None]
    figure, (axes,) = panels(1, 1.3 + 0.32 * len(shown))
    for warned, name, colour in ((False, "estimate", BLUE), (True, "with a warning", ORANGE)):
        rows = [(row, e) for row, e in enumerate(shown) if bool(e.warnings) == warned]
        for row, e in rows:
            axes.plot(e.interval or [], [row] * len(e.interval or []), color=colour, linewidth=2)
        if rows:
            axes.plot([e.value for _, e in rows], [r for r, _ in rows], "o", c=colour, label=name)
    logged, logging = evaluation.logged_return, evaluation.logging_value
    if logged is not None:
        axes.axvline(logged, color=GREY, linestyle=":", label="as logged")
    if logging is not None and (logged is None or not np.isclose(logged, logging, rtol=1e-3)):
        axes.axvline(logging, color=GREY, linestyle="--", label="logging policy, like for like")
    axes.set_yticks(range(len(shown)), [f"{label(e.policy)} · {e.method}" for e in shown])
    axes.set(
        xlabel=f"value, with its {interval_name(evaluation.level)}",
        ylim=(max(len(shown), 1) - 0.4, -0.6),
    )
    if axes.get_legend_handles_labels()[0]:
        figure.legend(loc="outside upper right", ncols=4, frameon=False, fontsize="small")
    return figure


def _steps(names: Sequence[str]) -> list[int] | None:
    """The number in each checkpoint's name, if the names differ in nothing else."""
    if len({re.sub(r"[0-9]+", "0", name) for name in names}) > 1:
        return None
    numbers = zip(*(map(int, re.findall(r"[0-9]+", name)) for name in names), strict=True)
    distinct = [list(column) for column in numbers if len(set(column)) == len(names)]
    return distinct[-1] if distinct and max(distinct[-1]) < 2**53 else None


def is_run(evaluation: Any) -> bool:
    """Whether the policies look like checkpoints: numbered names, or files of one folder."""
    names = list(dict.fromkeys(e.policy for e in evaluation.results))
    files = {name.partition(":")[0] for name in names if os.path.dirname(name)}
    in_folder = len(files) == len(names) and len({*map(os.path.dirname, files)}) == 1
    return len(names) > 1 and (in_folder or _steps(names) is not None)


def checkpoints(evaluation: Any) -> Figure:
    """The first method's value against the checkpoint, with the best and its ties marked."""
    own = {e.policy: e for e in evaluation.results if e.method == evaluation.results[0].method}
    names, best = list(own), evaluation.best()
    steps, (figure, (axes,)) = _steps(names), panels(1, 4.2)
    place = dict(zip(names, steps or range(len(names)), strict=True))
    shown = sorted((e for e in own.values() if e.value is not None), key=lambda e: place[e.policy])

    def kind(e: Any) -> str:
        if e.grade == "unsupported" or best is None:
            return "unsupported"
        return "best" if e.policy == best.policy else "tied" if e.policy in best.tied else "lower"

    axes.plot([place[e.policy] for e in shown], [e.value for e in shown], c=GREY, linewidth=0.8)
    for which, name, marker, size, colour in (
        ("best", "best", "*", 14, BLUE),
        ("tied", "may do as well", "o", 6, BLUE),
        ("lower", "worse", "o", 4, GREY),
        ("unsupported", "unsupported", "x", 6, ORANGE),
    ):
        if some := [e for e in shown if kind(e) == which]:
            for e in (e for e in some if e.interval):
                axes.plot([place[e.policy]] * 2, e.interval, c=colour, linewidth=1.5)
            points = [place[e.policy] for e in some], [e.value for e in some]
            axes.plot(*points, marker, markersize=size, c=colour, label=name)
    if evaluation.logging_value is not None:
        axes.axhline(evaluation.logging_value, color=GREY, linestyle="--", label="logging policy")
    if steps is None:
        ticks = names[:: math.ceil(len(names) / _MOST_TICKS)]
        texts = [label(os.path.basename(name), 24) for name in ticks]
        axes.set_xticks([place[name] for name in ticks], texts, rotation=60, ha="right")
    else:
        axes.locator_params("x", integer=True)
    axes.set(xlabel="checkpoint", ylabel=f"value, with its {interval_name(evaluation.level)}")
    if axes.get_legend_handles_labels()[0]:
        figure.legend(loc="outside upper right", ncols=5, frameon=False, fontsize="small")
    return figure


def best_few(evaluation: Any, policies: Sequence[str]) -> list[str]:
    """Those of some policies that get a panel, in their order."""
    ranks = {name: k for k, name in enumerate(evaluation.ranking())}
    kept = sorted(policies, key=lambda name: ranks.get(name, math.inf))[:MOST_PANELS]
    return [name for name in policies if name in kept]


def learning_curves(evaluation: Any) -> Figure | None:
    """How each trained estimate moved, a panel for each policy."""
    trained = [e for e in evaluation.results if len(e.curve) > 1]
    policies = best_few(evaluation, list(dict.fromkeys(e.policy for e in trained)))
    if not policies:
        return None
    figure, grid = panels(len(policies), 2.8)
    for policy, axes in zip(policies, grid, strict=True):
        for e in (e for e in trained if e.policy == policy):
            axes.plot(np.arange(1, len(e.curve) + 1) / len(e.curve), e.curve, label=e.method)
        axes.set(title=label(policy), xlabel="share of training", ylabel="estimate", xlim=(0, 1))
        axes.legend(frameon=False, fontsize="small")
    return figure


def coverage(evaluation: Any) -> Figure | None:
    """Where each policy goes, over where the logs are."""
    if not evaluation.coverage:
        return None
    policies = best_few(evaluation, list(evaluation.coverage))
    figure, grid = panels(len(policies), 3.6)
    for policy, axes in zip(policies, grid, strict=True):
        points = evaluation.coverage[policy]
        visited, thin = points["policy"], points["thin"]
        axes.scatter(*points["logged"].T, s=14, c="#c9cdd3", linewidths=0, label="logs")
        axes.scatter(*visited[~thin].T, s=5, c=BLUE, linewidths=0, label="policy")
        axes.scatter(*visited[thin].T, s=8, c=ORANGE, linewidths=0, label="policy, barely covered")
        names = [label(name) for name in points["axes"]]
        axes.set(title=label(policy), xlabel=names[0], ylabel=names[1])
    handles = grid[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside upper right", ncols=3, frameon=False, markerscale=2)
    return figure


def distributions(evaluation: Any) -> Figure | None:
    """The distribution of each policy's returns, beside that of the logged ones."""
    own = {e.policy: e for e in evaluation.results[::-1] if e.distribution}
    if not own:
        return None
    figure, (axes,) = panels(1, 3.8)

    def draw(quantiles: Sequence[float], **style: Any) -> None:
        shares = np.linspace(0, 1, len(quantiles) + 1)
        axes.step([quantiles[0], *quantiles], shares, where="post", **style)

    for name in best_few(evaluation, list(own)[::-1]):
        guess = own[name].grade == "unsupported"
        text = label(name, 30) + " (unsupported)" * guess
        draw(own[name].distribution["policy"], label=text, linestyle=":" if guess else "-")
    first = next(iter(own.values()))
    if logged := first.distribution["logged"]:
        draw(logged, label="as logged", color=GREY, linestyle="--")
    if first.below:
        axes.axvline(first.below["at"], color=GREY, linewidth=0.8)
    if first.cvar:
        share = first.cvar["at"]
        axes.axhspan(
            *((1 - share, 1) if first.cvar["worst"] == "highest" else (0, share)), color="#eef1f5"
        )
    axes.set(xlabel="return", ylabel="chance of at most that", ylim=(0, 1))
    figure.legend(loc="outside upper right", ncols=4, frameon=False, fontsize="small")
    return figure
