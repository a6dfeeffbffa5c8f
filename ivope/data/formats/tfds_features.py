"""The arrays in a record, as TFDS lays out each kind of feature within a sequence of steps."""

import math
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ivope.data import limits
from ivope.data.formats import images, tfrecords

Spec = dict[str, Any]
Record = Mapping[str, Any]
Key = tuple[str, ...]


def children(spec: Spec) -> dict[str, Spec]:
    """The parts of a `FeaturesDict`."""
    return spec.get("featuresDict", {}).get("features", {})


def leaves(spec: Spec, key: Key, depth: int = 0) -> Iterator[tuple[Key, Spec, int]]:
    """Yields each feature that has no parts, with the number of sequences around it."""
    if "featuresDict" in spec:
        for name, child in children(spec).items():
            yield from leaves(child, (*key, name), depth)
    elif "sequence" in spec:
        yield from leaves(spec["sequence"]["feature"], key, depth + 1)
    elif "video" in spec:
        frame = {"shape": {"dimensions": _shape(spec["video"])[1:]}}
        yield key, {"image": {"dtype": "uint8"} | spec["video"] | frame}, depth + 1
    else:
        yield key, {"tensor": {"dtype": "int64"}} if "classLabel" in spec else spec, depth


def decode(record: Record, key: Key, spec: Spec, depth: int, steps: int) -> np.ndarray | None:
    """One of `leaves`, with a row for each step. None if it is not numbers of one shape."""
    tensor, path = spec.get("tensor") or spec.get("image") or {}, "/".join(("steps", *key))
    if tensor.get("dtype", "string") in ("string", "object", "str"):
        return None
    dtype, shape, axes = np.dtype(tensor["dtype"]), _shape(tensor), [steps]
    # With several unknown sizes, each item's shape is stored beside its value.
    own_shapes = "tensor" in spec and shape.count(-1) > 1
    name, flat = f"{path}/value" if own_shapes else path, "/ragged_flat_values" if depth else ""
    if name + flat not in record:
        return None
    for level in range(depth):
        lengths = np.unique(tfrecords.values(record[f"{name}/ragged_row_lengths_{level}"]))
        if len(lengths) != 1 or lengths[0] == 0:
            return None
        axes.append(int(lengths[0]))
    if own_shapes:
        shapes = np.reshape(tfrecords.values(record[f"{path}/shape{flat}"]), (-1, len(shape)))
        if np.any(shapes != shapes[0]):
            return None
        shape = shapes[0].tolist()
    stored = tfrecords.values(record[name + flat])
    if "image" in spec:
        frames = _frames(list(stored), dtype, shape)
        return None if frames is None else frames.reshape(*axes, *frames.shape[1:])
    if isinstance(stored, list):
        items = _inflated(stored) if tensor.get("encoding", "").lower() == "zlib" else stored
        if len({len(item) for item in items}) > 1:
            return None
        stored = np.frombuffer(b"".join(items), dtype)
    return stored.astype(dtype).reshape(*axes, *shape) if len(stored) else None


def count(record: Record, spec: Spec) -> int:
    """The number of steps, going by their rewards, whose feature is `spec`."""
    if "steps/reward" not in record:
        return 0
    stored = tfrecords.values(record["steps/reward"])
    size = 1 if isinstance(stored, list) else abs(math.prod(_shape(spec.get("tensor", {}))))
    return len(stored) // size


def _shape(tensor: Spec) -> list[int]:
    return [int(size) for size in tensor.get("shape", {}).get("dimensions", [])]


def _inflated(items: list[bytes]) -> list[bytes]:
    budget, found = limits.Budget(), []
    for item in items:
        stream, parts = zlib.decompressobj(), []
        while not stream.eof:
            parts.append(stream.decompress(item, 2**26))
            if not (parts[-1] or stream.eof):
                raise zlib.error("a compressed tensor is cut short")
            budget.spend(nbytes=len(parts[-1]))
            item = stream.unconsumed_tail
        found.append(b"".join(parts))
    return found


def _frames(files: list[bytes], dtype: np.dtype, shape: list[int]) -> np.ndarray | None:
    # TFDS packs each float32 pixel into the four channels of a PNG.
    channels = 4 if dtype == np.float32 else max(shape[-1], 0) if len(shape) == 3 else 0
    if -1 in shape and len({images.size(file, "rlds") for file in files}) > 1:
        return None
    frames = images.decode(files, "rlds", channels)
    if dtype == np.float32:
        return frames.view(dtype)
    frames = frames[..., None] if frames.ndim == 3 else frames
    if frames.dtype == dtype:
        return frames
    # As TensorFlow does, this keeps white white.
    return (frames >> 8).astype(dtype) if dtype == np.uint8 else frames.astype(dtype) * 257
