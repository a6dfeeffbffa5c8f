"""Where to log next: the places that lack support, in the user's own columns."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ivope.checks.findings import MATERIAL
from ivope.checks.regions import place_of, regions

if TYPE_CHECKING:
    import pandas as pd

_MOST_LISTED = 5


def where_to_log(
    states: "pd.DataFrame", steps: np.ndarray, lacking: np.ndarray, names: Sequence[str]
) -> list[dict[str, Any]]:
    """The main regions in which actions are `lacking`, given each one's share of the `steps`."""
    lost, found = (steps * lacking).sum(0), []
    for k in np.argsort(-lost, kind="stable")[: min(_MOST_LISTED, np.count_nonzero(lost))]:
        marked, mass = lacking[:, k] & (steps[:, k] > 0), steps.sum(1)
        found += [
            {"where": where, "action": _as_logged(names[k]), "share": steps[rows & marked, k].sum()}
            for where, rows in regions(states, marked, mass)
        ]
    return _largest(found)


def where_to_log_amounts(
    states: "pd.DataFrame", mass: np.ndarray, lacking: np.ndarray, amounts: np.ndarray
) -> list[dict[str, Any]]:
    """The same for continuous actions. Each region's is the policy's mean action there."""
    found = []
    for where, rows in regions(states, lacking, mass):
        mean = [float(f"{x:.3g}") for x in np.average(amounts, 0, mass * (rows & lacking))]
        action = mean if len(mean) > 1 else mean[0]
        found.append({"where": where, "action": action, "share": mass @ (rows & lacking)})
    return _largest(found)


def where_states_lack(
    states: "pd.DataFrame", lacking: np.ndarray, others: "pd.DataFrame"
) -> list[dict[str, Any]]:
    """The regions of some `states` that were never logged, as told from `others` that were."""
    import pandas as pd  # It is slow to import.

    both = pd.concat([states, others], ignore_index=True)
    marked = np.append(lacking, np.zeros(len(others), bool))
    return _largest(
        [
            {"where": where, "action": None, "share": np.sum(rows & marked) / len(states)}
            for where, rows in regions(both, marked, np.ones(len(both)))
        ]
    )


def _largest(found: list[dict[str, Any]]) -> list[dict[str, Any]]:
    found = sorted(found, key=lambda each: -each["share"])[:_MOST_LISTED]
    kept = (each for each in found if each["share"] >= MATERIAL * found[0]["share"])
    return [each | {"share": float(f"{each['share']:.3g}")} for each in kept]


def _as_logged(name: str) -> Any:
    """A number as a number, and a joint action as a list."""
    if name.startswith("(") and ", " in name:
        return [_as_logged(part) for part in name[1:-1].split(", ")]
    return int(name) if name.removeprefix("-").isdecimal() and name == str(int(name)) else name


def in_words(places: Sequence[dict[str, Any]]) -> str:
    """The first few places, such as "action 2 where x0 > 0.8 (14%)"."""
    return "; ".join(
        f"action {each['action']} {place_of(each['where'])} ({percent(each['share'])})"
        for each in places[:3]
    )


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else "under 1%"
