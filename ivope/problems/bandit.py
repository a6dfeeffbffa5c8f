"""A bandit policy's value: the bridge at the policy's action and at the same row's proxies."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ivope.core.rows import Query
from ivope.data.policies.decisions import as_given, numeric_levels
from ivope.data.policies.policy import PolicyFunction, discrete_policy
from ivope.data.tables import cells
from ivope.data.tables.columns import Column, label
from ivope.data.tables.points import Points
from ivope.data.tables.table import Table
from ivope.errors import InputError
from ivope.problems.columns import Block

_DRAWS = 16
_DRAWN_NUMBERS = 200_000
_MOST_CHOICES = 1000


def read_context(table: Table, names: str | Sequence[str]) -> np.ndarray:
    """The columns that a policy reads, as it gets them.

    Raises:
        InputError: If a policy that reads them has a value which the table can't identify.
    """
    columns = {c.name: (role, c) for role, listed in table.roles.items() for c in listed}
    columns |= {column.name: (role, column) for role, column, _ in table.redundant}
    columns |= {c.pixels[0]: (role, c) for role, c in columns.values() if c.pixels}
    pixels = {name for _, column in columns.values() for name in column.pixels[1:]}
    if isinstance(names, str):
        names = [names] if names in table.names else names.split(",")
    # A matrix stands for its numbered columns.
    names = [f"{n}_*" if n not in table.names and f"{n}_0" in table.names else n for n in names]
    chosen = []
    for name in cells.resolve_columns(pd.DataFrame(columns=table.names), names, "--context"):
        if name in pixels:
            continue
        role, column = columns.get(name, ("", table.outcome))
        if name == table.outcome.name or role in ("", "outcome_proxies"):
            raise InputError(_refusal(name, role, name == table.outcome.name))
        chosen.append(column)
    if not chosen:
        raise InputError("--context names no column. Name those that the policy reads.")
    if len(chosen) == 1 and chosen[0].kind == "image":
        return chosen[0].values
    return np.hstack([as_given(column).reshape(len(table), -1) for column in chosen])


def _refusal(name: str, role: str, outcome: bool) -> str:
    if outcome:
        why = "is the outcome, which isn't known before acting. Leave it out"
    elif role:
        why = (
            "is an outcome proxy. The method needs the action to be independent of the outcome "
            "proxies given the hidden cause, and a policy that reads one breaks that. Leave it out"
        )
    else:
        why = (
            "has no role, so it may affect the outcome in ways that the fit doesn't see. Add it to "
            "--covariates, or to --treatment-proxies if it reaches the outcome only through the "
            "treatment and the hidden cause"
        )
    return f"The value would be unidentified: the context column `{name}` {why}."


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
        some = [
            {name: replace(column, values=column.values[index]) for name, column in points.items()}
            for points in self.choices
        ]
        inputs = tuple(
            np.stack([block.encode(points, len(index))[0] for points in some], axis=1)
            if block.role == "treatment"
            else block.values[index, None]
            for block in blocks
        )
        return Query(inputs, self.weights[index, :, None])


def act(table: Table, policy: PolicyFunction, context: np.ndarray, seed: int) -> Actions:
    """Asks a policy what it would do in each row."""
    rng, treatments = np.random.default_rng(seed), table["treatment"]
    outputs = [policy(context, rng), policy(context, rng)]
    drawn = outputs[0].shape != outputs[1].shape or not np.allclose(outputs[0], outputs[1])
    draws = int(np.clip(_DRAWN_NUMBERS // outputs[0].size, 2, _DRAWS)) if drawn else 1
    outputs = outputs[:draws] + [policy(context, rng) for _ in range(draws - 2)]
    first, widths = treatments[0], [column.values[0].size for column in treatments]
    if len({output.shape for output in outputs}) > 1:
        raise policy.error("returned rows of changing width. Return the same shape on every call.")
    if outputs[0].shape[1] == sum(widths):
        choices = tuple(_as_treatments(policy, treatments, output) for output in outputs)
        return Actions(choices, np.full((len(table), draws), 1 / draws))
    values = np.unique(first.values) if widths == [1] else np.empty(0)
    if not 1 < outputs[0].shape[1] == len(values) <= _MOST_CHOICES:
        other = f", or a probability for each of its {len(values)} values, in sorted order"
        raise policy.error(
            f"returned shape {outputs[0].shape}. Return {sum(widths)} number(s) a row, for "
            f"{', '.join(c.name for c in treatments)}{other if 0 < len(values) < 50 else ''}."
        )
    bound = discrete_policy(policy, outputs[0], len(values))
    weights = sum(bound.probabilities(context, rng) for _ in range(draws)) / draws
    fill = (np.broadcast_to(value, len(table)) for value in values)
    return Actions(tuple({first.name: replace(first, values=x)} for x in fill), np.asarray(weights))


def _as_treatments(policy: PolicyFunction, columns: Sequence[Column], output: np.ndarray) -> Points:
    points = {}
    for column in columns:
        values, output = np.split(output.astype(np.float64), [column.values[0].size], axis=1)
        values = values.reshape(column.values.shape)
        known = numeric_levels(column) if column.levels else np.unique(column.values)
        known = np.arange(len(column.levels)) if known is None else known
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
