"""The cache of compiled code, which commands turn on and the library leaves alone."""

import os

import platformdirs

_MOST_BYTES = 2**29


def cache_compilations() -> None:
    """Call it before JAX is imported. The user's own JAX variables win."""
    folder = platformdirs.user_cache_path("ivope") / "compiled"
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    # A folder that the user names may serve other programs, so nothing is evicted from it.
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and os.access(nearest, os.W_OK):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_MOST_BYTES))
