"""Features of mixed columns for plain regression: a few for each column, and a kernel on all."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

# Arrays with a row each. Integers of shape (n,) are a category's codes; all others are numbers.
Columns = Sequence[np.ndarray]

_MOST_LEVELS = 300
_MOST_NUMBERS = 256  # More, such as pixels, give way to their principal components.
_MOST_BENDS = 160
_KNOTS = 5
_SAMPLE = 4000
_OUTERMOST = 10  # In standard deviations.


def _is_category(column: np.ndarray) -> bool:
    return column.ndim == 1 and column.dtype.kind in "iu"


def _numbers(columns: Columns, rows: np.ndarray) -> np.ndarray:
    blocks = [c[rows].reshape(len(rows), -1) for c in columns if not _is_category(c)]
    return np.hstack([np.empty((len(rows), 0)), *blocks], dtype=np.float64)


def pooled_share(codes: np.ndarray) -> float:
    """The share of a category's rows whose level is too rare to get an indicator."""
    return float(
        np.sort(np.unique(codes, return_counts=True)[1])[:-_MOST_LEVELS].sum() / len(codes)
    )


@dataclass(frozen=True, eq=False)
class Basis:
    """Standardised numbers, indicators of common levels, bends at quantiles, and a Nyström kernel.

    Attributes:
        center: The mean of each number.
        projection: Standardises the numbers, and reduces them if they are many.
        levels: For each category, the codes that have an indicator.
        bent: For each bend, the number that it is in.
        knots: Where each bend is.
        stretch: The scale of each number and indicator in the kernel's distance.
        landmarks: The kernel's centres, stretched.
        whitening: Turns similarities to those into features.
    """

    center: np.ndarray
    projection: np.ndarray
    levels: tuple[np.ndarray, ...]
    bent: np.ndarray
    knots: np.ndarray
    stretch: np.ndarray | None = None
    landmarks: np.ndarray | None = None
    whitening: np.ndarray | None = None

    @classmethod
    def of(cls, columns: Columns, rows: np.ndarray, rng: np.random.Generator) -> "Basis":
        """The additive basis that suits some rows."""
        levels = []
        for column in filter(_is_category, columns):
            codes, counts = np.unique(column[rows], return_counts=True)
            levels.append(codes[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]])
        numbers = _numbers(columns, rng.permutation(rows)[:_SAMPLE])
        center, spread = numbers.mean(0), numbers.std(0)
        scale = 1 / np.where(spread > 1e-12 * abs(center), spread, np.inf)
        if len(center) > _MOST_NUMBERS:
            some = (numbers[:1000] - center) * scale
            _, sizes, axes = np.linalg.svd(some, full_matrices=False)
            projection = (
                scale[:, None] * axes[:_MOST_NUMBERS].T * len(some) ** 0.5 / (sizes[0] or 1)
            )
        else:
            projection = np.diag(scale)
        numbers = (numbers - center) @ projection
        varied = [k for k, x in enumerate(numbers.T) if len(np.unique(x)) > 2]
        count = min(_KNOTS, _MOST_BENDS // max(len(varied), 1))
        knots = np.quantile(numbers[:, varied], np.arange(1, count + 1) / (count + 1), axis=0)
        bent = np.tile(np.array(varied, int), count)
        return cls(center, projection, tuple(levels), bent, knots.ravel().astype(np.float32))

    @property
    def variables(self) -> np.ndarray:
        """For each additive feature, the number or category that it belongs to."""
        numbers = self.projection.shape[1]
        categories = np.repeat(np.arange(len(self.levels)), [len(x) for x in self.levels])
        return np.concatenate([np.arange(numbers), numbers + categories, self.bent]).astype(int)

    @property
    def blocks(self) -> np.ndarray:
        """Features with one label share a penalty: slopes, a category, a number's bends, kernel."""
        labels = 1 + self.variables
        labels[: self.projection.shape[1]] = 0
        kernel = 0 if self.whitening is None else self.whitening.shape[1]
        return np.append(labels, np.full(kernel, labels.max(initial=0) + 1))

    def with_kernel(self, sample: np.ndarray, relevance: np.ndarray, size: int) -> "Basis":
        """Adds a kernel, in which half of the distance goes to the variables that matter.

        Args:
            sample: This basis at some rows, in random order.
            relevance: How much each variable matters, in any unit.
            size: The number of landmarks.
        """
        plain = sample[:, : sample.shape[1] - len(self.bent)]
        share = relevance / (relevance.sum() or 1) + 1 / max(len(relevance), 1)
        stretch = np.sqrt(share[self.variables[: plain.shape[1]]]).astype(np.float32)
        variance = float((plain * stretch).var(0).sum())
        if variance < 1e-12:
            return self
        stretch /= np.sqrt(variance, dtype=np.float32)
        landmarks = np.unique(plain[:size] * stretch, axis=0)
        sizes, axes = np.linalg.eigh(_similarity(landmarks, landmarks).astype(np.float64))
        kept = sizes > 1e-5 * sizes[-1]
        whitening = (axes[:, kept] / np.sqrt(sizes[kept])).astype(np.float32)
        return replace(self, stretch=stretch, landmarks=landmarks, whitening=whitening)

    def __call__(self, columns: Columns, rows: np.ndarray) -> np.ndarray:
        """The features at some rows, in float32."""
        numbers = (_numbers(columns, rows) - self.center) @ self.projection
        numbers = numbers.clip(-_OUTERMOST, _OUTERMOST).astype(np.float32)
        categories = zip(filter(_is_category, columns), self.levels, strict=True)
        plain = np.hstack([numbers, *(c[rows, None] == levels for c, levels in categories)])
        features = [plain, abs(numbers[:, self.bent] - self.knots)]
        if self.landmarks is not None:
            features.append(_similarity(plain * self.stretch, self.landmarks) @ self.whitening)
        return np.hstack(features)


def _similarity(points: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """A Gaussian kernel, for points whose variances add up to 1."""
    exponent = 2 * points @ landmarks.T
    exponent -= (points**2).sum(1)[:, None]
    exponent -= (landmarks**2).sum(1)
    return np.exp(exponent.clip(-30, 0))
