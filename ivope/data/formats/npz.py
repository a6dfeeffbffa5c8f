"""Arrays in NumPy's .npy and .npz files, read only when asked for and never unpickled."""

import math
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from ivope.data import limits
from ivope.errors import InputError


class StoredArray:
    """An array on disk. Like an HDF5 dataset, it gives a run of its rows when sliced."""

    def __init__(self, file: IO[bytes], name: str):
        is_first_version = npy.read_magic(file) == (1, 0)
        read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        self.shape, self.by_columns, self.dtype = read(file)
        self.nbytes = math.prod(self.shape) * self.dtype.itemsize
        self._file, self._start, self._name = file, file.tell(), name

    def __getitem__(self, rows: slice) -> np.ndarray:
        self._refuse_pickles()
        start, stop, _ = rows.indices(self.shape[0])
        size = math.prod(self.shape[1:]) * self.dtype.itemsize
        self._file.seek(self._start + start * size)
        found = np.frombuffer(self._file.read((stop - start) * size), self.dtype)
        return found.reshape(stop - start, *self.shape[1:])

    def read(self) -> np.ndarray:
        """The whole array, after checking the size that its header declares."""
        self._refuse_pickles()
        limits.check_size(rows=self.shape[0] if self.shape else 1, nbytes=self.nbytes)
        self._file.seek(0)
        return npy.read_array(self._file, allow_pickle=False)

    def _refuse_pickles(self) -> None:
        if self.dtype.hasobject:
            raise InputError(
                f"`{self._name}` holds pickled Python objects, which are refused because loading "
                "them can run code. Save only arrays of numbers, with keys such as "
                "`observations/position` for the parts of a dict."
            )


@contextmanager
def open_arrays(path: Path) -> Iterator[dict[str, StoredArray]]:
    """The arrays of an .npz file, unread."""
    with zipfile.ZipFile(path) as archive:
        names = (name[:-4] for name in archive.namelist() if name.endswith(".npy"))
        yield {name: StoredArray(archive.open(f"{name}.npy"), name) for name in names}


def read_arrays(path: Path, choose: Callable[[list[str]], list[str]]) -> dict[str, np.ndarray]:
    """Reads the arrays whose names `choose` picks. The others stay on disk."""
    with open_arrays(path) as stored:
        names = choose(list(stored))
        limits.check_size(nbytes=sum(stored[name].nbytes for name in names))
        return {name: stored[name].read() for name in names}
