"""The sums that a two-stage solve needs, accumulated chunk by chunk in float64."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import cast

import numpy as np
from jaxtyping import Float
from scipy import sparse

from ivope.core.features import DenseFeatures, Features, Matrix
from ivope.core.rows import Rows, chunks, select, take
from ivope.core.traces import Traces, backwards_in_runs

_CHUNK_NUMBERS = 1 << 20
_KEPT_NUMBERS = 1 << 26
_Sides = tuple[Rows, np.ndarray, np.ndarray]  # Some rows, their φ, and their d and y side by side.


@dataclass(frozen=True, eq=False)
class Moments:
    """Sums over rows, with φ the instrument's features and d = Tψ the regressors.

    Moments of disjoint samples add up to the moments of their union.

    Attributes:
        count: The number of rows.
        zz: Σ φφᵀ. It is block diagonal, so only the blocks are kept. For indicator features,
            each cell is a block of width 1.
        zx: Σ φdᵀ, sparse for indicator features.
        zy: Σ φy.
    """

    count: int
    zz: Float[np.ndarray, "heads width width"]
    zx: Matrix
    zy: Float[np.ndarray, " z"]

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(
            self.count + other.count, self.zz + other.zz, self.zx + other.zx, self.zy + other.zy
        )


def sum_moments(rows: Rows, index: np.ndarray, x: Features, z: Features) -> Moments:
    """Sums the moments of the indexed rows, with features `x` for f and `z` for the instrument."""
    if isinstance(z, DenseFeatures):
        return (
            _sum_dense(rows, index, x, z) if rows.traces is None else _sum_traced(rows, index, x, z)
        )
    zz, zx, zy = np.zeros(z.size), sparse.csr_array((z.size, x.size)), np.zeros(z.size)
    for part in chunks(index, 1 << 16):
        chunk = take(rows, part)
        phi = z.design(chunk.instrument)
        zz += phi.sum(0)
        zx = zx + phi.T @ chunk.transform(x.design)
        zy += phi.T @ chunk.outcome
    return Moments(len(index), zz[:, None, None], zx, zy)


def _sum_dense(rows: Rows, index: np.ndarray, x: Features, z: DenseFeatures) -> Moments:
    """A row touches one block of φ, so going head by head saves a factor of `heads` in time."""
    heads = z.space.heads
    zz = np.zeros((heads, z.width, z.width))
    zx = np.zeros((heads, z.width, x.size))
    zy = np.zeros((heads, z.width))
    # When f and Z share features, the known term's share of `zx` is a copy of `zz`.
    shared = x is z and rows.known is rows.instrument
    row_heads = rows.instrument.weights[index, 0].argmax(1)
    size = max(512, _CHUNK_NUMBERS // max(x.size, z.width))
    for head in range(heads):
        for part in chunks(index[row_heads == head], size):
            chunk = take(rows, part)
            phi = z.basis(chunk.instrument.points())
            zz[head] += phi.T @ phi
            zx[head] += phi.T @ (x.design(chunk.noisy) if shared else chunk.transform(x.design))
            zy[head] += phi.T @ chunk.outcome
        if shared:
            zx[head, :, head * z.width : (head + 1) * z.width] += zz[head]
    return Moments(len(index), zz, zx.reshape(z.size, x.size), zy.ravel())


def _chunk_rows(*widths: int) -> int:
    return 512 * max(1, _CHUNK_NUMBERS // 512 // max(widths))


def _sum_traced(rows: Rows, index: np.ndarray, x: Features, z: DenseFeatures) -> Moments:
    rows = select(rows, index)

    def sides(chunk: Rows) -> _Sides:
        phi = z.basis(chunk.instrument.points())
        if x is z:
            sides = np.column_stack([x.design(chunk.noisy), chunk.outcome])
            return _with_known(chunk, phi, sides)
        return chunk, phi, np.column_stack([chunk.transform(x.design), chunk.outcome])

    parts = list(chunks(rows, _chunk_rows(x.size, z.width)))
    return _sum_backwards(map(sides, reversed(parts)), x, z)


def _by_head(sides: np.ndarray, width: int) -> np.ndarray:
    return sides[:, :-1].reshape(len(sides), -1, width)  # A view, as it only splits an axis.


def _with_known(chunk: Rows, phi: np.ndarray, sides: np.ndarray) -> _Sides:
    """Where f and Z share features, the known term is φ in the block of the row's head."""
    blocks = _by_head(sides, phi.shape[1])
    rows = slice(None) if blocks.shape[1] == 1 else np.arange(len(phi))
    heads = 0 if blocks.shape[1] == 1 else chunk.instrument.weights[:, 0].argmax(1)
    blocks[rows, heads] += phi
    return chunk, phi, sides


def _sum_backwards(parts: Iterable[_Sides], x: Features, z: DenseFeatures) -> Moments:
    """Takes chunks from the last to the first, so that each knows what follows it."""
    heads, total, later = z.space.heads, 0, np.zeros(x.size + 1)
    zz, sums = np.zeros((heads, z.width, z.width)), np.zeros((heads, z.width, x.size + 1))
    for chunk, phi, sides in parts:
        traces, head = cast(Traces, chunk.traces), chunk.instrument.weights[:, 0].argmax(1)
        sides[-1] += later
        sides = backwards_in_runs(traces.carry, sides)
        total, later = total + len(phi), traces.carry[0] * sides[0]
        for k in np.unique(head):
            own = slice(None) if heads == 1 else head == k
            weight, some = traces.weight[own, None], phi[own]
            rooted = some * np.sqrt(weight, dtype=np.float64)
            zz[k] += rooted.T @ rooted
            sums[k] += (some * weight).T @ sides[own]
    return Moments(total, zz, sums[..., :-1].reshape(z.size, x.size), sums[..., -1].ravel())


class Expanded:
    """Traced rows under float32 features, which are worked out once for a solve and its residuals.

    Those of rows past `_KEPT_NUMBERS` are worked out on each use. Σ φφᵀ is in float64 throughout,
    as it must stay positive. The other products round less within a chunk than the features did.
    """

    def __init__(self, rows: Rows, features: DenseFeatures) -> None:
        self._features, size = features, _chunk_rows(features.size)
        self._chunks = list(chunks(rows, size))
        kept = self._chunks[: _KEPT_NUMBERS // (2 * size * features.width)]
        self._kept = [self._expand(chunk) for chunk in kept]

    def moments(self) -> Moments:
        """As `sum_moments`, with these features on both sides."""

        def sides(k: int) -> _Sides:
            chunk, phi, following, shares = self._part(k)
            both = np.empty((len(phi), self._features.size + 1), np.float32)
            np.multiply(shares[:, :, None], following[:, None], out=_by_head(both, phi.shape[1]))
            both[:, -1] = chunk.outcome
            return _with_known(chunk, phi, both)

        order = reversed(range(len(self._chunks)))
        return _sum_backwards(map(sides, order), self._features, self._features)

    def predict(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The known and the noisy term of each row, for each column of coefficients."""
        heads, found = self._features.space.heads, []
        blocks = np.hstack(np.split(theta, heads), dtype=np.float32)
        for chunk, phi, following, shares in map(self._part, range(len(self._chunks))):
            pairs = (phi, chunk.instrument.weights[:, 0]), (following, shares)
            found.append(
                [np.einsum("nhk,nh->nk", (x @ blocks).reshape(*w.shape, -1), w) for x, w in pairs]
            )
        known, noisy = np.concatenate(found, axis=1, dtype=np.float64)
        return known, noisy

    def _part(self, k: int) -> tuple[Rows, np.ndarray, np.ndarray, np.ndarray]:
        chunk = self._chunks[k]
        return chunk, *(self._kept[k] if k < len(self._kept) else self._expand(chunk))

    def _expand(self, chunk: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """φ, and the noisy term's design as a basis times a share for each head.

        A query has several draws or several heads, but never both.
        """
        phi, following = (
            self._features.basis(query.points(), np.float32)
            for query in (chunk.instrument, chunk.noisy)
        )
        weights = chunk.noisy.weights
        if chunk.noisy.draws == 1:
            return phi, following, weights[:, 0]
        pooled = weights.transpose(0, 2, 1) @ following.reshape(*weights.shape[:2], -1)
        return phi, pooled[:, 0], np.ones_like(weights[:, 0])
