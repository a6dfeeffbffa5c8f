"""A policy for multi-discrete actions, made to answer in joint actions."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ivope.data import heads, trees
from ivope.data.logs.logs import Logs
from ivope.data.policies.binding import bind_policy, is_columns
from ivope.data.policies.loading import PolicyFault
from ivope.data.policies.policy import PROBE_ROWS, Policy, PolicyFunction
from ivope.data.policies.replay import no_action, remembers
from ivope.data.trees import Tree
from ivope.errors import InputError, Notice

_ROWS_EACH = 30  # For each joint action: the usual least size for a mean of its own.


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


def bind_with_heads(
    policy: Any, logs: Logs, name: str | None, starts: Tree, declared: bool
) -> Policy:
    """`bind_policy`, for `logs.joint()` wherever the logs have heads and nothing says otherwise.

    Fractions are amounts, and a policy with memory must be fed the actions as they were logged.
    Whole numbers may be amounts too. They are taken for those if the logs are too small for so many
    choices, unless they are `declared` discrete or have propensities or masks.
    """
    if not logs.heads:
        return bind_policy(policy, logs, name, starts)
    if isinstance(policy, Policy) and policy.logged:
        policy, name = policy.logged.name, name or policy.name
    joint, rng, has_memory = logs.joint(logs.heads), np.random.default_rng(0), False
    if is_columns(policy):
        from ivope.data.policies.columns import head_columns  # pandas is slow to import.

        wrapped = policy
        output = head_columns(logs.tables[0].frame, policy) if logs.tables else np.empty((0, 0))
    else:
        function = PolicyFunction(policy, name, logs.schema)
        if function.cued:
            function.cued.no_action = no_action(logs)
        probe = trees.take(logs.observations, rng.permutation(len(logs))[:PROBE_ROWS])
        output, has_memory = function(probe, rng), remembers(function, logs, rng)
        wrapped, joint = joint_function(function, logs.heads), replace(joint, schema=None)
    one_each, count = output.shape[1] == len(logs.heads), math.prod(logs.heads)
    if has_memory or (one_each and (output % 1 > 0).any()):
        return bind_policy(policy, logs, name, starts)
    known = declared or logs.propensities is not None or logs.action_masks is not None
    if known or not one_each or len(logs) >= _ROWS_EACH * count:
        bound = bind_policy(wrapped, joint, getattr(wrapped, "name", name), starts)
        return replace(bound, heads=logs.heads)
    bound = bind_policy(policy, logs, name, starts)
    message = (
        f"The actions are whole numbers with {count:,} combinations, which is many for "
        f"{len(logs):,} steps, so they were read as amounts. If they are choices in no order, pass "
        "--action-type discrete."
    )
    return replace(bound, notices=(*bound.notices, Notice("read_as_dose", message)))


def joint_function(function: PolicyFunction, sizes: heads.Sizes) -> PolicyFunction:
    """A function of heads, as one of joint actions."""
    return PolicyFunction(_Joint(function, sizes), function.name)
