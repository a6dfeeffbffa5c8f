"""What a policy does in each row of a table. It is asked in chunks, to spare memory."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from ivope.data import heads
from ivope.data.logs.schema import Schema, Variable
from ivope.data.names import listed
from ivope.data.policies.binding import is_columns
from ivope.data.policies.columns import column_actions, read_head_columns, read_policy_columns
from ivope.data.policies.density import own_density
from ivope.data.policies.joint import joint_function
from ivope.data.policies.policy import (
    PROBE_ROWS,
    Policy,
    PolicyFunction,
    continuous_policy,
    discrete_policy,
)
from ivope.data.tables import codes
from ivope.data.tables.columns import MAX_LEVELS, Column, places_of
from ivope.data.tables.table import Table
from ivope.errors import InputError

OTHER = "one that the table never shows"


def numeric_levels(column: Column) -> np.ndarray | None:
    """A category's levels as numbers, if they all are."""
    numbers = pd.to_numeric(pd.Series(column.levels, dtype=object), errors="coerce").to_numpy(float)
    return None if np.isnan(numbers).any() else numbers


def _as_given(column: Column, rows: np.ndarray) -> np.ndarray:
    """A column's values as a policy gets them. A missing label is None, and a number NaN."""
    if not column.levels:
        return column.values[rows]
    numbers = None if codes.are_codes(column.levels) else numeric_levels(column)
    known = np.array([*column.levels, None]) if numbers is None else np.append(numbers, np.nan)
    return known[column.values[rows]]


def _action_numbers(table: Table) -> np.ndarray | None:
    """The table's labels as numbers, if they all are, and are no codes such as 07."""
    first = table["treatment"][0]
    if codes.are_codes(first.levels):
        return None
    return numeric_levels(first) if first.levels else np.array(table.labels, float)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Context(Schema):
    """Lets the numbers of a table's rows stand for the context that a policy gets there."""

    flag: ClassVar[str] = "--context, which defaults to --covariates"
    table: Table

    @classmethod
    def of(cls, table: Table) -> "_Context":
        named = table.labels if _action_numbers(table) is None and not table.heads else ()
        variables = (Variable(name) for c in table.context for name in c.pixels or [c.name])
        return cls(tuple(variables), named, table=table)

    def decode(self, observations: np.ndarray) -> pd.DataFrame:
        names = [variable.name for variable in self.variables]
        numbers = [column.name for column in self.table.context if column.kind == "number"]
        cells = self.table.frame.iloc[observations][names]
        return codes.as_numbers(cells, numbers).reset_index(drop=True)

    def as_array(self, observations: np.ndarray) -> np.ndarray:
        columns, size = [_as_given(c, observations) for c in self.table.context], len(observations)
        if len(columns) == 1 and columns[0].ndim > 1:
            return columns[0]
        return np.hstack([np.empty((size, 0)), *(x.reshape(size, -1) for x in columns)])


@dataclass(frozen=True, eq=False)
class TablePolicy:
    """A policy at the rows of a table.

    Attributes:
        name: What results call it.
        table: The table.
        source: "columns:COLS", or its function, which is called with the numbers of rows.
        amounts: What its probabilities are of, if it gives them for a treatment without arms.
    """

    name: str
    table: Table
    source: str | Policy
    amounts: np.ndarray | None = None

    @classmethod
    def of(cls, policy: Any, name: str | None, table: Table) -> "TablePolicy":
        """Tries a policy on some rows, and works out what it returns."""
        proxies = table.design == "proxies"
        if proxies and not table.context:
            raise InputError("--context names no column. Name those that the policy reads.")
        rng = np.random.default_rng(0)
        rows = np.sort(rng.permutation(len(table))[:PROBE_ROWS])
        if is_columns(policy):
            found = cls(name or policy, table, policy)
        else:
            names = () if table.heads else table.labels
            function = PolicyFunction(policy, name, _Context.of(table), names)
            output, stochastic = function.trial(rows, rng)
            bound, amounts = _bound(function, output, table)
            found = cls(function.name, table, replace(bound, stochastic=stochastic), amounts)
        if not proxies:  # There, `act` checks every row.
            (found.chances if table.labels else found.sample)(rows[:100], rng)
        return found

    def on(self, table: Table) -> "TablePolicy":
        """The same policy at another outcome's table, or at a segment's."""
        if isinstance(self.source, str):
            return replace(self, table=table)
        if table.labels != self.table.labels:  # Another outcome may leave out all rows of an arm.
            return self.of(self.source, self.name, table)
        function = self.source.function.reading(_Context.of(table))
        return replace(self, table=table, source=replace(self.source, function=function))

    @property
    def draws(self) -> bool:
        """Whether repeated calls give different actions."""
        policy = self.source
        return isinstance(policy, Policy) and policy.stochastic and not policy.gives_probabilities

    def column_actions(self) -> dict[str, str]:
        """The action that each column of probabilities is read for, if the policy is such."""
        table, policy = self.table, self.source
        is_matched = isinstance(policy, str) and table.labels
        return (
            column_actions(table.frame, str(policy), table.labels, table.heads)
            if is_matched
            else {}
        )

    def _columns(self, policy: str, rows: np.ndarray) -> np.ndarray:
        return read_policy_columns(self.table.frame.iloc[rows], policy, self.table.labels or None)

    def sample(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A continuous action for each row."""
        if isinstance(self.source, Policy):
            drawn = self.source.sample(rows, rng)
            return drawn if self.amounts is None else self.amounts[drawn, None]
        amounts, parts = self._columns(self.source, rows), len(self.table["treatment"])
        if amounts.shape[1] != parts:
            raise InputError(
                f"The policy {self.name} has {amounts.shape[1]} columns, but the treatment is "
                f"{parts} continuous number(s). Give a column for each, or pass "
                "--action-type discrete."
            )
        return amounts

    @property
    def density(self) -> Callable[[np.ndarray], np.ndarray] | None:
        """The policy's own density of the logged action at some rows, if it gives one."""
        if isinstance(self.source, str):
            return None
        context = _Context.of(self.table).as_array
        return own_density(self.source.function, context, self.table.actions)

    def chances(self, rows: np.ndarray, rng: np.random.Generator, draws: int = 1) -> np.ndarray:
        """The chance of each logged action, and last that of any other."""
        policy, count = self.source, len(self.table.labels)
        if self.table.heads:
            return self._joint_chances(rows, rng, draws if self.draws else 1)
        if isinstance(policy, str):
            found = self._columns(policy, rows)
            if found.dtype.kind != "f":
                return _shares([found[:, 0]], count)
            return np.column_stack([found[:, :count], found[:, count:].sum(1)])
        if not policy.gives_probabilities:
            drawn = (policy.function(rows, rng)[:, 0] for _ in range(draws if self.draws else 1))
            return _shares([self._places(policy.function, x) for x in drawn], count)
        chances = policy.probabilities(rows, rng)
        logged = chances if policy.width == count else chances[:, self._numbers(policy)]
        return np.column_stack([logged, (1 - logged.sum(1)).clip(0)])

    def _joint_chances(self, rows: np.ndarray, rng: np.random.Generator, draws: int) -> np.ndarray:
        policy, levels = self.source, self.table.heads
        every, sizes = heads.joint_names(levels), tuple(map(len, levels))
        if isinstance(policy, str):
            found = read_head_columns(self.table.frame.iloc[rows], policy, levels)
            found = found if found.dtype.kind == "f" else _shares([found[:, 0]], len(every))
        elif policy.gives_probabilities:
            joint = replace(
                policy, function=joint_function(policy.function, sizes), width=len(every)
            )
            found = joint.probabilities(rows, rng)
        else:
            drawn = (_head_places(policy.output(rows, rng), levels) for _ in range(draws))
            found = _shares([heads.joint_numbers(x, sizes) for x in drawn], len(every))
        logged = found[:, places_of(self.table.labels, every)]
        return np.column_stack([logged, (1 - logged.sum(1)).clip(0)])

    def _numbers(self, policy: Policy) -> np.ndarray:
        """With more columns than logged actions, column k is for the action numbered k."""
        numbers = numeric_levels(Column("", np.empty(0), self.table.labels))
        if numbers is None or not np.isin(numbers, np.arange(policy.width)).all():
            raise policy.function.error(
                f"returned {policy.width} numbers a row, but the table has "
                f"{len(self.table.labels)} actions ({listed(self.table.labels)}). Return an "
                "action, or a probability for each, in sorted order."
            )
        return numbers.astype(int)

    def _places(self, function: PolicyFunction, chosen: np.ndarray) -> np.ndarray:
        """Numbered actions are returned as their numbers, and named ones as their places."""
        numbers, count = _action_numbers(self.table), len(self.table.labels)
        known = np.arange(count) if numbers is None else numbers
        order = np.argsort(known)
        nearest = order[np.searchsorted((known[order][1:] + known[order][:-1]) / 2, chosen)]
        matches = np.isclose(chosen, known[nearest], rtol=1e-7 if (known % 1).any() else 0, atol=0)
        for stray in chosen[~matches & ((chosen % 1 != 0) | (numbers is None))][:1]:
            raise function.error(
                f"returned {stray:g}, which is none of the actions ({listed(self.table.labels)}). "
                "Return one of them, or a probability for each. If they are amounts, pass "
                "--action-type continuous."
            )
        return np.where(matches, nearest, count)


def _bound(
    function: PolicyFunction, output: np.ndarray, table: Table
) -> tuple[Policy, np.ndarray | None]:
    """Reads `output`, a trial of `function`. Also gives `TablePolicy.amounts`."""
    treatments = table["treatment"]
    width = sum(column.values[0].size for column in treatments)
    if table.heads:
        width = output.shape[1]
        return Policy(function.name, function, True, 0, width, width != len(table.heads)), None
    if table.labels:
        return discrete_policy(function, output, min(2, len(table.labels))), None
    if table.decisions or output.shape[1] == width:
        return continuous_policy(function, output, width), None
    values = np.unique(treatments[0].values) if width == 1 else np.empty(0)
    if not output.shape[1] == len(values) <= MAX_LEVELS:
        other = f", or a probability for each of its {len(values)} values, in sorted order"
        raise function.error(
            f"returned shape {output.shape}. Return {width} number(s) a row, for "
            f"{', '.join(c.name for c in treatments)}{other if 0 < len(values) < 50 else ''}."
        )
    return discrete_policy(function, output, len(values)), values


def _head_places(chosen: np.ndarray, levels: heads.Levels) -> np.ndarray:
    """Numbered choices are returned as their numbers, and named ones as their places."""
    numbered = (numeric_levels(Column("", np.empty(0), names)) is not None for names in levels)
    triples = zip(chosen.T, levels, numbered, strict=True)
    return np.column_stack([places_of(x, names) if own else x for x, names, own in triples])


def _shares(draws: list[np.ndarray], count: int) -> np.ndarray:
    shares = np.zeros((len(draws[0]), count + 1))
    for places in draws:
        shares[np.arange(len(places)), places] += 1 / len(draws)
    return shares
