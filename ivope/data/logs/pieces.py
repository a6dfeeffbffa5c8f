"""Logs read a piece at a time, each piece being whole episodes."""

import contextlib
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ivope.data import limits
from ivope.data.files import reading
from ivope.data.formats import arrays, buffers, hdf5, npz
from ivope.data.formats.detection import identify
from ivope.data.logs import overruns
from ivope.data.logs import resets as reset_rows
from ivope.data.logs.assembly import assemble
from ivope.data.logs.loading import COMMON_OPTIONS, load_logs
from ivope.data.logs.logs import Logs
from ivope.errors import InputError

PIECE_ROWS = 1_000_000
PIECE_BYTES = 2**29
_Stored = Mapping[str, Any]  # Arrays on disk, which have a shape and a dtype and can be sliced.


def piece_rows(row_bytes: int) -> int:
    """The most rows of this size that are held at once."""
    return max(1, min(PIECE_ROWS, PIECE_BYTES // max(row_bytes, 1)))


def pieces(source: Any, options: Mapping[str, Any]) -> Iterator[Logs]:
    """Streams large .npz and D4RL files. Any other logs are loaded, and then cut."""
    given = {key: v for key, v in options.items() if v is not None and v is not False}
    named = {role: given.pop(role) for role in arrays.AMOUNTS if isinstance(given.get(role), str)}
    rewards = given.pop("reward_column", None)
    plain = given.keys() <= {*COMMON_OPTIONS, "one_step"} - {"layout"}
    if plain and isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        with reading(path, "logs"):
            kind = identify(path)[0]
        with reading(path, kind), contextlib.ExitStack() as stack:
            stored = _opened(path, kind, stack, rewards) if kind == "NPZ" or not named else {}
            if columns := _streamable(stored, named.values(), rewards):
                yield from map(Logs.with_every_step, _stream(columns, kind, given, named, rewards))
                return
    logs = load_logs(source, **options).with_every_step()
    first_rows = np.searchsorted(logs.episode, np.arange(logs.num_episodes))
    piece = first_rows // piece_rows(logs.row_bytes)
    for number in np.unique(piece):
        yield logs.only(piece == number)


def _opened(path: Path, kind: str, stack: contextlib.ExitStack, rewards: Any) -> _Stored:
    if kind == "HDF5" and not (data := stack.enter_context(hdf5.open_datasets(path))).is_d3rlpy:
        return {name: data.dataset(name) for name in data.used(rewards)}
    return stack.enter_context(npz.open_arrays(path)) if kind == "NPZ" else {}


def _streamable(columns: _Stored, named: Iterable[str], rewards: Any) -> _Stored:
    """The columns that have a role, if they are large and their episodes lie end to end."""
    if not columns:
        return {}
    keys = arrays.pick({name: name for name in columns}, rewards)[1]
    heads = [*(key for each in keys.values() for key in each), *named]
    used = {name: columns[name] for name in arrays.under(columns, heads)}
    lengths = {column.shape[:1] for column in used.values()}
    by_columns = any(getattr(column, "by_columns", False) for column in used.values())
    if len(lengths) > 1 or lengths == {()} or by_columns:
        return {}
    if arrays.is_marked(keys) != ("terminals" in keys) or buffers.is_vectorised(
        *arrays.pick(used, rewards)
    ):
        return {}
    (rows,) = lengths.pop()
    if rows <= piece_rows(_row_bytes(used)):
        return {}
    limits.check_size(rows=rows, most_rows=limits.MAX_STREAMED_ROWS)
    if "episode" not in keys:
        return {} if "terminals" in keys and keys.keys() & {"step", "time"} else used
    limits.check_size(nbytes=rows * used[keys["episode"][0]].dtype.itemsize)
    labels = used[keys["episode"][0]][:]
    return used if (labels[1:] >= labels[:-1]).all() else {}


def _row_bytes(columns: _Stored) -> int:
    return sum(math.prod(c.shape[1:]) * c.dtype.itemsize for c in columns.values())


def _stream(
    columns: _Stored, kind: str, options: dict[str, Any], named: dict[str, Any], rewards: Any
) -> Iterator[Logs]:
    total, step = next(iter(columns.values())).shape[0], piece_rows(_row_bytes(columns))
    held, first = {name: column[:0] for name, column in columns.items()}, 0
    piece: Logs | None = None
    for done in range(0, total, step):
        stop = min(done + step, total)
        limits.check_size(nbytes=(stop - first) * _row_bytes(columns))
        held = {name: np.concatenate([held[name], columns[name][done:stop]]) for name in held}
        after = options.get("after_termination")
        if cut := total - first if stop == total else _last_ending(held, after, rewards):
            whole = {name: values[:cut] for name, values in held.items()}
            if first and stop == total and not any(values.any() for values in whole.values()):
                return  # The unfilled part of a replay buffer.
            steps = arrays.read_mapping(
                whole, reward_column=rewards, rows=np.arange(first, first + cut), **named
            )
            steps = replace(steps, origin={"format": kind} | steps.origin)
            # A piece may hold only episodes of no weight, though the whole source must not.
            if all(whole[key].any() for key in named.values()) or (stop == total and not piece):
                yield (piece := Logs(**assemble(steps, **options, share=cut / total)))
            if piece and overruns.DROPPED in piece.dropped:  # A short last piece may not show it.
                options = options | {"after_termination": "ignore"}
            if piece and reset_rows.DROPPED in piece.dropped:  # The next piece begins with one.
                options = options | {"after_termination": reset_rows.SKIP}
            held, first = {name: values[cut:].copy() for name, values in held.items()}, first + cut


def _last_ending(
    held: Mapping[str, np.ndarray], after_termination: str | None, rewards: Any
) -> int:
    """The number of rows up to the last that is known to end an episode."""
    columns, keys = arrays.pick(held, rewards)
    if not arrays.is_marked(keys):
        return len(columns["rewards"])
    if "episode" in columns:
        return int(np.searchsorted(np.ravel(columns["episode"]), np.ravel(columns["episode"])[-1]))
    ends = arrays.terminations(columns["terminals"], keys["terminals"][0])
    if len(ends) != len(columns["rewards"]):
        raise InputError("`terminals` has several numbers for each row. Give one flag for each.")
    resets = np.flatnonzero(np.ravel(columns.get("timeouts", 0)) == 1).max(initial=-1) + 1
    # An episode may run on after a termination, so a time limit is the safer place to cut.
    if after_termination == "ignore" or resets > len(ends) / 2:
        return int(resets)
    return int(max(resets, np.flatnonzero(ends).max(initial=-1) + 1))
