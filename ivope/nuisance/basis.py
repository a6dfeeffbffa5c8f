"""Mixed columns as features, and the ridge regression that the built-in models start from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ivope.core.features import Nystrom, gaussian_kernel
from ivope.core.ridge import Ridge, block_ridge
from ivope.core.rows import vectors

# Arrays with a row each. Integers of shape (n,) are a category's codes; all others are numbers.
Columns = Sequence[np.ndarray]
Model = Callable[[Columns, np.ndarray], np.ndarray]  # From some rows to a number for each action.

# Budgets of time: the indicators of one category, the numbers (more, such as pixels, give way to
# their principal components), the knots of one number and of all, and the kernel's landmarks.
_MOST_LEVELS, _MOST_NUMBERS, _KNOTS, _MOST_KNOTS, _LANDMARKS = 300, 256, 5, 160, 200
_SOLVE_COST = 2.5e8  # A budget of time: regressions times the cube of their features.
_TRAINING_CELLS = 30_000_000  # Rows times features, 120 MB. Past that, a model trains on a sample.
_SAMPLE = 4000  # Rows enough for a mean or a quantile to 2% of a standard deviation.
_OUTERMOST = 10  # In standard deviations. By Chebyshev's inequality, under 1% of rows lie beyond.


def is_category(column: np.ndarray) -> bool:
    return column.ndim == 1 and column.dtype.kind in "iu"


def numbers_of(columns: Columns, rows: np.ndarray) -> np.ndarray:
    blocks = [c[rows].reshape(len(rows), -1) for c in columns if not is_category(c)]
    return np.hstack([np.empty((len(rows), 0)), *blocks], dtype=np.float64)


def _indicators(columns: Columns, rows: np.ndarray, levels: Columns) -> list[np.ndarray]:
    pairs = zip(filter(is_category, columns), levels, strict=True)
    return [column[rows, None] == codes for column, codes in pairs]


def common_levels(columns: Columns, rows: np.ndarray) -> Columns:
    """For each category, the codes that get an indicator."""
    tallies = (np.unique(c[rows], return_counts=True) for c in filter(is_category, columns))
    return [codes[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]] for codes, counts in tallies]


def one_hot(columns: Columns, rows: np.ndarray, levels: Columns) -> np.ndarray:
    """The numbers as they are, and then the indicators of those levels."""
    return np.hstack([numbers_of(columns, rows), *_indicators(columns, rows, levels)])


def pooled_share(codes: np.ndarray) -> float:
    """The share of a category's rows whose level is too rare to get an indicator."""
    counts = np.sort(np.unique(codes, return_counts=True)[1])
    return float(counts[:-_MOST_LEVELS].sum() / len(codes))


@dataclass(frozen=True, eq=False)
class Basis:
    """Standardised numbers, indicators of common levels, linear splines, and a Nyström kernel.

    Attributes:
        center: The mean of each number.
        projection: Standardises the numbers, and reduces them if they are many.
        levels: For each category, the codes that have an indicator.
        hinged: For each knot, the number that it is in.
        knots: Where each is.
        kernel: Features of the numbers and indicators together.
    """

    center: np.ndarray
    projection: np.ndarray
    levels: Columns
    hinged: np.ndarray
    knots: np.ndarray
    kernel: Nystrom | None = None

    @classmethod
    def of(cls, columns: Columns, rows: np.ndarray, rng: np.random.Generator) -> "Basis":
        """The additive basis that suits some rows."""
        numbers = numbers_of(columns, rng.permutation(rows)[:_SAMPLE])
        center, spread = numbers.mean(0), numbers.std(0)
        scale = 1 / np.where(spread > 1e-12 * abs(center), spread, np.inf)
        if len(center) > _MOST_NUMBERS:
            some = (numbers[:1000] - center) * scale
            _, sizes, axes = np.linalg.svd(some, full_matrices=False)
            projection = scale[:, None] * axes[:_MOST_NUMBERS].T
            projection *= len(some) ** 0.5 / (sizes[0] or 1)
        else:
            projection = np.diag(scale)
        numbers = (numbers - center) @ projection
        varied = [k for k, x in enumerate(numbers.T) if len(np.unique(x)) > 2]
        count = min(_KNOTS, _MOST_KNOTS // max(len(varied), 1))
        knots = np.quantile(numbers[:, varied], np.arange(1, count + 1) / (count + 1), axis=0)
        hinged, levels = np.tile(np.array(varied, int), count), common_levels(columns, rows)
        return cls(center, projection, levels, hinged, knots.ravel().astype(np.float32))

    @property
    def variables(self) -> np.ndarray:
        """For each additive feature, the number or category that it belongs to."""
        numbers = self.projection.shape[1]
        categories = np.repeat(np.arange(len(self.levels)), [len(x) for x in self.levels])
        return np.concatenate([np.arange(numbers), numbers + categories, self.hinged]).astype(int)

    @property
    def blocks(self) -> np.ndarray:
        """Features with one label share a penalty: slopes, a category, a spline, the kernel."""
        labels = 1 + self.variables
        labels[: self.projection.shape[1]] = 0
        kernel = self.kernel.width - 1 if self.kernel else 0
        return np.append(labels, np.full(kernel, labels.max(initial=0) + 1))

    def with_kernel(self, sample: np.ndarray, relevance: np.ndarray, size: int) -> "Basis":
        """Adds a kernel, in which half of the distance goes to the variables that matter.

        Args:
            sample: This basis at some rows, in random order.
            relevance: How much each variable matters, in any unit.
            size: The number of landmarks.
        """
        plain = sample[:, : sample.shape[1] - len(self.hinged)]
        share = relevance / (relevance.sum() or 1) + 1 / max(len(relevance), 1)
        share = share[self.variables[: plain.shape[1]]]
        if (variance := plain.var(0) @ share) < 1e-12:
            return self
        space, landmarks = vectors(plain.shape[1]), np.unique(plain[:size], axis=0)
        return replace(self, kernel=Nystrom.of(space, landmarks, variance / share, least=1e-5))

    def __call__(self, columns: Columns, rows: np.ndarray) -> np.ndarray:
        """The features at some rows, in float32."""
        numbers = (numbers_of(columns, rows) - self.center) @ self.projection
        numbers = numbers.clip(-_OUTERMOST, _OUTERMOST).astype(np.float32)
        plain = np.hstack([numbers, *_indicators(columns, rows, self.levels)])
        features = [plain, abs(numbers[:, self.hinged] - self.knots)]
        if kernel := self.kernel:
            near = gaussian_kernel(plain, kernel.landmarks, kernel.bandwidth, np.float32)
            features.append(near @ kernel.whitening.astype(np.float32))
        return np.hstack(features)


def effective(weights: np.ndarray | None, rows: np.ndarray) -> np.ndarray:
    """The weights of some rows, scaled to add up to their effective sample size (Kish's)."""
    some = np.ones(len(rows)) if weights is None else weights[rows] + 1e-12
    return (some * (some.sum() / (some @ some))).astype(np.float32)


def centred(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Columns less their weighted means, and those means."""
    center = weights @ values / weights.sum()
    return values - center, center


def strongest(scores: np.ndarray, regressions: int) -> np.ndarray:
    """As many of the best features as can be afforded."""
    return np.sort(np.argsort(-scores, kind="stable")[: int(np.cbrt(_SOLVE_COST / regressions))])


def regress(
    features: np.ndarray, targets: np.ndarray, weights: np.ndarray, blocks: np.ndarray
) -> tuple[np.ndarray, Ridge]:
    """Regresses centred targets on centred features. Gives the features kept, and the fit."""
    crosses = ((targets.T * weights) @ features).astype(np.float64)
    sizes = np.einsum("ij,ij->j", features, features) + 1e-9
    kept = strongest((crosses**2).sum(0) / sizes, 1)
    some = features[:, kept] * np.sqrt(weights, dtype=np.float64)[:, None]
    squares = float((weights @ np.square(targets, dtype=np.float64)).sum())
    gram, count = (some.T @ some)[None], float(weights.sum()) * targets.shape[1]
    return kept, block_ridge(gram, crosses[:, kept], squares, count, blocks[kept])


def fitted_basis(
    columns: Columns,
    rows: np.ndarray,
    targets: Callable[[np.ndarray], np.ndarray],
    weights: np.ndarray | None,
    rng: np.random.Generator,
) -> tuple[Basis, np.ndarray]:
    """A basis whose kernel heeds what an additive fit finds, and the rows that it can afford."""
    basis, some = Basis.of(columns, rows, rng), rows[:10_000]
    sample, weights = basis(columns, some), effective(weights, some)
    features, wanted = (centred(x, weights)[0] for x in (sample, targets(some)))
    kept, ridge = regress(features, wanted, weights, basis.blocks)
    variables, relevance = basis.variables[kept], np.zeros(basis.variables.max(initial=-1) + 1)
    for variable in np.unique(variables):
        own = variables == variable
        effect = features[:2000, kept[own]] @ ridge.coefficients[:, own].T
        relevance[variable] = np.sqrt(np.square(effect).mean())
    basis = basis.with_kernel(sample, relevance, min(_LANDMARKS, 1 + len(rows) // 4))
    return basis, rows[: _TRAINING_CELLS // max(len(basis.blocks), 1)]
