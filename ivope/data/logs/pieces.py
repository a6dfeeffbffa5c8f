"""Logs read a piece at a time, each piece being whole episodes."""

import contextlib
import math
import os
import zipfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ivope.data import limits
from ivope.data.files import reading
from ivope.data.formats import arrays, hdf5
from ivope.data.logs.assembly import assemble
from ivope.data.logs.loading import COMMON_OPTIONS, identify, load_logs
from ivope.data.logs.logs import Logs
from ivope.errors import InputError

PIECE_ROWS = 1_000_000
PIECE_BYTES = 2**29


class _Column(NamedTuple):
    """An array on disk. `open` gives a function that reads its next so many rows."""

    shape: tuple[int, ...]
    itemsize: int
    open: Callable[[], Callable[[int], np.ndarray]]


def piece_rows(row_bytes: int) -> int:
    """The most rows of this size that are held at once."""
    return max(1, min(PIECE_ROWS, PIECE_BYTES // max(row_bytes, 1)))


def pieces(source: Any, options: Mapping[str, Any]) -> Iterator[Logs]:
    """Streams large .npz and D4RL files. Any other logs are loaded, and then cut."""
    given = {
        key: value for key, value in options.items() if value is not None and value is not False
    }
    plain = given.keys() <= set(COMMON_OPTIONS) - {"layout"}
    if plain and isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        with reading(path, "logs"):
            kind = identify(path)[0]
        with reading(path, kind), contextlib.ExitStack() as stack:
            opener = {"NPZ": _npz_columns, "HDF5": _hdf5_columns}.get(kind)
            if opener and (columns := _streamable(opener(path, stack))):
                yield from _stream(columns, kind, given)
                return
    logs = load_logs(source, **options)
    piece = np.searchsorted(logs.episode, np.arange(logs.num_episodes)) // piece_rows(
        logs.row_bytes
    )
    for number in np.unique(piece):
        yield logs.only(piece == number)


def _npz_columns(path: Path, stack: contextlib.ExitStack) -> dict[str, _Column]:
    archive = stack.enter_context(zipfile.ZipFile(path))

    def column(member: str) -> _Column:
        with archive.open(member) as file:
            shape, transposed, dtype = arrays.read_header(file, member.removesuffix(".npy"))

        def begin() -> Callable[[int], np.ndarray]:
            file = stack.enter_context(archive.open(member))
            arrays.read_header(file, member)
            size = math.prod(shape[1:]) * dtype.itemsize
            return lambda n: np.frombuffer(file.read(n * size), dtype).reshape(n, *shape[1:])

        # An array stored column by column has no runs of rows to read.
        return _Column(() if transposed else shape, dtype.itemsize, begin)

    return {name[:-4]: column(name) for name in archive.namelist() if name.endswith(".npy")}


def _hdf5_columns(path: Path, stack: contextlib.ExitStack) -> dict[str, _Column]:
    data = stack.enter_context(hdf5.open_datasets(path))

    def column(dataset: Any) -> _Column:
        def begin() -> Callable[[int], np.ndarray]:
            done = 0

            def read(rows: int) -> np.ndarray:
                nonlocal done
                done += rows
                return dataset[done - rows : done]

            return read

        return _Column(dataset.shape, dataset.dtype.itemsize, begin)

    return {} if data.is_d3rlpy else {name: column(data.dataset(name)) for name in data.used()}


def _streamable(columns: dict[str, _Column]) -> dict[str, _Column]:
    """The columns that have a role, if they are large and their episodes lie end to end."""
    if not columns:
        return {}
    keys = {role: key for role, (key,) in arrays.pick({name: name for name in columns})[1].items()}
    used = {name: c for name, c in columns.items() if name.partition("/")[0] in keys.values()}
    lengths = {column.shape[:1] for column in used.values()}
    if len(lengths) > 1 or lengths == {()}:
        return {}
    (rows,) = lengths.pop()
    if rows <= piece_rows(_row_bytes(used)):
        return {}
    limits.check_size(rows=rows, most_rows=limits.MAX_STREAMED_ROWS)
    if "episode" not in keys:
        return {} if keys.keys() & {"step", "time"} else used
    limits.check_size(nbytes=rows * used[keys["episode"]].itemsize)
    labels = used[keys["episode"]].open()(rows)
    return used if (labels[1:] >= labels[:-1]).all() else {}


def _row_bytes(columns: Mapping[str, _Column]) -> int:
    return sum(math.prod(c.shape[1:]) * c.itemsize for c in columns.values())


def _stream(columns: dict[str, _Column], kind: str, options: dict[str, Any]) -> Iterator[Logs]:
    total, step = next(iter(columns.values())).shape[0], piece_rows(_row_bytes(columns))
    readers = {name: column.open() for name, column in columns.items()}
    held = {name: read(0) for name, read in readers.items()}
    first = 0
    for done in range(0, total, step):
        rows = min(step, total - done)
        limits.check_size(nbytes=(done + rows - first) * _row_bytes(columns))
        held = {name: np.concatenate([held[name], read(rows)]) for name, read in readers.items()}
        cut = total - first if done + rows == total else _last_ending(held)
        if cut:
            whole = {name: values[:cut] for name, values in held.items()}
            steps = arrays.read_mapping(whole, rows=np.arange(first, first + cut))
            yield Logs(
                **assemble(replace(steps, origin={"format": kind} | steps.origin), **options)
            )
            held, first = {name: values[cut:].copy() for name, values in held.items()}, first + cut


def _last_ending(held: Mapping[str, np.ndarray]) -> int:
    """The number of rows up to the last that is known to end an episode."""
    columns, keys = arrays.pick(held)
    if "episode" in columns:
        return int(np.searchsorted(np.ravel(columns["episode"]), np.ravel(columns["episode"])[-1]))
    ending = 0 if keys["terminals"][0].lower().startswith("discount") else 1
    ends = np.ravel(columns["terminals"]) == ending
    ends |= np.ravel(columns.get("timeouts", 0)) == 1
    if len(ends) != len(columns["rewards"]):
        raise InputError("`terminals` has several numbers for each row. Give one flag for each.")
    return int(np.flatnonzero(ends).max(initial=-1)) + 1
