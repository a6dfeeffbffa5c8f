"""Which format a file or folder is in."""

from pathlib import Path

from ivope.data.files import WORKBOOKS, reading
from ivope.data.formats import hdf5, parts
from ivope.errors import InputError

_SUFFIXES = {
    ".npz": "NPZ",
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), "HDF5"),
    **dict.fromkeys((".parquet", ".pq"), "Parquet"),
    **dict.fromkeys((".json", ".jsonl"), "RLlib"),
    **dict.fromkeys((".csv", ".tsv", ".txt"), "CSV"),
    **dict.fromkeys(WORKBOOKS, "Excel"),
    ".dta": "Stata",
}
_PICKLES = (".pkl", ".pickle", ".p", ".pt", ".pth", ".joblib")
_MARKERS = {
    "dataset_info.json": "RLDS",
    "state.json": "imitation",  # Hugging Face writes a dataset_info.json beside it.
    "main_data.hdf5": "Minari",
    "data/metadata.json": "Minari",
    "meta/info.json": "LeRobot",
}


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
            "The file's name doesn't say its format. Give an .npz, .hdf5, .h5, .csv, .tsv, "
            ".parquet, .xlsx, .dta or .json file, or a dataset's folder."
        )
    kind = _SUFFIXES[name.suffix.lower()]
    if kind == "HDF5":
        with reading(path, kind), hdf5.open_datasets(path) as data:
            kind = "robomimic" if data.is_robomimic else kind
    return _parquet_kind(path) if kind == "Parquet" else kind, path


def is_step_table(path: Path) -> bool:
    """Whether a file or folder holds a row for each step, and is no library's dataset."""
    with reading(path, "logs"):
        return identify(path)[0] in ("CSV", "Parquet", "Excel", "Stata")


def _parquet_kind(file: Path) -> str:
    with reading(file, "a Parquet file"):
        names = set(parts.columns(file))
    has_flags = "terminateds" in names or ("dones" in names and "timeouts" not in names)
    has_steps = has_flags and {"eps_id", "obs", "new_obs", "actions", "rewards"} <= names
    if names == {"item"} or "policy_batches" in names or has_steps:
        return "RLlib"
    return "imitation" if names == {"obs", "acts", "infos", "terminal", "rews"} else "Parquet"


def _identify_folder(folder: Path) -> tuple[str, Path]:
    # Datasets lie a few levels below their libraries' roots: namespace/name/data, name/version.
    for depth in range(5):
        found = {
            marker.parents[kind == "LeRobot"]: kind
            for name, kind in _MARKERS.items()
            for marker in sorted(folder.glob("*/" * depth + name))
            if kind != "imitation" or any(marker.parent.glob("*.arrow"))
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
    for file in parts.files(folder, ".parquet")[:1]:
        if (kind := _parquet_kind(file)) != "Parquet":
            return kind, folder
    if folder.suffix.lower() == ".parquet":
        return "Parquet", folder
    if parts.files(folder, ".json", ".jsonl"):
        return "RLlib", folder
    raise InputError(
        "This folder holds no RLDS dataset (dataset_info.json), Minari dataset "
        "(data/metadata.json), LeRobot dataset (meta/info.json) or files of RLlib's or "
        "imitation's. Give such a folder, or a file."
    )
