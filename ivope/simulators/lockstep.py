"""Copies of a simulator stepped together, so that a batched policy is called once per step."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import dm_env
import numpy as np

from ivope.data import trees
from ivope.data.logs import choices
from ivope.data.policies.policy import Policy, PolicyFunction, continuous_policy, discrete_policy
from ivope.errors import InputError
from ivope.simulators.adapters import as_dm_env, choices_of, is_discrete

MAX_COPIES = 64


class Played(NamedTuple):
    """One step. Its `propensity` is NaN unless the policy gives probabilities."""

    env: dm_env.Environment
    episode: int
    timestep: dm_env.TimeStep
    propensity: float


@contextmanager
def copies(source: Any, count: int, rng: np.random.Generator) -> Iterator[list[dm_env.Environment]]:
    """Yields up to `count` environments from a factory or gymnasium id, or the one given.

    A factory gets a different seed for each copy if it has a required parameter or one named
    `seed`. Environments made here are closed afterwards.
    """
    seeds = rng.integers(2**31, size=min(count, MAX_COPIES)).tolist()
    if not (isinstance(source, str) or callable(source)):
        yield [as_dm_env(source, seeds[0])]
        return
    envs = [as_dm_env(_make(source, seed), seed) for seed in seeds]
    try:
        yield envs
    finally:
        for env in envs:
            env.close()


def _make(source: Any, seed: int) -> Any:
    if isinstance(source, str):
        return source
    parameters = inspect.signature(source).parameters
    if "seed" in parameters:
        return source(seed=seed)
    required = (p.default is p.empty and p.kind < p.VAR_POSITIONAL for p in parameters.values())
    return source(seed) if any(required) else source()


def play(
    envs: list[dm_env.Environment],
    policy: Any,
    episodes: int,
    rng: np.random.Generator,
    is_over: Callable[[dm_env.TimeStep, int, int], bool],
) -> Iterator[Played]:
    """Plays episodes, and yields what came of each action.

    Args:
        envs: The environments to share the episodes among.
        policy: Anything that `bind_policy` takes.
        episodes: How many to play.
        rng: The source of the policy's draws.
        is_over: Says, from a timestep, its episode and the number of steps taken, whether to stop.
            It is asked after that timestep has been yielded.
    """
    spec = envs[0].action_spec()
    if not hasattr(spec, "shape"):
        raise InputError("The actions have several parts. Wrap the environment to take one array.")
    offset = choices.shift(choices_of(spec))
    running = [(env, episode, 0, env.reset()) for episode, env in enumerate(envs[:episodes])]
    started = len(running)
    bound = None
    while running:
        observations = trees.stack([timestep.observation for *_, timestep in running])
        bound = bound or _bind(policy, spec, observations)
        chosen, chances = bound.draw(observations, rng)
        actions = (chosen + offset).astype(spec.dtype).reshape(-1, *spec.shape)
        continuing = []
        for (env, episode, step, _), action, chance in zip(running, actions, chances, strict=True):
            timestep = env.step(action)
            yield Played(env, episode, timestep, chance)
            if not is_over(timestep, episode, step + 1):
                continuing.append((env, episode, step + 1, timestep))
            elif started < episodes:
                continuing.append((env, started, 0, env.reset()))
                started += 1
        running = continuing


def _bind(policy: Any, spec: Any, observations: trees.Tree) -> Policy:
    numbers = choices_of(spec)
    function = PolicyFunction(policy).numbered(numbers)
    output = function(observations, np.random.default_rng(0))
    if numbers or (is_discrete(spec) and spec.minimum >= 0):
        count = int(np.max(spec.maximum)) + 1 - choices.shift(numbers)
        return discrete_policy(function, output, count)
    return continuous_policy(function, output, int(np.prod(spec.shape)))
