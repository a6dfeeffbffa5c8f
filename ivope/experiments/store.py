"""The folder in which finished work is kept, a file for each job."""

import json
import os
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ivope.data.atomic import atomic_path
from ivope.data.files import reading
from ivope.errors import InputError
from ivope.experiments.jobs import DaskJob, Outcome

VERSION = 1
_PLAN = "experiment.json"
_FOLDERS = {"logs": "logs", "truth": "truths", "run": "runs"}
_OUTPUTS = ("results.csv", "report.html")


@dataclass(frozen=True)
class Store:
    """Holds runs, truths and logs under their keys, and the plan of the latest launch."""

    folder: Path

    def check(self) -> None:
        """Refuses a folder in which a launch would replace something that it didn't write."""
        if (self.folder / _PLAN).exists():
            self.plan()
        elif taken := [name for name in _OUTPUTS if (self.folder / name).exists()]:
            raise InputError(
                f"{self.folder} has a {taken[0]} that no launch wrote. Give another folder."
            )

    def plan(self) -> dict[str, Any]:
        """The title, the baseline and a row for each run of the latest launch."""
        with reading(self.folder / _PLAN, "the plan of a launch"):
            plan = json.loads((self.folder / _PLAN).read_bytes())
            if not isinstance(plan, dict) or plan.get("format") != VERSION:
                raise InputError(
                    f"This is not version {VERSION} of a launch's plan. Give another folder, or "
                    "use the release of ivope that wrote it."
                )
        return plan

    def save_plan(self, plan: dict[str, Any]) -> None:
        self._write(self.folder / _PLAN, _json({"format": VERSION} | plan))

    def record(self, key: str) -> dict[str, Any] | None:
        """A run or a truth. One that is damaged counts as missing, and so is done again."""
        try:
            record = json.loads(self._path(key).read_bytes())
        except (OSError, ValueError):
            return None
        return record if isinstance(record, dict) and record.get("format") == VERSION else None

    def logs(self, key: str) -> bytes | None:
        """The content of an .npz file of logs."""
        return self._path(key).read_bytes() if zipfile.is_zipfile(self._path(key)) else None

    def save(self, job: DaskJob, outcome: Outcome) -> None:
        """Keeps a job's outcome. Logs that failed are not kept, since their runs hold the error."""
        if job.kind != "logs":
            about = {"format": VERSION, "key": job.key, "config": job.description}
            self._write(self._path(job.key), _json(about | outcome))
        elif not outcome["error"]:
            self._write(self._path(job.key), outcome["result"])

    def _path(self, key: str) -> Path:
        kind = key.partition("-")[0]
        return self.folder / _FOLDERS[kind] / f"{key}.{'npz' if kind == 'logs' else 'json'}"

    @staticmethod
    def _write(path: Path, content: bytes) -> None:
        with atomic_path(path) as temporary, open(temporary, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())


def _json(value: Any) -> bytes:
    return json.dumps(value, indent=1, default=str).encode()
