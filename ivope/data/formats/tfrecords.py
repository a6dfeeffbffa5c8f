"""TFRecord files of `tf.train.Example`, read and written without TensorFlow."""

import functools
import struct
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ivope.data import limits
from ivope.data.files import require
from ivope.errors import InputError

_LISTS = {"bytes_list": "BYTES", "float_list": "FLOAT", "int64_list": "INT64"}


def read(path: Path) -> Iterator[Mapping[str, Any]]:
    """Yields the features of each record, after checking its checksums."""
    with open(path, "rb") as file:
        while header := file.read(12):
            if header[8:] == _checksum(header[:8]):
                (length,) = struct.unpack("<Q", header[:8])
                limits.check_size(nbytes=length)
                record = file.read(length)
                if file.read(4) == _checksum(record):
                    yield _example_type().FromString(record).features.feature
                    continue
            raise InputError(f"{path.name} is truncated or corrupt. Copy or export it again.")


def values(feature: Any) -> np.ndarray | list[bytes]:
    """What a feature from `read` holds."""
    kind = feature.WhichOneof("kind") or "bytes_list"
    found = getattr(feature, kind).value
    if kind == "bytes_list":
        return list(found)
    return np.array(found, np.float32 if kind == "float_list" else np.int64)


def write(path: Path, examples: Iterable[Mapping[str, np.ndarray | list[bytes]]]) -> None:
    """Writes a record for each mapping. Floats are stored as float32."""
    with open(path, "wb") as file:
        for features in examples:
            example = _example_type()()
            for name, content in features.items():
                feature = example.features.feature[name]
                if isinstance(content, list):
                    feature.bytes_list.value.extend(content)
                elif content.dtype.kind == "f":
                    feature.float_list.value.extend(content.ravel().tolist())
                else:
                    feature.int64_list.value.extend(content.astype(np.int64).ravel().tolist())
            record = example.SerializeToString(deterministic=True)
            length = struct.pack("<Q", len(record))
            file.write(length + _checksum(length) + record + _checksum(record))


def _checksum(data: bytes) -> bytes:
    crc = require("crc32c", "rlds").crc32c(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


@functools.cache
def _example_type() -> Any:
    """`tf.train.Example`, in a pool of its own. The `tfrecord` package's clashes with TensorFlow's,
    and its reader skips the checksums."""
    schema, pools, factory = (
        require(f"google.protobuf.{name}", "rlds")
        for name in ("descriptor_pb2", "descriptor_pool", "message_factory")
    )
    file = schema.FileDescriptorProto(name="example.proto", syntax="proto3")
    many = {"label": "LABEL_REPEATED"}
    feature = file.message_type.add(name="Feature", oneof_decl=[{"name": "kind"}])
    for number, (name, kind) in enumerate(_LISTS.items(), 1):
        items = file.message_type.add(name=kind)
        items.field.add(name="value", number=1, type=f"TYPE_{kind}", **many)
        feature.field.add(name=name, number=number, type_name=f".{kind}", oneof_index=0)
    features = file.message_type.add(name="Features")
    entry = features.nested_type.add(name="FeatureEntry", options={"map_entry": True})
    entry.field.add(name="key", number=1, type="TYPE_STRING")
    entry.field.add(name="value", number=2, type_name=".Feature")
    features.field.add(name="feature", number=1, type_name=".Features.FeatureEntry", **many)
    example = file.message_type.add(name="Example")
    example.field.add(name="features", number=1, type_name=".Features")
    pool = pools.DescriptorPool()
    pool.Add(file)
    return factory.GetMessageClass(pool.FindMessageTypeByName("Example"))
