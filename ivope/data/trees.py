"""Arrays with rows first, alone or nested in dicts and tuples."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ivope.errors import InputError

Tree = Any

EXACT_INTEGERS = 2**53  # From here on, a float64 stands for several integers.


def map_leaves(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """Applies `function` to matching leaves. Unlike dm-tree, it takes a list for an array."""
    if isinstance(tree, Mapping):
        return {key: map_leaves(function, tree[key], *(o[key] for o in others)) for key in tree}
    if isinstance(tree, tuple):
        parts = [map_leaves(function, *group) for group in zip(tree, *others, strict=True)]
        return type(tree)(*parts) if hasattr(tree, "_fields") else tuple(parts)
    return function(tree, *others)


def named_leaves(tree: Tree, name: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each leaf with its path, such as `name/cart/0`. Dict keys come in sorted order."""
    if not isinstance(tree, Mapping | tuple):
        yield name, tree
        return
    for key in sorted(tree, key=str) if isinstance(tree, Mapping) else range(len(tree)):
        yield from named_leaves(tree[key], f"{name}/{key}" if name else str(key))


def leaves(tree: Tree) -> list[Any]:
    """The leaves, in the order of `named_leaves`."""
    return [leaf for _, leaf in named_leaves(tree)]


def from_paths(flat: Mapping[str, Any]) -> Tree:
    """Undoes `named_leaves`. Siblings named 0, 1, 2… become a tuple."""
    if "" in flat:
        return flat[""]
    groups: dict[str, dict[str, Any]] = {}
    for path, leaf in flat.items():
        head, _, rest = path.partition("/")
        groups.setdefault(head, {})[rest] = leaf
    return from_parts({head: from_paths(group) for head, group in groups.items()})


def from_parts(parts: dict[str, Tree]) -> Tree:
    """A tuple if the parts are named 0, 1, 2…, as formats without tuples store one."""
    positions = [str(index) for index in range(len(parts))]
    return tuple(parts[key] for key in positions) if parts.keys() == set(positions) else parts


def num_rows(tree: Tree) -> int:
    """The length of the first axis."""
    return len(leaves(tree)[0])


def take(tree: Tree, rows: Any) -> Tree:
    """Indexes every leaf by `rows`."""
    return map_leaves(lambda leaf: leaf[rows], tree)


def stack(trees: Sequence[Tree]) -> Tree:
    """Makes rows of single items."""
    return map_leaves(lambda *items: np.array(items), *trees)


def concatenate(trees: Sequence[Tree]) -> Tree:
    """Joins batches of rows."""
    return map_leaves(lambda *parts: np.concatenate(parts), *trees)


def as_matrix(tree: Tree) -> np.ndarray:
    """All of each row's numbers side by side, as float64 of shape (n, d)."""
    columns = [leaf.reshape(len(leaf), int(np.prod(leaf.shape[1:]))) for leaf in leaves(tree)]
    return np.concatenate(columns, axis=1, dtype=np.float64)


def is_large(leaf: np.ndarray) -> bool:
    """Whether an array holds numbers so large that a float64 can't tell neighbours apart."""
    return leaf.size > 0 and max(leaf.max().item(), -leaf.min().item()) >= EXACT_INTEGERS


def as_comparable(tree: Tree) -> np.ndarray:
    """`as_matrix` for telling rows apart. Integers that it would merge give way to their ranks."""

    def ranked(leaf: np.ndarray) -> np.ndarray:
        if leaf.dtype.kind not in "iu" or not is_large(leaf):
            return leaf
        return np.unique(leaf, return_inverse=True)[1].reshape(leaf.shape)

    return as_matrix(map_leaves(ranked, tree))


def equal_rows(tree: Tree, other: Tree) -> np.ndarray:
    """Flags the rows that are exactly those of `other`, or its only row."""
    pairs = zip(leaves(tree), leaves(other), strict=True)
    return np.all([(a == b).all(axis=tuple(range(1, a.ndim))) for a, b in pairs], axis=0)


def row_shapes(tree: Tree) -> dict[str, tuple[int, ...]]:
    """The shape of one row of each leaf, by path."""
    return {path: leaf.shape[1:] for path, leaf in named_leaves(tree)}


def describe_shapes(tree: Tree) -> str:
    """`row_shapes` for a message."""
    return ", ".join(f"{path} {shape}".strip() for path, shape in row_shapes(tree).items())


def as_array(values: Any, name: str) -> np.ndarray:
    """`np.asarray`, with an error that names ragged `values`."""
    try:
        return np.asarray(values)
    except (ValueError, TypeError) as error:
        raise InputError(f"The rows of {name} differ in shape. Make them equal.") from error


def to_numpy(values: Any) -> np.ndarray:
    """A copy of an array of any framework."""
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values).copy()


def as_numbers(tree: Tree, name: str, *, allow_nan: bool = False) -> Tree:
    """Converts the leaves to arrays, and checks that they are finite and equally long."""
    arrays = map_leaves(lambda leaf: as_array(leaf, f"`{name}`"), tree)
    lengths = {}
    for path, array in named_leaves(arrays, name):
        _check_leaf(array, path, allow_nan)
        lengths[path] = len(array)
    if not lengths:
        raise InputError(f"`{name}` holds no arrays. Give an array with a row for each step.")
    if len(set(lengths.values())) > 1:
        raise InputError(f"The parts of `{name}` differ in length: {lengths}. Make them equal.")
    return arrays


def _check_leaf(array: np.ndarray, name: str, allow_nan: bool) -> None:
    if array.ndim == 0:
        raise InputError(f"`{name}` is a single value. Give an array with a row for each step.")
    if array.dtype.kind not in "biuf":
        raise InputError(
            f"`{name}` holds values of type {array.dtype}, not real numbers. Encode them as "
            "numbers, and give structured observations as a dict of arrays."
        )
    if len(array) and not array.size:
        raise InputError(f"`{name}` has shape {array.shape}. Give each row at least one number.")
    if array.dtype.kind != "f":
        return
    unusable = np.isinf(array) if allow_nan else ~np.isfinite(array)
    if unusable.any():
        bad = np.flatnonzero(unusable.reshape(len(array), -1).any(axis=1))
        raise InputError(
            f"`{name}` has NaN or infinity in {len(bad)} row(s), first in row {bad[0]} (counting "
            "from 0). Correct those values or remove their episodes."
        )
