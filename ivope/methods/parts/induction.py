"""The exact solve for a finite horizon and finitely many states: backward induction."""

from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
from scipy import sparse

from ivope.core.features import Linear
from ivope.core.rows import Query, chunks, count
from ivope.core.tabular import Tabular
from ivope.errors import FitError
from ivope.problems.bellman import Bellman
from ivope.problems.finite_horizon import Clock, StepsLeft, without_input

_MOST_VALUES = 100_000_000  # Q and the visits then take 1.6 GB.


@dataclass(frozen=True, eq=False)
class TimedTabular(Tabular):
    """The same cells for each number of steps left, which is a query's last input.

    Its coefficients have shape (horizon, cells).
    """

    clock: Clock

    def _weights(self, query: Query) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return super()._weights(without_input(query, len(query.inputs) - 1))

    def stages(self, query: Query) -> np.ndarray:
        """Each row's steps left, less one."""
        return self.clock.undo(query.inputs[-1][:, 0]) - 1

    def predict(self, query: Query, theta: np.ndarray) -> np.ndarray:
        def values(chunk: Query) -> np.ndarray:
            design = self.design(chunk).tocoo()
            terms = design.data * theta[self.stages(chunk)[design.row], design.col]
            return np.bincount(design.row, terms, count(chunk))

        return np.concatenate([values(chunk) for chunk in chunks(query, 1 << 16)])


class Induction(NamedTuple):
    """Q and the policy's visits, for each number of steps left.

    Attributes:
        q: Q at each cell, in the user's units, shape (horizon, cells).
        visits: The discounted chance of being in each from the target, of the same shape.
        seen: The weight of each cell's logged steps.
        moved: That of those among them whose next state is known.
    """

    cells: TimedTabular
    q: np.ndarray
    visits: np.ndarray
    seen: np.ndarray
    moved: np.ndarray

    def function(self, problem: Bellman) -> Linear:
        """Q in a problem's units."""
        return Linear(self.cells, (self.q - problem.level) / problem.spread)

    @property
    def stuck(self) -> float:
        """The visits with steps left to cells whose transitions were never logged."""
        return float(self.visits[1:, self.moved == 0].sum())

    def errors(self, problem: Bellman, fitted: bool) -> np.ndarray:
        """What each logged step of a problem adds to the error of the value, in the user's units.

        If Q was `fitted` to those steps, the noise that it absorbed is put back.
        """
        steps = _LoggedSteps.of(problem, Tabular(self.cells.states, self.cells.counts))
        cell, earned, errors = steps.cell, self.q[0], np.zeros(len(steps.cell))
        for stage in range(1, len(self.q)):
            surprise = steps.following @ self.q[stage - 1] - (self.q[stage] - earned)[cell]
            errors += self.visits[stage, cell] * surprise
        noise = steps.rewards - earned[cell]
        if fitted:
            seen, moved = np.bincount(cell)[cell], np.bincount(cell, steps.linked > 0)[cell]
            errors *= np.sqrt(moved / (moved - 1).clip(1))
            noise *= np.sqrt(seen / (seen - 1).clip(1))
            # A cell that was seen once fits exactly, so it borrows the noise of the others.
            if not (once := seen == 1).all():
                signs = np.random.default_rng(0).choice([-1, 1], once.sum())
                noise[once] = noise[~once].std() * signs
        errors *= steps.linked / np.where(self.moved > 0, self.moved, np.inf)[cell]
        return errors + steps.weights * (self.visits.sum(0) / self.seen)[cell] * noise


class _LoggedSteps(NamedTuple):
    """Each logged step's cell, and its discounted chance of each next one.

    Attributes:
        weights: Its sampling weight, or 0 if it is in no cell.
        linked: The same, or 0 if its next state is unknown.
    """

    cell: np.ndarray
    following: sparse.csr_array
    rewards: np.ndarray
    weights: np.ndarray
    linked: np.ndarray

    @classmethod
    def of(cls, problem: Bellman, cells: Tabular) -> "_LoggedSteps":
        steps, logs = cast(StepsLeft, problem.finite_horizon), problem.episodes
        logged, weights = steps.rows.instrument, logs.weights if problem.weighted else None
        cell = cells.predict(logged, np.arange(cells.size)).round().astype(np.int64)
        weights = ~(cells.unseen_heads(logged) & (logged.weights[:, 0] != 0)).any(1) * (
            1.0 if weights is None else weights
        )
        designs = [cells.design(query) for query in chunks(steps.rows.noisy, 1 << 16)]
        following = -sparse.vstack(designs, "csr")
        return cls(cell, following, logs.rewards, weights, weights * ~steps.unlinked)


def induct(problem: Bellman) -> Induction:
    """Solves a problem with a horizon. Each logged step informs every number of steps left."""
    left = cast(StepsLeft, problem.finite_horizon)
    clock, plain = left.clock, Tabular.of(left.rows.instrument)
    if plain.size * clock.horizon > _MOST_VALUES:
        raise FitError(
            f"{plain.size:,} states and actions at {clock.horizon:,} steps are past the limit of "
            f"{_MOST_VALUES:,} values. Shorten the horizon, or give a discount without one."
        )
    cell, following, rewards, weights, linked = _LoggedSteps.of(problem, plain)
    seen, moved = np.bincount(cell, weights), np.bincount(cell, linked)
    shares = linked / np.where(moved > 0, moved, np.inf)[cell]
    averaging = sparse.csr_array((shares, (cell, np.arange(len(cell)))), (plain.size, len(cell)))
    # A cell that only ever came last is taken to lead to itself.
    moves = sparse.csr_array(
        averaging @ following + sparse.diags_array(clock.discount * (moved == 0))
    )
    q = np.tile(np.bincount(cell, weights * rewards) / seen, (clock.horizon, 1))
    for stage in range(1, clock.horizon):
        q[stage] += moves @ q[stage - 1]

    cells = TimedTabular(plain.states, plain.counts, clock)
    visits, target = np.zeros_like(q), cells.design(problem.target).tocoo()
    np.add.at(visits, (cells.stages(problem.target)[target.row], target.col), target.data)
    visits /= count(problem.target)
    for stage in range(clock.horizon - 1, 0, -1):
        visits[stage - 1] += visits[stage] @ moves
    return Induction(cells, q, visits, seen, moved)
