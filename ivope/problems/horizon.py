"""The Bellman problem for a sum that stops after a number of steps."""

from dataclasses import replace

import numpy as np

from ivope.core.rows import Rows, Space, take
from ivope.data import trees
from ivope.data.logs.logs import Logs
from ivope.data.policies.policy import Policy, on_first_part
from ivope.data.trees import Tree
from ivope.problems import countdown as timed
from ivope.problems.bellman import NEXT_DRAWS, Bellman, outcomes, posed, scales
from ivope.problems.domain import Domain
from ivope.problems.dynamics import Dynamics
from ivope.problems.encoding import Encoder, takes_few_values


def up_to_horizon(
    logs: Logs, policy: Policy, discount: float, horizon: int, starts: Tree = None, seed: int = 0
) -> Bellman:
    """`bellman`, with Q a function of the steps left too. `countdown.py` says how."""
    (logs, unlinked), rng = logs.with_last_steps(), np.random.default_rng(seed)
    finite, clock = takes_few_values(logs.observations), timed.Clock(horizon, discount)
    plain = Domain.of(Encoder.of(logs.observations, finite), logs.actions, policy.num_actions)
    place = len(plain.states.parts)
    parts = (*plain.states.parts, timed.STEPS_LEFT, *plain.space.parts[place:])
    encoder = timed.TimedEncoder.around(plain.states, clock)
    domain = Domain(encoder, plain.actions, Space(parts, plain.space.heads))

    # Where the observation tells the step, it tells the steps left too.
    vary = starts is not None or not timed.shows_the_step(logs)
    row, left, copy = timed.count_down(logs, unlinked, horizon, vary, rng)
    copies = timed.timed_logs(logs, row, left, copy, horizon)
    level, spread, reach = scales(copies, discount)

    carried = discount * (~logs.terminals & ~unlinked)
    known, after = plain.logged(logs.observations, logs.actions), logs.next_observations
    noisy = plain.under(policy, after, plain.states(after), -carried, NEXT_DRAWS, rng)
    once = Rows(np.zeros(len(logs)), known, noisy, known)

    known = timed.with_input(take(known, row), place, clock(left))
    noisy = timed.with_input(take(noisy, row), place, clock(left - 1))
    noisy.weights[left == 1] = 0
    outcome = outcomes(copies.rewards, carried[row] * (left > 1), level, spread)
    dynamics = Dynamics.of(plain, policy, discount, once, finite)
    policy = on_first_part(policy)
    fields = vars(replace(dynamics, domain=domain, policy=policy))
    groups = logs.start_episode if starts is None else np.full(trees.num_rows(starts), -1)
    starts = logs.start_observations if starts is None else starts
    problem = posed(
        domain,
        policy,
        (starts, np.full(len(groups), horizon)),
        groups,
        rng,
        rows=Rows(outcome, known, noisy, known),
        groups=logs.episode[row],
        level=level,
        spread=spread,
        randomness=timed.TimedDynamics(**fields, inner=dynamics, clock=clock),
        horizon=min(reach, horizon),
        finite=finite and policy.discrete,
        logs=copies,
        discount=discount,
    )
    countdown = timed.Countdown(clock, logs, once, row, unlinked, place, int(np.sum(copy == 0)))
    return replace(problem, countdown=countdown)


def stationary(problem: Bellman) -> Bellman:
    """The logged transitions, each once and with no steps left: what models and checks read.

    Only its rows and their spaces are meant for use. Without a horizon, it is the problem itself.
    """
    countdown, dynamics = problem.countdown, problem.randomness
    if countdown is None or not isinstance(dynamics, timed.TimedDynamics):
        return problem
    logs, domain = countdown.logs, dynamics.inner.domain
    carried = problem.discount * ~logs.terminals
    outcome = outcomes(logs.rewards, carried, problem.level, problem.spread)
    whole = replace(
        problem,
        rows=countdown.rows._replace(outcome=outcome),
        groups=logs.episode,
        x=domain.space,
        z=domain.space,
        domain=domain,
        randomness=dynamics.inner,
        countdown=None,
    )
    return whole.only(np.flatnonzero(~countdown.unlinked))
