"""The exact solve for a finite horizon and finitely many states: backward induction."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ivope.core.rows import Query, chunks, count, take
from ivope.core.tabular import Tabular
from ivope.errors import FitError
from ivope.problems.bellman import Bellman
from ivope.problems.countdown import Clock, Countdown, without_input

_MOST_VALUES = 100_000_000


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
        q: Q at each cell, in the problem's units, shape (horizon, cells).
        visits: The discounted chance of being in each from the target, of the same shape.
        errors: What each logged step adds to the error of the mean of Q over the target.
        stuck: The visits with steps left to cells whose transitions were never logged.
    """

    cells: TimedTabular
    q: np.ndarray
    visits: np.ndarray
    errors: np.ndarray
    stuck: float


def induct(problem: Bellman, countdown: Countdown, used: np.ndarray) -> Induction:
    """Solves on the logged steps that `used` lists. Each informs every number of steps left."""
    clock, rows = countdown.clock, take(countdown.rows, used)
    plain, linked = Tabular.of(rows.instrument), ~countdown.unlinked[used]
    if plain.size * clock.horizon > _MOST_VALUES:
        raise FitError(
            f"{plain.size:,} states and actions at {clock.horizon:,} steps are past the limit of "
            f"{_MOST_VALUES:,} values. Shorten the horizon, or give a discount without one."
        )
    cell = plain.design(rows.instrument).indices  # A logged step is in one cell.
    seen, moved = np.bincount(cell), np.bincount(cell, linked)
    following = -sparse.vstack([plain.design(q) for q in chunks(rows.noisy, 1 << 16)], "csr")
    averaging = sparse.csr_array(
        (linked / moved.clip(1)[cell], (cell, np.arange(len(cell)))), (plain.size, len(cell))
    )
    # A cell that only ever came last is taken to lead to itself.
    moves = sparse.csr_array(
        averaging @ following + sparse.diags_array(clock.discount * (moved == 0))
    )
    rewards = countdown.logs.rewards[used]
    earned = np.bincount(cell, rewards) / seen
    q = np.tile(earned, (clock.horizon, 1))
    for stage in range(1, clock.horizon):
        q[stage] += moves @ q[stage - 1]

    cells = TimedTabular(plain.states, plain.counts, clock)
    visits, target = np.zeros_like(q), cells.design(problem.target).tocoo()
    np.add.at(visits, (cells.stages(problem.target)[target.row], target.col), target.data)
    visits /= count(problem.target)
    errors = np.zeros(len(cell))
    for stage in range(clock.horizon - 1, 0, -1):
        visits[stage - 1] += visits[stage] @ moves
        errors += visits[stage, cell] * (following @ q[stage - 1] - (q[stage] - earned)[cell])
    errors *= linked / np.sqrt(moved * (moved - 1)).clip(1)[cell]
    noise = (rewards - earned[cell]) * np.sqrt(seen / (seen - 1).clip(1))[cell]
    # A cell that was seen once fits exactly, so it borrows the noise of the others.
    once = seen[cell] == 1
    if not once.all():
        noise[once] = noise[~once].std() * np.random.default_rng(0).choice([-1, 1], once.sum())
    errors += (visits.sum(0) / seen)[cell] * noise
    q, stuck = (q - problem.level) / problem.spread, float(visits[1:, moved == 0].sum())
    return Induction(cells, q, visits, errors / problem.spread, stuck)
