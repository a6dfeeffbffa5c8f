"""Ridge and two-stage solves. Every ridge is on the scale of a mean loss."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy import linalg, sparse
from scipy.sparse import linalg as sparse_linalg

from ivope.core.moments import Moments
from ivope.errors import FitError

_DIRECT_CELLS = 3000  # Above this, the fill-in of a sparse LU costs more than iterating.
_UNIDENTIFIED = (
    "The moment equations have no unique solution. With a discount of 1 this happens when, as "
    "far as the logs show, the policy can run for ever: lower the discount or add data."
)


def ridge(
    gram: Float[np.ndarray, "z z"], cross: Float[np.ndarray, "z ..."], penalty: float | np.ndarray
) -> Float[np.ndarray, "z ..."]:
    """Solves (gram + diag(penalty)) B = cross, with gram = mean φφᵀ and cross = mean φtᵀ."""
    return linalg.cho_solve(_factor(gram, penalty), cross)


def _factor(gram: np.ndarray, penalty: float | np.ndarray) -> tuple[np.ndarray, bool]:
    if not np.isfinite(gram).all():
        raise FitError("The features hold NaN or infinity. Lower `learning_rate`, or rescale.")
    gram = gram.copy()
    # The relative floor absorbs rounding, which could make an exactly singular matrix indefinite.
    gram[np.diag_indices_from(gram)] += penalty + 1e-13 * gram.diagonal() + 1e-30
    try:
        return linalg.cho_factor(gram, lower=True, overwrite_a=True, check_finite=False)
    except linalg.LinAlgError as error:
        raise FitError("The features are collinear beyond repair. Raise the ridge.") from error


@dataclass(frozen=True, eq=False)
class Solution:
    """The coefficients θ = L · mean φy of a linear IV fit.

    Attributes:
        theta: The coefficients on the features of f.
        dual: Maps ν to Lᵀν. The estimate νᵀθ is then the mean of w·y, with the implied weights
            w = φᵀLᵀν. Standard errors and doubly robust corrections are built on them.
        first_stage: The coefficients on φ that predict Tf.
    """

    theta: Float[np.ndarray, " x"]
    dual: Callable[[Float[np.ndarray, "x ..."]], Float[np.ndarray, "z ..."]]
    first_stage: Float[np.ndarray, " z"]


class TwoStage:
    """Minimises (b − Mθ)ᵀ(C + λ₁I)⁻¹(b − Mθ) + λ₂‖θ − prior‖², for any number of λ₂.

    With C = mean φφᵀ, M = mean φdᵀ and b = mean φy, this is two-stage least squares. LSTD is the
    case of equal features on both sides. Unlike M + λI, the system stays positive definite.
    """

    def __init__(self, moments: Moments, stage1_ridge: float | None) -> None:
        """Does stage 1, which all choices of λ₂ share. With None, moments are weighted alike."""
        n = moments.count
        self._roots = [
            np.eye(len(block)) if stage1_ridge is None else _factor(block / n, stage1_ridge)[0]
            for block in moments.zz
        ]
        self._design = self._whiten(moments.zx / n)
        self._outcome = self._whiten(moments.zy / n)
        self._gram = self._design.T @ self._design

    def _whiten(self, values: np.ndarray, trans: str = "N") -> np.ndarray:
        blocks = zip(self._roots, np.split(values, len(self._roots)), strict=True)
        return np.concatenate(
            [
                linalg.solve_triangular(r, b, trans, lower=True, check_finite=False)
                for r, b in blocks
            ]
        )

    def solve(self, stage2_ridge: float | np.ndarray, prior: np.ndarray | None = None) -> Solution:
        """Does stage 2. An array of ridges gives each coefficient its own."""
        factor = _factor(self._gram, stage2_ridge)
        prior = np.zeros(len(self._gram)) if prior is None else prior
        gap = self._outcome - self._design @ prior
        theta = prior + linalg.cho_solve(factor, self._design.T @ gap)
        return Solution(
            theta,
            lambda nu: self._whiten(self._design @ linalg.cho_solve(factor, nu), "T"),
            self._whiten(self._design @ theta, "T"),
        )

    def evidence(self, stage2_ridge: np.ndarray) -> tuple[float, float]:
        """How far stage 2 lowers the objective from θ = 0, and the complexity that this takes.

        If the ridge stands for a Gaussian prior and residuals have variance σ², twice the log
        marginal likelihood of the moments is n / σ² times the first, less the second.
        """
        root = _factor(self._gram, stage2_ridge)[0]
        reached = linalg.solve_triangular(root, self._design.T @ self._outcome, lower=True)
        return float(reached @ reached), float(np.log(root.diagonal() ** 2 / stage2_ridge).sum())


def solve_cells(moments: Moments) -> Solution:
    """Solves Mθ = b exactly, for the same indicator features on both sides."""
    counts = moments.zz[:, 0, 0]
    system = sparse.csr_array(sparse.diags_array(1 / counts) @ moments.zx)
    theta = _solve_sparse(system, moments.zy / counts)
    weighting = moments.count / counts
    return Solution(theta, lambda nu: _solve_sparse(system.T, nu) * weighting, system @ theta)


def _solve_sparse(system: sparse.sparray, target: np.ndarray) -> np.ndarray:
    if len(target) <= _DIRECT_CELLS:
        try:
            solution = sparse_linalg.splu(sparse.csc_array(system)).solve(target)
        except RuntimeError as error:
            raise FitError(_UNIDENTIFIED) from error
    else:
        solution, status = sparse_linalg.gcrotmk(system, target, rtol=1e-9, m=50, maxiter=200)
        if status:
            raise FitError(_UNIDENTIFIED)
    # Weights are float32, so a singular system shows as a gain near the inverse of their rounding.
    if not np.abs(solution).max() <= 1e6 * np.abs(target).sum():
        raise FitError(_UNIDENTIFIED)
    return solution
