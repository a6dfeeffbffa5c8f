"""Settings of the whole process, which commands and workers make and importing never does."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import platformdirs

_MOST_BYTES = 2**29
# Otherwise each process claims 75% of a GPU's memory, and the second to start finds too little.
SHARED_GPU = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


def cache_compilations() -> None:
    """Keeps JAX's compiled code on disk, as the commands do, so that later processes start sooner.

    It applies to all of JAX in this process and in those that it starts. Any JAX variables that
    are set already win.

    Examples:
        >>> import ivope
        >>> ivope.cache_compilations()
    """
    folder = platformdirs.user_cache_path("ivope") / "compiled"
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    wanted: dict[str, str | int] = {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": 0}
    jax = sys.modules.get("jax")
    named = "JAX_COMPILATION_CACHE_DIR" in os.environ or (
        jax and jax.config.jax_compilation_cache_dir
    )
    # A folder that the user names may serve other programs, so nothing is evicted from it.
    if not named and os.access(nearest, os.W_OK):
        _remove_unfinished(folder)
        wanted |= {"JAX_COMPILATION_CACHE_DIR": str(folder)}
        wanted |= {"JAX_COMPILATION_CACHE_MAX_SIZE": _MOST_BYTES}
    for name, value in wanted.items():
        if name not in os.environ:
            os.environ[name] = str(value)
            if jax:  # It read its variables when it was imported.
                jax.config.update(name.lower(), value)
    if jax:
        from jax.experimental.compilation_cache import compilation_cache

        compilation_cache.reset_cache()  # Or it would remember having found none.


def _remove_unfinished(folder: Path) -> None:
    """JAX writes an entry and then its time of use. One without that fails every later write."""
    for entry in folder.glob("*-cache"):
        if not entry.with_name(entry.name.removesuffix("cache") + "atime").exists():
            with suppress(OSError):
                entry.unlink()


def share_gpu() -> None:
    """Has a worker take a GPU's memory only as it needs it. JAX must not have started yet."""
    os.environ.update(SHARED_GPU | dict(os.environ))


def thread_limit() -> int:
    """How many threads a library should use here, or 0 if nothing limits that."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return int(limit) if limit.isdecimal() else 0
