"""The classical statistics of two-stage least squares."""

from typing import Any

import numpy as np
from scipy import linalg, optimize, special

from ivope.inference import sampling
from ivope.methods.parts.bases import orthonormal
from ivope.methods.parts.controls import Controls
from ivope.methods.parts.partial import columns_of
from ivope.methods.two_sls import Line
from ivope.problems.tables import TableProblem

# Budgets of time for the Anderson–Rubin set.
_ANGLES = 2000
_MOST_SCORES = 3000


def in_units(problem: TableProblem) -> tuple[list[str], np.ndarray]:
    """Names the terms, and gives the matrix that takes θ to their coefficients."""
    names, centers, scales = ["(intercept)"], [0.0], [1.0]
    for block in problem.regressors:
        names += block.terms
        centers += list(block.scaler.center if block.scaler else np.zeros(len(block.terms)))
        scales += list(block.scaler.scale if block.scaler else np.ones(len(block.terms)))
    matrix = np.diag(1 / np.array(scales))
    matrix[0] -= np.divide(centers, scales)
    return names, problem.spread * matrix


def coefficients(
    problem: TableProblem, fit: Line, errors: sampling.Errors, level: float
) -> dict[str, dict[str, Any]]:
    """Each term's estimate, with its robust (or clustered) and its unadjusted standard error."""
    names, matrix = in_units(problem)
    estimates = matrix @ fit.function.theta
    estimates[0] += problem.level
    stderr = np.sqrt(errors.variance(matrix))
    copies = 1 if problem.copies is None else problem.copies.mean()
    unadjusted = np.sqrt((matrix @ fit.unadjusted * matrix).sum(1).clip(min=0) / copies)
    quantile = special.stdtrit(errors.freedom, (1 + level) / 2)
    return {
        name: {
            "estimate": float(estimates[k]),
            "stderr": float(stderr[k]),
            "interval": [float(estimates[k] + side * quantile * stderr[k]) for side in (-1, 1)],
            "unadjusted_stderr": float(unadjusted[k]),
        }
        for k, name in enumerate(names)
        if k or not problem.absorbed
    }


def robustness_value(problem: TableProblem, fit: Line, contrast: dict[str, float]) -> float | None:
    """The share of both residual variances that a confounder must explain to erase a contrast.

    It follows from the classical t statistic (Cinelli and Hazlett, 2020).
    """
    names, matrix = in_units(problem)
    row = np.array([contrast.get(name, 0.0) for name in names]) @ matrix
    if not (variance := row @ fit.unadjusted @ row) > 0:
        return None
    square = (row @ fit.function.theta) ** 2 / variance / fit.spare
    return float(2 * np.sqrt(square) / (np.sqrt(square) + np.sqrt(square + 4)))


class ReducedForm:
    """The regressions of the outcome and of each confounded term on the excluded instruments.

    Attributes:
        names: The confounded terms.
        confounded: What the covariates, and with proxies the treatment, leave of those.
    """

    def __init__(self, controls: Controls) -> None:
        self._problem = problem = controls.linear.problem
        self.names = [t for block in problem.regressors[problem.shared :] for t in block.terms]
        y, x, z = controls.residuals_of(columns_of(problem))
        shared = x.shape[1] - len(self.names)
        self._controls, self._shared = controls, shared
        known, targets = orthonormal(x[:, :shared]), np.hstack([y, x[:, shared:]])
        self._targets, z = (m - known @ (known.T @ m) for m in (targets, z[:, shared:]))
        self.confounded, self._z = self._targets[:, 1:], orthonormal(z)
        self._slopes, self._excluded = self._z.T @ self._targets, self._z.shape[1]
        self._residuals = self._targets - self._z @ self._slopes
        count, self._effects = controls.linear.count + shared + z.shape[1], controls.linear.effects
        self._spare = max(len(y) - count, 1)
        self._factor = sampling.small_sample_factor(problem, count - controls.linear.nested)

    def kept(self) -> float:
        """The most that the covariates' curves leave of any instrument, as a share."""
        return float(self._controls.kept(columns_of(self._problem)[2][:, self._shared :]).max())

    def _scatter(self, residuals: np.ndarray) -> np.ndarray:
        def score(index: np.ndarray) -> np.ndarray:
            return np.hstack([self._z[index] * e[:, None] for e in residuals[index].T])

        return sampling.scatter(self._problem.groups, score, self._problem.copies)

    def _covariance(self, which: list[int]) -> np.ndarray:
        """The robust covariance of the instruments' slopes, in some of the regressions."""
        return self._factor * self._scatter(self._residuals[:, which])

    def strength(self) -> tuple[dict[str, dict[str, float]], float]:
        """The first-stage F of each term, plain, robust and effective, and Cragg and Donald's."""
        slopes, left = self._slopes[:, 1:], self._residuals[:, 1:]
        noise = left.T @ left / self._spare + 1e-14 * np.eye(len(self.names))
        signal = slopes.T @ slopes / self._excluded
        each = {
            name: {"f": float(signal[k, k] / noise[k, k])} | self._robust(slopes[:, k], 1 + k)
            for k, name in enumerate(self.names)
        }
        joint = linalg.eigh(signal, noise, eigvals_only=True)[0]
        return each, float(max(joint, 0))

    def _robust(self, slopes: np.ndarray, which: int) -> dict[str, float]:
        """Wald's F, unless few clusters make it singular, and Montiel Olea and Pflueger's (2013).

        Wald's is large if any instrument is precise, however little that one moves the estimate.
        """
        covariance = self._covariance([which])
        robust = effective = float(slopes @ slopes / max(np.trace(covariance), 1e-20))
        if sampling.clusters(self._problem) > 2 * self._excluded:
            robust = float(_wald(slopes, covariance)) / self._excluded
        return {"robust_f": robust, "effective_f": effective}

    def _estimate(self) -> np.ndarray:
        return linalg.lstsq(self._slopes[:, 1:], self._slopes[:, 0])[0]

    def overidentification(self) -> dict[str, dict[str, float]]:
        """Sargan's test that spare instruments agree, then Hansen's robust one, if they apply."""
        spare, moved = self._excluded - len(self.names), self._slopes[:, 1:]
        residuals = self._targets @ np.append(1, -self._estimate())
        gap, noise = self._z.T @ residuals, residuals @ residuals / (len(residuals) - self._effects)
        if spare < 1 or noise < 1e-20:
            return {}
        statistics = {"sargan": gap @ gap / noise}
        if sampling.clusters(self._problem) > self._excluded:
            weight = linalg.pinvh(self._scatter(residuals[:, None]))
            gap = gap - moved @ linalg.lstsq(moved.T @ weight @ moved, moved.T @ weight @ gap)[0]
            statistics["hansen"] = gap @ weight @ gap
        return {
            name: {"statistic": float(x), "p_value": float(special.chdtrc(spare, max(x, 0)))}
            for name, x in statistics.items()
        }

    def anderson_rubin(self, level: float) -> list[list[float | None]] | None:
        """The slopes of a lone confounded term that a robust test can't reject, as intervals.

        The set is valid however weak the instruments are. None stands for an open end.
        """
        size, clusters = self._excluded, sampling.clusters(self._problem)
        if len(self.names) != 1 or min(_MOST_SCORES, clusters) <= 2 * size:
            return None
        joint = self._covariance([0, 1]).reshape(2, size, 2, size)
        critical = size * special.fdtri(size, min(clusters - 1, self._spare), level)

        def excess(angle: float) -> float:
            """The slope is the tangent of the angle, so that one sweep covers the whole line."""
            mix = np.array([np.cos(angle), -np.sin(angle)])
            return _wald(self._slopes @ mix, np.einsum("a,aibj,b->ij", mix, joint, mix)) - critical

        # With one instrument the set has two ends at most, and is narrow only about these angles.
        marks = np.arctan([self._estimate()[0], joint[0, 0, 1, 0] / max(joint[1, 0, 1, 0], 1e-300)])
        count = _ANGLES // size + 50 if size > 1 else _ANGLES // 10
        angles = np.sort(np.append(np.linspace(-np.pi / 2, np.pi / 2, count), marks))
        inside = np.array([excess(angle) <= 0 for angle in angles])
        scale = in_units(self._problem)[1][-1, -1]
        crossings = np.flatnonzero(np.diff(inside))
        ends: list[float | None] = [
            float(scale * np.tan(optimize.brentq(excess, *angles[k : k + 2]))) for k in crossings
        ]
        ends = [None] * int(inside[0]) + ends + [None] * int(inside[-1])
        return [ends[k : k + 2] for k in range(0, len(ends), 2)]


def _wald(estimate: np.ndarray, covariance: np.ndarray) -> float:
    floor = 1e-20 + 1e-12 * covariance.diagonal().max()
    return float(estimate @ np.linalg.solve(covariance + floor * np.eye(len(estimate)), estimate))
