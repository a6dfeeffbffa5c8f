"""Units of work, each known by a hash of all that decides its result."""

import functools
import hashlib
import json
import os
import platform
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any, Literal

import numpy as np

from ivope.data import trees
from ivope.data.printing import printing_to_stderr
from ivope.errors import FitError, InputError
from ivope.process import SHARED_GPU

# A worker is one process on one core. XLA sizes its pools by PJRT_NPROC.
ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "PJRT_NPROC"), "1"
)
_LIBRARIES = "ivope jax dm-haiku optax numpy scipy bsuite gymnasium dm-control mujoco"
# Loading a policy changes the import path and the working folder, which threads share.
_ONE_AT_A_TIME = threading.Lock()

Outcome = dict[str, Any]  # Has `result` and `error`, of which one is None.


def digest(value: Any) -> str:
    """A hash of anything that JSON can hold, or of bytes."""
    if not isinstance(value, bytes):
        value = json.dumps(value, sort_keys=True, default=str).encode()
    return hashlib.sha256(value).hexdigest()[:24]


def digest_arrays(tree: trees.Tree) -> str:
    """A hash of the names, types, shapes and contents of some arrays."""
    leaves = ((name, np.asarray(leaf)) for name, leaf in trees.named_leaves(tree))
    return digest([(name, a.dtype, a.shape, digest(a.tobytes())) for name, a in leaves])


@functools.cache
def versions() -> dict[str, str]:
    """What this process runs on."""
    found = {"python": platform.python_version()}
    for name in _LIBRARIES.split():
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


@dataclass(frozen=True, eq=False)
class Given:
    """A value that the launcher sends to the workers, and JSON that tells it from any other."""

    value: Any
    description: Any

    def outcome(self) -> Outcome:
        return {"result": self.value, "error": None}


@dataclass(frozen=True, eq=False)
class DaskJob:
    """The call `function(**config, **inputs)`, where each input is replaced by its result."""

    kind: Literal["logs", "truth", "run"]
    function: Callable[..., Any]
    config: dict[str, Any]
    inputs: Mapping[str, "DaskJob | Given"] = field(default_factory=dict)

    @functools.cached_property
    def description(self) -> dict[str, Any]:
        inputs = {name: each.description for name, each in self.inputs.items()}
        return {"function": self.function.__name__, **self.config, **inputs}

    @functools.cached_property
    def key(self) -> str:
        return f"{self.kind}-{digest([versions()['ivope'], self.description])}"


def execute(
    version: str, function: Callable[..., Any], config: dict[str, Any], inputs: dict[str, Outcome]
) -> Outcome:
    """Does a job on a worker. Its failure is an outcome, and only an unfit worker raises."""
    if versions()["ivope"] != version:
        raise InputError(f"A worker has ivope {versions()['ivope']}, and the launcher {version}.")
    for name, value in (ONE_THREAD | SHARED_GPU).items():
        os.environ.setdefault(name, value)
    outcome: Outcome = {"result": None, "error": None, "versions": versions()}
    for name, each in inputs.items():
        if each["error"]:
            return outcome | {"error": f"The {name} could not be made. {each['error']}"}
    with _ONE_AT_A_TIME, printing_to_stderr():
        wall, cpu = time.perf_counter(), time.process_time()
        try:
            outcome["result"] = function(**config, **{n: i["result"] for n, i in inputs.items()})
        except (InputError, FitError) as error:
            outcome["error"] = str(error)
        except (Exception, SystemExit) as error:
            outcome["error"] = f"{type(error).__name__}: {error}"
            outcome["traceback"] = traceback.format_exc()
        spent = {"seconds": time.perf_counter() - wall, "cpu_seconds": time.process_time() - cpu}
    return outcome | spent
