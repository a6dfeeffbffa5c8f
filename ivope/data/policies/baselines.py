"""A policy from a model of Stable-Baselines3 or sb3-contrib."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ivope.data import trees
from ivope.data.trees import Tree
from ivope.errors import InputError


def is_model(policy: Any) -> bool:
    """Whether an object is one of their algorithms, or the `policy` of one."""
    if not all(hasattr(policy, name) for name in ("predict", "observation_space", "action_space")):
        return False
    return "episode_start" in inspect.signature(policy.predict).parameters


def deterministic(model: Any) -> Callable[..., Any]:
    """The model's deterministic policy, as a function that carries any state."""
    if "action_masks" in inspect.signature(model.predict).parameters:
        raise InputError(
            "The model chooses among the actions that a mask allows. Give a function that makes "
            "the masks from the observations, and passes them to `predict` as `action_masks`."
        )
    normaliser = getattr(model, "get_vec_normalize_env", lambda: None)()
    # An on-policy algorithm keeps this attribute only under `VecNormalize`.
    kept = (
        hasattr(model, "rollout_buffer") and getattr(model, "_last_original_obs", None) is not None
    )
    if kept and normaliser is None:
        raise InputError(
            "The model was trained under VecNormalize, and was loaded without it. Load it with "
            "env=VecNormalize.load(…), or give a function that normalises and calls `predict`."
        )

    def policy(observations: Tree, state: Tree = None) -> tuple[np.ndarray, Tree]:
        seen = _fitted(observations, model.observation_space)
        seen = seen if normaliser is None else normaliser.normalize_obs(seen)
        actions, state = model.predict(seen, state=_swapped(state), deterministic=True)
        return actions, _swapped(state)

    return policy


def _fitted(observations: Tree, space: Any) -> Tree:
    """Buffers and tables give a `Discrete` observation an axis, which `predict` refuses."""
    if isinstance(observations, Mapping) and hasattr(space, "spaces"):
        return {key: _fitted(observations[key], part) for key, part in space.spaces.items()}
    if isinstance(observations, np.ndarray) and space.shape in ((), (1,)):
        return observations.reshape(len(observations), *space.shape)
    return observations


def _swapped(state: Tree) -> Tree:
    """An LSTM's state has its layers first, and ivope's has its rows first."""
    return None if state is None else trees.map_leaves(lambda leaf: leaf.swapaxes(0, 1), state)
