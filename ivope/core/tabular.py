"""Sparse indicator features for inputs that take finitely many values."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ivope.core.rows import Inputs, Query, chunks


def row_keys(points: np.ndarray) -> np.ndarray:
    """Views each row as one sortable scalar, equal only for equal rows."""
    points = np.ascontiguousarray(points.reshape(len(points), -1) + 0)  # Adding 0 turns −0 into 0.
    return points.view(np.dtype((np.void, points.shape[1] * points.itemsize)))[:, 0]


def distinct_rows(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gives the distinct rows, in the order that `find_rows` needs, and each row's place there."""
    _, first, codes = np.unique(row_keys(points), return_index=True, return_inverse=True)
    return points[first], codes


def find_rows(distinct: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Gives each row's place among distinct rows, or their number for a row that isn't there."""
    known, keys = row_keys(distinct), row_keys(points.astype(distinct.dtype, copy=False))
    place = np.searchsorted(known, keys).clip(max=len(known) - 1)
    return np.where(known[place] == keys, place, len(known))


def _join(inputs: Inputs) -> np.ndarray:
    return np.hstack([x.reshape(len(x), -1) for x in inputs])


@dataclass(frozen=True, eq=False)
class Tabular:
    """One indicator for each cell, a cell being a state and a head that were seen together.

    A cell that was never seen stands for the average of the cells seen in its state, and a state
    that was never seen for the average of the busiest cells, both weighted by count. The
    features therefore span the constant, and every coefficient has data behind it.

    Attributes:
        states: The distinct inputs.
        counts: How often each cell was seen, shape (states, heads).
    """

    states: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, query: Query) -> "Tabular":
        """Lists the cells of a query that has one draw and one head in each row."""
        states, codes = distinct_rows(_join(query.points()))
        counts = np.zeros((len(states), query.weights.shape[2]), np.int64)
        np.add.at(counts, (codes, query.weights[:, 0].argmax(1)), 1)
        return cls(states, counts)

    @property
    def size(self) -> int:
        return int(np.count_nonzero(self.counts))

    def _weights(self, query: Query) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Gives each point's state, its weights, and which of those fall on seen cells."""
        codes = find_rows(self.states, _join(query.points()))
        seen = np.vstack([self.counts > 0, np.zeros(self.counts.shape[1], bool)])
        return codes, query.weights.reshape(len(codes), -1).astype(np.float64), seen[codes]

    def unseen_heads(self, query: Query) -> np.ndarray:
        """Marks the cells without data at each point of a query."""
        return ~self._weights(query)[2]

    def unseen_cells(self, query: Query, rows: np.ndarray) -> np.ndarray:
        """Sums the weight on those, times one for each row, by state and head, new ones last."""
        codes, weights, seen = self._weights(query)
        total = np.zeros((len(self.states) + 1, self.counts.shape[1]))
        np.add.at(total, codes, np.abs(weights * ~seen) * rows.repeat(query.draws)[:, None])
        return total

    def design(self, query: Query) -> sparse.csr_array:
        codes, weights, seen = self._weights(query)
        shares = self.counts / self.counts.sum(1, keepdims=True)
        columns = (np.cumsum(self.counts > 0) - 1).reshape(self.counts.shape)
        known = np.flatnonzero(codes < len(self.states))
        state = codes[known]
        missing = (weights * ~seen).sum(1)
        filled = (weights * seen)[known] + missing[known, None] * shares[state]
        point, head = np.nonzero(filled)
        design = sparse.csr_array(
            (filled[point, head], (known[point] // query.draws, columns[state[point], head])),
            shape=(len(query.weights), self.size),
        )
        # Spreading a new state over every cell would make its row dense, so the busiest cells,
        # which carry most of the average, stand in for all.
        counts = self.counts[self.counts > 0]
        busiest = np.argsort(-counts, kind="stable")[:64]
        average = np.zeros((1, self.size))
        average[0, busiest] = counts[busiest] / counts[busiest].sum()
        new = np.where(codes == len(self.states), missing, 0).reshape(-1, query.draws).sum(1)
        return design + sparse.csr_array(new[:, None]) @ sparse.csr_array(average)

    def predict(self, query: Query, theta: np.ndarray) -> np.ndarray:
        return np.concatenate([self.design(q) @ theta for q in chunks(query, 1 << 16)])
