"""What every reader of files shares: errors that name the file, and optional libraries."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from ivope.errors import InputError

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_EXTRAS = {
    "dask": "distributed dask-jobqueue cryptography",
    "dm-control": "dm-control (on Python 3.12 or earlier)",
    "excel": "python-calamine",
    "hdf5": "h5py pillow",
    "onnx": "onnxruntime",
    "rlds": "crc32c pillow protobuf pypng",
    "rllib": "msgpack",
}


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turns any failure of the block into an `InputError` that names `path`, a file of `kind`."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    try:
        yield
    except InputError as error:
        if str(error).startswith(str(path)):
            raise
        raise InputError(f"{path}: {error}") from error
    except PermissionError as error:
        raise InputError(f"{path} can't be read: {error.strerror}. Check its mode.") from error
    except MemoryError as error:
        raise InputError(f"{path} does not fit in memory. Use a part of it.") from error
    except Exception as error:  # Parsers raise almost anything on damaged bytes.
        raise InputError(
            f"{path} can't be read as {kind} ({type(error).__name__}: {str(error).strip()[:300]}). "
            "It may be truncated, corrupt or of another format: copy or export it again."
        ) from error


def require(module: str, extra: str) -> ModuleType:
    """Imports an optional library, or says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs the extra ivope[{extra}], as {module} can't be imported. Install it with: "
            f"pip install {_EXTRAS[extra]}"
        ) from error
