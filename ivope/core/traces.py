"""Traces, which make the past of an episode an instrument for each row's residual.

With weights w and factors c that depend on the past alone, z_t = w_t φ_t + c_t z_(t−1) is an
instrument as valid as φ_t. Its moment Σ z_t δ_t equals Σ w_t φ_t Δ_t, where
Δ_t = δ_t + c_(t+1) Δ_(t+1) is the residual over many steps. Errors of f then compound over fewer
bootstraps.
"""

# mypy misreads `self` in a named tuple that is generic over a choice of types.
# mypy: disable-error-code="misc"

from typing import Generic, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float
from scipy.linalg import lapack
from typing_extensions import TypeVar

# Rows are NumPy's on the host, which is the default, and JAX's inside a compiled step.
A = TypeVar("A", np.ndarray, jax.Array, default=np.ndarray)

_RUN = 16
SHORT_WINDOW = 8  # Empirical. The batch of one update should still hold rows of many episodes.


class Traces(NamedTuple, Generic[A]):
    """How each row is tied to the one before it.

    Attributes:
        carry: c, from 0 to γ. It is 0 where the row before is not the step before.
        weight: w, from 0 to 1: how much the row resembles those that the answer rests on.
        alike: How like the policy's the row's own action is, from 0 to 1. `carry` is γ times it.
        first: Marks the first row of each episode.
    """

    carry: Float[A, " rows"]
    weight: Float[A, " rows"]
    alike: Float[A, " rows"]
    first: Bool[A, " rows"]


def _recur(carry: np.ndarray, values: np.ndarray, transpose: str) -> np.ndarray:
    band = np.stack([np.ones(len(carry)), np.append(-carry[1:], 0)])
    solved = lapack.dtbtrs(band, values.reshape(len(values), -1), "L", transpose, "U")[0]
    return solved.reshape(values.shape)


def onwards(carry: np.ndarray, values: Float[np.ndarray, "rows ..."]) -> np.ndarray:
    """x_t = values_t + c_t x_(t−1)."""
    return _recur(carry, values, "N")


def backwards(carry: np.ndarray, values: Float[np.ndarray, "rows ..."]) -> np.ndarray:
    """x_t = values_t + c_(t+1) x_(t+1)."""
    return _recur(carry, values, "T")


def backwards_in_runs(carry: np.ndarray, values: Float[np.ndarray, "rows columns"]) -> np.ndarray:
    """`backwards` by matrix products, where LAPACK takes a number at a time. It spoils `values`."""
    if len(values) % _RUN:
        return backwards(carry, values)
    runs = values.reshape(len(values) // _RUN, _RUN, -1)
    ahead = np.append(carry[1:], 0).astype(values.dtype).reshape(len(runs), 1, _RUN)
    later = np.triu(np.ones((_RUN, _RUN), bool))
    onto = np.where(later, ahead, 1).cumprod(2)  # From row i of a run to the row after row j.
    within = later * np.concatenate([np.ones_like(onto[..., :1]), onto[..., :-1]], 2)
    firsts = backwards(np.roll(onto[:, 0, -1], 1), (within[:, :1] @ runs)[:, 0])
    runs[:-1, -1] += ahead[:-1, 0, -1:] * firsts[1:]
    return (within @ runs).reshape(values.shape)


def windows(
    traces: Traces, pool: np.ndarray, length: int, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Draws runs of consecutive rows from a sorted pool, by the weight of the row that leads each.

    No run starts before an episode does, so its first row stands in for those that would have.
    """
    chances = np.cumsum(
        traces.weight[pool] * np.where(traces.first[pool], length / 2, 1), dtype=float
    )
    leading = np.searchsorted(chances, rng.random(count) * chances[-1])
    return pool[(leading[:, None] + np.arange(length)) % len(pool)]


def window_weights(traces: Traces[Array], window: int) -> Float[Array, " rows"]:
    """What is left of each row's weight in a batch that `windows` drew, with a mean of 1."""
    weights = traces.weight.reshape(-1, window)
    left = (weights / weights[:, :1]).clip(max=1).ravel()
    return left / left.mean()


def within_windows(
    carry: Float[Array, " rows"], values: Float[Array, "rows ..."], window: int
) -> Float[Array, "rows ..."]:
    """`backwards` in a compiled step, on a batch made of runs of `window` rows."""
    runs = values.reshape(-1, window, *values.shape[1:])
    factors = carry.reshape(-1, window, *[1] * (values.ndim - 1))

    def step(later: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        total = row[0] + later
        return row[1] * total, total

    rows = (runs.swapaxes(0, 1), factors.swapaxes(0, 1))
    return (
        jax.lax.scan(step, 0 * runs[:, 0], rows, reverse=True)[1]
        .swapaxes(0, 1)
        .reshape(values.shape)
    )


def over_steps(
    traces: Traces[Array] | None, values: Float[Array, "rows ..."]
) -> Float[Array, "rows ..."]:
    """Δ from δ, in a batch of short windows. Without traces it is δ."""
    return values if traces is None else within_windows(traces.carry, values, SHORT_WINDOW)


def mean_over(traces: Traces[Array] | None, values: Float[Array, " rows"]) -> Float[Array, ""]:
    """The mean over such a batch, with the rows' weights if it has traces."""
    return (values if traces is None else window_weights(traces, SHORT_WINDOW) * values).mean()
