"""What is special to TorchRL's logs, besides the keys under `next` that `arrays.KEYS` lists."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ivope.data import trees


def plain(source: Any) -> Any:
    """A `TensorDict`, or a buffer of one, as nested dicts of arrays. Others stay as they are."""
    if all(hasattr(type(source), name) for name in ("storage", "sampler", "append_transform")):
        source = source[:]  # Iterating over a buffer draws batches at random.
    if not (isinstance(source, Mapping) and hasattr(source, "flatten_keys")):
        return source
    # It is a mapping, but iterating over it gives its rows.
    return trees.map_leaves(
        lambda leaf: trees.to_numpy(leaf) if hasattr(leaf, "detach") else leaf,
        source.to_dict(),  # type: ignore[attr-defined]
    )


def as_rows(columns: dict[str, Any], names: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    """Joins the axes of a batch, of which time is the last, and numbers one-hot actions."""
    if list(names.get("terminals", ())) not in (["next.terminated"], ["next/terminated"]):
        return columns
    batch = np.shape(columns["terminals"])[:-1]  # A flag has an axis of its own, of length 1.
    if len(batch) > 1:
        columns = trees.map_leaves(lambda leaf: _joined(np.asarray(leaf), batch), columns)
    actions = columns["actions"]
    is_flags = getattr(actions, "ndim", 0) == 2 and np.isin(actions, (0, 1)).all()
    if is_flags and actions.shape[1] > 1 and np.all(actions.sum(1) == 1):
        return columns | {"actions": actions.argmax(1)}
    return columns


def _joined(leaf: np.ndarray, batch: tuple[int, ...]) -> np.ndarray:
    fits = leaf.shape[: len(batch)] == batch
    return leaf.reshape(-1, *leaf.shape[len(batch) :]) if fits else leaf
