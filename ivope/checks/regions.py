"""Says where some rows lie, in a few conditions on the user's own columns."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ivope.data.names import natural_key

if TYPE_CHECKING:
    import pandas as pd

# A description is short: so many conditions, each of which explains this share of what was mixed.
_DEPTH, _LEAST_GAIN = 3, 0.05
_MOST_NAMED = 50  # The most labels to choose from. A lone column of whole numbers holds labels.

Condition = tuple[str, str, Any]  # A column, an operator and a value.


def regions(
    states: "pd.DataFrame", marked: np.ndarray, mass: np.ndarray
) -> list[tuple[str, np.ndarray]]:
    """Regions that mostly hold `marked` rows: each as `DataFrame.query` reads it, and its rows."""
    from sklearn.tree import DecisionTreeClassifier  # It is slow to import.

    rate, everywhere = np.average(marked, weights=mass), np.ones(len(marked), bool)
    columns = [each for name in states for each in _splittable(states, name, marked, mass)]
    if not columns:
        return [("anywhere", everywhere)]
    least = _LEAST_GAIN * 2 * rate * (1 - rate)  # Gini's impurity.
    tree = DecisionTreeClassifier(max_depth=_DEPTH, min_impurity_decrease=least, random_state=0)
    nodes = tree.fit(np.column_stack([x for _, x, _ in columns]), marked, mass / mass.sum()).tree_

    def share(rows: np.ndarray) -> float:
        return float(mass[rows & marked].sum() / (mass[rows].sum() or 1))

    def leaves(
        node: int, rows: np.ndarray, path: list[Condition]
    ) -> Iterator[tuple[list[Condition], np.ndarray]]:
        if nodes.children_left[node] < 0:
            yield path, rows
            return
        name, values, kind = columns[nodes.feature[node]]
        cells, low = states[name], values <= nodes.threshold[node]
        edge = _rounded(nodes.threshold[node], values)
        for child, side, is_low in (nodes.children_left, low, 1), (nodes.children_right, ~low, 0):
            condition = {
                "number": (name, "<=" if is_low else ">", edge),
                "missing": (name, ".notna()" if is_low else ".isna()", None),
                "label": (name, "in", None if kind != "label" else cells[rows & side].unique()),
            }[kind]
            yield from leaves(child[node], rows & side, [*path, condition])

    found = list(leaves(0, everywhere, []))
    least = min(0.5, max(share(rows) for _, rows in found))
    return [(_worded(path), rows) for path, rows in found if share(rows) >= least]


def _splittable(
    states: "pd.DataFrame", name: str, marked: np.ndarray, mass: np.ndarray
) -> Iterator[tuple[str, np.ndarray, str]]:
    """A column as numbers that a tree can split. Labels go by how often they are marked."""
    cells = states[name]
    lone = states.shape[1] == 1 and cells.dtype.kind in "iu" and cells.nunique() <= _MOST_NAMED
    # A long list of labels is no description, and would fit any rows.
    if cells.dtype.kind in "mM" or (
        cells.dtype.kind not in "iuf" and cells.nunique() > _MOST_NAMED
    ):
        return
    if lone or cells.dtype.kind not in "iuf":
        codes = cells.factorize()[0] + 1
        rates = np.bincount(codes, mass * marked) / np.bincount(codes, mass).clip(1e-300)
        yield name, rates[codes], "label"
    else:
        yield name, cells.fillna(cells.median() if cells.count() else 0).to_numpy(float), "number"
    if cells.hasnans:
        yield name, cells.isna().to_numpy(float), "missing"


def _rounded(edge: float, values: np.ndarray) -> float:
    """To about a hundredth of the column's spread, which is finer than the edge is known."""
    if not (values % 1).any():
        return int(np.floor(edge))
    return round(float(edge), 1 - int(np.floor(np.log10(values.std() or 1))))


def _worded(path: list[Condition]) -> str:
    """Of two conditions of one kind on one column, the later is the stricter."""
    words = []
    for (name, operator), value in {(n, o): v for n, o, v in path}.items():
        name = name if name.isidentifier() else f"`{name}`"
        if operator == "in":
            labels = sorted(
                (x for x in value.tolist() if x == x and x is not None), key=natural_key
            )
            operator, value = ("==", labels[0]) if len(labels) == 1 else ("in", labels)
        words.append(name + operator if value is None else f"{name} {operator} {value!r}")
    return " and ".join(words) or "anywhere"
