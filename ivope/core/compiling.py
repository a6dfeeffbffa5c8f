"""Compiled functions that keep their precision, and take any number of rows."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ivope.core.rows import count

BLOCK, _BLOCKS = 128, 8
_WIDE_ROW = 1024  # Rows of more numbers, such as images, are too dear to pad far.


def compiled(
    function: Callable[..., Any], cpu_options: dict[str, Any] | None = None, **options: Any
) -> Callable[..., Any]:
    """`jax.jit`, with matrix products in full float32.

    TensorFloat-32, a GPU's default, is too coarse for the difference of two close values of Q.
    `cpu_options` go to the compiler only on a CPU, as a GPU's doesn't support them all.
    """

    @functools.wraps(function)
    def precisely(*args: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(*args)

    anywhere = jax.jit(precisely, **options)
    if cpu_options is None:
        return anywhere
    on_cpu = jax.jit(precisely, compiler_options=cpu_options, **options)
    # Asking for the backend starts it, which must wait for the first call.
    return lambda *args: (on_cpu if jax.default_backend() == "cpu" else anywhere)(*args)


def in_batches(function: Callable[..., Any], form: Hashable, params: Any, inputs: Any) -> Any:
    """Gives `function(form, params, inputs)`, compiled once for any number of rows."""
    leaves, shape = jax.tree.flatten(inputs)
    rows, parts = len(leaves[0]), []
    capacity = BLOCK * (_BLOCKS if sum(x[:1].size for x in leaves) <= _WIDE_ROW else 1)
    for start in range(0, rows, capacity):
        size = min(capacity, rows - start)
        chunk = jax.tree.unflatten(shape, [_filled(x[start:][:size], capacity) for x in leaves])
        found = _in_blocks(function, form, params, chunk, np.int32(-(-size // BLOCK)))
        found, outputs = jax.tree.flatten(found)
        parts.append([np.asarray(x)[:size] for x in found])
    return jax.tree.unflatten(outputs, map(np.concatenate, zip(*parts, strict=True)))


def _filled(values: np.ndarray, rows: int) -> np.ndarray:
    if len(values) == rows:
        return values
    filled = np.zeros((rows, *values.shape[1:]), values.dtype)
    filled[: len(values)] = values
    return filled


@functools.partial(compiled, static_argnums=(0, 1))
def _in_blocks(
    function: Callable[..., Any], form: Hashable, params: Any, inputs: Any, blocks: Array
) -> Any:
    """Works on the first few blocks of rows. One block at a time stays in the CPU's cache."""
    inputs = jax.tree.map(lambda x: x.reshape(len(x) // BLOCK, BLOCK, *x.shape[1:]), inputs)
    apply = jax.jit(lambda k: function(form, params, jax.tree.map(lambda x: x[k], inputs)))

    def fill(k: Array, outputs: Any) -> Any:
        return jax.tree.map(lambda old, new: old.at[k].set(new), outputs, apply(k))

    most = count(inputs)
    empty = jax.tree.map(lambda x: jnp.zeros((most, *x.shape), x.dtype), apply.eval_shape(blocks))
    outputs = jax.lax.fori_loop(0, blocks, fill, empty)
    return jax.tree.map(lambda x: x.reshape(most * BLOCK, *x.shape[2:]), outputs)
