"""Trajectories as imitation saves them with Hugging Face's datasets: a row for each episode."""

import json
from collections.abc import Iterator
from pathlib import Path

from ivope.data import limits
from ivope.data.files import reading
from ivope.data.formats import episodic, experts, nested, parts
from ivope.data.logs.steps import Steps
from ivope.errors import InputError

_ARRAYS = ("obs", "acts", "rews")


def read(path: Path) -> Steps:
    """Reads a folder of Arrow streams, or the Parquet files that the hub makes of one."""
    files = parts.files(path, ".parquet")
    if (path / "state.json").is_file():
        listed = json.loads((path / "state.json").read_bytes())["_data_files"]
        files = [path / Path(each["filename"]).name for each in listed]
    budget = limits.Budget()
    steps = episodic.read_iterable(each for file in files for each in _episodes(file, budget))
    return steps.assuming_terminations(experts.ONE_FLAG) if steps.terminals.any() else steps


def _episodes(file: Path, budget: limits.Budget) -> Iterator[episodic.Episode]:
    with reading(file, "imitation's trajectories"):
        for batch in parts.batches(file, budget):
            for name in sorted({*_ARRAYS, "terminal"} - set(batch.schema.names)):
                raise InputError(f"There is no column `{name}`. Give trajectories with rewards.")
            for row in range(batch.num_rows):
                arrays = {name: nested.from_arrow(batch[name][row].values) for name in _ARRAYS}
                yield arrays | {"terminal": batch["terminal"][row].as_py()}
