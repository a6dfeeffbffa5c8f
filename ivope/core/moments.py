"""The sums that a two-stage solve needs, accumulated chunk by chunk in float64."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy import sparse

from ivope.core.features import DenseFeatures, Features, Matrix
from ivope.core.rows import Rows, chunks, take

_CHUNK_NUMBERS = 1 << 20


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
        return _sum_dense(rows, index, x, z)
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
