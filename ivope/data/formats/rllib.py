"""RLlib's offline data in Parquet or JSON, whose rows are steps, batches or packed episodes."""

import base64
import dataclasses
import io
import itertools
import json
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ivope.data import limits, trees
from ivope.data.files import reading, require
from ivope.data.formats import arrays, episodic, nested, npz, parts, scales
from ivope.data.logs.steps import Steps
from ivope.errors import InputError

Batch = dict[str, Any]

_KEYS = (
    *("obs", "new_obs", "actions", "rewards", "terminateds", "truncateds", "dones"),
    *("eps_id", "t", "agent_index", "action_prob", "action_logp"),
)
_NORMALISED = "By default RLlib stores actions normalised to [-1, 1], and not yet clipped"
_MOST_BOUND_BYTES = 2**20


@dataclasses.dataclass
class _Declared:
    """What the files say beside their steps.

    Attributes:
        flattened: The keys whose shapes were lost.
        space: The action space of packed episodes.
    """

    flattened: set[str] = dataclasses.field(default_factory=set)
    space: Mapping[str, Any] | None = None


def read(path: Path, action_bounds: Any = None) -> Steps:
    """Reads a file, or all those under a folder."""
    files = parts.files(path, ".parquet") or parts.files(path, ".json", ".jsonl")
    tasks = sorted({str(file.parents[1]) for file in files if file.parent.name.startswith("run-")})
    if len(tasks) > 1:
        raise InputError(
            f"This folder holds several datasets. Give one of them: {', '.join(tasks)}."
        )
    declared = _Declared()
    runs, repeats = _without_repeats(files, declared)
    if not runs:
        raise InputError("The logs are empty. Give at least one step.")
    joined = trees.concatenate(runs)
    if len(np.unique(joined.get("agent_index", 0))) > 1:
        raise _several_agents()
    steps = arrays.read_mapping(joined, action_bounds=action_bounds)
    steps = steps.dropping({"repeat of an earlier run folder": repeats})
    if action_bounds is None:
        steps = _on_the_task_scale(steps, declared.space or {})
    if "terminateds" not in joined and steps.terminals.any():
        steps = steps.assuming_terminations("Before Ray 2.3, `dones` was set at time limits too")
    reason = "Ray pickled the shape of the observations"
    return episodic.noting_flat(steps, reason) if "obs" in declared.flattened else steps


def _without_repeats(files: list[Path], declared: _Declared) -> tuple[list[Batch], int]:
    """The steps of each folder that the following one doesn't begin with, and how many went.

    Unless `output_max_rows_per_file` is set, a worker writes all that it has sampled so far into
    each new `run-WORKER-NUMBER`.
    """
    runs: list[Batch] = []
    repeats, budget = 0, limits.Budget()
    for folder, own in itertools.groupby(files, lambda file: file.parent):
        if not (batches := list(_batches(own, declared))):
            continue
        run, known = trees.concatenate(batches), 0
        if runs and folder.name.startswith("run-") and _begins_with(run, runs[-1]):
            known = len(runs.pop()["rewards"])
        added = trees.leaves(trees.take(run, slice(known, None)))
        budget.spend(rows=len(added[0]), nbytes=sum(leaf.nbytes for leaf in added))
        runs.append(run)
        repeats += known
    return runs, repeats


def _begins_with(run: Batch, earlier: Batch) -> bool:
    head = trees.take(run, slice(len(earlier["rewards"])))
    same_form = "eps_id" in run and trees.row_shapes(run) == trees.row_shapes(earlier)
    return same_form and all(map(np.array_equal, trees.leaves(head), trees.leaves(earlier)))


def _batches(files: Iterable[Path], declared: _Declared) -> Iterator[Batch]:
    budget = limits.Budget()
    for file in files:
        with reading(file, "RLlib's offline data"):
            is_json = file.suffix.lower() in (".json", ".jsonl")
            found = _from_json(file, budget) if is_json else _from_parquet(file, budget, declared)
            yield from (batch for batch in map(_checked, found) if len(batch["rewards"]))


def _on_the_task_scale(steps: Steps, space: Mapping[str, Any]) -> Steps:
    if space.get("space") != "box" or np.dtype(space["dtype"]).kind != "f":
        return scales.noting_unknown(steps, _NORMALISED)
    return scales.as_declared(steps, _bound(space["low"]), _bound(space["high"]), _NORMALISED)


def _bound(text: str) -> np.ndarray:
    """A bound is an .npy file, compressed and then written in base 64."""
    stored = zlib.decompressobj().decompress(base64.b64decode(text), _MOST_BOUND_BYTES)
    return npz.StoredArray(io.BytesIO(stored), "action_space").read()


def _from_json(file: Path, budget: limits.Budget) -> Iterator[Batch]:
    budget.spend(nbytes=file.stat().st_size)
    with open(file, "rb") as lines:
        yield from (_from_row(json.loads(line)) for line in lines if line.strip())


def _from_parquet(file: Path, budget: limits.Budget, declared: _Declared) -> Iterator[Batch]:
    for batch in parts.batches(file, budget):
        names = batch.schema.names
        if names == ["item"]:
            yield from (_from_episode(item, declared) for item in batch["item"].to_pylist())
        elif "type" in names and batch.num_rows and str(batch["type"][0]).endswith("Batch"):
            yield from map(_from_row, batch.to_pylist())
        else:
            fields = (f for f in batch.schema if f.name in _KEYS)
            yield {f.name: _tensors(f, batch[f.name], f.name, declared.flattened) for f in fields}


def _tensors(field: pa.Field, column: pa.Array, key: str, flattened: set[str]) -> trees.Tree:
    """Ray stores a tensor flat, with its shape in the metadata of the field."""
    if pa.types.is_struct(column.type):
        pairs = zip(column.type, column.flatten(), strict=True)
        return trees.from_parts({f.name: _tensors(f, part, key, flattened) for f, part in pairs})
    about, rows = field.metadata or {}, nested.from_arrow(column)
    if not about.get(b"ARROW:extension:name", b"").startswith(b"ray.data.arrow_tensor"):
        return rows
    if not (shape := about[b"ARROW:extension:metadata"]).startswith(b"["):
        flattened.add(key)
        return rows
    return rows.reshape(len(rows), *json.loads(shape))


def _from_row(row: Any) -> Batch:
    """A `SampleBatch`, a `MultiAgentBatch` of one policy, or a single step."""
    if not isinstance(row, Mapping) or not row.keys() & {"obs", "policy_batches"}:
        raise InputError(
            "A line is not a step or a batch of RLlib's, with `obs`. Other JSON is not read: load "
            "it into a DataFrame, or save it as CSV or Parquet."
        )
    if row.get("type") == "MultiAgentBatch":
        if len(row["policy_batches"]) != 1:
            raise _several_agents()
        (row,) = row["policy_batches"].values()
    batch = {key: row[key] for key in _KEYS if row.get(key) is not None}
    is_step = isinstance(batch.get("rewards"), int | float)
    return trees.stack([batch]) if is_step else batch


def _from_episode(packed: bytes, declared: _Declared) -> Batch:
    """The state of a `SingleAgentEpisode`, which may be one chunk of an episode."""
    state = require("msgpack", "rllib").unpackb(packed, strict_map_key=False)
    if "observations" not in state:
        raise _several_agents()
    declared.space = state.get("_action_space") or declared.space

    def own(buffer: Batch) -> list[trees.Tree]:
        """Each buffer begins with steps from the chunk before."""
        return [_unpacked(item) for item in buffer["data"][buffer["lookback"] :]]

    seen, actions, rewards = (own(state[key]) for key in ("observations", "actions", "rewards"))
    if not rewards:
        return {"rewards": []}
    last = np.arange(len(rewards)) == len(rewards) - 1
    outputs = state.get("extra_model_outputs") or {}
    logged = {key: own(outputs[key]) for key in outputs.keys() & {"action_logp"}}
    return logged | {
        "obs": trees.stack(seen[:-1]),
        "new_obs": trees.stack(seen[1:]),
        "actions": trees.stack(actions),
        "rewards": rewards,
        "terminateds": last & bool(_unpacked(state["is_terminated"])),
        "truncateds": last & bool(_unpacked(state["is_truncated"])),
        "eps_id": [state["id_"]] * len(rewards),
        "t": _unpacked(state["t_started"]) + np.arange(len(rewards)),
    }


def _unpacked(item: Any) -> trees.Tree:
    """Undoes msgpack-numpy. Its own decoder is not used, because that unpickles object arrays."""
    if isinstance(item, list):  # msgpack has no tuples.
        return tuple(map(_unpacked, item))
    if not isinstance(item, dict):
        return item
    if b"nd" not in item:
        return {key: _unpacked(part) for key, part in item.items()}
    if item.get(b"kind"):
        raise InputError(
            "An episode holds arrays of pickled objects, which are refused. Log numbers."
        )
    return np.frombuffer(item[b"data"], item[b"type"]).reshape(item.get(b"shape", ()))


def _checked(batch: Batch) -> Batch:
    batch = trees.map_leaves(lambda leaf: trees.as_array(leaf, "a batch"), batch)
    for key, leaf in trees.named_leaves(batch):
        if key != "eps_id" and leaf.size and isinstance(leaf.flat[0], str | bytes):
            raise InputError(
                f"`{key}` is packed. RLlib packs by pickling, and pickled objects are refused "
                "because loading them can run code. Record with "
                "config.offline_data(output_compress_columns=[]) or, for observations with parts, "
                "output_write_episodes=True."
            )
    if "rewards" not in batch or len({leaf.shape[:1] for leaf in trees.leaves(batch)}) > 1:
        raise InputError(
            "A batch has no `rewards`, or columns of different lengths. Export it again."
        )
    return batch


def _several_agents() -> InputError:
    return InputError("The logs are of several agents. Give those of one agent alone.")
