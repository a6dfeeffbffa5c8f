"""A transition as something to model: whether it terminates, and where it leads."""

import math
from dataclasses import dataclass

import numpy as np

from ivope.core.rows import Inputs, Query, Rows, count, subsample, take
from ivope.core.tabular import distinct_rows, find_rows
from ivope.data.policies.policy import Policy
from ivope.problems.domain import Domain
from ivope.problems.encoding import Scaler
from ivope.problems.problem import Draws

MAX_CLASSES = 4096
_SAMPLE_NUMBERS = 20_000_000


def flatten(states: Inputs) -> np.ndarray:
    """Encoded states as one matrix."""
    return np.hstack([x.reshape(len(x), -1) for x in states], dtype=np.float32)


def _continues(rows: Rows) -> np.ndarray:
    return np.asarray(rows.noisy.weights.any((1, 2)))


@dataclass(frozen=True, eq=False)
class Dynamics:
    """The `Randomness` of the Bellman problem. Label 0 is a termination.

    With few states, the other labels name the next state. Otherwise label 1 means that the episode
    goes on, and the values are the standardised change of state.

    Attributes:
        table: The next states that have a label, flattened, or None.
        change: Standardises the change of state.
        low: The least value that was logged of each number of a state. Draws are held above it.
        high: The greatest.
        ends: Whether a drawn step may terminate.
    """

    domain: Domain
    policy: Policy
    discount: float
    table: np.ndarray | None
    change: Scaler
    low: np.ndarray
    high: np.ndarray
    ends: bool = True

    @classmethod
    def of(
        cls, domain: Domain, policy: Policy, discount: float, rows: Rows, finite: bool
    ) -> "Dynamics":
        """Derives the labels and scales from logged rows."""
        index = np.flatnonzero(_continues(rows))
        limit = max(256, _SAMPLE_NUMBERS // domain.space.columns)
        index = subsample(index if len(index) else np.arange(1), limit, np.random.default_rng(0))
        before = flatten(take(domain.state_of(rows.instrument), index))
        after = flatten(take(domain.state_of(rows.noisy), index))
        table = distinct_rows(after)[0] if finite else None
        table = table if table is not None and len(table) < MAX_CLASSES else None
        change = (after - before).astype(np.float64)
        scaler = Scaler(change.mean(0), np.maximum(change.std(0), 1e-5))
        low, high = np.minimum(before, after).min(0), np.maximum(before, after).max(0)
        return cls(domain, policy, discount, table, scaler, low, high)

    @property
    def classes(self) -> int:
        return 2 if self.table is None else 1 + len(self.table)

    @property
    def columns(self) -> int:
        return len(self.low) if self.table is None else 0

    def observed(self, rows: Rows) -> Draws:
        present = _continues(rows)
        after = flatten(self.domain.state_of(rows.noisy))
        if self.table is not None:
            # A state that the table lacks gets a label past the last, which a model skips.
            label = present * (1 + find_rows(self.table, after))
            return Draws(label.astype(np.int32), after[:, :0], present)
        values = self.change(after - flatten(self.domain.state_of(rows.instrument)))
        return Draws(present.astype(np.int32), values * present[:, None], present)

    def noisy(self, instrument: Query, draws: Draws, rng: np.random.Generator) -> Query:
        label = draws.label if self.ends else draws.label.clip(min=1)
        if self.table is None:
            before = flatten(self.domain.state_of(instrument))
            after = (before + self.change.undo(draws.values)).clip(self.low, self.high)
        else:
            after = self.table[label - 1]
        return self.acting(self.unflatten(after), -self.discount * (label > 0), rng)

    def acting(self, states: Inputs, scale: np.ndarray, rng: np.random.Generator) -> Query:
        """The query, with one draw, for scale · Q(s, π) at encoded states."""
        observations = self.domain.states.decode(states)
        return self.domain.under(self.policy, observations, states, scale, 1, rng)

    def unflatten(self, flat: np.ndarray) -> Inputs:
        """Undoes `flatten`."""
        states = []
        for part in self.domain.states.parts:
            if part.kind == "category":
                return (flat[:, 0].round().astype(np.int32),)
            values, flat = np.split(flat, [math.prod(part.shape)], axis=1)
            states.append(values.reshape(count(values), *part.shape).astype(np.float32))
        return tuple(states)
