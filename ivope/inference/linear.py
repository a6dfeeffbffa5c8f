"""The classical statistics of two-stage least squares."""

from typing import Any

import numpy as np
from scipy import linalg, optimize, special

from ivope.core.moments import sum_moments
from ivope.core.rows import Rows
from ivope.inference import sampling
from ivope.inference.answer import LEVEL
from ivope.methods.parts.base import Solved
from ivope.problems.columns import affine_of
from ivope.problems.tables import TableProblem

_ANGLES = 2000
_MOST_SCORES = 3000


def _in_units(problem: TableProblem) -> tuple[list[str], np.ndarray]:
    """Names the terms, and gives the matrix that takes θ to their coefficients."""
    names, centers, scales = ["(intercept)"], [0.0], [1.0]
    for block in problem.regressors:
        names += block.terms
        centers += list(block.scaler.center if block.scaler else np.zeros(len(block.terms)))
        scales += list(block.scaler.scale if block.scaler else np.ones(len(block.terms)))
    matrix = np.diag(1 / np.array(scales))
    matrix[0] -= np.divide(centers, scales)
    return names, problem.spread * matrix


def coefficients(problem: TableProblem, fit: Solved) -> dict[str, dict[str, Any]]:
    """Each term's estimate, with its robust (or clustered) and its unadjusted standard error."""
    rows = len(problem)
    names, matrix = _in_units(problem)
    estimates = matrix @ fit.solution.theta
    estimates[0] += problem.level
    dual = fit.solution.dual(matrix.T)
    robust = sampling.moment_covariance(problem, fit, len(names))
    noise = np.sum(problem.rows.residual(fit.function) ** 2) / (rows - len(names))
    plain = noise * sum_moments(problem.rows, np.arange(rows), fit.x, fit.z).zz[0] / rows**2
    stderr, unadjusted = (np.sqrt((dual * (c @ dual)).sum(0).clip(min=0)) for c in (robust, plain))
    count = sampling.clusters(problem)
    reach = special.stdtrit(count - 1 if count < rows else rows - len(names), (1 + LEVEL) / 2)
    return {
        name: {
            "estimate": float(estimates[k]),
            "stderr": float(stderr[k]),
            "interval": [float(estimates[k] + side * reach * stderr[k]) for side in (-1, 1)],
            "unadjusted_stderr": float(unadjusted[k]),
        }
        for k, name in enumerate(names)
    }


class ReducedForm:
    """The regressions of the outcome and of each confounded term on all the instruments."""

    def __init__(self, problem: TableProblem) -> None:
        self._problem = problem
        self._x, self._z = affine_of(problem.regressors), affine_of(problem.instruments)
        self._shared = 1 + sum(len(b.terms) for b in problem.regressors[: problem.shared])
        self.names = [t for block in problem.regressors[problem.shared :] for t in block.terms]
        self._moments = sum_moments(problem.rows, np.arange(len(problem)), self._x, self._z)
        inverse = linalg.pinvh(self._moments.zz[0])
        cross = np.column_stack([self._moments.zy, self._moments.zx[:, self._shared :]])
        self._inverse, self._slopes = inverse, inverse @ cross
        self._excluded = len(inverse) - self._shared
        self._factor = sampling.small_sample_factor(problem, len(inverse))

    def _residuals(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Gives each row's pull on the excluded instruments' slopes, and its residuals."""
        phi = self._z.design(rows.instrument)
        targets = np.column_stack([rows.outcome, self._x.design(rows.noisy)[:, self._shared :]])
        return phi @ self._inverse[:, self._shared :], targets - phi @ self._slopes

    def _covariance(self, which: list[int]) -> np.ndarray:
        """The robust covariance of the excluded instruments' slopes, in some of the regressions."""

        def score(rows: Rows) -> np.ndarray:
            pull, residuals = self._residuals(rows)
            return np.hstack([pull * residuals[:, [k]] for k in which])

        return self._factor * sampling.scatter(self._problem, score)

    def strength(self) -> tuple[dict[str, dict[str, float]], float]:
        """The first-stage F of each term, plain and robust, and Cragg and Donald's for them all."""
        slopes, rows = self._slopes[self._shared :, 1:], len(self._problem)
        unclustered = self._problem.unclustered()
        noise = sampling.scatter(unclustered, lambda some: self._residuals(some)[1][:, 1:])
        noise = noise / (rows - len(self._inverse)) + 1e-14 * np.eye(len(noise))
        precision = linalg.pinvh(self._inverse[self._shared :, self._shared :])
        signal = slopes.T @ precision @ slopes / self._excluded
        each = {
            name: {
                "f": float(signal[k, k] / noise[k, k]),
                "robust_f": _wald(slopes[:, k], self._covariance([1 + k])) / self._excluded,
            }
            for k, name in enumerate(self.names)
        }
        joint = linalg.eigh(signal, noise, eigvals_only=True)[0]
        return each, float(max(joint, 0))

    def overidentification(self, fit: Solved) -> dict[str, dict[str, float]]:
        """Sargan's test that spare instruments agree, then Hansen's robust one, if they apply."""
        spare, moments, rows = self._excluded - len(self.names), self._moments, len(self._problem)
        gap = moments.zy - moments.zx @ fit.solution.theta
        noise = np.mean(self._problem.rows.residual(fit.function) ** 2)
        if spare < 1 or noise < 1e-20:
            return {}
        statistics = {"sargan": gap @ self._inverse @ gap / noise}
        if sampling.clusters(self._problem) > len(gap):
            covariance = sampling.moment_covariance(self._problem, fit, 0) * rows**2
            weight = linalg.pinvh(covariance)
            step = linalg.lstsq(moments.zx.T @ weight @ moments.zx, moments.zx.T @ weight @ gap)[0]
            gap = gap - moments.zx @ step
            statistics["hansen"] = gap @ weight @ gap
        return {
            name: {"statistic": float(x), "p_value": float(special.chdtrc(spare, max(x, 0)))}
            for name, x in statistics.items()
        }

    def anderson_rubin(self, fit: Solved) -> list[list[float | None]] | None:
        """The slopes of a lone confounded term that a robust test can't reject, as intervals.

        The set is valid however weak the instruments are. None stands for an open end.
        """
        size = self._excluded
        if len(self.names) != 1 or min(_MOST_SCORES, sampling.clusters(self._problem)) <= 2 * size:
            return None
        slopes, joint = self._slopes[self._shared :], self._covariance([0, 1])
        freedom = min(sampling.clusters(self._problem) - 1, len(self._problem) - len(self._inverse))
        critical = size * special.fdtri(size, freedom, LEVEL)

        def excess(angle: float) -> float:
            """The slope is the tangent of the angle, so that one sweep covers the whole line."""
            mix = np.array([np.cos(angle), -np.sin(angle)])
            covariance = np.einsum("a,aibj,b->ij", mix, joint.reshape(2, size, 2, size), mix)
            return _wald(slopes @ mix, covariance) - critical

        estimate = np.arctan(fit.solution.theta[-1])
        angles = np.sort(
            np.append(np.linspace(-np.pi / 2, np.pi / 2, _ANGLES // size + 50), estimate)
        )
        inside = np.array([excess(angle) <= 0 for angle in angles])
        scale = _in_units(self._problem)[1][-1, -1]
        crossings = np.flatnonzero(np.diff(inside))
        ends: list[float | None] = [
            float(scale * np.tan(optimize.brentq(excess, *angles[k : k + 2]))) for k in crossings
        ]
        ends = [None] * int(inside[0]) + ends + [None] * int(inside[-1])
        return [ends[k : k + 2] for k in range(0, len(ends), 2)]


def _wald(estimate: np.ndarray, covariance: np.ndarray) -> float:
    floor = 1e-20 + 1e-12 * covariance.diagonal().max()
    return float(estimate @ np.linalg.solve(covariance + floor * np.eye(len(estimate)), estimate))
