"""Copies of a simulator stepped together, so that a batched policy is called once per step."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import dm_env
import numpy as np

from ivope.data import trees
from ivope.data.logs import choices
from ivope.data.policies.memory import Cue, SteppedActor
from ivope.data.policies.policy import Policy, PolicyFunction, continuous_policy, discrete_policy
from ivope.data.policies.replay import refuse_own_state
from ivope.errors import InputError
from ivope.simulators.adapters import as_dm_env, choices_of, is_discrete

MAX_COPIES = 64
_PROBED_STEPS = 4


class Played(NamedTuple):
    """One step. Its `propensity` is NaN unless the policy gives probabilities."""

    env: dm_env.Environment
    episode: int
    timestep: dm_env.TimeStep
    propensity: float


class _Underway(NamedTuple):
    """An episode under way, with its last timestep and the action that led to that."""

    env: dm_env.Environment
    episode: int
    steps: int
    timestep: dm_env.TimeStep
    action: np.ndarray

    @classmethod
    def begun(cls, env: dm_env.Environment, episode: int) -> "_Underway":
        spec = env.action_spec()
        return cls(env, episode, 0, env.reset(), np.zeros(spec.shape, spec.dtype))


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
    idle, running, started = list(envs[:episodes]), list[_Underway](), 0
    bound, state, asked = None, None, list[trees.Tree]()
    function = PolicyFunction(policy).numbered(choices_of(spec))
    if function.cued:
        shape = (1,) if is_discrete(spec) else (1, int(np.prod(spec.shape)))
        function.cued.no_action = np.zeros(shape, spec.dtype)
    if isinstance(function.cued, SteppedActor):  # An actor can follow one episode at a time.
        idle = idle[:1]
    while running or started < episodes:
        if not running:
            batch = list(enumerate(idle[: episodes - started], started))
            running = [_Underway.begun(env, episode) for episode, env in batch]
            state, started = None, started + len(batch)
        observations = trees.stack([each.timestep.observation for each in running])
        bound = bound or _bind(function, spec, observations)
        last = np.array([each.action for each in running])
        cue = Cue(
            np.array([each.steps == 0 for each in running]),
            last.reshape(len(last)) if bound.discrete else last.reshape(len(last), -1),
            np.array([each.timestep.reward or 0.0 for each in running]),
            state,
        )
        with function.following(cue):
            chosen, chances = bound.draw(observations, rng)
        if len(idle) > 1 and cue.state is None and len(asked) < _PROBED_STEPS:
            asked.append(observations)
            if len(asked) == _PROBED_STEPS:
                refuse_own_state(function, trees.concatenate(asked), np.random.default_rng(0))
        actions = (chosen + offset).astype(spec.dtype).reshape(-1, *spec.shape)
        continuing, going = [], np.zeros(len(running), bool)
        for k, (env, episode, steps, *_) in enumerate(running):
            timestep = env.step(actions[k])
            yield Played(env, episode, timestep, chances[k])
            going[k] = not is_over(timestep, episode, steps + 1)
            if going[k]:
                continuing.append(_Underway(env, episode, steps + 1, timestep, actions[k]))
            # Episodes that carry a state begin together, as a function makes it for a whole batch.
            elif started < episodes and cue.state is None:
                continuing.append(_Underway.begun(env, started))
                started += 1
        running, state = continuing, None if cue.state is None else trees.take(cue.state, going)


def _bind(function: PolicyFunction, spec: Any, observations: trees.Tree) -> Policy:
    numbers = choices_of(spec)
    output = function(observations, np.random.default_rng(0))
    if numbers or (is_discrete(spec) and spec.minimum >= 0):
        count = int(np.max(spec.maximum)) + 1 - choices.shift(numbers)
        return discrete_policy(function, output, count)
    return continuous_policy(function, output, int(np.prod(spec.shape)))
