"""Writes that either finish or leave the destination as it was."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ivope.errors import InputError


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a temporary path with the same name, and moves it to `path` if the block succeeds.

    The block may create a file or a folder there. A file replaces an existing file; a folder
    replaces only an empty folder. Missing parent folders are made.

    Raises:
        InputError: If `path` can't be written.
    """
    target = Path(path)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".ivope-", dir=target.parent) as folder:
            temporary = Path(folder) / target.name
            yield temporary
            os.replace(temporary, target)
    except OSError as error:
        raise InputError(
            f"Can't write {target}: {error.strerror or error}. Choose another path."
        ) from error
