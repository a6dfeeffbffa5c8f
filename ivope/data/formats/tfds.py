"""RLDS episodes from a folder that TensorFlow Datasets wrote."""

import json
import math
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ivope.data import limits, trees
from ivope.data.formats import images, rlds, tfrecords
from ivope.data.logs import stamp
from ivope.data.logs.steps import Steps
from ivope.errors import InputError

Spec = dict[str, Any]
Record = Mapping[str, Any]

_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"


def read(folder: Path, split: str | None = None) -> Steps:
    """Reads one split: by default `train`, or the only one."""
    about = json.loads((folder / "dataset_info.json").read_bytes())
    features = _children(json.loads((folder / "features.json").read_bytes()))
    if "sequence" not in features.get("steps", {}):
        raise InputError(
            "features.json describes no sequence of `steps`, so this is not RLDS as TFDS 4.5 or "
            "later writes it. Pass the episodes that tfds.load gives to ivope.load_logs instead."
        )
    skipped: set[str] = set()
    episodes = (_episode(record, features, skipped) for record in _records(folder, about, split))
    steps = rlds.read_episodes(episodes, skipped)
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


def _children(spec: Spec) -> dict[str, Spec]:
    return spec.get("featuresDict", {}).get("features", {})


def _episode(record: Record, features: Spec, skipped: set[str]) -> dict[str, Any]:
    fields = _children(features["steps"]["sequence"]["feature"])
    steps = {
        key: _decode(record, f"steps/{key}", fields[key], skipped)
        for key in rlds.FIELDS
        if key in fields
    }
    about = {key: tfrecords.values(record[key]) for key in record if key in rlds.ABOUT}
    return about | {"steps": {key: value for key, value in steps.items() if value is not None}}


def _decode(record: Record, path: str, spec: Spec, skipped: set[str]) -> trees.Tree | None:
    """One field of all an episode's steps, or None if it is not an array of numbers."""
    if "featuresDict" in spec:
        parts = {
            key: part
            for key, child in _children(spec).items()
            if (part := _decode(record, f"{path}/{key}", child, skipped)) is not None
        }
        return trees.from_parts(parts) if parts else None
    if "classLabel" in spec:
        spec = {"tensor": {"dtype": "int64"}}
    tensor = spec.get("tensor") or spec.get("image") or {}
    shape = [int(size) for size in tensor.get("shape", {}).get("dimensions", [])]
    if tensor.get("dtype", "string") in ("string", "object", "str") or path not in record:
        skipped.add(path.removeprefix("steps/"))
        return None
    dtype, stored = np.dtype(tensor["dtype"]), tfrecords.values(record[path])
    if "image" in spec:
        frames = images.decode(list(stored), "rlds")
        # TFDS packs each float32 pixel into the four channels of a PNG.
        frames = frames.view(dtype) if dtype == np.float32 else frames.astype(dtype)
        return frames[..., None] if frames.ndim == 3 else frames
    if isinstance(stored, list):
        if tensor.get("encoding") == "zlib":
            size = math.prod(shape) * dtype.itemsize
            limits.check_size(nbytes=size * len(stored))
            stored = [zlib.decompressobj().decompress(row, size + 1) for row in stored]
        stored = np.frombuffer(b"".join(stored), dtype)
    return stored.astype(dtype).reshape(len(stored) // math.prod(shape), *shape)
