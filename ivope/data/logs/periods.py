"""Step tables in several files that share episode ids, such as an export for each month."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ivope.data import limits
from ivope.data.files import reading
from ivope.data.formats import arrays, table
from ivope.data.logs.loading import CSV_OPTIONS, load_logs
from ivope.data.logs.logs import Logs
from ivope.data.tables import cells, codes
from ivope.data.tables.columns import label
from ivope.errors import InputError, Notice

_JUDGED_IDS = 2000  # A bound on memory: the rows of these show how the files relate.
_REPEATED = "row that another file has too"
_PADDED = (
    "{count:,} ids are in several files but for their leading zeros, as 017 and 17 are. They were "
    "taken for different episodes. If they are the same, write them alike."
)
_CUT_IN_EACH = (
    "{count:,} ids in `{column}` go on from one file to the next, but each file marks their last "
    "rows as truncated, so each was taken to have episodes of its own. If they are the same "
    "episodes, remove those marks. If not, use distinct ids."
)
_NOT_CONTINUED = (
    "{count:,} ids in `{column}` are in several files, but no steps or times go on from one file "
    "to the next, so each file was taken to have episodes of its own. If they do go on, name a "
    "column of dates with --time-column. If not, use distinct ids."
)


class _File(NamedTuple):
    path: Path
    frame: pd.DataFrame
    roles: table.Names

    @property
    def ids(self) -> pd.Series:
        """pandas writes the id 17 as 17.0 in a file where that column has had an empty cell."""
        found = _labels(self.frame[self.roles["episode"][0]])
        return found.str.replace(r"^(\d+)\.0$", r"\1", regex=True)


def as_one_log(
    paths: Sequence[Path], options: Mapping[str, Any], alone: bool
) -> tuple[Logs | None, tuple[Notice, ...]]:
    """The logs of all the files as one table, or None if each file has episodes of its own.

    An id in two files is one episode if its steps or times go on from one to the other, or if
    the rows that both have agree. It is two if it is numbered from the same step in each, or if
    each marks its end.

    Args:
        paths: Step tables.
        options: Those of `load_logs`.
        alone: Whether these are all the files, so that they can be joined.

    Raises:
        InputError: If the files disagree about a step.
    """
    ids, unpadded = [], []
    for file in _files(paths, options):
        ids.append(_hashes(own := file.ids.drop_duplicates()))
        unpadded.append(_hashes(own.str.lstrip("0").unique()))
    count, alike = len(shared := _in_several(ids)), len(_in_several(unpadded))
    if alike > count == 0:
        return _kept_apart(_PADDED, count=alike)
    if not len(shared := shared[:_JUDGED_IDS]):
        return None, ()
    some = [
        file._replace(frame=file.frame[np.isin(_hashes(file.ids), shared)])
        for file in _files(paths, options)
    ]
    some = [file for file in some if len(file.frame)]
    rows, roles = _compared(some), some[0].roles
    again, differs = rows["again"].sum(), rows["differs"].sum()
    clock = next(iter(roles.get("step", roles.get("time", ()))), None)
    flags = rows.groupby(["file", "id"])[["terminals", "timeouts"]].any()
    ended = flags.any(axis=1).mean()
    if (differs > again / 2 and _restart(rows, clock)) or (not again and ended == 1):
        column = roles["episode"][0]
        if column.lower() in arrays.KEYS["episode"] and clock:
            return None, ()
        if not again and flags["terminals"].mean() < 0.5 and not _restart(rows, clock):
            return _kept_apart(_CUT_IN_EACH, count=count, column=column)
        if ended > 0.5:
            return None, ()
        return _kept_apart(_NOT_CONTINUED, count=count, column=column)
    if not alone:
        raise InputError(
            "Some step tables share episodes, and can't be joined beside logs of another format. "
            "Join those tables in one file."
        )
    files, budget = [], limits.Budget()
    for file in _files(paths, options):
        budget.spend(rows=len(file.frame), nbytes=int(file.frame.memory_usage().sum()))
        files.append(file)
    if len(files) < len(paths):
        raise InputError(
            "Some files share episodes, and others have no ids. Give all an id column."
        )
    return _joined(files, options), ()


def _files(paths: Sequence[Path], options: Mapping[str, Any]) -> Iterator[_File]:
    """Those that have episode ids."""
    known = (*arrays.OPTIONS.values(), *CSV_OPTIONS)
    own = {key: value for key, value in options.items() if key in known and value is not None}
    for path in paths:
        with reading(path, "a step table"):
            one_step = options.get("one_step", False)
            frame, roles, _ = table.read_cells(path, options.get("categorical"), one_step, own)
        if "episode" in roles:
            yield _File(path, frame, roles)


def _labels(column: pd.Series) -> pd.Series:
    """Cells as text, so that they compare alike whichever type their file gave them."""
    if isinstance(column.dtype, pd.ArrowDtype) or column.dtype == object:
        return pd.Series([*map(label, column)], column.index, object).where(column.notna(), "")
    places, distinct = pd.factorize(column)
    return pd.Series(np.array([*map(label, distinct), ""], object)[places], column.index, object)


def _hashes(labels: Any) -> np.ndarray:
    return pd.util.hash_array(np.asarray(labels, object))


def _in_several(hashes: Sequence[np.ndarray]) -> np.ndarray:
    every = np.concatenate([np.zeros(0, np.uint64), *hashes])
    distinct, times = np.unique(every, return_counts=True)
    return distinct[times > 1]


def _compared(files: Sequence[_File]) -> pd.DataFrame:
    """For each row, whether an earlier file has its step `again`, and whether that `differs`."""
    parts = []
    for k, file in enumerate(files):
        frame, roles = file.frame, file.roles
        own = pd.DataFrame({"file": k, "line": frame.index, "id": file.ids.to_numpy(), "when": ""})
        for name in roles.get("step", roles.get("time", ())):
            own["when"] = _labels(codes.as_numbers(frame[[name]], [name])[name]).to_numpy()
        own["turn"] = own.groupby(["id", "when"]).cumcount()
        for role in ("terminals", "timeouts"):
            own[role] = False
            for name in roles.get(role, ()):
                with reading(file.path, "a step table"):
                    flags = cells.numeric_column(frame, name, allow_missing=True)
                own[role] |= arrays.terminations(flags, name)
        parts.append(own)
    rows, step = pd.concat(parts, ignore_index=True), ["id", "when", "turn"]
    rows["again"], rows["cells"] = rows.duplicated(step), np.uint64(0)
    twice = rows.duplicated(step, keep=False)
    for k, file in enumerate(files):
        if (own := twice & (rows["file"] == k)).any():
            used = file.frame.loc[rows["line"][own], _used(file.roles)].apply(_labels)
            rows.loc[own, "cells"] = pd.util.hash_pandas_object(used, index=False).to_numpy()
    rows["differs"] = rows["again"] & ~rows.duplicated([*step, "cells"])
    return rows


def _used(roles: table.Names) -> list[str]:
    keys = ("episode", "step", "time")
    return list(dict.fromkeys(n for role in roles if role not in keys for n in roles[role]))


def _restart(rows: pd.DataFrame, clock: str | None) -> bool:
    """Whether the ids mostly begin at the same number in each file. A date is no such number."""
    numbers = pd.to_numeric(rows["when"], errors="coerce")
    if clock is None or numbers.hasnans:
        return clock is None
    firsts = numbers.groupby([rows["id"], rows["file"]]).min()
    return bool((firsts.groupby("id").nunique() == 1).mean() > 0.5)


def _kept_apart(message: str, **facts: Any) -> tuple[None, tuple[Notice]]:
    """What `as_one_log` gives for files that are only taken to have episodes of their own."""
    return None, (Notice("shared_ids", message.format(**facts)),)


def _joined(files: Sequence[_File], options: Mapping[str, Any]) -> Logs:
    first = files[0]
    for file in (file for file in files if _by_role(file) != _by_role(first)):
        raise InputError(
            f"{file.path} shares episodes with other files, but its columns differ from those of "
            f"{first.path}. Give all the same columns."
        )
    rows = _compared(files)
    for row in rows[rows["differs"]].head(1).itertuples():
        file = files[row.file]
        raise InputError(
            f"{file.path}: {cells.where(file.frame, file.frame.index.get_loc(row.line))} is a step "
            f"of episode {row.id} that an earlier file has with other values "
            f"({rows['differs'].sum():,} such row(s)). Keep one version of each step or, if these "
            "are different episodes, give each its own id."
        )
    frame, numbering = _stacked(files)
    names_cells = {key: value for key, value in options.items() if key not in CSV_OPTIONS}
    try:
        logs = load_logs(frame[~rows["again"].to_numpy()], **names_cells)
    except InputError as error:
        raise InputError(f"{error} {numbering}") from error
    if not (again := int(rows["again"].sum())):
        return logs
    message = f"{again:,} row(s) are in more than one file, and were counted once."
    notices = (*logs.notices, Notice("overlapping_files", message))
    return replace(logs, notices=notices, dropped=logs.dropped | {_REPEATED: again})


def _by_role(file: _File) -> dict[str, set[str]]:
    return {role: set(names) for role, names in file.roles.items()}


def _stacked(files: Sequence[_File]) -> tuple[pd.DataFrame, str]:
    """The tables end to end, and a sentence that says how their rows are numbered there."""
    text = {n for file in files for n in file.frame if codes.holds_codes(file.frame[n])}
    offsets = np.cumsum([0, *(file.frame.index[-1] + 1 for file in files[:-1])])
    parts = []
    for file, offset in zip(files, offsets, strict=True):
        frame = file.frame
        own = {n: _labels(frame[n]) for n in text.intersection(frame)}
        own[file.roles["episode"][0]] = file.ids
        own = {n: labels.where(frame[n].notna()) for n, labels in own.items()}
        parts.append(frame.assign(**own).set_axis(frame.index + offset))
    added = ", ".join(f"{k:,} for {file.path}" for file, k in zip(files, offsets, strict=True))
    return pd.concat(parts), f"The files were read as one table: from a row's number, take {added}."
