"""Simulators by name."""

import difflib
import importlib
import os
from collections.abc import Iterable
from typing import Any

import dm_env
import numpy as np
from dm_env import specs

from ivope.data.files import require
from ivope.errors import InputError
from ivope.simulators.adapters import Wrapper, make_gymnasium, with_action_noise

_BSUITE = {"catch": "Catch", "mountain_car": "MountainCar", "cartpole": "Cartpole"}


def make_env(name: str, *, noise: float = 0.0, seed: int = 0, **options: Any) -> dm_env.Environment:
    """Makes a simulator whose executed actions are disturbed, unseen by the agent.

    Args:
        name: `bsuite:catch`, `bsuite:mountain_car` or `bsuite:cartpole`; `dm_control:DOMAIN-TASK`,
            such as `dm_control:cheetah-run`, whose observations are joined into one vector; or
            `gymnasium:ID`.
        noise: The chance that a uniform action replaces a discrete one, or the standard deviation
            of the Gaussian noise on a continuous one.
        seed: Seeds the start states and the noise.
        **options: Keywords for the bsuite class, the dm_control task or `gymnasium.make`.

    Examples:
        >>> import ivope
        >>> env = ivope.make_env("bsuite:catch", noise=0.1)
        >>> env.action_spec().num_values
        3
    """
    makers = {"bsuite": _bsuite, "dm_control": _dm_control, "gymnasium": make_gymnasium}
    family, _, task = name.partition(":")
    if family not in makers:
        examples = ["dm_control:cheetah-run", "gymnasium:CartPole-v1"]
        raise _unknown(name, [*(f"bsuite:{each}" for each in _BSUITE), *examples])
    try:
        env = makers[family](task, seed, options)
    except TypeError as error:
        raise InputError(f"{name} doesn't take the options {options}: {error}") from error
    return with_action_noise(env, noise, seed)


def _unknown(name: str, known: Iterable[str]) -> InputError:
    (nearest,) = difflib.get_close_matches(name.lower(), list(known), 1, cutoff=0)
    return InputError(
        f"Unknown simulator {name!r}. Did you mean {nearest!r}? Write bsuite:NAME, "
        "dm_control:DOMAIN-TASK or gymnasium:ID."
    )


def _bsuite(task: str, seed: int, options: dict[str, Any]) -> dm_env.Environment:
    if task not in _BSUITE:
        raise _unknown(f"bsuite:{task}", (f"bsuite:{each}" for each in _BSUITE))
    module = importlib.import_module(f"bsuite.environments.{task}")
    return getattr(module, _BSUITE[task])(seed=seed, **options)


def _dm_control(task: str, seed: int, options: dict[str, Any]) -> dm_env.Environment:
    # dm_control picks a renderer as it is imported, and may fail where there is no display.
    chosen = "MUJOCO_GL" in os.environ
    os.environ.setdefault("MUJOCO_GL", "disable")
    try:
        suite = require("dm_control.suite", "dm-control")
    finally:
        if not chosen:
            del os.environ["MUJOCO_GL"]
    known = {"-".join(pair): pair for pair in suite.ALL_TASKS}
    if task not in known:
        raise _unknown(f"dm_control:{task}", (f"dm_control:{each}" for each in known))
    return _Joined(suite.load(*known[task], task_kwargs={"random": seed, **options}))


class _Joined(Wrapper):
    """Joins the parts of each observation, in the simulator's order, into one vector."""

    def reset(self) -> dm_env.TimeStep:
        return self._join(self.env.reset())

    def step(self, action: Any) -> dm_env.TimeStep:
        return self._join(self.env.step(action))

    def observation_spec(self) -> specs.Array:
        size = sum(int(np.prod(part.shape)) for part in self.env.observation_spec().values())
        return specs.Array((size,), np.float32)

    @staticmethod
    def _join(timestep: dm_env.TimeStep) -> dm_env.TimeStep:
        parts = list(timestep.observation.values())
        return timestep._replace(observation=np.concatenate(parts, axis=None, dtype=np.float32))
