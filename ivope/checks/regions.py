"""Says where some rows lie, in a few conditions on the user's own columns."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ivope.data.names import natural_key

if TYPE_CHECKING:
    import pandas as pd

# A description is short: so many conditions, each of which explains this share of what was mixed,
# and so many labels in one. A lone column of whole numbers with few values holds labels too.
_DEPTH, _LEAST_GAIN, _MOST_LABELS, _FEW_VALUES = 3, 0.05, 20, 50
_NO_CONDITION = {"anywhere": "anywhere", "scattered": "in scattered places"}


class _Split(NamedTuple):
    """A way to part rows by a column.

    Attributes:
        values: What a tree compares with its threshold.
        condition: Takes all rows on one side, and whether it is the low one. Gives an operator, and
            what follows that.
    """

    name: str
    values: np.ndarray
    condition: Callable[[np.ndarray, bool], tuple[str, str]]


def regions(
    states: "pd.DataFrame", marked: np.ndarray, mass: np.ndarray
) -> list[tuple[str, np.ndarray]]:
    """Regions that mostly hold `marked` rows: each as `DataFrame.query` reads it, and its rows."""
    from sklearn.tree import DecisionTreeClassifier  # It is slow to import.

    rate, everywhere = np.average(marked, weights=mass), np.ones(len(marked), bool)
    splits = [each for name in states for each in _splits(states, name, marked, mass)]
    whole = [("anywhere" if rate > 1 - 2 * _LEAST_GAIN else "scattered", everywhere)]
    if not splits:
        return whole
    least = _LEAST_GAIN * 2 * rate * (1 - rate)  # Gini's impurity.
    tree = DecisionTreeClassifier(max_depth=_DEPTH, min_impurity_decrease=least, random_state=0)
    nodes = tree.fit(np.column_stack([x.values for x in splits]), marked, mass / mass.sum()).tree_

    def leaves(
        node: int, rows: np.ndarray, path: dict[tuple[str, str], str]
    ) -> Iterator[tuple[str, np.ndarray]]:
        """Of two conditions of one kind on one column, the later is the stricter."""
        if nodes.children_left[node] < 0:
            yield " and ".join("".join([*key, value]) for key, value in path.items()), rows
            return
        name, values, condition = splits[nodes.feature[node]]
        name = name if name.isidentifier() else f"`{name}`"
        for children, low in (nodes.children_left, True), (nodes.children_right, False):
            side = (values <= nodes.threshold[node]) == low
            operator, value = condition(side, low)
            yield from leaves(children[node], rows & side, path | {(name, operator): value})

    def share(rows: np.ndarray) -> float:
        return float(mass[rows & marked].sum() / (mass[rows].sum() or 1))

    found = list(leaves(0, everywhere, {}))
    least = min(0.5, max(share(rows) for _, rows in found))
    return [(where, rows) for where, rows in found if where and share(rows) >= least] or whole


def place_of(where: str) -> str:
    """A region as a sentence has it."""
    return _NO_CONDITION.get(where, f"where {where}")


def _splits(
    states: "pd.DataFrame", name: str, marked: np.ndarray, mass: np.ndarray
) -> Iterator[_Split]:
    cells = states[name].reset_index(drop=True)
    lone = states.shape[1] == 1 and cells.dtype.kind in "iu" and cells.nunique() <= _FEW_VALUES
    if lone or cells.dtype.kind not in "iufM":
        yield _by_labels(name, cells, marked, mass)
    elif cells.count():
        yield _by_order(name, cells.fillna(cells.dropna().sort_values().iloc[cells.count() // 2]))
    if cells.hasnans:
        gaps = cells.isna().to_numpy(float)
        yield _Split(name, gaps, lambda _, low: (".notna()" if low else ".isna()", ""))


def _by_order(name: str, cells: "pd.Series") -> _Split:
    """Trees work in single precision, so they are given ranks."""

    def condition(side: np.ndarray, low: bool) -> tuple[str, str]:
        edge: Any = cells[side == low].max()
        if cells.dtype.kind == "M":
            edge = str(edge).removesuffix(" 00:00:00")
        elif (cells % 1).any():  # To about a hundredth of the spread, which is all that is known.
            middle = (edge + cells[side != low].min()) / 2
            edge = round(float(middle), 1 - int(np.floor(np.log10(cells.std() or 1))))
        else:
            edge = int(edge)
        return " <= " if low else " > ", repr(edge)

    return _Split(name, cells.rank(method="dense").to_numpy(float), condition)


def _by_labels(name: str, cells: "pd.Series", marked: np.ndarray, mass: np.ndarray) -> _Split:
    """Those that lack most go by how often they are marked. Any more would fit any rows."""
    codes = cells.factorize()[0] + 1
    lost = np.bincount(codes, mass * marked)
    rates = lost / np.bincount(codes, mass).clip(1e-300)
    rates[np.argsort(-lost * rates, kind="stable")[_MOST_LABELS:]] = 0

    def condition(side: np.ndarray, low: bool) -> tuple[str, str]:
        own, other = (cells[rows].dropna().unique().tolist() for rows in (side, ~side))
        if len(own) == 1:
            return " == ", repr(own[0])
        operator, labels = (" not in ", other) if len(own) > _MOST_LABELS else (" in ", own)
        return operator, repr(sorted(labels, key=natural_key))

    return _Split(name, rates[codes], condition)
