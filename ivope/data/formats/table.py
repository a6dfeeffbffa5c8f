"""Step tables: a row for each step, in memory or in a file."""

import os
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from ivope.data import masks
from ivope.data.formats import arrays, clock, columns, integers, observations
from ivope.data.logs import propensities, proxies, stamp
from ivope.data.logs.schema import Schema, action_names
from ivope.data.logs.steps import Steps, StepTable
from ivope.data.tables import cells, codes, frames
from ivope.data.tables.columns import label, places_of, similar_labels
from ivope.data.tables.matching import match_actions
from ivope.errors import InputError, Problems

Names = dict[str, list[str]]

_SEEN = ("observations", "next_observations")
_TOTALS = r"(?i)\s*(grand )?(totals?|sum):?\s*"


def read(
    source: Any,
    categorical: Any = None,
    schema: Schema | None = None,
    treatment_proxies: Any = (),
    one_step: bool = False,
    **options: Any,
) -> Steps:
    """Reads a table, and reports all of its problems at once.

    Args:
        source: What `read_frame` takes.
        categorical: Columns of numbers that are categories.
        schema: The encoding to use, if this is one of several files.
        treatment_proxies: Columns to use as instruments.
        one_step: Whether the rows need no marks of episodes, each then being one.
        **options: They name its columns, or go to `read_frame`.
    """
    frame, roles, listed = read_cells(source, categorical, one_step, options)
    large = integers.large_columns(frame, [n for role in _SEEN for n in roles.get(role, ())])
    seen = zip(*(roles[role] for role in _SEEN if role in roles), strict=True)
    labels = {*listed, *roles.get("episode", ()), *(n for x in seen if x[0] in listed for n in x)}
    large = [name for name in large if not (name in labels and codes.holds_codes(frame[name]))]
    numbers = [n for names in roles.values() for n in names if n not in {*labels, *large}]
    padded = codes.check_numbers(
        frame, [n for n in roles["observations"] + roles["actions"] if n not in labels]
    )
    frame = codes.as_numbers(frame, numbers)
    _refuse_totals(frame, roles)
    problems, found = Problems(), dict[str, Any]()
    for role in (
        role for role in roles if role not in (*_SEEN, "actions", "rewards", "action_masks")
    ):
        with problems:
            found |= _marks(frame, roles[role][0], role)
    ended = np.full(len(frame), not arrays.is_marked(roles))
    if "terminals" in found:
        ended = arrays.terminations(found["terminals"], roles["terminals"][0])
    if large:
        frame = frame.assign(**_large_integers(frame, roles, large, ended))
    frame, roles = _with_next_observations(frame, roles, ended)
    own, metrics = _schema(frame, roles, listed, problems), {}
    schema = schema or own
    for name in roles["rewards"]:
        with problems:
            metrics[name] = observations.read_values(frame, [name])
    with problems:
        found["actions"] = _actions(frame, roles["actions"], schema)
    unread = []
    if "action_masks" in roles:
        with problems:
            try:
                found["action_masks"] = _masks(frame, roles["action_masks"], schema)
            except InputError as error:
                unread.append(masks.ignored(error, roles["action_masks"]))
    with problems:
        _refuse_repeats(frame, found)
    if problems:
        _add_blanks(frame, roles, found, problems)
    problems.refuse()

    groups = [roles[role] for role in _SEEN if role in roles]
    found |= zip(_SEEN, observations.read(frame, groups, schema, ended), strict=False)
    if not isinstance(found["observations"], np.ndarray):
        schema = replace(schema, variables=())
    if further := cells.resolve_columns(frame, treatment_proxies, "--treatment-proxies"):
        proxies.refuse_other_roles(further, roles)
        found["treatment_proxies"] = proxies.from_table(frame, further)
        roles = roles | {"treatment_proxies": further}
    used = {name for names in roles.values() for name in names}
    unused = [name for name in frame.columns if name not in used]
    if "episode" in found and not found.keys() & {"step", "time", "next_observations"}:
        unread += clock.check_unused(frame, unused, found["episode"])
    steps = arrays.with_roles(
        found | {"rewards": metrics[roles["rewards"][0]]},
        roles | {"unused": unused},
        rows=frame.index.to_numpy(),
        row_name="line {}" if frame.index.name == "line" else Steps.row_name,
        layout=None,
        metrics=metrics if len(metrics) > 1 else None,
        table=StepTable(frame, found["observations"]),
        **{"schema": schema} | stamp.read(_stamp(source)),
    )
    named = {v.name: v.levels for v in own.variables} | {roles["actions"][0]: own.actions}
    similar = (
        n for name, levels in named.items() for n in similar_labels(name, map(label, levels))
    )
    return replace(steps, notices=(*steps.notices, *similar, *padded, *unread))


def read_cells(
    source: Any, categorical: Any, one_step: bool, options: dict[str, Any]
) -> tuple[pd.DataFrame, Names, list[str]]:
    """A table as it stands, the columns of each role, and those that are listed as categories."""
    given = {name: options[name] for name in arrays.OPTIONS.values() if name in options}
    how = {name: value for name, value in options.items() if name not in given}
    ids = [given["episode_column"]] if "episode_column" in given else arrays.KEYS["episode"]
    text = [name.replace("_", gap) for name in ids for gap in "_ -"]
    how["labels"] = [categorical or ()]
    frame = frames.read_frame(source, text=text, **how)
    roles = columns.assign(frame, given, one_step)
    listed = cells.resolve_columns(frame, categorical or [], "--categorical")
    pairs = list(zip(*(roles[role] for role in _SEEN if role in roles), strict=True))
    # One blank makes pandas read large integers as floats, and a code must be the same in an
    # observation and the next. So these columns of a CSV file are read again, as text.
    again = integers.large_columns(frame, [name for pair in pairs for name in pair])
    for pair in (pair for pair in pairs if pair[0] in listed):
        again += pair if len({codes.holds_codes(frame[name]) for name in pair}) > 1 else ()
    if again and isinstance(source, str | os.PathLike):
        frame = frames.read_frame(source, text=[*text, *again], **how)
    return frame, roles, listed


def _refuse_totals(frame: pd.DataFrame, roles: Names) -> None:
    last, used = frame.iloc[-1], {name for names in roles.values() for name in names}
    for name in (name for name, cell in last.items() if isinstance(cell, str)):
        is_total = re.fullmatch(_TOTALS, last[name]) and (frame[name] == last[name]).sum() == 1
        if is_total and (name in used or last[list(used)].isna().any()):
            raise InputError(
                f"Column `{name}` holds {last[name]!r} in {cells.where(frame, len(frame) - 1)}, "
                "which seems to be a row of totals and not a step. Delete that row."
            )


def _with_next_observations(
    frame: pd.DataFrame, roles: Names, ended: np.ndarray
) -> tuple[pd.DataFrame, Names]:
    """Tells blank next observations that weren't needed or logged from those with missing cells."""
    now, following = roles["observations"], roles.get("next_observations", [])
    blank = frame[following].isna().to_numpy()
    if not blank.any() or not observations.are_flat(frame, now + following):
        return frame, roles
    unlogged = blank.all(1) & ~ended & frame[now].notna().to_numpy().any(1)
    if unlogged.any() and roles.keys() & {"episode", "timeouts"}:  # Then the next row tells.
        return frame, {role: names for role, names in roles.items() if role != _SEEN[1]}
    if unlogged.any():
        raise InputError(
            f"Column `{following[0]}` is empty in {cells.first_row(frame, unlogged)}, "
            "with all the next observation, though nothing terminates there. Fill it in, or name "
            "the episodes with --episode-column."
        )
    filled = {
        later: frame[later].astype(object).mask(gaps & ended, frame[own]).infer_objects()
        for own, later, gaps in zip(now, following, blank.T, strict=True)
        if (gaps & ended).any()
    }
    return frame.assign(**filled), roles


def _schema(frame: pd.DataFrame, roles: Names, listed: list[str], problems: Problems) -> Schema:
    variables, (action, *others) = [], roles["actions"]
    if observations.are_flat(frame, roles["observations"]):
        for pair in zip(*(roles[role] for role in _SEEN if role in roles), strict=True):
            with problems:
                variables.append(observations.variable(frame, list(pair), listed))
    if not others and observations.are_flat(frame, [action]):
        with problems:
            return Schema(tuple(variables), action_names(frame, action, action in listed))
    return Schema(tuple(variables))


def _actions(frame: pd.DataFrame, names: list[str], schema: Schema) -> Any:
    if not schema.actions:
        return observations.read_parts(frame, names)
    places = places_of(frame[names[0]], [label(cell) for cell in schema.actions])
    return np.where(places < 0, np.nan, places)


def _masks(frame: pd.DataFrame, names: list[str], schema: Schema) -> Any:
    """Columns that hold the names of named actions may come in any order."""
    if schema.actions and len(names) >= len(schema.actions) > 1:
        names = [names[k] for k in np.argsort(match_actions(names, [*map(label, schema.actions)]))]
    return observations.read_values(frame, names)


def _refuse_repeats(frame: pd.DataFrame, found: dict[str, Any]) -> None:
    when = found.get("step", found.get("time"))
    if "episode" not in found or when is None:
        return
    if (again := pd.DataFrame({0: found["episode"], 1: when}).duplicated()).any():
        raise InputError(
            "An episode has the same step or time twice, the second in "
            f"{cells.first_row(frame, again)} ({again.sum():,} such row(s)). Remove "
            "repeated rows, and give each episode its own id."
        )


def _add_blanks(
    frame: pd.DataFrame, roles: Names, found: dict[str, Any], problems: Problems
) -> None:
    """Adds what would otherwise be found only once the layout is known."""
    episodes = found["episode"].max() + 1 if "episode" in found else len(frame)
    padded = False
    for name in roles["rewards"] + roles["actions"]:
        blank = frame[name].isna()
        padded |= blank.sum() >= episodes
        if 0 < blank.sum() < episodes:
            where = cells.first_row(frame, blank)
            problems.add(f"Column `{name}` is empty in {blank.sum():,} row(s), first in {where}.")
    if "propensities" in found and not padded:
        (name,) = roles["propensities"]
        with problems:
            propensities.check_propensities(
                propensities.from_column(found["propensities"], name),
                name,
                "actions" in found and frame[roles["actions"][0]].dtype.kind != "f",
                partial(cells.first_row, frame),
            )


def _large_integers(
    frame: pd.DataFrame, roles: Names, large: list[str], ended: np.ndarray
) -> dict[str, np.ndarray]:
    """Those of `large` that are integers. A blank after a termination repeats the observation."""
    found: dict[str, np.ndarray] = {}
    for now, *following in zip(*(roles[role] for role in _SEEN if role in roles), strict=True):
        if {now, *following}.isdisjoint(large):
            continue
        own, later = frame[now].astype("string"), frame[following].astype("string")
        filled = (column.mask(column.isna() & ended, own) for _, column in later.items())
        found.update(zip([now, *following], integers.exactly(own, *filled) or (), strict=False))
    return found


def _marks(frame: pd.DataFrame, name: str, role: str) -> dict[str, Any]:
    """A column that orders the rows, flags them or weighs them, under its role."""
    if role in ("step", "time"):
        return clock.read(frame, name, role)
    if role != "episode":
        return {role: observations.read_values(frame, [name])}
    codes = pd.factorize(frame[name])[0]
    if (codes < 0).any():
        row = cells.where(frame, int(codes.argmin()))
        raise InputError(
            f"Column `{name}` is empty or NA in {row}. Give every row its episode's id."
        )
    return {role: codes}


def _stamp(source: Any) -> bytes | None:
    is_file = isinstance(source, str | os.PathLike) and os.path.isfile(source)
    found = pq.read_schema(source).metadata if is_file and frames.is_parquet(Path(source)) else None
    return (found or {}).get(stamp.KEY.encode())
