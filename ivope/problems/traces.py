"""How much logged steps resemble a policy's own, and the traces that follow from that.

Nothing here needs the behaviour policy's probabilities, though they sharpen it, and it depends only
on an episode's past. So however rough it is, the policy's Q still solves the moment condition.
Distances are squared, and in units of the logged actions' variance. The constants are empirical.
Halving or doubling them hardly moves an estimate, as benchmarks/ablations.py shows.
"""

from functools import partial

import numpy as np

from ivope.core.rows import Query, chunks
from ivope.core.traces import Traces, onwards
from ivope.data import trees
from ivope.data.logs.logs import Logs
from ivope.data.policies.density import own_density
from ivope.data.policies.policy import Policy

_STEP_RADIUS = 0.5  # A trace falls by e at one action this far from the policy's,
_LATE_RADIUS = 0.18  # and at each step of an episode that has lately been this far.
_FOCUS = 0.15  # A row's weight falls by e this much further away than the nearest tenth of rows.
_MEMORY = 0.98  # "Lately" is about 50 steps: enough to tell agents apart through their noise.
LEAST_WEIGHT = 0.05  # Every row counts for this much, so that Q is held in place everywhere.


def distances(logged: Query, acted: Query, discrete: bool) -> np.ndarray:
    """How much further each logged action lies from the policy's mean action than its own would.

    The mean of this is 0 on the policy's own logs. A discrete action is a one-hot vector.
    """
    if discrete:
        chances = acted.weights[:, 0]
        return 2 * ((chances - logged.weights[:, 0]) * chances).sum(1)
    draws = acted.inputs[-1]
    own = draws.var(1, ddof=1) * (1 + 1 / acted.draws) if acted.draws > 1 else 0
    return ((logged.inputs[-1][:, 0] - draws.mean(1)) ** 2 - own).mean(1)


def known_ratios(policy: Policy, logs: Logs, logged: Query, acted: Query) -> np.ndarray | None:
    """π/μ of each logged action, if the logs have propensities and π needs no kernel."""
    if logs.propensities is None:
        return None
    if policy.discrete:
        return (acted.weights * logged.weights).sum((1, 2)) / logs.propensities
    density = own_density(policy.function, partial(trees.take, logs.observations), logs.actions)
    if density is None:
        return None
    return np.concatenate([*map(density, chunks(np.arange(len(logs))))]) / logs.propensities


def traces_of(
    logged: Query,
    acted: Query,
    discrete: bool,
    follows: np.ndarray,
    discount: float,
    ratios: np.ndarray | None = None,
) -> Traces:
    """Cuts the trace where the logged action is unlike the policy's, as Retrace does.

    Args:
        logged: Each row's state and action.
        acted: The policy's actions in those states.
        discrete: Whether the actions are.
        follows: Marks the rows that are the step after the row before them.
        discount: γ.
        ratios: π/μ of each logged action, if that is known. They replace the guess at likeness.
    """
    apart, fading = distances(logged, acted, discrete), _MEMORY * follows
    lately = (onwards(fading, apart.astype(float)) / onwards(fading, np.ones(len(apart)))).clip(0)
    if ratios is not None:
        alike = ratios.clip(max=1)
    elif discrete:
        chances = acted.weights[:, 0]
        alike = np.sqrt((chances * logged.weights[:, 0]).sum(1) / chances.max(1))
    else:
        alike = np.exp(-apart.clip(min=0) / _STEP_RADIUS - lately / _LATE_RADIUS)
    nearest = np.quantile(lately, 0.1)
    near = np.exp(-(lately - nearest).clip(min=0) / (_FOCUS + nearest))
    weight = LEAST_WEIGHT + (1 - LEAST_WEIGHT) * near
    carry, weight, alike = np.array([discount * follows * alike, weight, alike], np.float32)
    return Traces(carry, weight, alike, ~follows)
