"""Simulators behind the dm_env interface."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import dm_env
import numpy as np
from dm_env import specs

from ivope.data import trees
from ivope.data.logs import choices
from ivope.errors import InputError


def from_gymnasium(env: Any, seed: int | None = None) -> dm_env.Environment:
    """Adapts a gymnasium environment, or makes one from its id.

    A termination has discount 0 and a truncation discount 1. `seed` seeds the first reset.

    Examples:
        >>> import ivope
        >>> env = ivope.from_gymnasium("CartPole-v1")
        >>> env.reset().observation.shape
        (4,)
    """
    import gymnasium

    if isinstance(env, str):
        return make_gymnasium(env, seed, {})
    if not isinstance(env, gymnasium.Env):
        raise InputError(
            f"{type(env).__name__} is not an environment. Give a dm_env.Environment, a "
            "gymnasium.Env or a gymnasium id."
        )
    return _Gymnasium(env, seed)


def make_gymnasium(name: str, seed: int | None, options: dict[str, Any]) -> dm_env.Environment:
    """Makes and adapts the environment with an id. `options` go to `gymnasium.make`."""
    import gymnasium

    try:
        return from_gymnasium(gymnasium.make(name, **options), seed)
    except (gymnasium.error.Error, ImportError) as error:
        raise InputError(f"Can't make the gymnasium environment {name!r}: {error}") from error


def as_dm_env(env: Any, seed: int | None = None) -> dm_env.Environment:
    """Returns a dm_env environment as it is, and adapts a gymnasium one."""
    return env if hasattr(env, "action_spec") else from_gymnasium(env, seed)


def with_action_noise(env: Any, noise: float, seed: int = 0) -> dm_env.Environment:
    """Makes an environment's dynamics random by disturbing the action, unseen by the agent.

    A discrete action, or each part of one, is replaced by a uniform one with probability `noise`.
    A continuous action gets Gaussian noise with standard deviation `noise`, and is clipped to its
    bounds.

    Examples:
        >>> import ivope
        >>> env = ivope.with_action_noise(ivope.from_gymnasium("CartPole-v1"), 0.2, seed=0)
        >>> _ = env.reset()
        >>> float(env.step(1).reward)  # A fifth of the time, a random action was taken instead.
        1.0
    """
    return _ActionNoise(as_dm_env(env, seed), noise, seed)


def is_discrete(spec: specs.Array) -> bool:
    """Whether an action spec is for one whole number."""
    return np.issubdtype(spec.dtype, np.integer) and math.prod(spec.shape) == 1


def choices_of(spec: specs.Array) -> range | None:
    """The numbers of discrete actions, if they don't start at 0."""
    if not (is_discrete(spec) and isinstance(spec, specs.BoundedArray)):
        return None
    first, last = int(np.min(spec.minimum)), int(np.max(spec.maximum))
    return choices.declared(first, last - first + 1)


def discount_of(timestep: dm_env.TimeStep) -> float:
    """The weight that a step leaves to the rewards after it."""
    discount = 1.0 if timestep.discount is None else float(np.asarray(timestep.discount).item())
    if not 0 <= discount <= 1:
        raise InputError(f"The simulator gave a discount of {discount}. It must be from 0 to 1.")
    return discount


def uniform_policy(spec: specs.Array) -> Callable[[Any, np.random.Generator], np.ndarray]:
    """The policy that draws uniformly from an action spec."""
    low: Any = getattr(spec, "minimum", -np.inf)
    high: Any = getattr(spec, "maximum", np.inf)
    if not (np.isfinite(low).all() and np.isfinite(high).all()):
        raise InputError("The actions have no bounds to draw between. Give a policy.")

    def random(observations: Any, rng: np.random.Generator) -> np.ndarray:
        shape = (trees.num_rows(observations), *spec.shape)
        if np.issubdtype(spec.dtype, np.integer):
            return rng.integers(low, high, shape, endpoint=True)
        return rng.uniform(low, high, shape)

    return random


@contextmanager
def without_time_limits(envs: list[dm_env.Environment]) -> Iterator[None]:
    """Lifts the time limits of gymnasium's `TimeLimit` and of dm_control while the block runs."""
    lifted = []
    for layer in envs:
        while layer is not None:
            # Neither library has a public way to change the limit of an existing environment.
            for name in vars(layer).keys() & {"_max_episode_steps", "_step_limit"}:
                lifted.append((layer, name, getattr(layer, name)))
                setattr(layer, name, np.inf)
            layer = vars(layer).get("env")
    try:
        yield
    finally:
        for layer, name, limit in lifted:
            setattr(layer, name, limit)


class Wrapper(dm_env.Environment):
    """Passes every call on to another environment."""

    def __init__(self, env: dm_env.Environment):
        self.env = env

    def reset(self) -> dm_env.TimeStep:
        return self.env.reset()

    def step(self, action: Any) -> dm_env.TimeStep:
        return self.env.step(action)

    def observation_spec(self) -> Any:
        return self.env.observation_spec()

    def action_spec(self) -> Any:
        return self.env.action_spec()

    def close(self) -> None:
        self.env.close()


class _ActionNoise(Wrapper):
    def __init__(self, env: dm_env.Environment, noise: float, seed: int):
        super().__init__(env)
        self._spec = env.action_spec()
        self._discrete = np.dtype(self._spec.dtype).kind in "biu"
        if self._discrete and noise and not hasattr(self._spec, "maximum"):
            raise InputError(
                "The actions are whole numbers with no bounds to draw between. Add some."
            )
        if not 0 <= noise <= (1 if self._discrete else np.inf):
            raise InputError(
                f"The action noise is {noise}. Give a probability for discrete actions, or a "
                "standard deviation of at least 0 for continuous ones."
            )
        self._noise = noise
        # A stream of its own, since the simulator and the policy may be given the same seed.
        self._rng = np.random.default_rng(seed).spawn(1)[0]

    def step(self, action: Any) -> dm_env.TimeStep:
        spec = self._spec
        if not self._discrete:
            noisy = action + self._noise * self._rng.standard_normal(spec.shape)
            low, high = getattr(spec, "minimum", -np.inf), getattr(spec, "maximum", np.inf)
            action = np.clip(noisy, low, high).astype(spec.dtype)
        elif not is_discrete(spec):
            replaced = self._rng.random(spec.shape) < self._noise
            if replaced.any():
                drawn = self._rng.integers(spec.minimum, spec.maximum, spec.shape, endpoint=True)
                action = np.where(replaced, drawn, action).astype(spec.dtype)
        elif self._rng.random() < self._noise:
            action = self._rng.integers(spec.minimum, spec.maximum, endpoint=True)
        return self.env.step(action)


class _Gymnasium(dm_env.Environment):
    def __init__(self, env: Any, seed: int | None):
        self.env = env
        self._seed = seed
        self._needs_reset = True

    def reset(self) -> dm_env.TimeStep:
        observation, _ = self.env.reset(seed=self._seed)
        self._seed, self._needs_reset = None, False
        return dm_env.restart(observation)

    def step(self, action: Any) -> dm_env.TimeStep:
        if self._needs_reset:
            return self.reset()
        observation, reward, terminated, truncated, _ = self.env.step(action)
        self._needs_reset = terminated or truncated
        if terminated:
            return dm_env.termination(float(reward), observation)
        make_step = dm_env.truncation if truncated else dm_env.transition
        return make_step(float(reward), observation)

    def observation_spec(self) -> Any:
        return _spec(self.env.observation_space)

    def action_spec(self) -> Any:
        return _spec(self.env.action_space)

    def close(self) -> None:
        self.env.close()


def _spec(space: Any) -> Any:
    from gymnasium import spaces

    if isinstance(space, spaces.Dict):
        return {key: _spec(part) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_spec(part) for part in space.spaces)
    if isinstance(space, spaces.Discrete):
        if space.start == 0:
            return specs.DiscreteArray(int(space.n), np.int64)
        return specs.BoundedArray((), np.int64, space.start, space.start + space.n - 1)
    if isinstance(space, spaces.Box):
        return specs.BoundedArray(space.shape, space.dtype, space.low, space.high)
    if isinstance(space, spaces.MultiDiscrete):
        highest = space.start + space.nvec - 1
        return specs.BoundedArray(space.shape, space.dtype, space.start, highest)
    if isinstance(space, spaces.MultiBinary):
        return specs.BoundedArray(space.shape, space.dtype, 0, 1)
    raise InputError(f"The space {space} is not made of arrays. Wrap the environment so it is.")
