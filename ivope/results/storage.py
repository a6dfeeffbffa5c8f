"""Results on disk: a folder with a versioned JSON file, and the arrays in safetensors.

Only the classes in `STORED_TYPES` are ever built from a file, so loading runs no code from it.
"""

import dataclasses
import hashlib
import json
import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from ivope.core.networks import Trunk
from ivope.data.atomic import atomic_path, check_writable
from ivope.errors import InputError
from ivope.results.stored_types import STORED_TYPES, stored_type

VERSION = 1
INDEX = "result.json"
_WEIGHTS = r"weights-[0-9a-f]{16}\.safetensors"


def check_destination(path: str | os.PathLike[str]) -> None:
    """Refuses a place where saving would fail, or would replace something other than a result."""
    folder = Path(path)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, but a result is saved as a folder. Name another.")
    check_writable(folder)
    if (folder / INDEX).exists():
        try:
            _read_index(folder)
        except InputError as error:
            raise InputError(f"Saving would replace {folder / INDEX}. {error}") from error


def save(result: Any, path: str | os.PathLike[str]) -> None:
    """Writes a result. One that is already there stays whole until the new one is."""
    check_destination(path)
    folder, arrays = Path(path), dict[str, np.ndarray]()
    tree = _encode(result, arrays, {})
    blob = safetensors.numpy.save(arrays)
    name = _weights_name(blob)
    with atomic_path(folder / name) as temporary:
        temporary.write_bytes(blob)
    index = {"format": "ivope.result", "version": VERSION, "weights": name, "result": tree}
    index["checksum"] = _checksum(tree)
    with atomic_path(folder / INDEX) as temporary:
        temporary.write_text(json.dumps(index, allow_nan=False), encoding="utf-8")
    for old in folder.iterdir():
        if re.fullmatch(_WEIGHTS, old.name) and old.name != name:
            old.unlink()


def load_result(path: str | os.PathLike[str], *, network: Trunk | None = None) -> Any:
    """Reads a result that its `save` method wrote.

    Args:
        path: The folder.
        network: The user's Haiku function, if the fit used one and its function will be queried.

    Raises:
        InputError: If the folder is missing, damaged, or from a newer release.

    Examples:
        >>> import ivope
        >>> tickets = ivope.generate_table("ticket", rows=2000)
        >>> result = ivope.estimate_effect(tickets.table, **tickets.roles, method="2sls")
        >>> result.save("saved")
        >>> ivope.load_result("saved").average_effect == result.average_effect
        True
    """
    folder = Path(path).parent if Path(path).name == INDEX else Path(path)
    index = _read_index(folder)
    try:
        blob = (folder / Path(index["weights"]).name).read_bytes()
        if _weights_name(blob) != index["weights"]:
            raise ValueError("its weights don't match their checksum")
        # Results of the first release have a checksum for their weights alone.
        if "checksum" in index and index["checksum"] != _checksum(index["result"]):
            raise ValueError(f"{INDEX} doesn't match its checksum")
        return _decode(index["result"], safetensors.numpy.load(blob), network, {})
    except (OSError, ValueError, LookupError, TypeError, safetensors.SafetensorError) as error:
        raise InputError(f"The result in {folder} is damaged: {error}. Restore a copy.") from error


def _weights_name(blob: bytes) -> str:
    return f"weights-{hashlib.sha256(blob).hexdigest()[:16]}.safetensors"


def _checksum(tree: Any) -> str:
    return hashlib.sha256(json.dumps(tree, sort_keys=True).encode()).hexdigest()


def _read_index(folder: Path) -> dict[str, Any]:
    try:
        index = json.loads((folder / INDEX).read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(
            f"Can't read a saved result in {folder}: {error}. Check the path."
        ) from error
    ours = isinstance(index, dict) and index.get("format") == "ivope.result"
    if not ours or not isinstance(index.get("version"), int):
        raise InputError(f"{folder / INDEX} is not a result that ivope saved. Name another folder.")
    if index["version"] > VERSION:
        raise InputError(
            f"{folder} has format version {index['version']}, and this ivope reads up to "
            f"{VERSION}. Upgrade ivope."
        )
    return index


def _encode(value: Any, arrays: dict[str, np.ndarray], seen: dict[int, int]) -> Any:
    """Gives JSON in which every object has a `type`. A dataclass met twice is stored once."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and not math.isfinite(value):
        return {"type": "float", "text": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if hasattr(value, "__array__"):
        arrays[str(len(arrays))] = np.array(value, order="C")
        return {"type": "array", "key": str(len(arrays) - 1)}
    tag = f"{type(value).__module__}.{type(value).__qualname__}"
    if tag in _TAGS:
        if id(value) in seen:
            return {"type": "same", "id": seen[id(value)]}
        number = seen[id(value)] = len(seen)
        names = getattr(value, "_fields", None) or [f.name for f in dataclasses.fields(value)]
        fields = {name: _encode(getattr(value, name), arrays, seen) for name in names}
        return {"type": _TAGS[tag], "id": number, "fields": fields}
    if isinstance(value, Mapping):
        return {"type": "dict", "items": [[k, _encode(v, arrays, seen)] for k, v in value.items()]}
    if isinstance(value, list | tuple):
        items = [_encode(item, arrays, seen) for item in value]
        return items if isinstance(value, list) else {"type": "tuple", "items": items}
    if callable(value) and not type(value).__module__.startswith("ivope."):
        return {"type": "user_network"}
    raise TypeError(f"{tag} is not among the stored types.")


def _decode(
    node: Any, arrays: Mapping[str, np.ndarray], network: Trunk | None, seen: dict[int, Any]
) -> Any:
    def decode(child: Any) -> Any:
        return _decode(child, arrays, network, seen)

    if not isinstance(node, dict):
        return [decode(item) for item in node] if isinstance(node, list) else node
    match node["type"]:
        case "float":
            return float(node["text"])
        case "array":
            return arrays[node["key"]]
        case "same":
            return seen[node["id"]]
        case "dict":
            return {key: decode(item) for key, item in node["items"]}
        case "tuple":
            return tuple(decode(item) for item in node["items"])
        case "user_network":
            return network or _missing_network
    fields = {name: decode(field) for name, field in node["fields"].items()}
    seen[node["id"]] = stored_type(node["type"])(**fields)
    return seen[node["id"]]


def _missing_network(*inputs: Any) -> Any:
    raise InputError("This fit used your own network. Give it to load_result as `network=`.")


_TAGS = {path: tag for tag, path in STORED_TYPES.items()}
