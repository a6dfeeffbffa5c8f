"""Logs of any size, in any number of files: a sample in memory, and a way to go over the rest."""

import functools
import glob
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ivope.data import limits, trees
from ivope.data.fingerprint import fingerprint
from ivope.data.logs.loading import load_logs
from ivope.data.logs.logs import Logs
from ivope.data.logs.pieces import piece_rows, pieces
from ivope.data.trees import Tree
from ivope.errors import InputError

_FEWEST_EPISODES = 20
_START_BYTES = 2**24


@dataclass(frozen=True, eq=False)
class Archive:
    """What one pass over the logs found.

    Attributes:
        sources: The files, or the one source in memory.
        options: How to read them.
        sample: All episodes if they fit in a piece, and otherwise a random choice that does.
        starts: The start states of all episodes, or a large random choice of them.
        counts: As `Logs.counts` gives them, of all episodes.
        logged_return: The mean discounted return of all episodes that are logged from their start.
        fingerprint: A hash of all episodes, if one was asked for.
    """

    sources: tuple[Any, ...]
    options: Mapping[str, Any]
    sample: Logs
    starts: Tree
    counts: dict[str, int]
    logged_return: float | None
    fingerprint: str = ""

    @property
    def complete(self) -> bool:
        """Whether the sample is all there is."""
        return len(self.sample) == self.counts["transitions"]

    def in_memory(self, sample: Logs) -> "Archive":
        """An archive of nothing but some logs made from the sample."""
        return Archive((sample,), {}, sample, sample.start_observations, sample.counts(), None)


class _OtherLevels(Exception):
    """Two tables were encoded differently, as their categories or empty cells differ."""


def open_archive(
    source: Any,
    options: Mapping[str, Any],
    discount: float,
    seed: int,
    tables: bool = False,
    hashed: bool = False,
) -> Archive:
    """Reads and checks all the logs, holding no more than two pieces at a time.

    With `tables`, step tables are kept whole, for the policies in their columns. With `hashed`,
    the archive has a fingerprint.
    """
    sources = _sources(source, options)
    options = options if isinstance(sources[0], Path) else {}
    try:
        return _read(sources, options, discount, seed, tables, hashed)
    except _OtherLevels:
        found = [load_logs(each, **options).schema for each in sources]
        if len(schemas := [schema for schema in found if schema]) < len(found):
            raise InputError("Only some files hold text or names. Give logs of one task.") from None
        schema = functools.reduce(lambda first, second: first.joined(second), schemas)
        return _read(sources, {**options, "schema": schema}, discount, seed, tables, hashed)


def _read(
    sources: tuple[Any, ...],
    options: Mapping[str, Any],
    discount: float,
    seed: int,
    tables: bool,
    hashed: bool,
) -> Archive:
    rng = np.random.default_rng(seed)
    counts, earned, started, seen = Counter[str](), 0.0, 0, ""
    samples: list[Logs] = []  # These two hold one item, once a piece has been read.
    starts: list[Tree] = []
    ranks = start_ranks = np.zeros(0)
    for piece in _alike(sources, options):
        piece = piece if tables else replace(piece, tables=())
        seen = fingerprint([seen, replace(piece, tables=(), start_cells=None)]) if hashed else ""
        counts.update(piece.counts())
        limits.check_size(rows=counts["transitions"], most_rows=limits.MAX_STREAMED_ROWS)
        returns = piece.returns(discount)[piece.start_episode[piece.start_episode >= 0]]
        earned, started = earned + returns.sum(), started + len(returns)
        # Keeping those with the least random ranks samples evenly from a stream of unknown length.
        own = rng.random(piece.num_episodes)
        if piece.discrete and all(piece.actions.max() > held.actions.max() for held in samples):
            own[piece.episode[piece.actions.argmax()]] = -1  # So that every action is known of.
        sample, ranks = Logs.joined([*samples, piece]), np.append(ranks, own)
        kept = _lowest(ranks, np.bincount(sample.episode), piece_rows(sample.row_bytes))
        samples, ranks = [sample.only(kept)], ranks[kept]
        start_ranks = np.append(start_ranks, rng.random(len(piece.start_episode)))
        kept = _lowest(start_ranks, np.ones(len(start_ranks)), _START_BYTES // piece.row_bytes)
        starts = [trees.take(trees.concatenate([*starts, piece.start_observations]), kept)]
        start_ranks = start_ranks[kept]
    mean = float(earned / started) if started else None
    return Archive(sources, dict(options), samples[0], starts[0], dict(counts), mean, seen)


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
    return tuple(paths)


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
