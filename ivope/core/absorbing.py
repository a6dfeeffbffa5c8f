"""Takes fixed effects out of columns, in memory that grows with the rows and not with levels."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import linalg as sparse_linalg

from ivope.errors import InputError

_TOLERANCE = 1e-11  # Some digits above float64's rounding.
_DIRECT_LEVELS = 500  # A budget of time.
_MOST_STEPS = 20_000  # A budget of time.


class Absorber:
    """The weighted regression on some categories, each given as codes from 0 with none unused.

    The category with the most levels is swept out by its means. The others are solved for on what
    is left: directly if their levels are few, and otherwise by conjugate gradients.
    """

    def __init__(self, categories: Sequence[np.ndarray], weights: np.ndarray | None) -> None:
        rows = len(categories[0])
        self._weights = sparse.diags_array(np.ones(rows) if weights is None else weights)
        members = [
            sparse.csr_array((np.ones(rows), (codes, np.arange(rows))))
            for codes in sorted(categories, key=np.max)
        ]
        self._largest = members.pop()
        totals = self._largest @ self._weights.diagonal()
        self._means = sparse.diags_array(1 / totals) @ self._largest @ self._weights
        self._others = sparse.vstack(members, "csr") if members else sparse.csr_array((0, rows))
        self._sums = self._others @ self._weights
        self._own, self._inverse = self._sums @ self._others.T, None
        self._cross = self._sums @ self._largest.T, self._means @ self._others.T
        if 0 < self._own.shape[0] <= _DIRECT_LEVELS:
            system = (self._own - self._cross[0] @ self._cross[1]).toarray()
            self._inverse = linalg.pinvh(system, atol=_TOLERANCE * self._own.diagonal().max())

    def _swept(self, matrix: np.ndarray) -> np.ndarray:
        return matrix - self._largest.T @ (self._means @ matrix)

    def _iterated(self, sums: np.ndarray, size: float) -> np.ndarray:
        """The other categories' effects on a column of some length, from its sums by level."""
        own, (left, right) = self._own, self._cross
        effects, status = sparse_linalg.cg(
            sparse_linalg.LinearOperator(own.shape, lambda x: own @ x - left @ (right @ x)),
            sums,
            rtol=_TOLERANCE,
            atol=_TOLERANCE * size,
            maxiter=_MOST_STEPS,
            M=sparse.diags_array(1 / own.diagonal()),
        )
        if status:
            raise InputError(
                "The fixed effects are too loosely connected to be told apart. Absorb fewer "
                "columns, or keep only the levels that several rows link."
            )
        return effects

    def __call__(self, matrix: np.ndarray) -> np.ndarray:
        """The residuals of each column."""
        centred = matrix - matrix.mean(0, dtype=np.float64)
        left = self._swept(centred)
        if not self._others.shape[0] or not left.size:
            return left
        sums = self._sums @ left
        if self._inverse is not None:
            effects = self._inverse @ sums
        else:
            pairs = zip(sums.T, np.linalg.norm(centred, axis=0), strict=True)
            effects = np.column_stack([self._iterated(*pair) for pair in pairs])
        left -= self._swept(self._others.T @ effects)
        return left
