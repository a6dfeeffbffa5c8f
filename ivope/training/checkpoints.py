"""Learners' checkpoints on disk, each named after everything that its run depends on."""

import hashlib
import json
import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy

from ivope.data.atomic import atomic_path, check_writable
from ivope.errors import InputError
from ivope.training.learner import Checkpoint, Learner

VERSION = 2  # Version 1 is the same without a checksum.


def checkpoint_path(folder: Path, learner: Learner, description: Any, data: Any) -> Path:
    """The file for a run. Other data, settings or network shapes give another file.

    Raises:
        InputError: If nothing can be written in `folder`.
    """
    check_writable(folder)
    shapes = [leaf.shape for leaf in jax.tree.leaves(learner.blank())]
    digest = hashlib.sha256(json.dumps([description, shapes], sort_keys=True).encode())
    for leaf in jax.tree.leaves(data):
        digest.update(np.ascontiguousarray(leaf).data)
    return folder / f"{digest.hexdigest()[:24]}.safetensors"


def save(path: Path, learner: Learner) -> None:
    """Writes the learner's state, atomically. A failure, such as a full disk, is only a warning."""
    stage, state, snapshots, counts = learner.save()
    header = {
        "version": VERSION,
        "stage": stage,
        "begun": state is not None,
        "snapshots": [len(kept) for kept in snapshots],
        "counts": counts,
    }
    leaves = jax.tree.leaves((state, snapshots))
    arrays = {str(k): np.array(leaf, order="C") for k, leaf in enumerate(leaves)}
    header["checksum"] = _checksum(header, list(arrays.values()))
    try:
        with atomic_path(path) as temporary:
            temporary.write_bytes(safetensors.numpy.save(arrays, {"ivope": json.dumps(header)}))
    except InputError as error:
        reason = getattr(error.__cause__, "strerror", None) or error.__cause__
        warnings.warn(
            f"Can't write a checkpoint in {path.parent}: {reason}. The fit goes on, but would "
            "resume from the last one that was written.",
            RuntimeWarning,
            stacklevel=1,
        )


def _checksum(header: dict[str, Any], leaves: list[np.ndarray]) -> str:
    forms = [(leaf.dtype.name, leaf.shape) for leaf in leaves]
    digest = hashlib.sha256(json.dumps([header, forms], sort_keys=True).encode())
    for leaf in leaves:
        digest.update(leaf.tobytes())
    return digest.hexdigest()


def restore(path: Path, learner: Learner) -> None:
    """Puts the learner in the state that `save` wrote."""
    remedy = "Delete it to start that fit afresh."
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads(file.metadata()["ivope"])
            if header["version"] > VERSION:
                raise InputError("it is from a newer ivope")
            leaves = [file.get_tensor(str(k)) for k in range(len(file.keys()))]
        checksum = header.pop("checksum", None)
        if (checksum or header["version"] != 1) and checksum != _checksum(header, leaves):
            raise ValueError("it is damaged, as it doesn't match its checksum")
        blank = learner.blank()
        state = blank[header["stage"]] if header["begun"] else None
        pairs = zip(blank, header["snapshots"], strict=True)
        shape = jax.tree.structure((state, tuple((s.params,) * kept for s, kept in pairs)))
        state, snapshots = jax.tree.unflatten(shape, leaves)
        learner.restore(Checkpoint(header["stage"], state, snapshots, header["counts"]))
    except (OSError, ValueError, LookupError, TypeError, safetensors.SafetensorError) as error:
        raise InputError(f"Can't read the checkpoint {path}: {error}. {remedy}") from error
