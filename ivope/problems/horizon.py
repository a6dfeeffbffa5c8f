"""The Bellman problem for a sum that stops after a number of steps, and a problem on other logs."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from ivope.core.rows import Rows, Space, point_query, take
from ivope.data import trees
from ivope.data.logs.logs import Logs
from ivope.data.policies.policy import Policy, on_first_part
from ivope.data.trees import Tree
from ivope.problems import finite_horizon as timed
from ivope.problems.bellman import (
    NEXT_DRAWS,
    Bellman,
    outcomes,
    posed,
    rows_of,
    scales,
    start_fields,
)
from ivope.problems.domain import Domain
from ivope.problems.dynamics import Dynamics
from ivope.problems.encoding import Encoder, takes_few_values


def up_to_horizon(
    logs: Logs, policy: Policy, discount: float, horizon: int, starts: Tree = None, seed: int = 0
) -> Bellman:
    """`bellman`, with Q a function of the steps left too. `finite_horizon.py` says how."""
    whole, rng = logs.with_last_steps()[0], np.random.default_rng(seed)
    finite, clock = takes_few_values(whole.observations), timed.Clock(horizon, discount)
    plain = Domain.of(Encoder.of(whole.observations, finite), whole.actions, policy.num_actions)
    place = len(plain.states.parts)
    parts = (*plain.states.parts, timed.STEPS_LEFT, *plain.space.parts[place:])
    encoder = timed.TimedEncoder.around(plain.states, clock)
    domain = Domain(encoder, plain.actions, Space(parts, plain.space.heads))

    # Where the observation tells the step, it tells the steps left too.
    vary = starts is not None or not timed.shows_the_step(whole)
    repeats = timed.repeats_for(whole, horizon) if vary else 1
    fields = _copied(plain, policy, clock, logs, repeats, None, rng)
    dynamics = Dynamics.of(plain, policy, discount, fields["finite_horizon"].rows, finite)
    policy = on_first_part(policy)
    inner = vars(replace(dynamics, domain=domain, policy=policy))
    groups = logs.start_episode if starts is None else np.full(trees.num_rows(starts), -1)
    starts = logs.start_observations if starts is None else starts
    return posed(
        domain,
        policy,
        (starts, np.full(len(groups), horizon)),
        groups,
        rng,
        randomness=timed.TimedDynamics(**inner, inner=dynamics, clock=clock),
        finite=finite and policy.discrete,
        discount=discount,
        **fields,
    )


def _copied(
    plain: Domain,
    policy: Policy,
    clock: timed.Clock,
    given: Logs,
    repeats: int,
    units: tuple[float, float, float] | None,
    rng: np.random.Generator,
) -> dict[str, Any]:
    """The fields that the copies of some logs decide. `units` are as `scales` gives them."""
    (logs, unlinked), place = given.with_last_steps(), len(plain.states.parts)
    row, left, copy = timed.copy_rows(logs, unlinked, clock.horizon, repeats, rng)
    copies = timed.timed_logs(logs, row, left, copy, clock.horizon)
    level, spread, effective = units or scales(copies, clock.discount)

    carried = clock.discount * (~logs.terminals & ~unlinked)
    known, after = plain.logged(logs.observations, logs.actions), logs.next_observations
    noisy = plain.under(policy, after, plain.states(after), -carried, NEXT_DRAWS, rng)
    once, first = Rows(np.zeros(len(logs)), known, noisy, known), int(np.sum(copy == 0))
    known = timed.with_input(take(known, row), place, clock(left))
    noisy = timed.with_input(take(noisy, row), place, clock(left - 1))
    noisy.weights[left == 1] = 0
    outcome = outcomes(copies.rewards, carried[row] * (left > 1), level, spread)
    return {
        "rows": Rows(outcome, known, noisy, known),
        "groups": logs.episode[row],
        "level": level,
        "spread": spread,
        "horizon": min(effective, clock.horizon),
        "logs": copies,
        "finite_horizon": timed.StepsLeft(
            clock, given, logs, once, row, unlinked, place, first, repeats
        ),
    }


def on_logs(problem: Bellman, logs: Logs, rng: np.random.Generator) -> Bellman:
    """The same problem, in the same encoding and units, on other episodes and their starts.

    Start states that the user gave are kept, and so are the old ones if these logs have none.
    """
    domain, policy, starts = problem.domain, problem.policy, logs.start_observations
    if finite_horizon := problem.finite_horizon:
        inner, clock = cast(timed.TimedDynamics, problem.randomness).inner, finite_horizon.clock
        units = problem.level, problem.spread, problem.horizon
        fields = _copied(
            inner.domain, inner.policy, clock, logs, finite_horizon.repeats, units, rng
        )
        starts = starts, np.full(len(logs.start_episode), clock.horizon)
    else:
        rows = rows_of(domain, policy, problem.discount, problem.level, problem.spread, logs, rng)
        fields = {"rows": rows, "groups": logs.episode, "logs": logs}
    if problem.own_starts and len(logs.start_episode):
        fields |= start_fields(domain, policy, starts, logs.start_episode, rng)
    else:
        fields["start_groups"] = np.full(len(problem.start_groups), -1)
    found = replace(problem, **fields)
    return found.traced() if problem.rows.traces else found


def stationary(problem: Bellman) -> Bellman:
    """The logged transitions, each once and with no steps left: what models and checks read.

    Only its rows and their spaces are meant for use. Without a horizon, it is the problem itself.
    """
    finite_horizon, dynamics = problem.finite_horizon, problem.randomness
    if finite_horizon is None or not isinstance(dynamics, timed.TimedDynamics):
        return problem
    logs, domain = finite_horizon.logs, dynamics.inner.domain
    carried = problem.discount * ~logs.terminals
    outcome = outcomes(logs.rewards, carried, problem.level, problem.spread)
    whole = replace(
        problem,
        rows=finite_horizon.rows._replace(outcome=outcome),
        groups=logs.episode,
        x=domain.space,
        z=domain.space,
        domain=domain,
        randomness=dynamics.inner,
        finite_horizon=None,
    )
    return whole.only(np.flatnonzero(~finite_horizon.unlinked))


def without_policy(problem: Bellman) -> Bellman:
    """The transitions alone, so that not even rounding ties a model to a policy."""
    problem = stationary(problem)
    rows = problem.rows
    going = rows.noisy.weights.any((1, 2), keepdims=True)
    carried = np.array(-problem.discount * going, np.float32)
    noisy = point_query(*problem.domain.state_of(rows.noisy))._replace(weights=carried)
    return replace(problem, rows=rows._replace(noisy=noisy, traces=None))
