"""A policy's true value, from rollouts in a simulator."""

import math
from typing import Any

import dm_env
import numpy as np

from ivope.data.logs.sums import check_horizon
from ivope.errors import InputError
from ivope.simulators import lockstep
from ivope.simulators.adapters import discount_of, without_time_limits

_NEGLIGIBLE_WEIGHT = 1e-4  # A convention. What is cut off is at most this share of a state's value.
_MAX_UNDISCOUNTED_STEPS = 100_000


def true_value(
    make_env: Any,
    policy: Any,
    *,
    discount: float | None = None,
    episodes: int,
    seed: int = 0,
    horizon: int | None = None,
) -> tuple[float, float]:
    """The mean discounted return of rollouts that ignore time limits, and its standard error.

    The simulator's own discounts apply as well. A rollout ends once rewards have shrunk
    10,000-fold, as they do at a termination.

    Args:
        make_env: A function `make_env(seed)`, a gymnasium id, or an environment.
        policy: A batched function, a string that names one, or an `acme.Actor`.
        discount: From 0 to 1. With a horizon, it is 1 by default.
        episodes: How many rollouts to average, at least 2.
        seed: Seeds the policy's draws and the environments.
        horizon: The number of steps after which the sum stops.

    Raises:
        InputError: If the simulator has a time limit that can't be lifted, or the discount is 1
            and a rollout doesn't end.

    Examples:
        >>> import ivope
        >>> import numpy as np
        >>> def push_left(observations):
        ...     return np.zeros(len(observations), int)
        >>> value, stderr = ivope.true_value("CartPole-v1", push_left, horizon=5, episodes=10)
        >>> value  # The pole takes longer than that to fall.
        5.0
    """
    discount = check_horizon(horizon, discount)
    if episodes < 2:
        raise InputError(f"`episodes` is {episodes}. A standard error needs at least 2.")
    returns, weights = np.zeros(episodes), np.ones(episodes)

    def is_over(timestep: dm_env.TimeStep, episode: int, steps: int) -> bool:
        if weights[episode] <= _NEGLIGIBLE_WEIGHT or steps == horizon:
            return True
        if timestep.last():
            raise InputError(
                f"The simulator cut an episode after {steps} steps, while rewards still count. "
                "Make it without a time limit."
            )
        if discount == 1 and steps > _MAX_UNDISCOUNTED_STEPS:
            raise InputError(f"An episode ran for {steps:,} steps. Use a discount below 1.")
        return False

    rng = np.random.default_rng(seed)
    with lockstep.copies(make_env, episodes, rng) as envs, without_time_limits(envs):
        for _, episode, timestep, _ in lockstep.play(envs, policy, episodes, rng, is_over):
            returns[episode] += weights[episode] * timestep.reward
            weights[episode] *= discount * discount_of(timestep)
    return float(returns.mean()), float(returns.std(ddof=1) / math.sqrt(episodes))
