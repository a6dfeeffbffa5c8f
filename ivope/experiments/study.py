"""The results of a launch, a row for each run."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ivope.data.atomic import atomic_path
from ivope.experiments import summaries
from ivope.experiments.store import Store
from ivope.results.text import table

_TEXT = "kind task policy method settings status warnings failure key"
COLUMNS = (
    *("kind", "task", "noise", "rows", "policy", "method", "settings", "seed", "status", "value"),
    *("low", "high", "truth", "truth_stderr", "error", "relative_error", "normalised_error"),
    *("mse", "published", "covered", "warnings", "seconds", "failure", "key"),
)


@dataclass(frozen=True, eq=False)
class Study:
    """The runs of the latest launch into a folder.

    Attributes:
        folder: Where they are kept.
        title: The experiment's title.
        baseline: The method that the others are set against.
        ran: How many runs the launch that gave this did. The others were there already.
    """

    folder: Path
    title: str
    baseline: str
    ran: int
    _frame: pd.DataFrame = field(repr=False)

    def __str__(self) -> str:
        return self.summary()

    def to_frame(self) -> pd.DataFrame:
        """A row for each run, as in results.csv."""
        return self._frame.copy()

    def counts(self) -> dict[str, int]:
        """How many runs there are in all, were just done, and have each status."""
        found = {
            name: int((self._frame.status == name).sum()) for name in ("ok", "failed", "missing")
        }
        return {"runs": len(self._frame), "ran": self.ran, **found}

    def headline(self) -> str:
        """The counts in words."""
        return "{runs:,} runs: {ok:,} finished, {failed:,} failed, {missing:,} to do".format(
            **self.counts()
        )

    def summary(self) -> str:
        """The report's tables, as Markdown."""
        sections = summaries.sections(self._frame, self.baseline)
        parts = (f"## {s.title}\n\n{s.note}\n\n{table(s.rows[0], s.rows[1:])}" for s in sections)
        return "\n\n".join([f"# {self.title}", self.headline(), *parts])

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        rows = json.loads(self._frame.to_json(orient="records", double_precision=15))
        return {"title": self.title, "out": str(self.folder), **self.counts(), "results": rows}

    def write_table(self) -> None:
        """Writes results.csv. Text that a spreadsheet would run as a formula gets a leading '."""
        frame = self.to_frame()
        for name in _TEXT.split():
            frame[name] = frame[name].str.replace(r"^(\s*[=+\-@]|[\t\r])", r"'\1", regex=True)
        with atomic_path(self.folder / "results.csv") as temporary:
            frame.to_csv(temporary, index=False, lineterminator="\r\n", errors="replace")

    def write_report(self) -> None:
        """Writes report.html."""
        from ivope.experiments import figures
        from ivope.results.report import write_page

        write_page(
            "study.html",
            self.folder / "report.html",
            study=self,
            sections=summaries.sections(self._frame, self.baseline),
            errors=figures.errors(self._frame),
            noise=figures.error_against_noise(self._frame),
        )


def load_study(folder: str | os.PathLike[str]) -> Study:
    r"""Reads the runs that a launch has stored, finished or not.

    Examples:
        >>> import ivope
        >>> from pathlib import Path
        >>> lines = ["[[effect]]", 'generator = "ticket"', 'methods = ["2sls"]', "rows = 500"]
        >>> _ = Path("small.toml").write_text("\n".join(lines))
        >>> _ = ivope.launch("small.toml", "runs", workers=1)
        >>> ivope.load_study("runs").to_frame().method.tolist()
        ['2sls']
    """
    store = Store(Path(folder).expanduser())
    plan = store.plan()
    frame = pd.DataFrame([_row(store, labels) for labels in plan["runs"]], columns=COLUMNS)
    text, whole = _TEXT.split(), ("rows", "seed")
    frame[text] = frame[text].astype(object).fillna("")
    kinds = {name: str if name in text else "Int64" if name in whole else float for name in COLUMNS}
    return Study(store.folder, plan["title"], plan["baseline"], 0, frame.astype(kinds))


def _row(store: Store, labels: dict[str, Any]) -> dict[str, Any]:
    record = store.record(labels["key"])
    if record is None or record["error"]:
        return labels | {
            "status": "failed" if record else "missing",
            "failure": record and record["error"],
        }
    result = record["result"]
    codes = " ".join(warning["code"] for warning in result["warnings"])
    row = labels | {"status": "ok", "warnings": codes, "seconds": record["seconds"]}
    if labels["kind"] == "effect":
        return row | _curve_scores(result, labels["points"] or slice(None))
    row |= {"truth": result["truth"]} if "truth" in result else {}
    if truth := labels["truth_key"] and store.record(labels["truth_key"]):
        found = truth["result"] or {}
        row |= {"truth": found.get("value"), "truth_stderr": found.get("stderr")}
        row["failure"] = truth["error"] and f"The truth could not be measured. {truth['error']}"
    return row | _value_scores(result, row)


def _value_scores(result: dict[str, Any], row: dict[str, Any]) -> dict[str, Any]:
    low, high = result["interval"] or (None, None)
    scores, truth = {"value": result["value"], "low": low, "high": high}, row.get("truth")
    if truth is None:
        return scores
    error = result["value"] - truth
    if low is not None and high is not None:
        # A truth from rollouts has noise of its own, which the interval didn't promise to hold.
        margin = np.hypot((high - low) / 2, 1.96 * (row.get("truth_stderr") or 0))
        scores["covered"] = abs(truth - (low + high) / 2) <= margin
    return scores | {
        "error": error,
        "relative_error": error / abs(truth) if truth else None,
        "normalised_error": error / np.ptp(row["value_range"]) if row.get("value_range") else None,
    }


def _curve_scores(result: dict[str, Any], points: Any) -> dict[str, Any]:
    if result["truth"] is None:
        return {}
    effect, truth, interval = (np.array(result[k])[points] for k in ("effect", "truth", "interval"))
    covered = (interval[:, 0] <= truth) & (truth <= interval[:, 1])
    return {"mse": np.mean((effect - truth) ** 2), "covered": covered.mean()}
