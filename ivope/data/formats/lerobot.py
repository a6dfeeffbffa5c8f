"""LeRobot datasets: step tables in Parquet, described by `meta/info.json`."""

import json
from pathlib import Path
from typing import Any

from ivope.data.formats import episodic, table
from ivope.data.logs.steps import Steps
from ivope.errors import InputError


def read(folder: Path, **options: Any) -> Steps:
    """Reads the numeric observations. `options` name other columns, as for any table."""
    about = json.loads((folder / "meta/info.json").read_bytes())
    types = {name: feature["dtype"] for name, feature in about["features"].items()}
    seen = [name for name in types if name.startswith("observation")]
    skipped = {name for name in seen if types[name] in ("image", "video", "string")}
    usual: dict[str, Any] = {"observation_columns": [name for name in seen if name not in skipped]}
    if not (usual["observation_columns"] or "observation_columns" in options):
        raise InputError("Every observation is a video, an image or text. Add one of numbers.")
    steps = table.read(folder / "data", **usual | options)
    episodic.check_total(steps, about.get("total_frames", len(steps)))
    if steps.origin.get("terminals") == ["next.done"] and "timeouts" not in steps.origin:
        steps = steps.assuming_terminations("LeRobot sets `next.done` at every kind of ending")
    return episodic.noting_skipped(steps, set() if "observation_columns" in options else skipped)
