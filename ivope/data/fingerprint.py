"""A hash of arrays and plain values, however they are nested."""

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np


def fingerprint(value: Any) -> str:
    """Differs if any type, shape or content does. Other objects count by their `repr`."""
    digest = hashlib.sha256()
    for part in _parts(value):
        digest.update(part.encode(errors="backslashreplace") if isinstance(part, str) else part)
        digest.update(b"\0")
    return digest.hexdigest()[:24]


def _parts(value: Any) -> Iterator[Any]:
    yield type(value).__name__
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        value = list(value.items())
    if hasattr(value, "__array__") and (value := np.asarray(value)).dtype.hasobject:
        value = value.tolist()
    if isinstance(value, np.ndarray):
        yield f"{value.dtype.str}{value.shape}"
        yield np.ascontiguousarray(value).reshape(-1).view(np.uint8)
    elif isinstance(value, list | tuple):
        yield str(len(value))
        for item in value:
            yield from _parts(item)
    else:
        yield repr(value)
