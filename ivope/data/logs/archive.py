"""Logs of any size, in any number of files: a sample in memory, and a way to go over the rest."""

import functools
import glob
import hashlib
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ivope.data import limits, trees
from ivope.data.files import reading
from ivope.data.fingerprint import fingerprint
from ivope.data.formats.detection import is_step_table
from ivope.data.logs.loading import load_logs
from ivope.data.logs.logs import Logs
from ivope.data.logs.pieces import piece_rows, pieces
from ivope.data.logs.propensities import refuse_one_actions_chance
from ivope.errors import InputError, Notice

_FEWEST_EPISODES = 20  # In a sample, however long they are. Fewer couldn't be split or clustered.


@dataclass(frozen=True, eq=False)
class Archive:
    """What one pass over the logs found.

    Attributes:
        sources: The files, or the one source in memory.
        options: How to read them.
        sample: All episodes if they fit in a piece, and otherwise a random choice that does.
        counts: As `Logs.counts` gives them, of all episodes.
        totals: The sums of what `tally` gave for each piece.
        fingerprint: A hash of all episodes, if one was asked for.
    """

    sources: tuple[Any, ...]
    options: Mapping[str, Any]
    sample: Logs
    counts: dict[str, int]
    totals: dict[Any, Any]
    fingerprint: str = ""

    @property
    def complete(self) -> bool:
        """Whether the sample is all there is."""
        return self.sample.counts() == self.counts


class _OtherLevels(Exception):
    """Two tables were encoded differently, as their categories or empty cells differ."""


def open_archive(
    source: Any,
    options: Mapping[str, Any],
    tally: Callable[[Logs], Mapping[Any, Any]],
    seed: int,
    tables: bool = False,
    hashed: bool = False,
) -> Archive:
    """Reads and checks all the logs, holding no more than two pieces at a time.

    With `tables`, step tables are kept whole, for the policies in their columns. With `hashed`,
    the archive has a fingerprint.
    """
    sources, notices = _sources(source, options), tuple[Notice, ...]()
    if len(sources) > 1 and (paths := [path for path in sources if is_step_table(path)])[1:]:
        from ivope.data.logs.periods import as_one_log  # pandas is slow to import.

        joined, notices = as_one_log(paths, options, len(paths) == len(sources))
        sources = sources if joined is None else (joined,)
    options = options if isinstance(sources[0], Path) else {}

    def read(options: Mapping[str, Any]) -> Archive:
        # The seed's own stream may be the very one that drew the starts of simulated logs.
        rng, counts, totals = (
            np.random.default_rng(seed).spawn(1)[0],
            Counter[str](),
            Counter[Any](),
        )
        samples: list[Logs] = []  # It holds one item, once a piece has been read.
        ranks, seen = np.zeros(0), ""
        for piece in _alike(sources, options):
            piece = piece if tables else replace(piece, tables=())
            bare = replace(piece, tables=(), start_cells=None)
            seen = fingerprint([seen, bare]) if hashed else ""
            counts.update(piece.counts())
            limits.check_size(rows=counts["transitions"], most_rows=limits.MAX_STREAMED_ROWS)
            totals.update(tally(piece))

            # Keeping the least random ranks samples evenly from a stream of unknown length.
            own = rng.random(piece.num_episodes)
            if piece.discrete and all(piece.actions.max() > x.actions.max() for x in samples):
                own[piece.episode[piece.actions.argmax()]] = -1  # So that every action is known of.
            sample, ranks = Logs.joined([*samples, piece]), np.append(ranks, own)
            kept = _lowest(ranks, np.bincount(sample.episode), piece_rows(sample.row_bytes))
            samples, ranks = [sample.only(kept)], ranks[kept]
        _check_whose_chance(sample := replace(samples[0], notices=samples[0].notices + notices))
        return Archive(sources, dict(options), sample, dict(counts), dict(totals), seen)

    try:
        return read(options)
    except _OtherLevels:
        found = [load_logs(each, **options).schema for each in sources]
        if len(schemas := [schema for schema in found if schema]) < len(found):
            raise InputError("Only some files hold text or names. Give logs of one task.") from None
        schema = functools.reduce(lambda first, second: first.joined(second), schemas)
        return read({**options, "schema": schema})


def _check_whose_chance(logs: Logs) -> None:
    if logs.propensities is not None and logs.discrete:
        (name,), labels = logs.origin.get("propensities", ["propensities"]), logs.action_names()
        refuse_one_actions_chance(logs.propensities, logs.actions, name, labels, logs.weights)


def _lowest(ranks: np.ndarray, sizes: np.ndarray, limit: int) -> np.ndarray:
    """Marks the lowest ranks whose sizes add up to at most `limit`, or else the lowest few."""
    order, kept = np.argsort(ranks), np.zeros(len(ranks), bool)
    kept[order[: max(_FEWEST_EPISODES, np.searchsorted(sizes[order].cumsum(), limit, "right"))]] = 1
    return kept


def _sources(source: Any, options: Mapping[str, Any]) -> tuple[Any, ...]:
    """Expands globs. Logs in memory are loaded now, since they may be an iterator."""
    named = [source] if isinstance(source, str | os.PathLike) else source
    listed = isinstance(named, list | tuple) and named
    if not (listed and all(isinstance(name, str | os.PathLike) for name in named)):
        return (load_logs(source, **options),)
    paths: list[Path] = []
    for path in (Path(name).expanduser() for name in named):
        matches = [] if path.exists() else sorted(glob.glob(str(path)))
        paths += [Path(match) for match in matches] or [path]
    for path, times in Counter(path.resolve() for path in paths).items():
        if times > 1:
            raise InputError(f"{path} is given {times} times. Give each file of logs once.")
    _refuse_copies([path for path in paths if path.is_file()])
    return tuple(paths)


def _refuse_copies(files: list[Path]) -> None:
    sizes, seen = Counter(path.stat().st_size for path in files), dict[bytes, Path]()
    for path in (path for path in files if sizes[path.stat().st_size] > 1):
        with reading(path, "logs"), path.open("rb") as file:
            first = seen.setdefault(hashlib.file_digest(file, "sha256").digest(), path)
        if first != path:
            raise InputError(f"{path} is a copy of {first}. Give each file of logs once.")


def _alike(sources: tuple[Any, ...], options: Mapping[str, Any]) -> Iterator[Logs]:
    """Yields every piece, and refuses one that was understood differently from the first."""
    first, encodings = None, set()
    for source in sources:
        for piece in pieces(source, options):
            schema = piece.schema
            encodings.add(schema if schema and (schema.coded or schema.actions) else None)
            if len(encodings) > 1 and "schema" in options:
                raise InputError(f"{source} was saved with other categories. Save the logs as one.")
            if len(encodings) > 1:
                raise _OtherLevels
            form = _form(piece, options)
            first = first or form
            for (found, remedy), (wanted, _) in zip(form, first, strict=True):
                if found != wanted:
                    raise InputError(f"{source} has {found}, but earlier rows {wanted}. {remedy}.")
            yield piece


def _form(piece: Logs, options: Mapping[str, Any]) -> list[tuple[str, str]]:
    """What all pieces must share, in words, and what to do if they don't."""
    kind = "discrete" if piece.discrete else f"{piece.actions.shape[1]} continuous"
    longest = np.bincount(piece.episode).max() if options.get("endings_are_time_limits") else 0
    kind += f" (from {piece.choices.start})" if piece.choices else ""
    shapes = trees.describe_shapes(piece.observations)
    return [
        (f"observations of shape {shapes}", "Give logs of one task"),
        (f"{kind} actions", "Give logs of one task, or pass --action-type"),
        (f"episodes of up to {longest} steps", "Mark the time limits in `timeouts`"),
    ]
