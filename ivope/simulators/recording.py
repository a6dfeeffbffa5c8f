"""Logs from a running simulator."""

import copy
from typing import Any

import dm_env
import numpy as np

from ivope.data import limits, trees
from ivope.data.logs.logs import Logs
from ivope.errors import InputError
from ivope.simulators import lockstep
from ivope.simulators.adapters import Wrapper, as_dm_env, is_discrete

MAX_EPISODE_STEPS = 1_000_000


class Recorder(Wrapper):
    """An environment that remembers every step taken in it, by an `acme.EnvironmentLoop` or others.

    A last step with discount 0 is a termination. Any other ending is a time limit.
    """

    def __init__(self, env: Any, seed: int | None = None):
        """Wraps a dm_env or gymnasium environment. `seed` seeds a gymnasium one."""
        super().__init__(as_dm_env(env, seed))
        self._rows: list[tuple[Any, ...]] = []
        self._episode = -1
        self._observation: Any = None

    def reset(self) -> dm_env.TimeStep:
        return self._note(None, self.env.reset())

    def step(self, action: Any) -> dm_env.TimeStep:
        return self._note(np.array(action), self.env.step(action))

    def logs(self) -> Logs:
        """The steps so far."""
        return _to_logs([self])

    def _note(self, action: Any, timestep: dm_env.TimeStep) -> dm_env.TimeStep:
        # Some simulators write each observation into the same array.
        observation = copy.deepcopy(timestep.observation)
        if timestep.first():
            self._episode += 1
        else:
            terminal = timestep.last() and timestep.discount == 0
            self._rows.append(
                (self._observation, action, timestep.reward, observation, terminal, self._episode)
            )
        self._observation = observation
        return timestep


def record(
    env: Any, policy: Any, *, episodes: int, time_limit: int | None = None, seed: int = 0
) -> Logs:
    """Runs a policy and returns its logs.

    Args:
        env: A dm_env or gymnasium environment, a gymnasium id, or a function `make_env(seed)`.
            The last two are quicker, because many copies then share each call of the policy.
        policy: A batched function, a string that names one, or an `acme.Actor`.
        episodes: How many episodes to log.
        time_limit: The most steps to log of an episode.
        seed: Seeds the policy's draws, a gymnasium environment, and what `make_env` is given.
    """
    if episodes < 1:
        raise InputError(f"`episodes` is {episodes}. Ask for at least 1.")
    if time_limit is not None and time_limit < 1:
        raise InputError(f"`time_limit` is {time_limit}. Give at least 1, or none.")

    def is_over(timestep: dm_env.TimeStep, steps: int) -> bool:
        if time_limit is None and steps > MAX_EPISODE_STEPS:
            raise InputError(f"An episode ran past {MAX_EPISODE_STEPS:,} steps. Set `time_limit`.")
        return timestep.last() or steps == time_limit

    rng = np.random.default_rng(seed)
    with lockstep.copies(env, episodes, rng) as envs:
        recorders = [Recorder(each) for each in envs]
        for rows, _ in enumerate(lockstep.play(list(recorders), policy, episodes, rng, is_over)):
            if rows > limits.MAX_ROWS:
                limits.check_size(rows=rows)
        return _to_logs(recorders)


def record_loop(loop: Any, *, episodes: int) -> Logs:
    """Runs an `acme.EnvironmentLoop` for some episodes, as it is set up, and returns its logs."""
    # Acme 0.2.4 has no hook for observers, so the loop's environment is swapped for the while.
    env = loop._environment
    loop._environment = recorder = Recorder(env)
    try:
        loop.run(num_episodes=episodes)
    finally:
        loop._environment = env
    return recorder.logs()


def _to_logs(recorders: list[Recorder]) -> Logs:
    rows = [row for recorder in recorders for row in recorder._rows]
    if not rows:
        raise InputError("No step has been recorded. Run the environment first.")
    observations, actions, rewards, following, terminals, episode = zip(*rows, strict=True)
    owner = np.repeat(np.arange(len(recorders)), [len(recorder._rows) for recorder in recorders])
    return Logs.from_arrays(
        observations=trees.stack(observations),
        actions=np.array(actions),
        rewards=np.array(rewards),
        next_observations=trees.stack(following),
        terminals=np.array(terminals),
        episode=np.array(episode) * len(recorders) + owner,
        action_type=None if is_discrete(recorders[0].action_spec()) else "continuous",
    )
