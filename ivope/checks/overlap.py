"""Whether a table holds rows like those at which a fitted function is read."""

from typing import Any

import numpy as np
from scipy import spatial

from ivope.core.rows import Inputs, chunks
from ivope.core.solve import ridge
from ivope.inference.averaging import Interventions
from ivope.problems.columns import encode
from ivope.problems.tables import TableProblem

# These are budgets of time and memory, but for the empirical `_NEIGHBOURS` and `_LEAST_RADIUS`.
_NUMBERS = 4_000_000
_ROWS = 20_000
_NEIGHBOURS = 5
_LEAST_RADIUS = 0.15  # In standard deviations.
_PARTNERS = 48
_AXES = 6
_DRAWN = 1500


def leading_axes(matrix: np.ndarray, count: int) -> np.ndarray:
    """A projection on at most `count` principal axes, the first with a spread of 1."""
    if matrix.shape[1] <= count:
        return np.eye(matrix.shape[1])
    sample = matrix[:1000] - matrix[:1000].mean(0)
    _, sizes, axes = np.linalg.svd(sample, full_matrices=False)
    return axes[:count].T * np.sqrt(len(sample)) / max(sizes[0], 1e-12)


class Overlap:
    """Measures distances to logged rows, in the few directions that matter.

    Those are the columns that are set, the outcome proxies, and the other covariates as far as
    they predict the treatment.
    """

    def __init__(self, problem: TableProblem, fixed: tuple[np.ndarray, ...]) -> None:
        """`fixed` marks what is set, for each part of X."""
        self._space, self._blocks = problem.x, problem.regressors
        sample = problem.sample(int(np.clip(_NUMBERS // problem.x.columns, 1000, _ROWS)))
        self._logged = logged = problem.x.matrix(sample.rows.noisy.points())

        def role(name: str) -> np.ndarray:
            return problem.x.marked([np.array(block.role == name) for block in self._blocks])

        self._set = problem.x.marked(fixed)
        proxies, others = role("outcome_proxies"), role("covariates") & ~self._set
        scores = np.eye(others.sum())
        if others.sum() > 2:
            x = logged[:, others] - logged[:, others].mean(0)
            treatment = logged[:, role("treatment")]
            treatment = treatment @ leading_axes(treatment, 2)
            scores = ridge(x.T @ x / len(x), x.T @ treatment / len(x), 1e-2)
        groups = [(self._set, leading_axes(logged[:, self._set], _AXES))]
        groups += [(proxies, leading_axes(logged[:, proxies], 3)), (others, scores)]
        self._axes = np.zeros((len(self._set), sum(axes.shape[1] for _, axes in groups)))
        self._own, used = groups[0][1].shape[1], 0
        for columns, axes in groups:
            self._axes[columns, used : used + axes.shape[1]] = axes
            used += axes.shape[1]
        self._placed = logged @ self._axes
        # Repeated rows would make a tree slow to search, and say no more than a few of them do.
        distinct, counts = np.unique(self._placed, axis=0, return_counts=True)
        self._tree = spatial.KDTree(distinct.repeat(counts.clip(max=_NEIGHBOURS + 1), axis=0))
        spacing = self._tree.query(self._placed[:2000], [_NEIGHBOURS + 1])[0]
        self._radius = max(float(np.quantile(spacing, 0.99)), _LEAST_RADIUS)

    def _thin(self, placed: np.ndarray) -> np.ndarray:
        return np.isinf(self._tree.query(placed, [_NEIGHBOURS], 0.1, 2, self._radius)[0][..., 0])

    def of_points(self, at: Interventions) -> np.ndarray:
        """For each point, the share of its population that was never logged near its treatment."""
        points = self._space.matrix(encode(self._blocks, at.points, len(at))[0])
        known, fixed = encode(self._blocks, at.population, len(at))
        given = self._space.marked(fixed)
        count = 1 if self._own == self._axes.shape[1] else min(_PARTNERS, len(self._logged))
        partners = np.broadcast_to(np.arange(count), (len(points), count))
        if given.any() and count > 1:
            axes = leading_axes(self._logged[:, given], _AXES)
            tree = spatial.KDTree(self._logged[:, given] @ axes)
            partners = tree.query(self._space.matrix(known)[:, given] @ axes, count)[1]
        shares = []
        for some, rows in chunks((points, partners)):
            placed = self._placed[rows]
            placed[..., : self._own] = (some @ self._axes[:, : self._own])[:, None]
            shares.append(self._thin(placed).mean(1))
        return np.concatenate(shares)

    def of_rows(self, inputs: Inputs) -> tuple[np.ndarray, dict[str, Any]]:
        """Flags the rows that have few logged ones near them, and gives points to draw."""
        matrix = self._space.matrix(inputs)
        thin = self._thin(matrix @ self._axes)
        ends = (self._blocks[0], next(b for b in self._blocks if b.role == "outcome_proxies"))

        def drawn(rows: np.ndarray) -> np.ndarray:
            columns = []
            for block in ends:
                marked = self._space.marked([np.array(b is block) for b in self._blocks])
                values = rows[:_DRAWN, marked]
                if block.scaler:
                    columns.append(block.scaler.undo(values)[:, 0])
                elif block.part.kind == "category":
                    columns.append(values.argmax(1))
                else:
                    columns.append((values @ leading_axes(self._logged[:, marked], 1))[:, 0])
            return np.column_stack(columns)

        picture = {"logged": drawn(self._logged), "policy": drawn(matrix), "thin": thin[:_DRAWN]}
        return thin, picture | {"axes": [block.columns[0].name for block in ends]}
