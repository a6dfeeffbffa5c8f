"""Start states that the user gives."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from ivope.data import trees
from ivope.data.files import reading
from ivope.data.formats import npz
from ivope.data.logs.loading import CSV_OPTIONS
from ivope.data.logs.logs import Logs
from ivope.errors import InputError


def load_starts(source: Any, logs: Logs, **options: Any) -> trees.Tree:
    """Reads start states, and checks them against the logs' observations.

    Args:
        source: Observations with rows first, a single observation, a table, or the path of an
            .npy or .npz file or of a table.
        logs: The logs that they belong to.
        **options: The options of `load_logs`, of which those about CSV apply.
    """
    if not isinstance(source, str | os.PathLike):
        is_table = hasattr(source, "iloc") or hasattr(source, "__arrow_c_stream__")
        if logs.schema and logs.schema.coded and not is_table:
            source, is_table = logs.schema.as_cells(source), True
        source = _from_table(source, logs, {}) if is_table else source
        return as_observations(source, logs.observations)
    path = Path(source).expanduser()
    with reading(path, "start states"):
        if path.suffix.lower() == ".npy":
            with open(path, "rb") as file:
                return as_observations(npz.StoredArray(file, "starts").read(), logs.observations)
        if path.suffix.lower() == ".npz":
            return as_observations(_from_npz(path, logs), logs.observations)
        csv_options = {
            key: options[key] for key in CSV_OPTIONS if key in options.keys() - {"sheet"}
        }
        return as_observations(_from_table(path, logs, csv_options), logs.observations)


def _from_npz(path: Path, logs: Logs) -> trees.Tree:
    wanted = trees.row_shapes(logs.observations).keys()

    def choose(names: list[str]) -> list[str]:
        heads = [name.partition("/")[0] for name in names]
        if set(names) == wanted or len(set(heads)) == 1:
            return names
        for key in ("starts", "start_observations"):
            if key in heads:
                return [name for name, head in zip(names, heads, strict=True) if head == key]
        raise InputError("This holds several arrays. Save the start states under the key `starts`.")

    found = npz.read_arrays(path, choose)
    if found.keys() != wanted:
        found = {name.partition("/")[2]: array for name, array in found.items()}
    return trees.from_paths(found)


def _from_table(source: Any, logs: Logs, options: dict[str, Any]) -> trees.Tree:
    from ivope.data.formats import columns, observations
    from ivope.data.tables import cells, codes, frames

    variables = logs.schema.variables if logs.schema else ()
    text = [v.name for v in variables if codes.are_codes([*map(str, v.levels)])]
    frame = frames.read_frame(source, text=text, **options)
    if logs.schema and logs.schema.coded:
        return logs.schema.encode(frame)
    if "unused" in logs.origin:  # The logs are a table too, so the names must agree.
        names = cells.resolve_columns(frame, logs.origin["observations"], "the start states")
    else:
        names = columns.usual_columns(list(frame.columns), "observations") or list(frame.columns)
    numbers = (re.fullmatch(r"(?i)[-+]?[\d.,]+(e[-+]?\d+)?", name) for name in names)
    if frame.index.name == "line" and all(numbers):
        raise InputError("The first row holds numbers. Put a header of column names above it.")
    found = observations.read_parts(frame, names)
    logged = logs.observations
    if isinstance(found, np.ndarray) and isinstance(logged, np.ndarray):
        return found.reshape(-1, *logged.shape[1:]) if found[0].size == logged[0].size else found
    return found


def as_observations(source: Any, logged: trees.Tree) -> trees.Tree:
    """Checks states against logged observations, and gives them the same types."""
    wanted = trees.row_shapes(logged)
    source = trees.map_leaves(lambda leaf: trees.as_array(leaf, "`starts`"), source)
    if {path: leaf.shape for path, leaf in trees.named_leaves(source)} == wanted:
        source = trees.stack([source])
    starts = trees.as_numbers(source, "starts")
    if trees.row_shapes(starts) != wanted:
        raise InputError(
            f"A start state has shape {trees.describe_shapes(starts)}, but a logged observation "
            f"has {trees.describe_shapes(logged)}. Give a row for each start, shaped "
            "as in the logs."
        )
    if trees.num_rows(starts) == 0:
        raise InputError("There are no start states. Give at least one.")
    return trees.map_leaves(_as_logged, logged, starts)


def _as_logged(logged: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Gives the starts the logs' type, unless that would change whole numbers' values."""
    with np.errstate(invalid="ignore", over="ignore"):
        cast = starts.astype(logged.dtype)
    return cast if np.allclose(cast, starts, rtol=1e-3 * (cast.dtype.kind == "f")) else starts
