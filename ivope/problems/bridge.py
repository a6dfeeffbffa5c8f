"""Where the behaviour policy saw a hidden state (Shi, Uehara, Huang and Jiang, 2022).

The observation is (X, W): X is exact, and W is a noisy sign of the hidden state. A bridge b solves

    E[π(A|O) (R + γ c Σₐ b(O′, a)) − b(O, A) | A, X, past] = 0,

and the value is the mean of Σₐ b(O, a) over the starts. Mostly b = π q for some smooth q. But where
π is 0 for some W and not for others, b needn't be. So f has a second head u for each action, and
b = π q + ω u, with ω(x, a) the spread of π(a | x, W).
"""

from dataclasses import dataclass

import numpy as np
from scipy import spatial

from ivope.core.rows import Inputs, Part, Query, Rows, Space, point_query, subsample
from ivope.core.tabular import distinct_rows
from ivope.core.tensor import Principal
from ivope.data.logs.proxies import Roles
from ivope.problems.bellman import Bellman, reweighted
from ivope.problems.forecasts import Forecasts, forecast
from ivope.problems.past import Past
from ivope.problems.problem import Problem

_CELLS = 256
_PROXY_FEATURES = 12
_EXACT_FEATURES = 32


@dataclass(frozen=True, eq=False, kw_only=True)
class Bridge(Problem):
    """The problem whose f gives the bridge. Its rows, groups and units are those of `plain`.

    Attributes:
        plain: The Bellman problem that takes the observation for the state.
        forecasts: What the past says of the proxies.
        shares: How large each row's residual can be, for its weights on f.
    """

    plain: Bellman
    forecasts: Forecasts
    shares: np.ndarray

    @property
    def exogenous(self) -> bool:
        return False


def _parts(problem: Bellman, roles: Roles) -> tuple[Part, ...]:
    """The proxies, any exact observations, and any steps left."""
    seen, *timed = problem.domain.states.parts
    if seen.kind == "category":
        return (seen, *timed)
    named = (("proxies", roles.proxies), ("exact", roles.exact))
    return (*(Part(name, "vector", (len(own),)) for name, own in named if own), *timed)


def _split(inputs: Inputs, roles: Roles) -> Inputs:
    """A query's inputs in those parts."""
    seen, *timed = inputs
    if seen.ndim == 2:
        return inputs
    return (*(seen[..., list(own)] for own in (roles.proxies, roles.exact) if own), *timed)


def forecasts_of(problem: Bellman, roles: Roles) -> Forecasts:
    """The forecasts for each logged step. They don't depend on the policy."""
    finite_horizon, parts = problem.finite_horizon, _parts(problem, roles)
    logs, rows = (
        (finite_horizon.logs, finite_horizon.rows)
        if finite_horizon
        else (problem.logs, problem.rows)
    )
    inputs, none = (
        [x[:, 0] for x in _split(rows.instrument.inputs, roles)],
        np.zeros((len(logs), 0)),
    )
    proxies = Principal.of(parts[0], inputs[0], _PROXY_FEATURES)(inputs[0])
    exact = Principal.of(parts[1], inputs[1], _EXACT_FEATURES)(inputs[1]) if roles.exact else none
    further = none if logs.treatment_proxies is None else logs.treatment_proxies
    if roles.instruments:
        further = np.hstack([further, rows.instrument.inputs[0][:, 0, list(roles.instruments)]])
    blocks = logs.episode if problem.blocks is problem.groups else np.arange(len(logs)) // 64
    return forecast(Past.of(logs), proxies, exact, logs.actions, logs.rewards, further, blocks)


def bridge(plain: Bellman, roles: Roles, forecasts: Forecasts) -> Bridge:
    """Weights each row by π(A|O), and puts the forecasts in the place of W in the instrument."""
    finite_horizon, parts, heads = plain.finite_horizon, _parts(plain, roles), plain.x.heads
    taken, chances = plain.rows.instrument.weights, plain.acted.weights
    own = (taken * chances).sum(2, keepdims=True)
    now = _split(plain.rows.instrument.inputs, roles)
    spread = _Spread.of(now[1][:, 0] if roles.exact else None, chances[:, 0])

    def query(inputs: Inputs, first: np.ndarray, second: np.ndarray) -> Query:
        inputs = _split(inputs, roles)
        if not spread.table.any():
            return Query(inputs, first)
        second = second * spread.at(inputs[1][:, 0] if roles.exact else None)[:, None]
        return Query(inputs, np.concatenate([first, np.broadcast_to(second, first.shape)], axis=2))

    known = query(plain.rows.instrument.inputs, own * taken, taken)
    after, carried = plain.rows.noisy
    noisy = query(after, own * carried, own * carried.sum(2, keepdims=True))
    target = query(*plain.target, plain.target.weights.sum(2, keepdims=True))

    logs, source = (
        (finite_horizon.logs, finite_horizon.source)
        if finite_horizon
        else (plain.logs, slice(None))
    )
    first = (Past.of(logs).age == 0).astype(np.int32)
    said = Part("forecasts", "vector", forecasts.values.shape[1:]), Part("first", "category", (2,))
    instrument = point_query(forecasts.values[source], first[source], *(x[:, 0] for x in now[1:]))
    posed = Bridge(
        rows=Rows(
            own[:, 0, 0] * plain.rows.outcome, known, noisy, instrument._replace(weights=taken)
        ),
        x=Space(parts, known.weights.shape[2]),
        z=Space((*said, *parts[1:]), heads),
        groups=plain.groups,
        target=target,
        level=plain.level,
        spread=plain.spread,
        randomness=plain.randomness,
        horizon=plain.horizon,
        plain=plain,
        forecasts=forecasts,
        shares=np.linalg.norm(known.weights[:, 0], axis=1) * plain.row_weights,
    )
    return reweighted(posed, plain)


@dataclass(frozen=True, eq=False)
class _Spread:
    """ω: the standard deviation of each action's probability, among rows with a similar X."""

    cells: spatial.KDTree | None
    table: np.ndarray

    @classmethod
    def of(cls, exact: np.ndarray | None, chances: np.ndarray) -> "_Spread":
        rng = np.random.default_rng(0)
        sample = subsample(np.arange(len(chances)), 200 * _CELLS, rng)
        cells, cell = None, np.zeros(len(sample), int)
        if exact is not None:
            centres = distinct_rows(exact[sample])[0]
            cells = spatial.KDTree(rng.permutation(centres)[: min(_CELLS, 1 + len(sample) // 50)])
            cell = cells.query(exact[sample])[1]
        table = np.array([chances[sample][cell == k].std(0) for k in range(cell.max() + 1)])
        return cls(cells, np.where(table > 1e-3, table, 0).astype(np.float32))

    def at(self, exact: np.ndarray | None) -> np.ndarray:
        return self.table[self.cells.query(exact)[1]] if self.cells else self.table
