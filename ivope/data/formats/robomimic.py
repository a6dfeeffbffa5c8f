"""robomimic's HDF5 files: a group `data/demo_N` for each episode."""

from pathlib import Path
from typing import Any

import numpy as np

from ivope.data import trees
from ivope.data.formats import arrays, episodic, hdf5
from ivope.data.logs.steps import Steps
from ivope.errors import InputError

_ROLES = {
    "observations": "obs",
    "next_observations": "next_obs",
    "actions": "actions",
    "rewards": "rewards",
    "terminals": "dones",
}


def read(path: Path, split: str | None = None, reward_column: Any = None) -> Steps:
    """Reads all demonstrations, or those that a filter key under `mask` lists."""
    with hdf5.open_datasets(path) as data:
        names = sorted(_demos(data, split), key=lambda name: (len(name), name))
        # `dones` is set on every step that ends in success, and the demonstration goes on.
        episodes = (_episode(data, f"data/{name}", reward_column) for name in names)
        steps = episodic.read_episodes(episodes, after_termination="ignore")
        if split is None:
            episodic.check_total(steps, data.file["data"].attrs.get("total", len(steps)))
    last, done = steps.label_ends(), steps.terminals == 1
    only_last = ~np.isin(np.flatnonzero(last) - 1, np.flatnonzero(done))
    if done[last].all() and only_last.any():
        return steps.assuming_terminations(
            "Every demonstration ends in `dones`, as done_mode 1 and 2 have it even after a failure"
        )
    return steps


def _demos(data: hdf5.Datasets, split: str | None) -> list[str]:
    if split is None:
        return [name for name in data.file["data"] if name.startswith("demo_")]
    if split not in (splits := list(data.file.get("mask", ()))):
        raise InputError(
            f"There is no split `{split}`. The file has: {', '.join(splits) or 'none'}."
        )
    return [name.decode() for name in data.read(f"mask/{split}")]


def _episode(data: hdf5.Datasets, demo: str, reward_column: Any) -> episodic.Episode:
    found = {}
    if reward_column is not None:
        paths = {path[len(demo) + 1 :]: path for path in data.under(demo)}
        found = trees.map_leaves(data.read, arrays.pick_rewards(paths, reward_column)[0])
    for role, key in _ROLES.items():
        name = f"{demo}/{key}"
        if role in found:
            continue
        if name in data.file:
            parts = {path[len(name) + 1 :]: data.read(path) for path in data.under(name)}
            found[role] = trees.from_paths(parts)
        elif role != "next_observations":
            raise InputError(
                f"`{demo}` has no `{key}`. If it holds raw simulator states, extract observations "
                "and rewards with robomimic's dataset_states_to_obs.py."
            )
    return found
