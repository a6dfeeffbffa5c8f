"""One entry point for logs in any form."""

import difflib
import itertools
import os
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import replace
from pathlib import Path
from typing import Any

from ivope.data.files import reading
from ivope.data.formats import (
    arrays,
    buffers,
    episodic,
    hdf5,
    minari,
    npz,
    rlds,
    robomimic,
    tfds,
    torchrl,
)
from ivope.data.formats.detection import identify
from ivope.data.logs import propensities, proxies
from ivope.data.logs.assembly import assemble
from ivope.data.logs.logs import Logs
from ivope.data.logs.steps import Steps, make_steps
from ivope.data.names import flag
from ivope.errors import InputError

CSV_OPTIONS = ("delimiter", "decimal", "thousands", "encoding", "skip_rows", "sheet")
COMMON_OPTIONS = (
    *("action_type", "endings_are_time_limits", "time_limit"),
    *("layout", "after_termination"),
)
_ARRAY_OPTIONS = ("reward_column", "action_bounds", "treatment_proxies", *arrays.AMOUNTS)
_FORMAT_OPTIONS = {
    "NPZ": _ARRAY_OPTIONS,
    "HDF5": ("reward_column", "action_bounds"),
    "Minari": ("reward_column",),
    "robomimic": ("reward_column", "split"),
    "RLDS": ("split",),
    "RLlib": ("action_bounds",),
    "imitation": (),
}
_TABLE_OPTIONS = (*arrays.OPTIONS.values(), "categorical", "treatment_proxies")
LOG_OPTIONS = (*COMMON_OPTIONS, "split", "action_bounds", *_TABLE_OPTIONS, *CSV_OPTIONS)


def load_logs(source: Any, *, one_step: bool = False, **options: Any) -> Logs:
    """Reads and checks logs. docs/guides/data.md describes the formats and the options.

    Args:
        source: The path of a file or of a dataset's folder; a mapping of arrays; an Acme
            `Transition` of arrays; a replay buffer; a DataFrame; an iterable of episodes; or
            `Logs`.
        one_step: For a horizon of 1. An episode of one row with no next observation is kept, as a
            termination. If nothing marks episodes, each row is one.
        **options: For any source `action_type`, `endings_are_time_limits`, `time_limit`, `layout`
            and `after_termination`, as in `Logs.from_arrays`. For RLDS and robomimic, `split`. For
            tables, the columns of each role, such as `observation_columns="x,v"` or
            `reward_column="profit"`, and `categorical`. For CSV, `delimiter`, `decimal`,
            `thousands`, `encoding` and `skip_rows`. For tables and named arrays,
            `treatment_proxies`, and the column or key of the episodes' `weights` or `counts`.
            For named arrays, Minari, robomimic and episodes in memory, `reward_column` names keys.
            For named arrays, buffers and RLlib, `action_bounds` gives the task's LOW,HIGH for
            actions that are stored in [−1, 1], or "none" to take them as they are.

    Raises:
        InputError: If the logs can't be read or used. The message names the file.

    Examples:
        >>> import ivope
        >>> steps = {"observations": [0, 1, 0], "actions": [1, 0, 1], "rewards": [0, 1, 2]}
        >>> steps["terminals"] = [False, True, True]
        >>> ivope.load_logs(steps).counts()
        {'episodes': 2, 'transitions': 3, 'terminated': 2, 'truncated': 0}
    """
    options = {key: value for key, value in options.items() if value is not None}
    _check_keywords(options)
    if further := proxies.listed(options.pop("treatment_proxies", None)):
        options["treatment_proxies"] = further
    common = {key: options.pop(key) for key in COMMON_OPTIONS if key in options}
    unread = options.get("propensity_column") == propensities.NONE
    if isinstance(source, Logs) and not options and not any(common.values()):
        return source

    def assembled(steps: Steps, **origin: str) -> Logs:
        steps = replace(steps, origin=origin | steps.origin)
        steps = replace(steps, propensities=None) if unread else steps
        return Logs(**assemble(steps, **common, one_step=one_step and not isinstance(source, Logs)))

    if not isinstance(source, str | os.PathLike):
        return assembled(_from_memory(torchrl.plain(source), options, one_step))
    path = Path(source).expanduser()
    with reading(path, "logs"):
        kind, location = identify(path)
    with reading(path, kind):
        return assembled(_from_file(kind, location, options, one_step), format=kind)


def _chosen(options: dict[str, Any]) -> dict[str, Any]:
    """The options, less the one that any format takes to leave propensities unread."""
    return {k: v for k, v in options.items() if k != "propensity_column" or v != propensities.NONE}


def _from_file(kind: str, path: Path, options: dict[str, Any], one_step: bool) -> Steps:
    names_columns = any("_column" in key for key in _chosen(options))
    as_table = path.suffix.lower() in (".parquet", ".pq") and names_columns
    if kind in ("CSV", "Parquet", "Excel", "Stata", "LeRobot") or as_table:
        return _from_table(path, kind, options, one_step)
    options = _chosen(options)
    _check_options(options, kind, _FORMAT_OPTIONS[kind])
    if kind == "NPZ":
        named = [*options.get("treatment_proxies", ()), *map(options.get, arrays.AMOUNTS)]
        rewards = options.get("reward_column")
        read = npz.read_arrays(path, lambda keys: arrays.used(keys, named, rewards))
        return arrays.read_mapping(read, **options)
    if kind in ("RLlib", "imitation"):
        from ivope.data.formats import imitation, rllib  # They import pandas, which is slow.

        return rllib.read(path, **options) if kind == "RLlib" else imitation.read(path)
    reader = {"HDF5": hdf5, "Minari": minari, "RLDS": tfds, "robomimic": robomimic}[kind]
    return reader.read(path, **options)


def _from_memory(source: Any, options: dict[str, Any], one_step: bool) -> Steps:
    is_table = hasattr(source, "iloc") or hasattr(source, "__arrow_c_stream__")
    if is_table or (isinstance(source, Mapping) and _holds_columns(source, _chosen(options))):
        return _from_table(source, "a table in memory", options, one_step)
    options, kind = _chosen(options), f"a {type(source).__name__}"
    if isinstance(source, Logs):
        _check_options(options, kind, ())
        kept = ("dropped", "origin", "choices", "schema", "metrics", "treatment_proxies")
        known = {name: getattr(source, name) for name in kept}
        known["action_type"] = source.action_type
        return make_steps(**source.to_arrays(), **known)
    if isinstance(source, Mapping):
        _check_options(options, kind, _ARRAY_OPTIONS)
        return arrays.read_mapping(source, **options)
    if buffers.is_buffer(source) or hasattr(source, "_asdict"):
        _check_options(options, kind, _FORMAT_OPTIONS["HDF5"])
        named = vars(source) if buffers.is_buffer(source) else source._asdict()
        return arrays.read_mapping(named, **options)
    episodes = getattr(source, "episodes", source)  # As d3rlpy's buffers hold them.
    if not isinstance(episodes, Iterable):
        raise InputError(
            f"A {type(source).__name__} is not logs. Give a path, a mapping of arrays, a "
            "DataFrame or an iterable of episodes."
        )
    items = iter(episodes)
    head = list(itertools.islice(items, 1))
    is_rlds = head and isinstance(head[0], Mapping) and "steps" in head[0]
    _check_options(options, kind, () if is_rlds else ("reward_column",))
    items = itertools.chain(head, items)
    return rlds.read_episodes(items) if is_rlds else episodic.read_iterable(items, **options)


def _holds_columns(source: Mapping[str, Any], options: dict[str, Any]) -> bool:
    """Whether a mapping is read as a table. Rewards can also be named among other arrays."""
    named = {key for key in options if "_column" in key}
    if named != {"reward_column"}:
        return bool(named)
    is_flat = all(
        isinstance(each, Sized)
        and not isinstance(each, Mapping)
        and getattr(each, "ndim", 1) in (1, 2)
        for each in source.values()
    )
    if not is_flat or "action_bounds" in options or len(set(map(len, source.values()))) > 1:
        return False
    # Vector environments give every array a second axis, and TorchRL most.
    return any(getattr(each, "ndim", 1) == 1 for each in source.values())


def _from_table(source: Any, kind: str, options: dict[str, Any], one_step: bool) -> Steps:
    from ivope.data.formats import lerobot, table  # They import pandas, which is slow.

    # `open_archive` gives several files one schema.
    named = {key: value for key, value in options.items() if key != "schema"}
    own = {"CSV": CSV_OPTIONS, "Excel": ("skip_rows", "sheet")}.get(kind, ())
    _check_options(named, kind, _TABLE_OPTIONS + own)
    return (lerobot if kind == "LeRobot" else table).read(source, one_step=one_step, **options)


def _check_keywords(options: dict[str, Any]) -> None:
    for key in (key for key in options if key not in (*LOG_OPTIONS, "schema")):
        near = difflib.get_close_matches(key.lower(), LOG_OPTIONS, 1)
        hint = f"Did you mean `{near[0]}`?" if near else f"There are: {', '.join(LOG_OPTIONS)}."
        raise InputError(f"There is no keyword `{key}` for reading logs. {hint}")
    for key in (key for key in arrays.AMOUNTS if not isinstance(options.get(key, ""), str)):
        raise InputError(f"--{key} takes a name. Add the values to the logs, and name them.")


def _check_options(options: dict[str, Any], kind: str, own: Sequence[str]) -> None:
    for key in options.keys() - set(own):
        raise InputError(
            f"The option `{key}` ({flag(key)}) does not apply to {kind}. "
            f"These do: {', '.join([*COMMON_OPTIONS, *own])}."
        )
