"""Writers for .npz, Parquet and RLDS."""

import itertools
import json
import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ivope.data import trees
from ivope.data.atomic import atomic_path
from ivope.data.formats import tfrecords
from ivope.data.logs import stamp
from ivope.data.logs.choices import shift
from ivope.data.logs.endings import jumps
from ivope.data.logs.loading import load_logs
from ivope.data.logs.logs import Logs
from ivope.errors import InputError

_TFDS = "tensorflow_datasets.core.features"
_IN_PARQUET = {
    **{"episode": "episode", "step": "step", "observations": "observation", "actions": "action"},
    **{"rewards": "reward", "next_observations": "next_observation", "terminals": "terminated"},
    **{"timeouts": "truncated", "is_first": "is_first", "propensities": "propensity"},
    "action_masks": "action_mask",
}


def save_logs(logs: Any, path: str | os.PathLike[str]) -> None:
    """Writes logs, or leaves `path` as it was if that fails.

    Args:
        logs: Anything that `load_logs` takes.
        path: A file ending in .npz or .parquet, which is replaced; or a new folder for RLDS, whose
            name has no suffix or ends in .rlds.

    Examples:
        >>> import ivope
        >>> steps = {"observations": [0, 1, 0], "actions": [1, 0, 1], "rewards": [0, 1, 2]}
        >>> steps["terminals"] = [False, True, True]
        >>> ivope.save_logs(steps, "logs.parquet")
        >>> ivope.load_logs("logs.parquet").rewards.tolist()
        [0.0, 1.0, 2.0]
    """
    write, logs = writer(path), load_logs(logs)
    if logs.weights is not None:
        raise InputError(
            "These logs have weights, which a saved file would lose. Keep their source, and name "
            "its --weights or --counts when you read it."
        )
    with atomic_path(Path(path).expanduser()) as temporary:
        write(logs, temporary)


def writer(path: str | os.PathLike[str]) -> Callable[[Logs, Path], None]:
    """The writer that a name asks for."""
    writers = {".npz": _write_npz, ".parquet": _write_parquet, ".rlds": _write_rlds}
    target = Path(path).expanduser()
    suffix = target.suffix.lower() or ".rlds"
    if suffix not in writers:
        raise InputError(
            f"Can't tell which format to write to {target}. End its name in .npz or .parquet, or "
            "give a folder with no suffix for RLDS."
        )
    return writers[suffix]


def _lost_people(logs: Logs) -> bool:
    """Whether rows without a next observation lie anywhere but at one time limit."""
    whole = logs.with_every_step()
    return bool(logs.lost_steps) or len(np.unique(whole.steps()[whole.unlinked()])) > 1


def _columns(logs: Logs) -> dict[str, Any]:
    """Where people were lost, all rows are kept, so they go without next observations."""
    if not _lost_people(logs):
        return logs.to_arrays()
    whole = logs.with_every_step()
    skipped = np.cumsum(~whole.follows())
    step = whole.steps() + skipped - skipped[np.arange(len(whole)) - whole.steps()]
    return {k: x for k, x in whole.to_arrays().items() if k != "next_observations"} | {"step": step}


def _write_npz(logs: Logs, path: Path) -> None:
    restored = trees.from_paths(dict(trees.named_leaves(logs.observations)))
    if _keys(restored) != _keys(logs.observations):
        raise InputError(
            "A part of the observations has `/` in its name, which an .npz file takes for "
            "nesting. Rename it, or save the logs as Parquet or RLDS."
        )
    named = dict(trees.named_leaves(_columns(logs) | {stamp.KEY: stamp.make(logs)}))
    with open(path, "wb") as file:
        np.savez_compressed(file, **named)


def _keys(tree: trees.Tree) -> dict[str, Any]:
    return {key: _keys(part) for key, part in _parts(tree).items()}


def _parts(tree: trees.Tree) -> dict[str, trees.Tree]:
    if isinstance(tree, np.ndarray):
        return {}
    items = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return {str(key): part for key, part in items}


def _write_parquet(logs: Logs, path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def column(tree: trees.Tree) -> Any:
        if parts := _parts(tree):
            return pa.StructArray.from_arrays(map(column, parts.values()), list(parts))
        values = pa.array(tree.ravel())
        for size in reversed(tree.shape[1:]):
            values = pa.FixedSizeListArray.from_arrays(values, size)
        return values

    named = {"step": logs.steps()} | _columns(logs)
    columns = {name: column(named[role]) for role, name in _IN_PARQUET.items() if role in named}
    table = pa.table(columns, metadata={stamp.KEY: stamp.make(logs)})
    pq.write_table(table, path, write_page_checksum=True)


def _write_rlds(logs: Logs, folder: Path) -> None:
    if _lost_people(logs):
        message = (
            "RLDS has no place for the rows after which people were lost, so values from these "
            "logs would ignore their drop-out. Save them as .npz or .parquet to keep those rows."
        )
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    folder.mkdir()
    shard = folder / "logs-train.tfrecord-00000-of-00001"
    sizes = []

    def examples() -> Iterator[dict[str, Any]]:
        for index, steps in enumerate(_rlds_episodes(logs)):
            sizes.append(len(steps["reward"]))
            yield {"episode_id": np.array(index)} | {
                name: [row.tobytes() for row in leaf] if _as_bytes(leaf) else leaf
                for name, leaf in trees.named_leaves(steps, "steps")
            }

    tfrecords.write(shard, examples())
    steps = {"feature": _feature(next(_rlds_episodes(logs))), "length": "-1"}
    features = _feature({"episode_id": logs.episode.astype(np.int64)})
    features["featuresDict"]["features"]["steps"] = {
        "pythonClassName": f"{_TFDS}.dataset_feature.Dataset",
        "sequence": steps,
    }
    split = {
        "name": "train",
        "numBytes": str(shard.stat().st_size - 16 * len(sizes)),
        "shardLengths": [str(len(sizes))],
        "filepathTemplate": "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}",
    }
    about = {"name": "logs", "version": "1.0.0", "fileFormat": "tfrecord", "splits": [split]}
    (folder / "features.json").write_text(json.dumps(features, indent=1))
    (folder / "dataset_info.json").write_text(json.dumps(about, indent=1))
    (folder / f"{stamp.KEY}.json").write_text(stamp.make(logs))


def _rlds_episodes(logs: Logs) -> Iterator[dict[str, Any]]:
    """RLDS keeps each observation once, so an episode with missing steps is written in pieces."""
    is_first, actions = logs.to_arrays()["is_first"], logs.actions + shift(logs.choices)
    ends = logs.terminals | logs.timeouts | jumps(logs.observations, logs.next_observations)
    for start, stop in itertools.pairwise([0, *np.flatnonzero(ends) + 1]):
        rows, last = slice(start, stop), slice(stop - 1, stop)
        position = np.arange(stop - start + 1)
        is_last = position == position[-1]
        seen = [trees.take(logs.observations, rows), trees.take(logs.next_observations, last)]
        optional = {"propensity": logs.propensities, "action_mask": logs.action_masks}
        yield {
            name: np.concatenate([logged[rows], np.ones_like(logged[last])])
            for name, logged in optional.items()
            if logged is not None
        } | {
            "observation": trees.concatenate(seen),
            "action": np.concatenate([actions[rows], np.zeros_like(actions[last])]),
            "reward": np.append(logs.rewards[rows], 0.0),
            "discount": np.append(~logs.terminals[rows], False).astype(np.float32),
            "is_first": (position == 0) & is_first[start],
            "is_last": is_last,
            "is_terminal": is_last & logs.terminals[last],
        }


def _as_bytes(leaf: np.ndarray) -> bool:
    return leaf.dtype == np.float64  # A record's own floats have only 32 bits.


def _feature(tree: trees.Tree) -> dict[str, Any]:
    if isinstance(tree, np.ndarray):
        tensor = {
            "dtype": tree.dtype.name,
            "encoding": "bytes" if _as_bytes(tree) else "none",
            "shape": {"dimensions": [str(size) for size in tree.shape[1:]]},
        }
        return {"pythonClassName": f"{_TFDS}.tensor_feature.Tensor", "tensor": tensor}
    return {
        "pythonClassName": f"{_TFDS}.features_dict.FeaturesDict",
        "featuresDict": {"features": {key: _feature(part) for key, part in _parts(tree).items()}},
    }
