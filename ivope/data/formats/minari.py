"""Minari datasets, stored as HDF5, Arrow or Parquet."""

import functools
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ivope.data import limits, trees
from ivope.data.formats import episodic, hdf5, images
from ivope.data.logs.steps import Steps
from ivope.errors import InputError

Key = tuple[str | int, ...]
Getter = Callable[[Key], np.ndarray]

_PLAIN = {"rewards": "rewards", "terminals": "terminations", "timeouts": "truncations"}


def read(folder: Path) -> Steps:
    """Reads the `data` folder of a dataset."""
    if (folder / "metadata.json").exists():
        about = json.loads((folder / "metadata.json").read_bytes())
    else:  # Before Minari 0.5, the file held its own description.
        with hdf5.open_datasets(folder / "main_data.hdf5") as data:
            about = dict(data.file.attrs)
    limits.check_size(rows=int(about["total_steps"]))
    spaces = {key: json.loads(about[f"{key}_space"]) for key in ("observation", "action")}
    storage = about.get("data_format", "hdf5")
    stored = _from_hdf5 if storage == "hdf5" else _from_arrow
    skipped: set[str] = set()
    episodes = (
        {
            "observations": _decode(spaces["observation"], get, ("observations",), skipped),
            "actions": _decode(spaces["action"], get, ("actions",), skipped),
        }
        | {role: get((key,)) for role, key in _PLAIN.items()}
        for get in stored(folder, storage, int(about["total_episodes"]))
    )
    is_box = spaces["action"]["type"] == "Box" and "float" in spaces["action"]["dtype"]
    steps = episodic.read_episodes(
        episodes, origin={"format": "Minari"}, action_type="continuous" if is_box else None
    )
    if len(steps) != about["total_steps"]:
        raise InputError(
            f"The dataset should hold {about['total_steps']} steps but has {len(steps)}. "
            "Copy or download it again."
        )
    return episodic.noting_skipped(steps, skipped)


def _from_hdf5(folder: Path, storage: str, count: int) -> Iterator[Getter]:
    def get(index: int, path: Key) -> np.ndarray:
        names = (f"_index_{key}" if isinstance(key, int) else key for key in path)
        return data.read(f"episode_{index}/{'/'.join(names)}")

    with hdf5.open_datasets(folder / "main_data.hdf5") as data:
        yield from (functools.partial(get, index) for index in range(count))


def _from_arrow(folder: Path, storage: str, count: int) -> Iterator[Getter]:
    from pyarrow.dataset import dataset

    from ivope.data.formats.nested import from_arrow

    def get(table: Any, path: Key) -> np.ndarray:
        column = table[path[0]].combine_chunks()
        for key in path[1:]:
            column = column.field(str(key))
        # All columns have T + 1 rows, and only the observations use the last.
        return from_arrow(column if path[0] == "observations" else column[:-1])

    for part in (folder / str(index) for index in range(count)):
        table = dataset(part, format=storage, ignore_prefixes=["metadata.json", "."]).to_table()
        table.validate(full=True)
        yield functools.partial(get, table)


def _decode(space: dict[str, Any], get: Getter, path: Key, skipped: set[str]) -> trees.Tree:
    if space["type"] in ("Dict", "Tuple"):
        parts, found = space["subspaces"], {}
        for key in parts if space["type"] == "Dict" else range(len(parts)):
            if parts[key]["type"] == "Text":
                skipped.add("/".join(map(str, (*path, key))))
            else:
                found[key] = _decode(parts[key], get, (*path, key), skipped)
        return found if space["type"] == "Dict" else tuple(found.values())
    values = get(path)
    if space["type"] != "Box":
        return values
    shape = tuple(space["shape"])
    is_encoded = values.dtype == object or values[:1].size != np.prod(shape)
    if space["dtype"] == "uint8" and len(shape) > 1 and is_encoded:
        values = images.decode(values, "hdf5")
    return values.reshape(len(values), *shape)
