"""A bandit policy's value: the bridge at the policy's action and at the same row's proxies."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ivope.core.rows import Query
from ivope.data.policies.policy import Policy, PolicyFunction
from ivope.data.policies.table import TablePolicy, numeric_levels
from ivope.data.tables.codes import are_codes
from ivope.data.tables.columns import Column, label
from ivope.data.tables.points import Points
from ivope.data.tables.table import Table
from ivope.problems.columns import Block

# Bounds on time. The noise of the draws averages out over the rows, and is in the standard error.
_DRAWS = 16
_DRAWN_NUMBERS = 200_000


@dataclass(frozen=True, eq=False)
class Actions:
    """What a policy does in each row.

    Attributes:
        choices: Treatments, each with a value for every row.
        weights: The chance of each, shape (rows, choices).
    """

    choices: tuple[Points, ...]
    weights: np.ndarray

    def query(self, blocks: Sequence[Block], index: np.ndarray) -> Query:
        """The query for the bridge under the policy, at some of the rows that `blocks` hold."""
        some = [{name: c.take(index) for name, c in points.items()} for points in self.choices]
        inputs = tuple(
            np.stack([block.encode(points, len(index))[0] for points in some], axis=1)
            if block.role == "treatment"
            else block.values[index, None]
            for block in blocks
        )
        return Query(inputs, self.weights[index, :, None])


def act(table: Table, policy: TablePolicy, seed: int) -> Actions:
    """Asks a policy what it would do in each row."""
    rng, rows, first = np.random.default_rng(seed), np.arange(len(table)), table["treatment"][0]
    bound = policy.source
    assert isinstance(bound, Policy), "A table with proxies takes no policy in columns."
    draws = int(np.clip(_DRAWN_NUMBERS // (len(table) * bound.width), 2, _DRAWS))
    draws = draws if bound.stochastic else 1
    if not bound.gives_probabilities:
        outputs = (bound.output(rows, rng) for _ in range(draws))
        choices = tuple(_as_treatments(bound.function, table["treatment"], x) for x in outputs)
        return Actions(choices, np.full((len(table), draws), 1 / draws))
    values = np.unique(first.values) if policy.amounts is None else policy.amounts
    if bound.width != len(values):
        raise bound.function.error(
            f"returned {bound.width} numbers a row. Return one, for {first.name}, or a probability "
            f"for each of its {len(values)} values, in sorted order."
        )
    weights = np.mean([bound.probabilities(rows, rng) for _ in range(draws)], axis=0)
    fill = (np.broadcast_to(value, len(table)) for value in values)
    return Actions(tuple({first.name: replace(first, values=x)} for x in fill), weights)


def _as_treatments(policy: PolicyFunction, columns: Sequence[Column], output: np.ndarray) -> Points:
    points = {}
    for column in columns:
        values, output = np.split(output.astype(np.float64), [column.values[0].size], axis=1)
        values = values.reshape(column.values.shape)
        known = numeric_levels(column) if column.levels else np.unique(column.values)
        by_place = len(columns) == 1 and are_codes(column.levels)
        known = np.arange(len(column.levels)) if known is None or by_place else known
        if column.levels or len(known) == 2:
            matches = np.isclose(values[:, None], known)
            if not matches.any(1).all():
                options = zip(known[:12].astype(float), column.levels or known, strict=False)
                named = (label(k) if label(k) == label(v) else f"{k:g} for {v}" for k, v in options)
                raise policy.error(
                    f"returned {values[matches.any(1).argmin()]:g} for `{column.name}`. Return one "
                    f"of {', '.join(named)}, or a column of probabilities for each."
                )
            values = matches.argmax(1).astype(np.int32) if column.levels else values
        points[column.name] = replace(column, values=values)
    return points
