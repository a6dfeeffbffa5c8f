"""The value of a bridge, with an interval that holds however weak the instruments are.

Two-stage least squares counts the noise in stage 1 as signal, which pulls it towards the confounded
answer and makes it look precise. Here each fold's moments are only ever multiplied by those of
other folds, so that noise averages to 0. Directions of f whose signal doesn't stand out from what
is left of it are shrunk, and what they could add to the value is counted as an error.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from ivope.core.features import DenseFeatures, Linear
from ivope.core.rows import chunks, count, take
from ivope.errors import FitError
from ivope.inference.answer import Answer
from ivope.inference.influence import answer
from ivope.problems.bridge import Bridge

_FOLDS = 10  # Products within a fold are lost, which is then a tenth of them.
_SURE = 3.5  # Standard errors. Its statistic has a longer tail than the normal.


@dataclass(frozen=True, eq=False)
class Jackknifed:
    """A solve and its errors.

    Attributes:
        answer: The value, with its sampling noise.
        function: The bridge.
        weights: Each row's implied weight.
        unidentified: How far the shrunk directions would move the value, for each unit of their
            size in the bridge.
        misfit: The error in the value if its own moment fails by as much as the spare ones do.
        violated: Whether those fail beyond noise.
    """

    answer: Answer[float]
    function: Linear
    weights: np.ndarray
    unidentified: float
    misfit: float
    violated: bool


def jackknifed(problem: Bridge, x: DenseFeatures, z: DenseFeatures, seed: int) -> Jackknifed:
    """Solves on features whose sizes are a prior for the bridge, in the problem's units."""
    folds, n = [split.held for split in problem.folds(_FOLDS, seed)], len(problem)
    sums, squares = zip(*(_sums(problem, fold, x, z) for fold in folds), strict=True)
    sizes, axes = np.linalg.eigh(linalg.block_diag(*np.sum(squares, axis=0)) / n)
    # An instrument that rests on a handful of rows is left out.
    kept = sizes > 1e-9 * sizes[-1]
    if not kept.any():
        raise FitError("The policy takes none of the logged actions, so they can't tell its value.")
    whitening = axes[:, kept] / np.sqrt(sizes[kept] + 1e-2 / n)
    each = whitening.T @ np.array(sums) / n
    total, pairs = each.sum(0), 1 - sum((len(fold) / n) ** 2 for fold in folds)
    whole = total.T @ total
    crossed = (
        (whole - np.einsum("kmi,kmj->ij", each, each, optimize=True)) / pairs if pairs else whole
    )
    signal, noise = crossed[:-1, :-1], _positive((whole - crossed)[:-1, :-1])
    trusted = _trusted(signal, noise, len(total))
    information, variance = _positive(trusted @ signal), 1.0
    # A proxy whose correlation with the state is ρ takes a bridge 1/ρ times the size of Q. That
    # guess counts as one coefficient, beside those that the logs tell.
    size = guess = 1 / max(problem.forecasts.sure, 1e-3)
    for _ in range(5):
        ridge = variance / (n * size**2)
        inverse = np.linalg.inv(information + ridge * np.eye(x.size))
        theta = inverse @ trusted @ crossed[:-1, -1]
        missed = each @ np.append(-theta, 1)
        variance = max(n * np.sum(missed**2) / len(total), 1e-6)
        told = np.sum(inverse * information)
        size = np.sqrt((guess**2 + theta @ theta) / (1 + told))
    function = Linear(x, theta)

    target = sum(x.design(chunk).sum(0) for chunk in chunks(problem.target)) / count(problem.target)
    dual = trusted.T @ inverse @ target
    weights, residuals = np.zeros((2, n))
    for fold, own in zip(folds, each, strict=True):
        others = (total - own) / pairs if pairs else total
        rows = take(problem.rows, fold)
        weights[fold] = z.predict(rows.instrument, whitening @ (others[:, :-1] @ dual))
        residuals[fold] = rows.residual(function)
    found = answer(problem.plain, weights * residuals, function(problem.target))
    unidentified = problem.spread * size * ridge * float(np.linalg.norm(inverse @ target))

    products = np.triu(missed @ missed.T, 1)
    scatter = np.sqrt(np.sum(products**2))
    excess = 2 * max(products.sum() - scatter, 0) / max(len(total) - told, 1)
    misfit = problem.spread * np.sqrt(excess * np.mean((weights * problem.shares) ** 2))
    violated = bool(products.sum() > _SURE * scatter)
    return Jackknifed(found, function, weights, unidentified, float(misfit), violated)


def _trusted(signal: np.ndarray, noise: np.ndarray, instruments: int) -> np.ndarray:
    """Weights each direction's equation by how far its signal stands out from the noise."""
    noise = noise + 1e-9 * (np.trace(noise) + 1e-6 * np.trace(signal) + 1e-12) * np.eye(len(noise))
    ratios, axes = linalg.eigh(signal, noise)
    # The most that noise alone reaches, by the law of Marchenko and Pastur.
    edge = (1 + np.sqrt(len(signal) / instruments)) ** 2 - 1
    return noise @ (axes * (1 - edge / ratios.clip(edge))) @ axes.T


def _positive(matrix: np.ndarray) -> np.ndarray:
    sizes, axes = np.linalg.eigh((matrix + matrix.T) / 2)
    return (axes * sizes.clip(0)) @ axes.T


def _sums(
    problem: Bridge, index: np.ndarray, x: DenseFeatures, z: DenseFeatures
) -> tuple[np.ndarray, np.ndarray]:
    """Σ φ (d, y), and for each head Σ φφᵀ weighted by the likely size of the squared residual."""
    heads = problem.rows.instrument.weights[index, 0].argmax(1)
    sums = np.zeros((z.space.heads, z.width, x.size + 1))
    scatter = np.zeros((z.space.heads, z.width, z.width))
    for head in range(z.space.heads):
        for part in chunks(index[heads == head]):
            rows = take(problem.rows, part)
            phi = z.basis(rows.instrument.points())
            sums[head] += phi.T @ np.column_stack([rows.transform(x.design), rows.outcome])
            phi *= problem.shares[part, None]
            scatter[head] += phi.T @ phi
    return sums.reshape(z.size, -1), scatter
