"""Learners' checkpoints on disk, each named after everything that its run depends on."""

import hashlib
import json
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy

from ivope.data.atomic import atomic_path
from ivope.errors import InputError
from ivope.training.learner import Checkpoint, Learner

VERSION = 1


def checkpoint_path(folder: Path, learner: Learner, description: Any, data: Any) -> Path:
    """The file for a run. Other data, settings or network shapes give another file."""
    shapes = [leaf.shape for leaf in jax.tree.leaves(learner.blank())]
    digest = hashlib.sha256(json.dumps([description, shapes], sort_keys=True).encode())
    for leaf in jax.tree.leaves(data):
        digest.update(np.ascontiguousarray(leaf).data)
    return folder / f"{digest.hexdigest()[:24]}.safetensors"


def save(path: Path, learner: Learner) -> None:
    """Writes the learner's state, atomically."""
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
    with atomic_path(path) as temporary:
        safetensors.numpy.save_file(arrays, temporary, {"ivope": json.dumps(header)})


def restore(path: Path, learner: Learner) -> None:
    """Puts the learner in the state that `save` wrote."""
    remedy = "Delete it to start that fit afresh."
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads(file.metadata()["ivope"])
            if header["version"] > VERSION:
                raise InputError("it is from a newer ivope")
            leaves = [file.get_tensor(str(k)) for k in range(len(file.keys()))]
        blank = learner.blank()
        state = blank[header["stage"]] if header["begun"] else None
        pairs = zip(blank, header["snapshots"], strict=True)
        shape = jax.tree.structure((state, tuple((s.params,) * kept for s, kept in pairs)))
        state, snapshots = jax.tree.unflatten(shape, leaves)
        learner.restore(Checkpoint(header["stage"], state, snapshots, header["counts"]))
    except (OSError, ValueError, LookupError, TypeError, safetensors.SafetensorError) as error:
        raise InputError(f"Can't read the checkpoint {path}: {error}. {remedy}") from error
