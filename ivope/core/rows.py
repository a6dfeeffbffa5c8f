"""The data of a conditional moment problem, in the one form that every method reads.

Each problem asks for the function f with E[Y − (Tf)(X) | Z] = 0, where Tf is a weighted sum of
values of f. On a table Tf is f(treatment). On transitions it is Q(s, a) − γ Q(s′, π). A `Query`
holds the points and weights of such a sum, so a method never needs to know which it is fitting.
"""

# mypy misreads `self` in a named tuple that is generic over a choice of types.
# mypy: disable-error-code="misc"

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, NamedTuple, TypeAlias, TypeVar

import jax
import numpy as np
from jaxtyping import Float

from ivope.core.traces import A, Traces, onwards

Inputs: TypeAlias = tuple[A, ...]  # One array for each part of a space.
Tree = TypeVar("Tree")

CHUNK_ROWS = 4096


@dataclass(frozen=True)
class Part:
    """One input of a function, such as the observation or the treatment.

    Attributes:
        name: The part's role in the problem.
        kind: A `vector` holds standardised floats. A `category` is one integer code, where a code
            outside the range stands for an unknown category. An `image` keeps its logged pixels.
        shape: (columns,) for a vector, (categories,) for a category and (height, width, channels)
            for an image.
        center: Subtracted from an image's pixels on use.
        scale: Divides an image's pixels on use.
    """

    name: str
    kind: Literal["vector", "category", "image"]
    shape: tuple[int, ...]
    center: float = 0.0
    scale: float = 1.0

    def numeric(self, values: A) -> A:
        """Gives the values as floats on a unit scale, with categories one-hot."""
        if self.kind == "category":
            return (values[:, None] == np.arange(self.shape[0])).astype(np.float32)
        if self.kind == "image":
            return (values.astype(np.float32) - self.center) / self.scale
        return values


@dataclass(frozen=True)
class Space:
    """The domain of a function: its inputs, and one head for each discrete action."""

    parts: tuple[Part, ...]
    heads: int = 1

    @property
    def columns(self) -> int:
        """The number of columns of `matrix`."""
        return sum(math.prod(part.shape) for part in self.parts)

    def marked(self, marks: Sequence[np.ndarray]) -> np.ndarray:
        """Marks columns of `matrix`, given a mark for each part or for each column of a vector."""
        pairs = zip(self.parts, marks, strict=True)
        return np.concatenate([np.broadcast_to(x, math.prod(part.shape)) for part, x in pairs])

    def matrix(self, inputs: Inputs) -> np.ndarray:
        """Joins the parts into one float32 matrix, a row for each point."""
        blocks = [part.numeric(values) for part, values in zip(self.parts, inputs, strict=True)]
        return np.hstack([block.reshape(len(block), -1) for block in blocks], dtype=np.float32)


def vectors(*sizes: int) -> Space:
    """A space of plain vectors."""
    return Space(tuple(Part(f"selected_{k}", "vector", (size,)) for k, size in enumerate(sizes)))


class Query(NamedTuple, Generic[A]):
    """A weighted sum of values of f for each row: Σ_k Σ_h weights[i, k, h] f_h(inputs[i, k]).

    Attributes:
        inputs: For each part, shape (rows, draws, ...), or (rows, 1, ...) if the draws share it.
        weights: The draws are independent, and are averaged.
    """

    inputs: Inputs[A]
    weights: Float[A, "rows draws heads"]

    @property
    def draws(self) -> int:
        return self.weights.shape[1]

    def points(self) -> Inputs[A]:
        """Lists the inputs of all rows and draws along one axis."""
        spread = (x.repeat(self.draws, 1) if x.shape[1] < self.draws else x for x in self.inputs)
        return tuple(x.reshape(len(x) * self.draws, *x.shape[2:]) for x in spread)

    def draw(self, index: int | jax.Array) -> "Query[A]":
        """Keeps one draw, reweighted so that the sum stays unbiased. The index wraps around."""
        inputs = tuple(x[:, index % x.shape[1]][:, None] for x in self.inputs)
        return Query(inputs, self.draws * self.weights[:, index % self.draws][:, None])

    def total(self, heads: Float[A, "points heads ..."]) -> Float[A, "rows ..."]:
        """Sums values given in the order of `points`."""
        heads = heads.reshape(*self.weights.shape, *heads.shape[2:])
        weights = self.weights.reshape(self.weights.shape + (1,) * (heads.ndim - 3))
        return (weights * heads).sum((1, 2))


class Rows(NamedTuple, Generic[A]):
    """A sample of (Y, X, Z), with Tf = known + noisy.

    Attributes:
        outcome: Y.
        known: The term of Tf at the present step, if there is one: Q(s, a), which Z determines.
        noisy: The confounded term of Tf: −γ Q(s′, π), or f(treatment).
        instrument: Z, with one draw and a weight of 1 on one head.
        traces: Ties between consecutive rows, if the past is an instrument too.
    """

    outcome: Float[A, " rows"]
    known: Query[A] | None
    noisy: Query[A]
    instrument: Query[A]
    traces: Traces[A] | None = None

    def transform(self, function: Callable[[Query[A]], A]) -> Float[A, "rows ..."]:
        """Gives Tf for each row, where `function` evaluates f (or features) on a query."""
        noisy = function(self.noisy)
        return noisy if self.known is None else function(self.known) + noisy

    def residual(self, function: Callable[[Query[A]], A]) -> Float[A, "rows ..."]:
        """Gives Y − Tf for each row."""
        return self.outcome - self.transform(function)

    def draw(self, index: int | jax.Array) -> "Rows[A]":
        """Keeps one draw of the noisy term."""
        return self._replace(noisy=self.noisy.draw(index))


Batch: TypeAlias = Rows[jax.Array]


def point_query(*inputs: np.ndarray) -> Query:
    """The query that evaluates a one-headed function at one point for each row."""
    weights = np.ones((len(inputs[0]), 1, 1), np.float32)
    return Query(tuple(x[:, None] for x in inputs), weights)


def count(tree: Any) -> int:
    """The number of rows in a tree of arrays."""
    return len(jax.tree.leaves(tree)[0])


def take(tree: Tree, index: np.ndarray | jax.Array | slice) -> Tree:
    """Selects rows from every array of a tree."""
    return jax.tree.map(lambda x: x[index], tree)


def select(rows: Rows, index: np.ndarray) -> Rows:
    """`take`, which also cuts the traces wherever the index skips rows."""
    some = take(rows, index)
    if some.traces is None:
        return some
    adjacent = np.diff(index, prepend=-2) == 1
    return some._replace(traces=some.traces._replace(carry=adjacent * some.traces.carry))


def instrumented(rows: Rows, function: Callable[[Query], np.ndarray]) -> np.ndarray:
    """A function of Z at each row, with what the traces bring of its earlier values."""
    values = function(rows.instrument)
    return (
        values if rows.traces is None else onwards(rows.traces.carry, rows.traces.weight * values)
    )


def chunks(tree: Tree, size: int = CHUNK_ROWS) -> Iterator[Tree]:
    """Cuts a tree of arrays into runs of rows, without copying."""
    for start in range(0, count(tree), size):
        yield take(tree, slice(start, start + size))


def subsample(index: np.ndarray, limit: int, rng: np.random.Generator) -> np.ndarray:
    """Keeps at most `limit` entries of an index, in their order."""
    if len(index) <= limit:
        return index
    return index[np.sort(rng.choice(len(index), limit, replace=False))]
