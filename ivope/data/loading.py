"""One entry point for logs in any form, and one for start states."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ivope.data import trees
from ivope.data.files import reading
from ivope.data.logs import Logs
from ivope.data.readers import arrays
from ivope.errors import InputError


def load_logs(source: Any, **options: Any) -> Logs:
    """Reads logs from a `Logs`, a mapping of arrays or an .npz file."""
    if isinstance(source, Logs):
        return source
    if isinstance(source, Mapping):
        return Logs.from_arrays(**arrays.read_mapping(source), **options)
    with reading(Path(source), "an .npz file"):
        return load_logs(arrays.read_npz(Path(source)), **options)


def load_starts(source: Any, logs: Logs) -> trees.Tree:
    """Reads start states, and checks them against the logs' observations."""
    if isinstance(source, str | os.PathLike):
        with reading(Path(source), "an .npy file"), open(source, "rb") as file:
            source = arrays.read_npy(file, "starts")
    starts = trees.as_numbers(source, "starts")
    if trees.row_shapes(starts) != trees.row_shapes(logs.observations):
        raise InputError("The start states differ in shape from the logged observations.")
    return starts
