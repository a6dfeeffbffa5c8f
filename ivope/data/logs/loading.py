"""One entry point for logs in any form."""

import itertools
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ivope.data.files import reading
from ivope.data.formats import arrays, buffers, episodic, hdf5, minari, npz, rlds, robomimic, tfds
from ivope.data.formats.detection import identify
from ivope.data.logs import propensities, proxies
from ivope.data.logs.assembly import assemble
from ivope.data.logs.logs import Logs
from ivope.data.logs.steps import Steps, make_steps
from ivope.errors import InputError

CSV_OPTIONS = ("delimiter", "decimal", "thousands", "encoding", "skip_rows")
COMMON_OPTIONS = (
    *("action_type", "endings_are_time_limits", "time_limit"),
    *("layout", "after_termination"),
)


def load_logs(source: Any, **options: Any) -> Logs:
    """Reads and checks logs. docs/data.md describes the formats and the options.

    Args:
        source: The path of a file or of a dataset's folder; a mapping of arrays; an Acme
            `Transition` of arrays; a replay buffer; a DataFrame; an iterable of episodes; or
            `Logs`.
        **options: For any source `action_type`, `endings_are_time_limits`, `time_limit`, `layout`
            and `after_termination`, as in `Logs.from_arrays`. For RLDS and robomimic, `split`. For
            tables, the columns of each role, such as `observation_columns="x,v"` or
            `reward_column="profit"`, and `categorical`. For CSV, `delimiter`, `decimal`,
            `thousands`, `encoding` and `skip_rows`. For tables and named arrays,
            `treatment_proxies`.

    Raises:
        InputError: If the logs can't be read or used. The message names the file.
    """
    options = {key: value for key, value in options.items() if value is not None}
    if further := proxies.listed(options.pop("treatment_proxies", None)):
        options["treatment_proxies"] = further
    common = {key: options.pop(key) for key in COMMON_OPTIONS if key in options}
    unread = options.get("propensity_column") == propensities.NONE
    if isinstance(source, Logs) and not options and not any(common.values()):
        return source

    def assembled(steps: Steps, **origin: str) -> Logs:
        steps = replace(steps, origin=origin | steps.origin)
        return Logs(**assemble(replace(steps, propensities=None) if unread else steps, **common))

    if not isinstance(source, str | os.PathLike):
        return assembled(_from_memory(source, options))
    path = Path(source).expanduser()
    with reading(path, "logs"):
        kind, location = identify(path)
    with reading(path, kind):
        return assembled(_from_file(kind, location, options), format=kind)


def _chosen(options: dict[str, Any]) -> dict[str, Any]:
    """The options, less the one that any format takes to leave propensities unread."""
    return {k: v for k, v in options.items() if k != "propensity_column" or v != propensities.NONE}


def _from_file(kind: str, path: Path, options: dict[str, Any]) -> Steps:
    names_columns = any("_column" in key for key in _chosen(options))
    as_table = path.suffix.lower() in (".parquet", ".pq") and names_columns
    if kind in ("CSV", "Parquet", "LeRobot") or as_table:
        return _from_table(path, kind, options)
    options = _chosen(options)
    if kind == "NPZ":
        _check_options(options, kind, ["treatment_proxies"])
        further = options.get("treatment_proxies", ())
        read = npz.read_arrays(path, lambda keys: arrays.used(keys, further))
        return arrays.read_mapping(read, further)
    _check_options(options, kind, ["split"] if kind in ("RLDS", "robomimic") else [])
    if kind in ("RLlib", "imitation"):
        from ivope.data.formats import imitation, rllib  # They import pandas, which is slow.

        return (rllib if kind == "RLlib" else imitation).read(path)
    reader = {"HDF5": hdf5, "Minari": minari, "RLDS": tfds, "robomimic": robomimic}[kind]
    return reader.read(path, **options)


def _from_memory(source: Any, options: dict[str, Any]) -> Steps:
    names_columns = any("_column" in key for key in _chosen(options))
    if hasattr(source, "iloc") or (isinstance(source, Mapping) and names_columns):
        return _from_table(source, "a table in memory", options)
    own = ["treatment_proxies"] * isinstance(source, Mapping)
    _check_options(_chosen(options), f"a {type(source).__name__}", own)
    if isinstance(source, Logs):
        action_type = "discrete" if source.discrete else "continuous"
        known: dict[str, Any] = {
            "action_type": action_type,
            "dropped": source.dropped,
            "origin": source.origin,
        }
        known |= {"choices": source.choices, "schema": source.schema, "metrics": source.metrics}
        known["treatment_proxies"] = source.treatment_proxies
        return make_steps(**source.to_arrays(), **known)
    if buffers.is_buffer(source):
        return arrays.read_mapping(vars(source))
    if isinstance(source, Mapping) or hasattr(source, "_asdict"):
        named = source if isinstance(source, Mapping) else source._asdict()
        return arrays.read_mapping(named, options.get("treatment_proxies", ()))
    episodes = getattr(source, "episodes", source)  # As d3rlpy's buffers hold them.
    if not isinstance(episodes, Iterable):
        raise InputError(
            f"A {type(source).__name__} is not logs. Give a path, a mapping of arrays, a "
            "DataFrame or an iterable of episodes."
        )
    items = iter(episodes)
    head = list(itertools.islice(items, 1))
    is_rlds = head and isinstance(head[0], Mapping) and "steps" in head[0]
    return (rlds.read_episodes if is_rlds else episodic.read_iterable)(itertools.chain(head, items))


def _from_table(source: Any, kind: str, options: dict[str, Any]) -> Steps:
    # pandas is slow to import.
    from ivope.data.formats import columns, lerobot, table

    own = [
        *columns.OPTIONS.values(),
        "categorical",
        "treatment_proxies",
        *CSV_OPTIONS * (kind == "CSV"),
    ]
    # `open_archive` gives several files one schema.
    _check_options({key: v for key, v in options.items() if key != "schema"}, kind, own)
    return (lerobot if kind == "LeRobot" else table).read(source, **options)


def _check_options(options: dict[str, Any], kind: str, own: list[str]) -> None:
    for key in options.keys() - own:
        raise InputError(
            f"The option `{key}` (--{key.replace('_', '-')}) does not apply to {kind}. "
            f"These do: {', '.join([*COMMON_OPTIONS, *own])}."
        )
