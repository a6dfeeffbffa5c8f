"""Writes that either finish or leave the destination as it was."""

import os
import platform
import re
import shutil
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ivope.errors import InputError

_ABANDONED_SECONDS = 24 * 3600


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a temporary path with the same name, and moves it to `path` if the block succeeds.

    The block may create a file or a folder there. A file replaces an existing file; a folder
    replaces only an empty folder. Missing parent folders are made, and what killed writes left
    beside `path` is removed.

    Raises:
        InputError: If `path` can't be written.
    """
    target = Path(path)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(target.parent)
        prefix = f".ivope-{_host()}-{os.getpid()}-"
        with tempfile.TemporaryDirectory(prefix=prefix, dir=target.parent) as folder:
            temporary = Path(folder) / target.name
            yield temporary
            os.replace(temporary, target)
    except OSError as error:
        raise InputError(
            f"Can't write {target}: {error.strerror or error}. Choose another path."
        ) from error


def check_writable(folder: Path) -> None:
    """Refuses a folder that can't be made or written to. Nothing is left behind."""
    try:
        nearest = next(each for each in (folder, *folder.absolute().parents) if each.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(
            f"Can't write in {folder}: {error.strerror or error}. Name a writable folder."
        ) from error


def _host() -> str:
    return f"{zlib.crc32(platform.node().encode()):08x}"


def _remove_abandoned(parent: Path) -> None:
    """A temporary folder is left over once its process is gone, or if that is unknown, in a day."""
    for folder in parent.glob(".ivope-*"):
        if name := re.fullmatch(r"\.ivope-(?:(\w{8})-(\d{1,9})-)?\w{8}", folder.name):
            with suppress(OSError):
                is_old = time.time() - folder.stat().st_mtime > _ABANDONED_SECONDS
                if is_old or (name[1] == _host() and _has_ended(int(name[2]))):
                    shutil.rmtree(folder)


def _has_ended(process: int) -> bool:
    try:
        if os.name == "posix":  # There, signal 0 only asks whether the process exists.
            os.kill(process, 0)
    except ProcessLookupError:
        return True
    return False
