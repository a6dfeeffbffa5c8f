"""A policy from a Haiku function and its parameters."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from ivope.data.trees import Tree


def haiku_policy(network: Any, params: Any, state: Any = None) -> Callable[..., Any]:
    """Makes a policy of a Haiku function from observations to probabilities or actions.

    Args:
        network: The function, or what `hk.transform`, `hk.transform_with_state` or
            `hk.without_apply_rng` made of it. It may draw with `hk.next_rng_key()`.
        params: Its parameters.
        state: Its state, such as batch statistics, which stays fixed.

    Examples:
        >>> import ivope
        >>> import haiku as hk, jax, numpy as np
        >>> network = hk.transform(lambda x: jax.nn.softmax(hk.Linear(2)(x)))
        >>> params = network.init(jax.random.key(0), np.zeros((1, 4)))
        >>> policy = ivope.haiku_policy(network, params)
        >>> ivope.record("CartPole-v1", policy, episodes=2).num_episodes
        2
    """
    import haiku as hk
    import jax

    if not hasattr(network, "apply"):
        network = hk.transform_with_state(network)
    has_state = isinstance(network, hk.TransformedWithState)
    takes_key = "rng" in inspect.signature(network.apply).parameters

    @jax.jit
    def apply(params: Any, key: Any, observations: Tree) -> Any:
        before = [params, *[state or {}] * has_state, *[key] * takes_key]
        result = network.apply(*before, observations)
        return result[0] if has_state else result

    draws = False

    def policy(observations: Tree, rng: np.random.Generator) -> Any:
        # The generator is left alone until a key is needed, as using it marks a policy as random.
        nonlocal draws
        if not draws:
            try:
                return apply(params, None, observations)
            except ValueError:  # Haiku's error for a missing key is private. Others recur below.
                draws = True
        return apply(params, jax.random.key(rng.integers(2**31)), observations)

    return policy
