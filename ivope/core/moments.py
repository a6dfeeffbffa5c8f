"""The sums that a two-stage solve needs, accumulated chunk by chunk in float64."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy import sparse

from ivope.core.features import DenseFeatures, Features, Matrix
from ivope.core.rows import Rows, chunks, take
from ivope.core.traces import Traces, backwards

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
        return (
            _sum_dense(rows, index, x, z)
            if rows.traces is None
            else _sum_traced(rows, rows.traces, index, x, z)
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


def _sum_traced(
    rows: Rows, traces: Traces, index: np.ndarray, x: Features, z: DenseFeatures
) -> Moments:
    """Sums from the last row back, so that each chunk knows what follows it."""
    heads = z.space.heads
    zz, sums = np.zeros((heads, z.width, z.width)), np.zeros((heads, z.width, x.size + 1))
    carry = traces.carry[index] * (np.diff(index, prepend=-2) == 1)
    size, later = max(512, _CHUNK_NUMBERS // max(x.size, z.width)), np.zeros(x.size + 1)
    for part, ties in list(chunks((index, carry), size))[::-1]:
        chunk = take(rows, part)
        phi, head = z.basis(chunk.instrument.points()), chunk.instrument.weights[:, 0].argmax(1)
        sides = np.zeros((len(part), x.size + 1), order="F")
        sides[:, :-1], sides[:, -1] = x.design(chunk.noisy), chunk.outcome
        if x is not z and chunk.known is not None:
            sides[:, :-1] += x.design(chunk.known)
        for k in range(heads if x is z else 0):
            sides[:, k * z.width : (k + 1) * z.width] += phi * (head == k)[:, None]
        sides[-1] += later
        sides = backwards(ties, sides)
        later, weighted = ties[0] * sides[0], phi * traces.weight[part, None]
        for k in np.unique(head):
            own = slice(None) if heads == 1 else head == k
            zz[k] += weighted[own].T @ phi[own]
            sums[k] += weighted[own].T @ sides[own]
    return Moments(len(index), zz, sums[..., :-1].reshape(z.size, x.size), sums[..., -1].ravel())
