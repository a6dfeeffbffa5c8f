"""Minari datasets, stored as HDF5, Arrow or Parquet."""

import contextlib
import functools
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ivope.data import limits, trees
from ivope.data.formats import arrays, episodic, hdf5, images
from ivope.data.logs import choices
from ivope.data.logs.steps import Steps

Getter = Callable[[str], trees.Tree]

_SPACES = ("observations", "actions")
_JPEG = b"\xff\xd8\xff"
_PLAIN = {"rewards": "rewards", "terminals": "terminations", "timeouts": "truncations"}


def read(folder: Path, reward_column: Any = None) -> Steps:
    """Reads the `data` folder of a dataset."""
    if (folder / "metadata.json").exists():
        about = json.loads((folder / "metadata.json").read_bytes())
    else:  # Before Minari 0.5, the file held its own description.
        with hdf5.open_datasets(folder / "main_data.hdf5") as data:
            about = dict(data.file.attrs)
    limits.check_size(rows=int(about["total_steps"]))
    # Making the environment of an `env_spec` would run code that the file names.
    spaces = {key: json.loads(about.get(f"{key[:-1]}_space", "{}")) for key in _SPACES}
    storage = about.get("data_format", "hdf5")
    stored = _from_hdf5 if storage == "hdf5" else _from_arrow
    skipped: set[str] = set()
    episodes = (
        {key: _decode(spaces[key], get(key), key, skipped) for key in _SPACES}
        | {role: get(key) for role, key in _PLAIN.items()}
        | ({} if reward_column is None else _named_rewards(get, reward_column))
        for get in stored(folder, storage, int(about["total_episodes"]))
    )
    steps = episodic.read_episodes(episodes, origin={"format": "Minari"})
    acting = spaces["actions"]
    if acting.get("type") == "Discrete":
        steps = replace(steps, choices=choices.declared(acting.get("start", 0), acting["n"]))
    elif "float" in acting.get("dtype", "" if acting else steps.actions.dtype.name):
        steps = replace(steps, action_type="continuous")
    if storage != "hdf5" and not spaces["observations"]:
        steps = episodic.noting_flat(steps, "The metadata has no observation space")
    episodic.check_total(steps, about["total_steps"])
    return episodic.noting_skipped(steps, skipped)


def _named_rewards(get: Getter, reward_column: Any) -> episodic.Episode:
    offered = {"rewards": get("rewards")}
    with contextlib.suppress(KeyError):
        offered["infos"] = get("infos")
    named = arrays.pick_rewards(offered, reward_column)[0]
    return episodic.rewards_of_steps(named, len(offered["rewards"]))


def _from_hdf5(folder: Path, storage: str, count: int) -> Iterator[Getter]:
    def get(index: int, key: str) -> trees.Tree:
        name = f"episode_{index}/{key}"
        paths = {re.sub(r"/_index_(?=\d)", "/", p[len(name) :])[1:]: p for p in data.under(name)}
        return trees.map_leaves(data.read, trees.from_paths(paths))

    with hdf5.open_datasets(folder / "main_data.hdf5") as data:
        yield from (functools.partial(get, index) for index in range(count))


def _from_arrow(folder: Path, storage: str, count: int) -> Iterator[Getter]:
    from pyarrow.dataset import dataset

    from ivope.data.formats.nested import from_arrow

    def get(table: Any, key: str) -> trees.Tree:
        column = table[key].combine_chunks()
        # All columns have T + 1 rows, and only the observations and infos use the last.
        return from_arrow(column if key in ("observations", "infos") else column[:-1])

    for part in (folder / str(index) for index in range(count)):
        table = dataset(part, format=storage, ignore_prefixes=["metadata.json", "."]).to_table()
        table.validate(full=True)
        yield functools.partial(get, table)


def _decode(space: dict[str, Any], stored: trees.Tree, path: str, skipped: set[str]) -> trees.Tree:
    """Gives the parts their shapes, and leaves out text. `space` is empty if it wasn't recorded."""
    if not isinstance(stored, np.ndarray):
        parts = _by_name(stored)
        spaces = _by_name(space["subspaces"]) if space else {key: {} for key in parts}
        text = {key for key, part in parts.items() if _is_text(part)}
        skipped.update(f"{path}/{key}" for key in text)
        found = {
            key: _decode(subspace, parts[key], f"{path}/{key}", skipped)
            for key, subspace in spaces.items()
            if key not in text
        }
        is_tuple = space["type"] == "Tuple" if space else isinstance(stored, tuple)
        return tuple(found.values()) if is_tuple else found
    shape = _shape(space)
    if _is_jpeg(stored) and (
        shape is None or stored.dtype == object or stored[0].size != np.prod(shape)
    ):
        stored = images.decode(stored, "hdf5")
    return stored if shape is None else stored.reshape(len(stored), *shape)


def _by_name(parts: Any) -> dict[str, Any]:
    return parts if isinstance(parts, dict) else {str(k): part for k, part in enumerate(parts)}


def _shape(space: dict[str, Any]) -> tuple[int, ...] | None:
    if space.get("type") == "MultiDiscrete":
        return np.shape(space["nvec"])
    if space.get("type") == "MultiBinary":
        return tuple(np.ravel(space["n"]))
    return tuple(space["shape"]) if "shape" in space else None


def _is_jpeg(stored: np.ndarray) -> bool:
    is_bytes = stored.dtype == object or (stored.dtype == np.uint8 and stored.ndim == 2)
    heads = {bytes(row[:3]) for row in stored if not isinstance(row, str)} if is_bytes else set()
    return heads == {_JPEG}


def _is_text(stored: trees.Tree) -> bool:
    return isinstance(stored, np.ndarray) and stored.dtype == object and not _is_jpeg(stored)
