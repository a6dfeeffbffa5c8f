"""One entry point for logs in any form."""

import itertools
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ivope.data.files import reading
from ivope.data.formats import arrays, episodic, hdf5, minari, npz, rlds, tfds
from ivope.data.logs.assembly import assemble
from ivope.data.logs.logs import Logs
from ivope.data.logs.steps import Steps, make_steps
from ivope.errors import InputError

CSV_OPTIONS = ("delimiter", "decimal", "thousands", "encoding", "skip_rows")
COMMON_OPTIONS = (
    *("action_type", "endings_are_time_limits", "time_limit"),
    *("layout", "after_termination"),
)
_SUFFIXES = {
    ".npz": "NPZ",
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), "HDF5"),
    **dict.fromkeys((".parquet", ".pq"), "Parquet"),
    **dict.fromkeys((".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods"), "CSV"),
}
_PICKLES = (".pkl", ".pickle", ".p", ".pt", ".pth", ".joblib")
_MARKERS = {"dataset_info.json": "RLDS", "main_data.hdf5": "Minari", "data/metadata.json": "Minari"}


def load_logs(source: Any, **options: Any) -> Logs:
    """Reads and checks logs. docs/data.md describes the formats and the options.

    Args:
        source: The path of an .npz, HDF5, CSV or Parquet file, or of an RLDS or Minari folder; a
            mapping of arrays; an Acme `Transition` of arrays; a DataFrame; an iterable of
            episodes; or `Logs`.
        **options: For any source `action_type`, `endings_are_time_limits`, `time_limit` and
            `layout`, as in `Logs.from_arrays`. For RLDS, `split`. For tables, the columns of each
            role, such as `observation_columns="x,v"` or `reward_column="profit"`. For CSV,
            `delimiter`, `decimal`, `thousands`, `encoding` and `skip_rows`.

    Raises:
        InputError: If the logs can't be read or used. The message names the file.
    """
    options = {key: value for key, value in options.items() if value is not None}
    common = {key: options.pop(key) for key in COMMON_OPTIONS if key in options}
    if isinstance(source, Logs) and not options and not any(common.values()):
        return source
    if not isinstance(source, str | os.PathLike):
        return Logs(**assemble(_from_memory(source, options), **common))
    path = Path(source).expanduser()
    with reading(path, "logs"):
        kind, location = identify(path)
    with reading(path, kind):
        steps = _from_file(kind, location, options)
        return Logs(**assemble(replace(steps, origin={"format": kind} | steps.origin), **common))


def identify(path: Path) -> tuple[str, Path]:
    """The format, and the file or folder that its reader takes."""
    if path.is_dir():
        return _identify_folder(path)
    if path.name in ("main_data.hdf5", "metadata.json"):
        return "Minari", path.parent
    if ".tfrecord" in path.name or path.name in ("dataset_info.json", "features.json"):
        raise InputError("RLDS is read as a whole. Give the folder that holds dataset_info.json.")
    name = Path(path.stem) if path.suffix.lower() in (".gz", ".bz2", ".zst") else path
    if name.suffix.lower() in _PICKLES:
        raise InputError(
            "Pickled objects are refused, because loading them can run code. If you trust the "
            "file, unpickle it yourself and save its arrays with numpy.savez."
        )
    if name.suffix.lower() not in _SUFFIXES:
        raise InputError(
            "The file's name doesn't say its format. Give an .npz, .hdf5, .h5, .csv, .tsv or "
            ".parquet file, or an RLDS or Minari folder."
        )
    return _SUFFIXES[name.suffix.lower()], path


def _identify_folder(folder: Path) -> tuple[str, Path]:
    # Datasets lie a few levels below their libraries' roots: namespace/name/data, name/version.
    for depth in range(5):
        found = {
            marker.parent: kind
            for name, kind in _MARKERS.items()
            for marker in sorted(folder.glob("*/" * depth + name))
        }
        if depth == 0 and (folder / "metadata.json").exists() and (folder / "0").is_dir():
            return "Minari", folder
        if found:
            break
    if len(found) > 1:
        listed = ", ".join(str(path) for path in list(found)[:10])
        raise InputError(f"This folder holds several datasets. Give one of them: {listed}.")
    if found:
        location, kind = found.popitem()
        return kind, location
    if folder.suffix.lower() == ".parquet":
        return "Parquet", folder
    raise InputError(
        "This folder holds no RLDS dataset (dataset_info.json) or Minari dataset "
        "(data/metadata.json). Give such a folder, or a file."
    )


def _from_file(kind: str, path: Path, options: dict[str, Any]) -> Steps:
    if kind in ("CSV", "Parquet"):
        return _from_table(path, kind, options)
    _check_options(options, kind, ["split"] if kind == "RLDS" else [])
    if kind == "NPZ":
        return arrays.read_mapping(npz.read_arrays(path))
    if kind == "RLDS":
        return tfds.read(path, **options)
    return hdf5.read(path) if kind == "HDF5" else minari.read(path)


def _from_memory(source: Any, options: dict[str, Any]) -> Steps:
    names_columns = any("_column" in key for key in options)
    if hasattr(source, "iloc") or (isinstance(source, Mapping) and names_columns):
        return _from_table(source, "a table in memory", options)
    _check_options(options, f"a {type(source).__name__}", [])
    if isinstance(source, Logs):
        action_type = "discrete" if source.discrete else "continuous"
        known = {"action_type": action_type, "dropped": source.dropped, "origin": source.origin}
        return make_steps(**source.to_arrays(), choices=source.choices, **known)
    if isinstance(source, Mapping) or hasattr(source, "_asdict"):
        return arrays.read_mapping(source if isinstance(source, Mapping) else source._asdict())
    episodes = getattr(source, "episodes", source)  # As d3rlpy's buffers hold them.
    if not isinstance(episodes, Iterable):
        raise InputError(
            f"A {type(source).__name__} is not logs. Give a path, a mapping of arrays, a "
            "DataFrame or an iterable of episodes."
        )
    items = iter(episodes)
    head = list(itertools.islice(items, 1))
    is_rlds = head and isinstance(head[0], Mapping) and "steps" in head[0]
    return (rlds.read_episodes if is_rlds else episodic.read_iterable)(itertools.chain(head, items))


def _from_table(source: Any, kind: str, options: dict[str, Any]) -> Steps:
    # pandas is slow to import.
    from ivope.data.formats import columns, table

    _check_options(options, kind, [*columns.OPTIONS.values(), *CSV_OPTIONS * (kind == "CSV")])
    return table.read(source, **options)


def _check_options(options: dict[str, Any], kind: str, own: list[str]) -> None:
    for key in options.keys() - own:
        raise InputError(
            f"The option `{key}` (--{key.replace('_', '-')}) does not apply to {kind}. "
            f"These do: {', '.join([*COMMON_OPTIONS, *own])}."
        )
