"""Which numbers of the observation are proxies of a hidden state, and further logged proxies."""

import math
import zlib
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ivope.data import trees
from ivope.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from ivope.data.logs.logs import Logs

Columns = str | int | Iterable[str | int]
MAX_NUMBERS = 256  # These two are bounds on time and memory.
_BUCKETS = 32


class Roles(NamedTuple):
    """Places among the observation's numbers.

    Attributes:
        proxies: The outcome proxies.
        instruments: Those that were named as treatment proxies.
        exact: All others.
    """

    proxies: tuple[int, ...]
    instruments: tuple[int, ...]
    exact: tuple[int, ...]


def listed(columns: Columns | None) -> list[str]:
    """The names or numbers in a list, or in text with commas."""
    if columns is None:
        return []
    each = columns.split(",") if isinstance(columns, str) else np.ravel(np.array(columns, object))
    return [name for name in (str(column).strip() for column in each) if name]


def roles_of(logs: "Logs", outcome: Sequence[str], treatment: Sequence[str]) -> Roles:
    """Finds proxies by their names, or by their numbers from 0.

    `treatment` holds numbers alone, as named treatment proxies are read with the logs.
    """
    if not logs.discrete:
        raise InputError(
            "--outcome-proxies needs discrete actions, and these are continuous. Group them into "
            "a few levels, or use logged propensities."
        )
    names = _names(logs)
    if len(names) > MAX_NUMBERS or any(x.ndim > 2 for x in trees.leaves(logs.observations)):
        raise InputError(
            f"--outcome-proxies takes observations of up to {MAX_NUMBERS} numbers, and no images "
            f"or grids. These have shape {trees.describe_shapes(logs.observations)}. Summarise "
            "them in a few columns."
        )
    proxies = _places(logs, outcome, "--outcome-proxies")
    also = set(logs.origin.get("treatment_proxies", ()))
    instruments = _places(logs, treatment, "--treatment-proxies")
    instruments |= {k for k, name in enumerate(names) if name in also}
    for k in proxies & instruments:
        raise InputError(
            f"Column {names[k] or k} is named as both an outcome proxy and a treatment proxy. "
            "Its noise can't be independent of itself: give it one role."
        )
    seen = trees.as_matrix(logs.observations)[:, sorted(proxies)]
    if not np.ptp(seen, axis=0).any():
        raise InputError("The outcome proxies never vary. Name columns that follow the state.")
    exact = set(range(len(names))) - proxies - instruments
    return Roles(tuple(sorted(proxies)), tuple(sorted(instruments)), tuple(sorted(exact)))


def _names(logs: "Logs") -> list[str]:
    """The column or part that each number of the observation comes from."""
    if logs.schema and logs.schema.variables:
        return [v.name for v in logs.schema.variables for _ in range(v.width)]
    shapes = trees.row_shapes(logs.observations)
    return [path for path, shape in shapes.items() for _ in range(math.prod(shape))]


def _places(logs: "Logs", wanted: Sequence[str], flag: str) -> set[int]:
    names = _names(logs)
    widths = [v.width for v in logs.schema.variables] if logs.schema else []
    numbers = np.repeat(np.arange(len(widths)), widths) if widths else np.arange(len(names))
    found: set[int] = set()
    for each in wanted:
        own = {k for k, name in enumerate(names) if name == each}
        own = own or {k for k, name in enumerate(names) if fnmatchcase(name.lower(), each.lower())}
        if not own and each.isdecimal():
            own = {k for k, number in enumerate(numbers) if number == int(each)}
        if not own:
            named = ", ".join(filter(None, dict.fromkeys(names)))
            raise InputError(
                f"{flag} names `{each}`, which is no part of the observation. Give "
                f"{f'some of {named}, or ' * bool(named)}numbers from 0 to {numbers[-1]}."
            )
        found |= own
    return found


def refuse_other_roles(names: Sequence[str], roles: Mapping[str, Sequence[str]]) -> None:
    """Refuses treatment proxies that come of the step itself, which are no instruments."""
    for role in ("rewards", "next_observations", "terminals"):
        for name in set(names) & set(roles.get(role, ())):
            raise InputError(
                f"--treatment-proxies names `{name}`, which holds the {role.replace('_', ' ')}. A "
                "treatment proxy must tell nothing of those beyond the hidden state and the action."
            )


def from_table(frame: "pd.DataFrame", names: Sequence[str]) -> np.ndarray:
    """Treatment proxies as numbers, in a coding that is the same for every file of a table.

    Labels are hashed to indicators. Two that collide make a weaker instrument, but a valid one.
    """
    from ivope.data.logs.schema import Variable
    from ivope.data.tables.columns import label

    blocks = []
    for name in names:
        variable = Variable.of(frame, name, False)
        values = variable.encode(frame, name).astype(float)
        if variable.levels:
            codes = np.array([zlib.crc32(label(cell).encode()) for cell in variable.levels])
            values = values[:, : len(codes)] @ (codes[:, None] % _BUCKETS == np.arange(_BUCKETS))
        else:
            values = np.pad(values, [(0, 0), (0, 2 - values.shape[1])])
        blocks.append(values)
    return np.hstack(blocks)


def from_arrays(arrays: Mapping[str, Any], names: Sequence[str]) -> np.ndarray:
    """Treatment proxies that are arrays beside the logs' own."""
    for name in (name for name in names if name not in arrays):
        raise InputError(
            f"--treatment-proxies names `{name}`, which is none of the arrays. Give keys of the "
            "logs, or numbers of the observation's columns."
        )
    return trees.as_matrix(trees.as_numbers({n: arrays[n] for n in names}, "treatment proxies"))
