"""What a policy does in each row of a bandit's table. It is asked in chunks, to spare memory."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from ivope.data.logs.schema import Schema, Variable
from ivope.data.policies.columns import column_spec, listed, read_policy_columns
from ivope.data.policies.density import own_density
from ivope.data.policies.policy import Policy, PolicyFunction, continuous_policy, discrete_policy
from ivope.data.tables.columns import Column
from ivope.data.tables.decisions import Decisions
from ivope.errors import InputError

OTHER = "one that the table never shows"
_PROBE_ROWS = 2048


def numeric_levels(column: Column) -> np.ndarray | None:
    """A category's levels as numbers, if they all are."""
    numbers = pd.to_numeric(pd.Series(column.levels, dtype=object), errors="coerce").to_numpy(float)
    return None if np.isnan(numbers).any() else numbers


def as_given(column: Column, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
    """A column's values as a policy gets them. A missing label is None, and a number NaN."""
    if not column.levels:
        return column.values[rows]
    numbers = numeric_levels(column)
    known = np.array([*column.levels, None]) if numbers is None else np.append(numbers, np.nan)
    return known[column.values[rows]]


@dataclass(frozen=True, eq=False, kw_only=True)
class _Context(Schema):
    """Lets the numbers of a table's rows stand for the context that a policy gets there."""

    flag: ClassVar[str] = "--context, which defaults to --covariates"
    data: Decisions

    @classmethod
    def of(cls, data: Decisions) -> "_Context":
        named = data.labels if numeric_levels(data.treatment[0]) is None else ()
        variables = tuple(Variable(column.name) for column in data.context)
        return cls(variables, named, data=data)

    def decode(self, observations: np.ndarray) -> pd.DataFrame:
        names = [column.name for column in self.data.context]
        return self.data.frame.iloc[observations][names].reset_index(drop=True)

    def as_array(self, observations: np.ndarray) -> np.ndarray:
        columns, size = [as_given(c, observations) for c in self.data.context], len(observations)
        if len(columns) == 1 and columns[0].ndim > 1:
            return columns[0]
        return np.hstack([np.empty((size, 0)), *(x.reshape(size, -1) for x in columns)])


@dataclass(frozen=True, eq=False)
class Acting:
    """A policy at the rows of a table.

    Attributes:
        name: What results call it.
        data: The table.
        source: The policy's columns, or its function, which is called with the numbers of rows.
    """

    name: str
    data: Decisions
    source: str | Policy

    @classmethod
    def of(cls, policy: Any, name: str | None, data: Decisions) -> "Acting":
        """Tries a policy on some rows, and works out what it returns."""
        rng = np.random.default_rng(0)
        rows, spec = np.sort(rng.permutation(len(data))[:_PROBE_ROWS]), column_spec(policy)
        if spec is not None:
            acting = cls(name or policy, data, spec)
        else:
            function = PolicyFunction(policy, name, _Context.of(data), data.labels)
            output, again = function(rows, rng), function(rows, rng)
            if data.labels:
                bound = discrete_policy(function, output, 2 if len(data.labels) > 1 else 1)
            else:
                bound = continuous_policy(function, output, len(data.treatment))
            drawn = output.shape != again.shape or not np.allclose(output, again)
            acting = cls(function.name, data, replace(bound, stochastic=drawn))
        (acting.chances if data.labels else acting.sample)(rows[:100], rng)
        return acting

    @property
    def draws(self) -> bool:
        """Whether repeated calls give different actions."""
        policy = self.source
        return isinstance(policy, Policy) and policy.stochastic and not policy.gives_probabilities

    def _columns(self, spec: str, rows: np.ndarray) -> np.ndarray:
        return read_policy_columns(self.data.frame.iloc[rows], spec, self.data.labels or None)

    def sample(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A continuous action for each row."""
        if isinstance(self.source, Policy):
            return self.source.sample(rows, rng)
        amounts = self._columns(self.source, rows)
        if amounts.shape[1] != len(self.data.treatment):
            raise InputError(
                f"The policy {self.name} has {amounts.shape[1]} columns, but the treatment is "
                f"{len(self.data.treatment)} continuous number(s). Give a column for each, or pass "
                "--action-type discrete."
            )
        return amounts

    @property
    def density(self) -> Callable[[np.ndarray], np.ndarray] | None:
        """The policy's own density of the logged action at some rows, if it gives one."""
        if isinstance(self.source, str):
            return None
        context = _Context.of(self.data).as_array
        return own_density(self.source.function, context, self.data.actions)

    def chances(self, rows: np.ndarray, rng: np.random.Generator, draws: int = 1) -> np.ndarray:
        """The chance of each logged action, and last that of any other."""
        policy, count = self.source, len(self.data.labels)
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

    def _numbers(self, policy: Policy) -> np.ndarray:
        """With more columns than logged actions, column k is for the action numbered k."""
        numbers = numeric_levels(self.data.treatment[0])
        if numbers is None or not np.isin(numbers, np.arange(policy.width)).all():
            raise policy.function.error(
                f"returned {policy.width} numbers a row, but the table has "
                f"{len(self.data.labels)} actions ({listed(self.data.labels)}). Return an action, "
                "or a probability for each, in sorted order."
            )
        return numbers.astype(int)

    def _places(self, function: PolicyFunction, chosen: np.ndarray) -> np.ndarray:
        """Numbered actions are returned as their numbers, and named ones as their places."""
        numbers, count = numeric_levels(self.data.treatment[0]), len(self.data.labels)
        known = np.arange(count) if numbers is None else numbers
        order = np.argsort(known)
        nearest = order[np.searchsorted((known[order][1:] + known[order][:-1]) / 2, chosen)]
        matches = np.isclose(chosen, known[nearest], rtol=1e-7 if (known % 1).any() else 0, atol=0)
        for stray in chosen[~matches & ((chosen % 1 != 0) | (numbers is None))][:1]:
            raise function.error(
                f"returned {stray:g}, which is none of the actions ({listed(self.data.labels)}). "
                "Return one of them, or a probability for each. If they are amounts, pass "
                "--action-type continuous."
            )
        return np.where(matches, nearest, count)


def _shares(draws: list[np.ndarray], count: int) -> np.ndarray:
    shares = np.zeros((len(draws[0]), count + 1))
    for places in draws:
        shares[np.arange(len(places)), places] += 1 / len(draws)
    return shares
