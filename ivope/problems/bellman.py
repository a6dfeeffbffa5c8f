"""Policy evaluation as an IV problem: Y = R, Z = (S, A) and Tf = Q(s, a) − γ c Q(s′, π)."""

import functools
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np

from ivope.core.rows import Inputs, Query, Rows, count, take
from ivope.core.traces import Traces, backwards
from ivope.data import trees
from ivope.data.logs.logs import Logs
from ivope.data.logs.sums import check_discount
from ivope.data.policies.policy import Policy
from ivope.data.trees import Tree
from ivope.errors import InputError
from ivope.problems.domain import Domain
from ivope.problems.dynamics import Dynamics
from ivope.problems.encoding import Encoder, takes_few_values
from ivope.problems.finite_horizon import StepsLeft
from ivope.problems.problem import Problem
from ivope.problems.traces import known_ratios, traces_of

# A stochastic policy's draws for each state. Starts are fewer, and their noise counts in full.
NEXT_DRAWS = 4
START_DRAWS = 32

Weighted = TypeVar("Weighted", bound=Problem)


@dataclass(frozen=True, eq=False, kw_only=True)
class Bellman(Problem):
    """The problem whose f is a policy's Q function, and whose answer is the policy's value.

    Attributes:
        logs: The transitions.
        policy: The policy to evaluate.
        discount: γ.
        domain: Encodes observations and actions.
        starts: The encoded start states.
        start_groups: Each start's episode, or −1 for a start that belongs to no logged one.
        finite_horizon: If the sum stops at a horizon, the logs as they were. `logs` are then
            copies of their episodes with the steps left beside each observation, and `groups` the
            originals.
        weighted: Whether the value heeds the sampling weights of the logs.
        sample: What the episodes are called. Two answers are paired by it.
    """

    randomness: Dynamics
    logs: Logs
    policy: Policy
    discount: float
    domain: Domain
    starts: Inputs
    start_groups: np.ndarray
    finite_horizon: StepsLeft | None = None
    weighted: bool = False
    sample: str = "episodes"

    @property
    def episodes(self) -> Logs:
        """The logs with each step once."""
        return self.finite_horizon.logs if self.finite_horizon else self.logs

    @property
    def as_logged(self) -> Logs:
        """The logs that it was posed on, in which `last_steps` are kept apart."""
        return self.finite_horizon.given if self.finite_horizon else self.logs

    @property
    def own_starts(self) -> bool:
        """Whether the starts are those of the logs."""
        return bool((self.start_groups >= 0).any())

    @property
    def row_weights(self) -> np.ndarray:
        if not self.weighted or (weights := self.episodes.weights) is None:
            return np.ones(len(self))
        return weights[self.finite_horizon.source] if self.finite_horizon else weights

    @property
    def start_weights(self) -> np.ndarray:
        """These have a mean of 1."""
        weights = self.episodes.start_weights if self.weighted and self.own_starts else None
        return np.ones(len(self.start_groups)) if weights is None else weights / weights.mean()

    @property
    def copies(self) -> np.ndarray | None:
        """How many equal episodes each stands for, if that counts."""
        logs = self.episodes
        return logs.copies[logs.steps() == 0] if self.weighted and logs.copies is not None else None

    def encode(self, batch: Any, rng: np.random.Generator) -> Rows:
        """Gives the rows of an `acme.types.Transition` batch. A discount of 0 is a termination."""
        return _rows(self.domain, self.policy, self.discount, self.level, self.spread, batch, rng)

    @functools.cached_property
    def acted(self) -> Query:
        """The query for Q(s, π) at each row's own state."""
        return _acted(self.domain, self.policy, self.logs, self.rows, np.random.default_rng(0))

    @functools.cached_property
    def traces(self) -> Traces:
        """Ties each row to the step before, as far as its logged action is like the policy's."""
        return traces_of(
            self.rows.instrument,
            self.acted,
            self.policy.discrete,
            _follows(self.logs, self.rows) & (np.diff(self.blocks, prepend=-1) == 0),
            self.discount,
            known_ratios(self.policy, self.logs, self.rows.instrument, self.acted),
        )

    def traced(self) -> Self:
        return (
            self if self.rows.traces else replace(self, rows=self.rows._replace(traces=self.traces))
        )

    def with_rewards(self, logs: Logs) -> Self:
        """The problem for the same steps with other rewards. The policy isn't asked again."""
        finite_horizon, copies = self.finite_horizon, logs
        if finite_horizon:
            finite_horizon = finite_horizon._replace(given=logs, logs=logs.with_last_steps()[0])
            copies = replace(self.logs, rewards=finite_horizon.logs.rewards[finite_horizon.source])
        level, spread, _ = scales(copies, self.discount)
        outcome = outcomes(copies.rewards, self.discount * ~copies.terminals, level, spread)
        rows = self.rows._replace(outcome=outcome)
        return replace(
            self, rows=rows, level=level, spread=spread, logs=copies, finite_horizon=finite_horizon
        )

    def possible_returns(self) -> tuple[float, float]:
        """The least and greatest returns that sequences of the logged rewards can give."""
        rewards, ends = self.episodes.rewards, self.episodes.terminals

        def greatest(sign: int) -> float:
            last = np.max(sign * rewards[ends], initial=-np.inf)
            step = np.max(sign * rewards[~ends], initial=-np.inf)
            if self.finite_horizon and not ends.all():
                clock, final = self.finite_horizon.clock, max(last, step)
                before = clock.horizon - 1
                return max(final, step * clock.weight(before) + self.discount**before * final)
            if self.discount < 1:
                return max(last, step / (1 - self.discount))
            return np.inf if step > 0 else max(last, 0.0) if step == 0 else last

        return -float(greatest(-1)), float(greatest(1))

    def plausible_returns(self) -> tuple[float, float]:
        """`possible_returns`, cut to within the logged returns' own range of either end of it."""
        logged = returns_to_go(self.logs, self.discount, self.level)
        margin = max(float(np.ptp(logged)), self.spread)
        low, high = self.possible_returns()
        return max(low, logged.min() - margin), min(high, logged.max() + margin)


@dataclass(frozen=True)
class _Steps:
    """Logs under the field names of `acme.types.Transition`."""

    observation: Tree
    action: np.ndarray
    reward: np.ndarray
    discount: np.ndarray
    next_observation: Tree


def returns_to_go(logs: Logs, discount: float, tail: float) -> np.ndarray:
    """Each row's discounted sum of logged rewards, with `tail` for what follows a time limit."""
    rewards = logs.rewards + discount * tail * logs.timeouts
    # One filter runs across all episodes. What leaks in from later episodes is then taken out.
    running = backwards(np.full(len(logs), float(discount)), rewards.astype(np.float64))
    after = np.searchsorted(logs.episode, logs.episode, side="right")
    return running - discount ** (after - np.arange(len(logs))) * np.append(running, 0)[after]


def bellman(
    logs: Logs, policy: Policy, discount: float, starts: Tree = None, seed: int = 0
) -> Bellman:
    """Sets up the evaluation of a policy, from the logs' start states or from `starts`."""
    check_discount(discount, logs)
    groups = logs.start_episode if starts is None else np.full(trees.num_rows(starts), -1)
    starts = logs.start_observations if starts is None else starts
    finite = takes_few_values(logs.observations)
    domain = Domain.of(Encoder.of(logs.observations, finite), logs.actions, policy.num_actions)
    level, spread, effective = scales(logs, discount)
    rng = np.random.default_rng(seed)
    rows = rows_of(domain, policy, discount, level, spread, logs, rng)
    return posed(
        domain,
        policy,
        starts,
        groups,
        rng,
        rows=rows,
        groups=logs.episode,
        level=level,
        spread=spread,
        randomness=Dynamics.of(domain, policy, discount, rows, finite),
        horizon=effective,
        finite=finite and policy.discrete,
        logs=logs,
        discount=discount,
    )


def scales(logs: Logs, discount: float) -> tuple[float, float, float]:
    """A problem's `level`, `spread` and `horizon`."""
    leak = float(np.mean(1 - discount * (1.0 - logs.terminals))) or 1 / len(logs)
    level = float(logs.rewards.mean() / leak)
    spread = float(returns_to_go(logs, discount, level).std())
    spread = spread if spread > 1e-6 * abs(level) else abs(level) or 1.0
    # A good policy may well outlast the logged episodes.
    return level, spread, 1 / max(1 - discount, leak / 3)


def outcomes(rewards: np.ndarray, carried: np.ndarray, level: float, spread: float) -> np.ndarray:
    """Rewards in a problem's units. `carried` is γ, or 0 at a termination."""
    return (rewards - level * (1 - carried)) / spread


def posed(
    domain: Domain,
    policy: Policy,
    starts: Tree,
    start_groups: np.ndarray,
    rng: np.random.Generator,
    **fields: Any,
) -> Bellman:
    """The problem of a policy's value from some start states, with its other `fields`."""
    if len(start_groups) == 0:
        raise InputError(
            "The logs hold no start state: no episode is logged in order from its beginning. "
            "Give start states with --starts."
        )
    fields |= start_fields(domain, policy, starts, start_groups, rng)
    return Bellman(x=domain.space, z=domain.space, policy=policy, domain=domain, **fields)


def start_fields(
    domain: Domain, policy: Policy, starts: Tree, groups: np.ndarray, rng: np.random.Generator
) -> dict[str, Any]:
    """The fields of a problem that its start states decide."""
    encoded, draws = domain.states(starts), np.clip(200_000 // len(groups), NEXT_DRAWS, START_DRAWS)
    target = domain.under(policy, starts, encoded, np.ones(count(encoded)), int(draws), rng)
    return {"target": target, "starts": encoded, "start_groups": groups}


def rows_of(
    domain: Domain,
    policy: Policy,
    discount: float,
    level: float,
    spread: float,
    logs: Logs,
    rng: np.random.Generator,
) -> Rows:
    """Encodes logs, and asks the policy at their next states."""
    continues = 1.0 - logs.terminals
    steps = _Steps(logs.observations, logs.actions, logs.rewards, continues, logs.next_observations)
    return _rows(domain, policy, discount, level, spread, steps, rng)


def reweighted(problem: Weighted, plain: Bellman) -> Weighted:
    """A problem with each row's equation, and each start, multiplied by its sampling weight.

    Its solution is the population's, so no solve needs to know of weights.
    """
    if not plain.weighted:
        return problem

    def scaled(query: Query, weights: np.ndarray) -> Query:
        return query._replace(weights=query.weights * weights[:, None, None].astype(np.float32))

    rows, weights = problem.rows, plain.row_weights
    known = rows.known and scaled(rows.known, weights)
    rows = Rows(rows.outcome * weights, known, scaled(rows.noisy, weights), rows.instrument)
    return replace(problem, rows=rows, target=scaled(problem.target, plain.start_weights))


def _follows(logs: Logs, rows: Rows) -> np.ndarray:
    """Marks the rows that are the step after the row before them."""
    return logs.follows() & np.roll(rows.noisy.weights.any((1, 2)), 1)


def _acted(
    domain: Domain, policy: Policy, logs: Logs, rows: Rows, rng: np.random.Generator
) -> Query:
    """The row before has already asked the policy, so only first steps need it again."""
    first = np.flatnonzero(~_follows(logs, rows))
    states = take(domain.state_of(rows.instrument), first)
    observations = trees.take(logs.observations, first)
    asked = domain.under(policy, observations, states, np.ones(len(first)), NEXT_DRAWS, rng)
    before, shared = np.arange(len(logs)) - 1, len(domain.states.parts)
    actions = take((*rows.noisy.inputs[shared:], rows.noisy.weights), before)
    for old, new in zip(actions, (*asked.inputs[shared:], asked.weights), strict=True):
        old[first] = new
    *drawn, weights = actions
    return Query(
        (*rows.instrument.inputs[:shared], *drawn), weights / weights.sum((1, 2), keepdims=True)
    )


def _rows(
    domain: Domain,
    policy: Policy,
    discount: float,
    level: float,
    spread: float,
    batch: Any,
    rng: np.random.Generator,
) -> Rows:
    carried = discount * np.asarray(batch.discount, np.float64).reshape(-1)
    known = domain.logged(batch.observation, batch.action)
    following = domain.states(batch.next_observation)
    noisy = domain.under(policy, batch.next_observation, following, -carried, NEXT_DRAWS, rng)
    outcome = outcomes(np.reshape(batch.reward, -1), carried, level, spread)
    return Rows(outcome, known, noisy, known)
