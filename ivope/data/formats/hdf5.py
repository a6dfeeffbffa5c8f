"""HDF5 files with D4RL's keys, or as d3rlpy dumps them."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ivope.data import limits
from ivope.data.files import require
from ivope.data.formats import arrays, episodic
from ivope.data.logs.steps import Steps
from ivope.errors import InputError


class Datasets:
    """Reads the datasets of an open file, within the size limits."""

    def __init__(self, file: Any):
        self.file = file
        self._budget = limits.Budget()

    @property
    def is_d3rlpy(self) -> bool:
        """Whether the keys are those of a d3rlpy buffer."""
        return "num_episodes" in self.file and "columns" in self.file

    @property
    def is_robomimic(self) -> bool:
        """Whether the file has a group of demonstrations."""
        group = self.file.get("data")
        return hasattr(group, "keys") and any(name.startswith("demo_") for name in group)

    def used(self, reward_column: Any = None) -> list[str]:
        """The paths of the flat arrays that are read."""
        paths = [path for name in self.file for path in self.under(name)]
        return arrays.used(paths, reward_column=reward_column)

    def dataset(self, name: str) -> Any:
        """One dataset, unread."""
        dataset = self.file[name]
        if dataset.is_virtual or dataset.external:
            # HDF5 fills in zeros, without a word, where such a file is missing.
            raise InputError(f"`{name}` is stored in other files. Copy its data into this one.")
        return dataset

    def read(self, name: str) -> np.ndarray:
        """One dataset. HDF5 decompresses it chunk by chunk into the result."""
        dataset = self.dataset(name)
        limits.check_size(rows=dataset.shape[0] if dataset.shape else 1)
        self._budget.spend(nbytes=dataset.nbytes)
        return dataset[()]

    def under(self, name: str) -> list[str]:
        """The paths of a dataset, or of all those in a group."""
        item = self.file.get(name)  # None for a link that leads nowhere.
        if not hasattr(item, "keys"):
            return [name]
        return [path for child in item for path in self.under(f"{name}/{child}")]


@contextmanager
def open_datasets(path: Path) -> Iterator[Datasets]:
    """Opens an HDF5 file."""
    with require("h5py", "hdf5").File(path, "r") as file:
        yield Datasets(file)


def read(path: Path, reward_column: Any = None, **options: Any) -> Steps:
    """Reads a D4RL or d3rlpy file, which is told by its keys."""
    with open_datasets(path) as data:
        if data.is_d3rlpy:
            if reward_column is not None or options:
                raise InputError(
                    "A d3rlpy file has one reward, and its actions as they were taken. Leave out "
                    "--reward-column and --action-bounds."
                )
            return episodic.read_episodes(_d3rlpy_episodes(data), origin={"format": "d3rlpy"})
        found = {path: data.read(path) for path in data.used(reward_column)}
        steps = arrays.read_mapping(found, reward_column=reward_column, **options)
        return replace(steps, origin={"format": "D4RL"} | steps.origin)


def _d3rlpy_episodes(data: Datasets) -> Iterator[episodic.Episode]:
    for index in range(int(data.read("num_episodes"))):
        name = f"observations_{index}"
        names = (f"{name}_{part}" for part in itertools.count())
        parts = [data.read(part) for part in itertools.takewhile(data.file.__contains__, names)]
        yield episodic.d3rlpy_episode(
            parts or data.read(name),
            *(data.read(f"{key}_{index}") for key in ("actions", "rewards", "terminated")),
        )
