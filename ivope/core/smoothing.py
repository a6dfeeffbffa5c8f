"""How smooth a regression should be: a bandwidth for each column, landmarks, and a ridge."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import linalg, optimize

from ivope.core.features import DenseFeatures, Nystrom, gaussian_kernel, median_bandwidth
from ivope.core.products import Projected
from ivope.core.rows import Inputs, Space
from ivope.core.solve import ridge

RIDGES = np.geomspace(1e-10, 1e2, 25)  # Two to a decade, from next to none to all but total.
_RELEVANCE_ROWS = 600  # A budget of time, which grows with their cube.
_PRIOR_SPREAD = 2.0  # Empirical. Of a log bandwidth, around the median heuristic's.
LANDMARK_POOL = 2000  # A budget of time: the rows that landmarks are picked from.


def _variables(space: Space) -> np.ndarray:
    """Numbers each matrix column by its variable. A category or an image is one variable."""
    sizes = [
        size
        for part in space.parts
        for size in ([1] * part.shape[0] if part.kind == "vector" else [math.prod(part.shape)])
    ]
    return np.repeat(np.arange(len(sizes)), sizes)


def even_bandwidths(space: Space, points: np.ndarray) -> np.ndarray:
    """The median heuristic for each matrix column, with an image counting as one variable."""
    sizes = [math.prod(part.shape) for part in space.parts]
    counts = [size if p.kind == "image" else 1 for p, size in zip(space.parts, sizes, strict=True)]
    spread = np.repeat(np.array(counts, float), sizes)
    return spread * median_bandwidth(points[:500] / np.sqrt(spread))


def relevant_bandwidths(space: Space, points: np.ndarray, targets: np.ndarray | None) -> np.ndarray:
    """A bandwidth for each matrix column, by the marginal likelihood of a Gaussian process.

    A column on which the targets curve sharply gets a narrow one, and an idle column a wide one.
    The first rows are used, so the order should be random.
    """
    start = even_bandwidths(space, points)
    if targets is None or any(part.kind == "image" for part in space.parts):
        return start
    x, y = points[:_RELEVANCE_ROWS].astype(np.float64), targets[:_RELEVANCE_ROWS]
    if not (y := y[:, y.std(0) > 1e-9]).size:
        return start
    y, variable = (y - y.mean(0)) / y.std(0), _variables(space)

    def loss(logs: np.ndarray) -> tuple[float, np.ndarray]:
        bandwidth, noise = start * np.exp(logs[variable]), np.exp(logs[-1])
        kernel = gaussian_kernel(x, x, bandwidth)
        root = linalg.cholesky(kernel + noise * np.eye(len(x)), lower=True, check_finite=False)
        inverse = linalg.lapack.dpotri(root, lower=True)[0]
        inverse += np.tril(inverse, -1).T
        weights = inverse @ y
        amplitude = (y * weights).mean(0)
        value = len(x) * np.log(amplitude).sum() / 2 + y.shape[1] * np.log(root.diagonal()).sum()
        slope = y.shape[1] * inverse - (weights / amplitude) @ weights.T
        by_noise = noise * np.trace(slope) / 2
        slope *= kernel
        by_column = (slope.sum(1) @ x**2 - (x * (slope @ x)).sum(0)) / bandwidth
        prior = logs[:-1] / _PRIOR_SPREAD**2
        gradient = np.append(np.bincount(variable, by_column) + prior, by_noise)
        return (value + prior @ logs[:-1] / 2) / len(x), gradient / len(x)

    count = variable.max() + 1
    found = optimize.minimize(
        loss,
        np.append(np.zeros(count), -1.0),
        jac=True,
        method="L-BFGS-B",
        bounds=[(-8, 6)] * count + [(-15, 6)],
        options={"maxfun": 30, "ftol": 1e-4},
    )
    # Rounding keeps the last digits of the inputs, which their units alter, out of the answer.
    return start * np.exp(found.x.round(1)[variable])


def landmark_features(
    space: Space, points: np.ndarray, bandwidth: np.ndarray, size: int, rng: np.random.Generator
) -> Nystrom:
    """Picks up to `size` landmarks, each likelier the less that earlier ones explain of it.

    This is randomly pivoted Cholesky. It stops early once the kernel is reproduced on the points.
    """
    pool = points[: max(LANDMARK_POOL, size)]
    scaled = pool / np.sqrt(bandwidth)
    norms = (scaled**2).sum(1)
    # Wide inputs make each column of the kernel costly, unless all are computed at once.
    products = scaled @ scaled.T if scaled.shape[1] > 100 else None
    factor, left, picked = np.zeros((min(size, len(pool)), len(pool))), np.ones(len(pool)), []
    for k in range(len(factor)):
        if left.max() < 1e-9:
            break
        cumulative = np.where(left < 1e-9, 0, left).cumsum()
        pick = int(np.searchsorted(cumulative, rng.random() * cumulative[-1], side="right"))
        inner = scaled @ scaled[pick] if products is None else products[pick]
        column = np.exp(2 * inner - norms - norms[pick]) - factor[:k, pick] @ factor[:k]
        factor[k] = column / np.sqrt(left[pick])
        left -= factor[k] ** 2
        left[pick] = 0
        picked.append(pick)
    return Nystrom.of(space, pool[picked], bandwidth)


def kernel_features(
    space: Space,
    inputs: Inputs,
    targets: np.ndarray | None,
    multiples: Sequence[float],
    size: int,
    rng: np.random.Generator,
) -> list[Nystrom]:
    """Features of shuffled rows, at multiples of the bandwidths that suit any targets."""
    points = space.matrix(tuple(x[:LANDMARK_POOL] for x in inputs))
    bandwidths = relevant_bandwidths(space, points, targets)
    return [landmark_features(space, points, m * bandwidths, size, rng) for m in multiples]


def validation_errors(design: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Generalised cross-validation of a ridge regression, shape (len(RIDGES), targets)."""
    rows = len(design)
    values, vectors = np.linalg.eigh(design.T @ design / rows)
    values = values.clip(min=0)
    shrunk = values + RIDGES[:, None]
    cross = vectors.T @ (design.T @ (targets - targets.mean(0))) / rows
    explained = ((shrunk + RIDGES[:, None]) / shrunk**2) @ cross**2
    # Counting each parameter 1.4 times guards against the criterion's habit of overfitting.
    spare = 1 - 1.4 * (values / shrunk).sum(1, keepdims=True) / rows
    errors = (targets.var(0) - explained).clip(min=1e-12) / spare.clip(min=1e-3) ** 2
    return np.where(spare > 0.2, errors, np.inf)


def stage1_ridge(design: np.ndarray, targets: np.ndarray) -> float:
    """The less of the ridges that best predict the first target, and the others together."""
    errors = validation_errors(design, targets)
    return float(RIDGES[min(errors[:, 0].argmin(), errors[:, 1:].sum(1).argmin())])


def smoother(
    design: np.ndarray, targets: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """The matrix (features, rows) that turns a column of values into its ridge regression.

    The ridge is the one that best predicts `targets`. It spares the constant, which comes first.
    """
    penalty = RIDGES[validation_errors(design, targets).sum(1).argmin()]
    penalties = np.where(np.arange(design.shape[1]) == 0, 0, penalty)
    weighted = design.T / len(design) if weights is None else design.T * (weights / weights.sum())
    return ridge(weighted @ design, weighted, penalties)


def conditional_mean(features: DenseFeatures, inputs: Inputs, targets: np.ndarray) -> Projected:
    """The ridge regression of each target on some features, as features in their turn."""
    return Projected(features, smoother(features.basis(inputs), targets) @ targets)
