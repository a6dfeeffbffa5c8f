"""Ridge and softmax regressions whose penalties are chosen by the marginal likelihood."""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

_ROUNDS, _STEPS = 8, 40  # Budgets of time: updates of the penalties, and evaluations of a softmax.


class Ridge(NamedTuple):
    """Several regressions with common penalties.

    Attributes:
        coefficients: Shape (regressions, features).
        penalties: One for each feature.
    """

    coefficients: np.ndarray
    penalties: np.ndarray


def block_ridge(
    grams: np.ndarray, crosses: np.ndarray, squares: float, rows: float, blocks: np.ndarray
) -> Ridge:
    """Fits regressions in which each block of features has a penalty, by MacKay's (1992) updates.

    Args:
        grams: XᵀX of each regression, or one that all share. Shape (regressions or 1, d, d).
        crosses: Xᵀy of each. Shape (regressions, d).
        squares: Σy² over all of them.
        rows: How many terms that sum has, in effect.
        blocks: Each feature's block.
    """
    if not len(blocks) or not crosses.any():
        return Ridge(np.zeros_like(crosses), np.full(len(blocks), np.inf))
    blocks = np.unique(blocks, return_inverse=True)[1]
    size = np.bincount(blocks, np.einsum("kii->i", grams)) / len(grams) + 1e-9
    # At first, each block explains a third of the noise.
    penalties = size * len(crosses) / rows * 3
    for _ in range(_ROUNDS):
        used = penalties[blocks]
        inverse = np.linalg.inv(grams + np.diag(used))
        coefficients = (inverse @ crosses[..., None])[..., 0]
        fitted = 1 - used * np.einsum("kii->i", inverse) / len(grams)
        freedom = np.bincount(blocks, fitted).clip(1e-9) * len(crosses)
        norms = (coefficients**2).sum(0)
        left = max(squares - (coefficients * crosses).sum() - used @ norms, 1e-6 * squares)
        noise = left / max(rows - freedom.sum(), 1)
        ratio = penalties * np.bincount(blocks, norms) / (noise * freedom) + 1e-100
        # That update takes a useless block out only slowly, so Fisher scoring hastens it.
        firmness = np.bincount(blocks, fitted**2) * len(crosses) / freedom + 1e-9
        ratio = np.minimum(ratio, np.maximum(1 + (ratio - 1) / firmness, ratio / 4))
        penalties = (penalties / ratio).clip(1e-6 * size, 1e4 * size)
    return Ridge(coefficients, used)


def softmax_regression(
    features: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    offsets: np.ndarray,
    penalties: np.ndarray,
) -> np.ndarray:
    """Gives coefficients (features, classes) that add to the logits `offsets`, one for each class.

    The search runs where the loss at the offsets has unit curvature, so it needs few steps.
    """
    shares, rows = special.softmax(offsets), np.arange(len(labels))
    scaled = features / np.sqrt(penalties).astype(np.float32)
    rooted = scaled * np.sqrt(weights)[:, None]
    sizes, axes = np.linalg.eigh((rooted.T @ rooted).astype(np.float64))
    step = 1 / np.sqrt(1 + sizes.clip(0)[:, None] * shares)
    scaled = scaled @ axes.astype(np.float32)

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        theta = step * flat.reshape(step.shape)
        logits = scaled @ theta.astype(np.float32) + offsets.astype(np.float32)
        logits -= logits.max(1, keepdims=True)
        chances = np.exp(logits)
        totals = chances.sum(1)
        value = (weights * (np.log(totals) - logits[rows, labels])).sum(dtype=np.float64)
        chances *= (weights / totals)[:, None]
        chances[rows, labels] -= weights
        return value + (theta**2).sum() / 2, (step * (scaled.T @ chances + theta)).ravel()

    options = {"maxfun": _STEPS, "ftol": 0.02 / len(labels)}
    found = optimize.minimize(
        loss, np.zeros(step.size), jac=True, method="L-BFGS-B", options=options
    )
    return axes @ (step * found.x.reshape(step.shape)) / np.sqrt(penalties)[:, None]
