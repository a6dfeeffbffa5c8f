"""Several networks of one form, with their parameters stacked along a first axis."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from ivope.core.compiling import BLOCK, in_batches
from ivope.core.networks import Network, Params
from ivope.core.rows import Inputs, count


def stacked(trees: Sequence[Any]) -> Any:
    """Joins several networks' parameters or states along a new first axis."""
    return jax.tree.map(lambda *xs: np.stack(xs), *trees)


def unstacked(params: Params) -> list[Params]:
    """Undoes `stacked`."""
    return [jax.tree.map(lambda x, k=k: x[k], params) for k in range(count(params))]


def members_outputs(
    network: Network, params: Params, sizes: np.ndarray, inputs: Inputs
) -> np.ndarray:
    """The outputs of several networks, whose parameters are stacked, each for its run of rows."""
    blocks = -(-sizes // BLOCK)
    member = np.arange(len(sizes), dtype=np.int32).repeat(BLOCK * blocks)
    place = np.arange(len(member)) - BLOCK * (blocks.cumsum() - blocks)[member]
    real = place < sizes[member]
    if not real.all():
        inputs = tuple(x[real.cumsum() - 1] for x in inputs)
    return in_batches(_own_outputs, network, params, (inputs, member))[real]


def _own_outputs(network: Network, params: Params, block: tuple[Inputs[Array], Array]) -> Array:
    inputs, member = block
    return network.apply(jax.tree.map(lambda x: x[member[0]], params), inputs)[1]
