"""A policy for multi-discrete actions, made to answer in joint actions."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ivope.data import heads, trees
from ivope.data.logs.logs import Logs
from ivope.data.policies.loading import PolicyFault
from ivope.data.policies.policy import PROBE_ROWS, Policy, PolicyFunction, bind_policy, is_columns
from ivope.data.policies.replay import no_action, remembers
from ivope.data.trees import Tree
from ivope.errors import InputError


@dataclass(frozen=True)
class _Joint:
    """Calls a function that gives a choice for each head, or probabilities."""

    function: PolicyFunction
    sizes: heads.Sizes

    def __call__(self, observations: Tree, rng: np.random.Generator) -> np.ndarray:
        output = self.function(observations, rng)
        if output.shape[1] == len(self.sizes):
            return heads.joint_numbers(output, self.sizes)
        try:
            return heads.joint_chances(output, self.sizes)
        except InputError as error:
            raise PolicyFault(f"doesn't fit the actions. {error}") from error


def bind_with_heads(policy: Any, logs: Logs, name: str | None, starts: Tree) -> Policy:
    """`bind_policy`, for `logs.joint()` wherever the logs have heads and the policy agrees.

    It doesn't if it returns fractions, which are amounts, or has a memory, which must be fed the
    actions as they were logged.
    """
    if not logs.heads:
        return bind_policy(policy, logs, name, starts)
    if isinstance(policy, Policy) and policy.logged:
        policy, name = policy.logged.name, name or policy.name
    joint, rng = logs.joint(logs.heads), np.random.default_rng(0)
    if is_columns(policy):
        from ivope.data.policies.columns import head_columns  # pandas is slow to import.

        if any(_are_amounts(head_columns(frame, policy), logs) for frame, _ in logs.tables):
            return bind_policy(policy, logs, name, starts)
        return replace(bind_policy(policy, joint, name, starts), heads=logs.heads)
    function = PolicyFunction(policy, name, logs.schema)
    if function.cued:
        function.cued.no_action = no_action(logs)
    output = function(trees.take(logs.observations, rng.permutation(len(logs))[:PROBE_ROWS]), rng)
    if _are_amounts(output, logs) or remembers(function, logs, rng):
        return bind_policy(policy, logs, name, starts)
    wrapped = joint_function(function, logs.heads)
    bound = bind_policy(wrapped, replace(joint, schema=None), function.name, starts)
    return replace(bound, heads=logs.heads)


def _are_amounts(output: np.ndarray, logs: Logs) -> bool:
    return output.shape[1] == len(logs.heads) and bool((output % 1 > 0).any())


def joint_function(function: PolicyFunction, sizes: heads.Sizes) -> PolicyFunction:
    """A function of heads, as one of joint actions."""
    return PolicyFunction(_Joint(function, sizes), function.name)
