"""The tables of a study's report."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import pandas as pd

from ivope.checks.findings import MATERIAL
from ivope.results.text import number

_SAME_LOGS = ["kind", "case", "seed"]
_MOST_FAILURES = 50


class Section(NamedTuple):
    """A table, header first, and what its cells mean."""

    title: str
    note: str
    rows: list[list[str]]


def labelled(frame: pd.DataFrame) -> pd.DataFrame:
    """Adds `variant`, the method with its settings, and `case`, the task with what varies in it."""
    case = frame.task
    for name in ("noise", "rows"):
        varies = frame.groupby("task")[name].transform("nunique") > 1
        case = case.where(~varies, case + f", {name} " + frame[name].astype(str))
    return frame.assign(variant=(frame.method + " " + frame.settings).str.strip(), case=case)


def _pivot(runs: pd.DataFrame, across: str, cell: Callable[[pd.DataFrame], str]) -> list[list[str]]:
    """A row for each variant, and a column for each value of `across`."""
    columns = list(runs[across].unique())
    rows = [["method", *columns]]
    for variant, own in runs.groupby("variant", sort=False):
        cells = {}
        for column, group in own.groupby(across):
            done, failed = group[group.status == "ok"], (group.status == "failed").sum()
            cells[column] = (cell(done) if len(done) else "-") + f" ({failed} failed)" * int(
                failed > 0
            )
        rows.append([str(variant), *(cells.get(column, "") for column in columns)])
    return rows


def _short(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _spread(values: pd.Series, show: Callable[[float], str] = _short) -> str:
    """The median, and the range if there is one."""
    values = values.dropna()
    if len(values) < 2:
        return show(values.iloc[0]) if len(values) else "-"
    return f"{show(values.median())} ({show(values.min())} to {show(values.max())})"


def _by_variant(
    runs: pd.DataFrame, header: list[str], cells: Callable[[pd.DataFrame], list[str]]
) -> list[list[str]]:
    groups = runs.groupby("variant", sort=False)
    return [["method", *header], *([str(variant), *cells(own)] for variant, own in groups)]


def _against(scored: pd.DataFrame, baseline: str) -> list[list[str]]:
    pair = [*_SAME_LOGS, "policy"]
    theirs = scored[scored.variant == baseline][[*pair, "error"]]
    paired = scored[scored.variant != baseline].merge(theirs, on=pair, suffixes=("", "_theirs"))

    def cells(own: pd.DataFrame) -> list[str]:
        mine, other = own.error.abs(), own.error_theirs.abs()
        return [
            str((mine < other).sum()),
            str((mine > other).sum()),
            f"{(mine / other).median():.2f}",
        ]

    return _by_variant(paired, ["wins", "losses", "error ratio"], cells)


def _honesty(own: pd.DataFrame) -> list[str]:
    half = ((own.high - own.low) / 2 / own.truth.abs()).median()
    quiet = own.warnings.isin(["", "unchecked"])
    silent, warned = (
        (own.covered == 0) & (own.relative_error.abs() > MATERIAL) & quiet,
        (~quiet).sum(),
    )
    return [f"{own.covered.sum():.0f} of {len(own)}", f"{half:.1%}", str(warned), str(silent.sum())]


def _rankings(scored: pd.DataFrame) -> pd.DataFrame:
    """For each set of policies that were evaluated together, how well they were ranked."""
    rows = []
    for _, group in scored.groupby([*_SAME_LOGS, "variant"], sort=False):
        if group.truth.nunique() > 1:
            lost = group.truth.max() - group.truth[group.value.idxmax()]
            ranks = group.value.rank().corr(group.truth.rank()) if group.value.nunique() > 1 else 0
            regret = lost / (group.truth.max() - group.truth.min())
            rows.append({"variant": group.variant.iloc[0], "ranks": ranks, "regret": regret})
    return pd.DataFrame(rows, columns=["variant", "ranks", "regret"])


def _mse(done: pd.DataFrame) -> str:
    published = done.published.dropna()
    return _spread(done.mse) + (
        f"; published {_short(published.iloc[0])}" if len(published) else ""
    )


def _sections(frame: pd.DataFrame, baseline: str) -> Iterator[Section]:
    frame = labelled(frame)
    frame["each"] = frame.case + ": " + frame.policy
    known = frame.groupby(["kind", "case"]).error.transform("count") > 0
    values, scored = frame[frame.kind != "effect"], frame.dropna(subset="error")
    yield Section(
        "Error by method and task",
        "The absolute error in percent of the true value: the median and range over seeds and "
        "policies.",
        _pivot(
            frame[known & (frame.kind == "evaluate")],
            "case",
            lambda runs: _spread(100 * runs.relative_error.abs(), "{:.1f}".format),
        ),
    )
    yield Section(
        f"Against {baseline}",
        "Runs on the same logs and policy with a smaller and a larger error than the baseline's, "
        "and the median ratio of the two errors.",
        _against(scored, baseline),
    )
    yield Section(
        "Bandit error",
        "The absolute error: the median and range over seeds.",
        _pivot(
            frame[known & (frame.kind == "bandit")], "each", lambda runs: _spread(runs.error.abs())
        ),
    )
    yield Section(
        "Effect error",
        "The mean squared error of the curve: the median and range over seeds.",
        _pivot(frame[frame.kind == "effect"], "case", _mse),
    )
    yield Section(
        "Estimates without a truth",
        "The value: the median and range over seeds.",
        _pivot(values[~known[values.index]], "each", lambda runs: _spread(runs.value, number)),
    )
    yield Section(
        "Interval coverage",
        "How often the 95% interval holds the truth (up to the noise of its rollouts), its "
        "median half-width as a share of the "
        f"truth, the runs with a warning, and those over {MATERIAL:.0%} off, outside their "
        "interval and unwarned.",
        _by_variant(
            scored.dropna(subset="covered"),
            ["covered", "half-width", "warned", "silently wrong"],
            _honesty,
        ),
    )
    yield Section(
        "Ranking",
        "Over sets of policies on the same logs: the mean rank correlation with the truth, and the "
        "mean regret of the top pick, as a share of the gap from the best policy to the worst.",
        _by_variant(
            _rankings(scored),
            ["sets", "rank correlation", "regret"],
            lambda own: [str(len(own)), f"{own.ranks.mean():.2f}", f"{own.regret.mean():.2f}"],
        ),
    )
    yield Section(
        "Time",
        "The median seconds of a run, with its checks.",
        _pivot(frame, "task", lambda runs: f"{runs.seconds.median():.1f}"),
    )
    failures = frame[frame.failure != ""].head(_MOST_FAILURES)
    listed = failures[["case", "policy", "variant", "seed", "failure"]].astype(str).values.tolist()
    yield Section(
        "Failures",
        f"At most {_MOST_FAILURES} are shown. results.csv has them all.",
        [["task", "policy", "method", "seed", "error"], *listed],
    )


def sections(frame: pd.DataFrame, baseline: str) -> list[Section]:
    """The tables that a study's runs give something to say in."""
    return [section for section in _sections(frame, baseline) if len(section.rows) > 1]
