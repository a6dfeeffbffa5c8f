"""Named arrays with D4RL's keys, in memory or in an .npz file."""

import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from ivope.data import limits, trees
from ivope.errors import InputError

# The argument of `Logs.from_arrays`, and the keys that stand for it.
KEYS = {
    "observations": ("observations", "observation", "obs", "states"),
    "actions": ("actions", "action", "acts"),
    "rewards": ("rewards", "reward", "rews"),
    "next_observations": ("next_observations", "next_observation", "next_obs", "next_states"),
    "terminals": ("terminals", "terminal", "terminations", "terminated", "dones", "done"),
    "timeouts": ("timeouts", "timeout", "truncations", "truncated"),
    "episode": ("episode", "episode_id", "episode_ids"),
    "is_first": ("is_first", "episode_starts"),
}


def read_mapping(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Picks the arguments of `Logs.from_arrays`. Keys such as `observations/cart` nest."""
    found = {}
    for role, keys in KEYS.items():
        for key in keys:
            parts = [name for name in arrays if str(name).partition("/")[0] == key]
            if parts:
                found[role] = trees.from_paths({p[len(key) + 1 :]: arrays[p] for p in parts})
                break
    for role in ("observations", "actions", "rewards", "terminals"):
        if role not in found:
            raise InputError(
                f"There is no `{role}` among the keys ({', '.join(map(str, arrays))}). Logs need "
                "observations, actions, rewards and terminals, and may have next_observations "
                "and timeouts."
            )
    return found


def read_npz(path: Path) -> dict[str, np.ndarray]:
    """Reads the arrays of an .npz file."""
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        limits.check_size(nbytes=sum(member.file_size for member in archive.infolist()))
        for member in archive.namelist():
            if member.endswith(".npy"):
                with archive.open(member) as file:
                    name = member.removesuffix(".npy")
                    arrays[name] = read_npy(file, name)
    return arrays


def read_npy(file: IO[bytes], name: str) -> np.ndarray:
    """Reads one array in NumPy's format, after checking what its header declares."""
    npy = np.lib.format
    is_first_version = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise InputError(
            f"`{name}` holds pickled Python objects, which are refused because loading them can "
            "run code. Save only arrays of numbers, with keys such as `observations/position` "
            "for the parts of a dict."
        )
    limits.check_size(rows=shape[0] if shape else 1, nbytes=math.prod(shape) * dtype.itemsize)
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)
