"""Episodes of a policy, stitched together from logged steps (after Fonteneau and others, 2010).

Each step is a logged one with the policy's action: from the very same state if there is one, and
otherwise from a state nearby. Where states repeat, that samples the empirical model exactly. It
needs the policy only at logged states, and keeps whatever noise the rewards have.
"""

import numpy as np
from scipy import spatial

from ivope.auto.returns.sampling import Logged, Sums
from ivope.core.rows import Query, take
from ivope.core.tabular import distinct_rows, find_rows
from ivope.inference.returns import Paths
from ivope.methods.parts.density import choose
from ivope.methods.parts.rollouts import Steer
from ivope.problems.dynamics import flatten

REPLICATES = 32  # Their variance is then known to a quarter.
_NEIGHBOURS = 4  # With fewer, paths would soon run together. More would lie further off.
_DIRECTIONS = 12  # A budget of time, as are the next two.
_STEPS = 6_000_000
_MOST_PATHS = 8192
_APART = 1e3  # Between two discrete actions, in standard deviations of a state.


def episode_weights(sums: Sums, seed: int) -> np.ndarray:
    """A Bayesian bootstrap of the episodes, shape (replicates, episodes)."""
    problem = sums.problem
    copies = np.ones(problem.blocks.max() + 1)
    if problem.copies is not None and problem.blocks is problem.groups:
        copies = problem.copies
    return np.random.default_rng(seed).gamma(copies, 1 / copies, (REPLICATES, len(copies)))


def _points(query: Query) -> np.ndarray:
    """The state and action of each row of a query with one draw, and one head with any weight."""
    head = _APART * np.abs(query.weights[:, 0]).argmax(1)
    return np.column_stack([flatten(query.points()), head.astype(np.float32)])


class _Pool:
    """Logged rows, in cells of equal state and action."""

    def __init__(self, points: np.ndarray, rows: np.ndarray) -> None:
        self.cells, cell = distinct_rows(points[rows])
        self.rows = rows[np.argsort(cell, kind="stable")]
        self.bounds = np.append(0, np.bincount(cell).cumsum())
        some = self.cells[:: 1 + len(self.cells) // 2000, :-1].astype(np.float64)
        wide = some.shape[1] > _DIRECTIONS
        self._axes = np.linalg.svd(some - some.mean(0), False)[2][:_DIRECTIONS].T if wide else None
        self._tree = spatial.KDTree(self._placed(self.cells))

    def _placed(self, points: np.ndarray) -> np.ndarray:
        if self._axes is None:
            return points
        return np.column_stack([points[:, :-1] @ self._axes, points[:, -1]])

    def near(self, points: np.ndarray) -> np.ndarray:
        """The cells that stand for each point: its own, or else the nearest."""
        own = find_rows(self.cells, points)
        found, new = own[:, None].repeat(_NEIGHBOURS, 1), own == len(self.cells)
        apart, cells = self._tree.query(self._placed(points[new]), _NEIGHBOURS, eps=0.5)
        # A rare action has fewer cells than that, and those of another must not stand in.
        found[new] = np.where(apart < apart[:, :1] + _APART / 2, cells, cells[:, :1])
        return found


class Stitcher:
    """Samples the paths of a problem's policy, or of a clone of logged behaviour."""

    def __init__(self, sums: Sums, seed: int, bootstrap: bool) -> None:
        """With `bootstrap`, each replicate weights the episodes afresh, to show sampling noise."""
        self.sums, self.seed, self.bootstrap = sums, seed, bootstrap
        points, every = _points(sums.rows.instrument), np.arange(len(sums.linked))
        # A row without a next state can still be a path's last.
        self.pools = [_Pool(points, every[sums.linked] if sums.linked.any() else every)]
        self.pools += [_Pool(points, every)] if not sums.linked.all() else self.pools

    def sample(self) -> Paths:
        """Paths of the policy, from the problem's starts."""
        sums, problem, rng = self.sums, self.sums.problem, np.random.default_rng(self.seed)
        logs, target = problem.episodes, sums.untimed(problem.target)
        length = min(sums.steps, 2 * len(logs) / max(logs.terminals.sum(), 1))
        if not self.bootstrap:
            first = sums.starts(int(np.clip(_STEPS / 4 / length, 2048, 2 * _MOST_PATHS)), rng)
            return self._roll(target, first, np.ones((1, len(logs))), None, None, rng)
        boot, own = episode_weights(sums, self.seed), problem.blocks is problem.groups
        # The paths' own noise adds to that between replicates, so it is kept small beside it.
        paths = int(np.clip(min(_STEPS / length / REPLICATES, 8 * boot.shape[1]), 256, _MOST_PATHS))
        unit = logs.episode if own else np.arange(len(logs)) * boot.shape[1] // len(logs)
        logged = own & (problem.start_groups >= 0)
        starts = problem.start_weights * np.where(logged, boot[:, problem.start_groups * logged], 1)
        first = np.concatenate([rng.choice(len(x), paths, p=x / x.sum()) for x in starts])
        return self._roll(target, first, boot[:, unit], None, None, rng)

    def backtest(self, logged: Logged, clone: Steer, paths: int) -> Paths:
        """The same for a clone, from where some logged episodes began."""
        sums, rng = self.sums, np.random.default_rng(self.seed)
        starts = sums.untimed(take(sums.problem.acted, logged.first))
        first = logged.drawn(paths, rng)
        ones = np.ones((1, len(sums.linked)))
        return self._roll(starts, first, ones, clone, logged.steps, rng)

    def _roll(
        self,
        starts: Query,
        first: np.ndarray,
        boot: np.ndarray,
        steer: Steer | None,
        steps: int | None,
        rng: np.random.Generator,
    ) -> Paths:
        """A path's state is the row that led to it, or a start, numbered after the rows."""
        sums, logs = self.sums, self.sums.problem.episodes
        taken = np.append(logs.steps() + 1, np.zeros(len(starts.weights), int))
        steered = steer and (lambda query, rng: sums.steered(steer, query, taken, rng))
        choices = _Choices(sums.rows.noisy, starts, steered, self.pools, rng)
        sampled = logs.weights if sums.problem.weighted and logs.weights is not None else 1
        totals = [np.append(0, (boot * sampled)[:, pool.rows].cumsum()) for pool in self.pools]

        def step(states: np.ndarray, live: np.ndarray, _: int, left: int) -> tuple[np.ndarray, ...]:
            pool, total = self.pools[last := left == 1], totals[left == 1]
            offset = live * len(boot) // len(first) * len(pool.rows)
            cells = choices.cells(states, last)[:, : 1 if self.bootstrap else None]
            low, high = (total[offset[:, None] + pool.bounds[cells + k]] for k in (0, 1))
            cell = np.arange(len(live)), choose(high - low, rng)
            drawn = np.searchsorted(total, rng.uniform(low[cell], high[cell]), "right") - 1 - offset
            rows = pool.rows[drawn.clip(pool.bounds[cells[cell]], pool.bounds[cells[cell] + 1] - 1)]
            return logs.rewards[rows], ~logs.terminals[rows], rows

        return sums.roll(step, len(logs) + first, len(boot), steps)  # type: ignore[arg-type]


class _Choices:
    """The actions at each next state and start, and the cells that they lead to once looked up."""

    def __init__(
        self,
        following: Query,
        starts: Query,
        steer: Steer | None,
        pools: list[_Pool],
        rng: np.random.Generator,
    ) -> None:
        self.pools, self.rng, self.draws = pools, rng, following.draws

        def options(draw: int) -> Query:
            parts = [query.draw(draw) for query in (following, starts)]
            inputs = tuple(map(np.concatenate, zip(*(part.inputs for part in parts), strict=True)))
            weights = np.abs(np.concatenate([part.weights for part in parts])) + np.float32(1e-30)
            query = Query(inputs, weights / weights.sum(2, keepdims=True))
            return steer(query, rng) if steer else query

        self.options = [options(draw) for draw in range(self.draws)]
        self.known: dict[int, np.ndarray] = {}

    def cells(self, states: np.ndarray, last: bool) -> np.ndarray:
        """Draws an action at each state, and gives the cells that stand for the two."""
        pool, chances = self.pools[last], self.options[0].weights[:, 0]
        heads = chances.shape[1]
        option = (
            choose(chances[states], self.rng)
            if heads > 1
            else self.rng.integers(self.draws, size=len(states))
        )
        width = max(heads, self.draws)
        if id(pool) not in self.known:
            self.known[id(pool)] = np.full((len(chances) * width, _NEIGHBOURS), -1, np.int32)
        known, keys = self.known[id(pool)], states * width + option
        new = np.unique(keys[known[keys, 0] < 0])
        for draw, query in enumerate(self.options):
            own = new if heads > 1 else new[new % width == draw]
            if len(own):
                some, head = take(query, own // width), own % width * (heads > 1)
                taken = (head[:, None, None] == np.arange(heads)).astype(np.float32)
                known[own] = pool.near(_points(some._replace(weights=taken)))
        return np.asarray(known[keys])
