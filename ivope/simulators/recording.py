"""Logs from a running simulator."""

import copy
from typing import Any

import dm_env
import numpy as np

from ivope.data import limits, trees
from ivope.data.logs.assembly import assemble
from ivope.data.logs.logs import Logs
from ivope.data.logs.steps import make_steps
from ivope.errors import InputError
from ivope.simulators import lockstep
from ivope.simulators.adapters import Wrapper, as_dm_env, choices_of, discount_of, is_discrete

MAX_EPISODE_STEPS = 1_000_000


class Recorder(Wrapper):
    """An environment that remembers every step taken in it, by an `acme.EnvironmentLoop` or others.

    A step with discount d is logged as a termination with chance 1 − d, which gives the same
    expected return. Any other ending is a time limit.
    """

    def __init__(self, env: Any, seed: int | None = None):
        """Wraps a dm_env or gymnasium environment. `seed` seeds those draws and gymnasium."""
        super().__init__(as_dm_env(env, seed))
        self._rows: list[tuple[Any, ...]] = []
        self._episode = -1
        self._observation: Any = None
        self._seed = seed or 0

    def reset(self) -> dm_env.TimeStep:
        return self._note(None, self.env.reset())

    def step(self, action: Any) -> dm_env.TimeStep:
        return self._note(np.array(action), self.env.step(action))

    def logs(self) -> Logs:
        """The steps so far."""
        return _to_logs([self], self._seed)

    def _note(self, action: Any, timestep: dm_env.TimeStep) -> dm_env.TimeStep:
        # Some simulators write each observation into the same array.
        observation = copy.deepcopy(timestep.observation)
        if timestep.first():
            self._episode += 1
        else:
            discount = discount_of(timestep)
            self._rows.append(
                (self._observation, action, timestep.reward, observation, discount, self._episode)
            )
        self._observation = observation
        return timestep


def record(
    env: Any, policy: Any, *, episodes: int, time_limit: int | None = None, seed: int = 0
) -> Logs:
    """Runs a policy and returns its logs, with propensities if the policy gives probabilities.

    Args:
        env: A dm_env or gymnasium environment, a gymnasium id, or a function `make_env(seed)`.
            The last two are quicker, because many copies then share each call of the policy.
        policy: A batched function, a string that names one, or an `acme.Actor`.
        episodes: How many episodes to log.
        time_limit: The most steps to log of an episode.
        seed: Seeds the policy's draws, a gymnasium environment, and what `make_env` is given.

    Examples:
        >>> import ivope
        >>> import numpy as np
        >>> def at_random(states):
        ...     return np.full((len(states), 4), 0.25)
        >>> logs = ivope.record("FrozenLake-v1", at_random, episodes=10)
        >>> logs.num_episodes, float(logs.propensities[0])
        (10, 0.25)
    """
    if episodes < 1:
        raise InputError(f"`episodes` is {episodes}. Ask for at least 1.")
    if time_limit is not None and time_limit < 1:
        raise InputError(f"`time_limit` is {time_limit}. Give at least 1, or none.")

    def is_over(timestep: dm_env.TimeStep, episode: int, steps: int) -> bool:
        if time_limit is None and steps > MAX_EPISODE_STEPS:
            raise InputError(f"An episode ran past {MAX_EPISODE_STEPS:,} steps. Set `time_limit`.")
        return timestep.last() or steps == time_limit

    rng = np.random.default_rng(seed)
    with lockstep.copies(env, episodes, rng) as envs:
        recorders = [Recorder(each) for each in envs]
        chances: dict[int, list[float]] = {id(recorder): [] for recorder in recorders}
        for rows, step in enumerate(lockstep.play(list(recorders), policy, episodes, rng, is_over)):
            chances[id(step.env)].append(step.propensity)
            if rows > limits.MAX_ROWS:
                limits.check_size(rows=rows)
        propensities = np.concatenate(list(chances.values()))
        return _to_logs(recorders, seed, None if np.isnan(propensities).any() else propensities)


def record_loop(loop: Any, *, episodes: int) -> Logs:
    """Runs an `acme.EnvironmentLoop` for some episodes, as it is set up, and returns its logs.

    Examples:
        >>> import ivope
        >>> import acme
        >>> from acme.utils.loggers import NoOpLogger
        >>> class Still(acme.Actor):
        ...     def select_action(self, observation): return 1
        ...     def observe_first(self, timestep): pass
        ...     def observe(self, action, next_timestep): pass
        ...     def update(self): pass
        >>> env = ivope.make_env("bsuite:catch")
        >>> loop = acme.EnvironmentLoop(env, Still(), logger=NoOpLogger())
        >>> ivope.record_loop(loop, episodes=3).num_episodes
        3
    """
    # Acme 0.2.4 has no hook for observers, so the loop's environment is swapped for the while.
    env = loop._environment
    loop._environment = recorder = Recorder(env)
    try:
        loop.run(num_episodes=episodes)
    finally:
        loop._environment = env
    return recorder.logs()


def _to_logs(recorders: list[Recorder], seed: int, propensities: np.ndarray | None = None) -> Logs:
    rows = [row for recorder in recorders for row in recorder._rows]
    if not rows:
        raise InputError("No step has been recorded. Run the environment first.")
    observations, actions, rewards, following, discounts, episode = zip(*rows, strict=True)
    owner = np.repeat(np.arange(len(recorders)), [len(recorder._rows) for recorder in recorders])
    spec, carried = recorders[0].action_spec(), np.array(discounts)
    steps = make_steps(
        observations=trees.stack(observations),
        actions=np.array(actions),
        rewards=np.array(rewards),
        next_observations=trees.stack(following),
        terminals=np.random.default_rng(seed).spawn(2)[1].random(len(rows)) >= carried,
        episode=np.array(episode) * len(recorders) + owner,
        action_type=None if is_discrete(spec) else "continuous",
        choices=choices_of(spec),
        propensities=propensities,
        after_termination="ignore",
    )
    if partial := np.count_nonzero(carried % 1):
        steps = steps.noting(
            "discounts_as_terminations",
            f"{partial:,} step(s) have a discount d between 0 and 1. Each was logged as a "
            "termination with chance 1 − d, which keeps the value and adds noise. If d is "
            "constant, take it out of the simulator and multiply your discount by it.",
        )
    return Logs(**assemble(steps))
