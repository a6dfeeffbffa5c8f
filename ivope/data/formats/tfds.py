"""RLDS episodes from a folder that TensorFlow Datasets wrote."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ivope.data import limits, trees
from ivope.data.formats import rlds, tfrecords
from ivope.data.formats import tfds_features as features
from ivope.data.formats.tfds_features import Record, Spec
from ivope.data.logs import episodes, stamp
from ivope.data.logs.steps import Steps
from ivope.errors import InputError

_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"


def read(folder: Path, split: str | None = None) -> Steps:
    """Reads one split: by default `train`, or the only one."""
    about = json.loads((folder / "dataset_info.json").read_bytes())
    described = features.children(json.loads((folder / "features.json").read_bytes()))
    if "sequence" not in described.get("steps", {}):
        raise InputError(
            "features.json describes no sequence of `steps`, so this is not RLDS as TFDS 4.5 or "
            "later writes it. Pass the episodes that tfds.load gives to ivope.load_logs instead."
        )
    skipped: set[str] = set()
    step = described["steps"]["sequence"]["feature"]
    steps = rlds.read_episodes(_episodes(_records(folder, about, split), step, skipped), skipped)
    steps = _noting_split_runs(steps) if about["name"].startswith("d4rl") else steps
    own = folder / f"{stamp.KEY}.json"
    return replace(steps, **stamp.read(own.read_bytes() if own.exists() else None))


def _records(folder: Path, about: Spec, name: str | None) -> Iterator[Record]:
    if about.get("fileFormat", "tfrecord") != "tfrecord":
        raise InputError(
            f"The records are stored as {about['fileFormat']}. Prepare the dataset with "
            "file_format='tfrecord', or pass its episodes to ivope.load_logs."
        )
    splits = {split["name"]: split for split in about.get("splits", [])}
    name = name or (next(iter(splits)) if len(splits) == 1 else "train")
    if name not in splits:
        raise InputError(f"There is no split `{name}`. Pass --split, one of: {', '.join(splits)}.")
    split = splits[name]
    limits.check_size(nbytes=int(split.get("numBytes", 0)))
    counts = [int(count) for count in split["shardLengths"]]
    template = split.get("filepathTemplate", _TEMPLATE)
    for index, count in enumerate(counts):
        at, of = f"{index:05}", f"{len(counts):05}"
        parts = {"SHARD_INDEX": at, "NUM_SHARDS": of, "SHARD_X_OF_Y": f"{at}-of-{of}"}
        shard = template.format(DATASET=about["name"], SPLIT=name, FILEFORMAT="tfrecord", **parts)
        if not (folder / shard).is_file():
            raise InputError(f"The shard {shard} is missing. Copy the whole folder.")
        found = 0
        for record in tfrecords.read(folder / shard):
            found += 1
            yield record
        if found != count:
            raise InputError(
                f"{shard} should hold {count} episodes but has {found}. It may be truncated: "
                "copy or export it again."
            )


def _episodes(records: Iterable[Record], spec: Spec, skipped: set[str]) -> Iterator[dict[str, Any]]:
    """The episodes, without the parts that are not numbers of one shape in all of them."""
    fields = {key: part for key, part in features.children(spec).items() if key in rlds.FIELDS}
    leaves = [leaf for key, part in fields.items() for leaf in features.leaves(part, (key,))]
    held, budget = [], limits.Budget()
    for record in records:
        if "steps/reward" not in record:
            raise InputError("The steps have no `reward` made of numbers. Add one.")
        size = features.count(record, fields["reward"])
        parts = {leaf[0]: features.decode(record, *leaf, size) for leaf in leaves if size}
        budget.spend(rows=size, nbytes=sum(p.nbytes for p in parts.values() if p is not None))
        about = {key: tfrecords.values(record[key]) for key in record if key in rlds.ABOUT}
        held += [(about, parts)] if size else []
    kept = []
    for key, *_ in leaves:
        shapes = {getattr(parts[key], "shape", (0, None))[1:] for _, parts in held}
        if len(shapes) <= 1 and (None,) not in shapes:
            kept.append(key)
        else:
            skipped.add("/".join(key))
    for about, parts in held:
        yield about | {"steps": _nested({key: parts[key] for key in kept})}


def _nested(flat: Mapping[features.Key, Any]) -> trees.Tree:
    if () in flat:
        return flat[()]
    heads = dict.fromkeys(key[0] for key in flat)
    return trees.from_parts(
        {head: _nested({k[1:]: v for k, v in flat.items() if k[0] == head}) for head in heads}
    )


def _noting_split_runs(steps: Steps) -> Steps:
    """TFDS ends a D4RL episode at every terminal, though antmaze marks each step at the goal."""
    last = steps.label_ends()
    single = (steps.terminals[last] == 1) & (episodes.lengths(last) == 2)
    if single.mean() < 0.5:
        return steps
    return steps.noting(
        "steps_after_termination",
        f"{single.sum()} episodes terminate after one step. TFDS makes such an episode of every "
        "step that D4RL marks as terminal, and they are no true starts. Give start states with "
        "--starts, or read D4RL's own HDF5 file.",
    )
