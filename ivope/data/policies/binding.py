"""Tries a user's policy on the logs, to learn what it returns and whether that fits them."""

from dataclasses import replace
from typing import Any

import numpy as np

from ivope.data import limits, trees
from ivope.data.logs.logs import Logs
from ivope.data.policies.memory import SteppedActor
from ivope.data.policies.policy import (
    PROBE_ROWS,
    Policy,
    PolicyFunction,
    brief,
    continuous_policy,
    discrete_policy,
)
from ivope.data.policies.replay import no_action, remembers
from ivope.data.trees import Tree
from ivope.errors import Notice


def bind_policy(policy: Any, logs: Logs, name: str | None = None, starts: Tree = None) -> Policy:
    """Tries a policy on logged observations, and works out what it returns.

    Args:
        policy: A batched function, an `acme.Actor`, a pair of a transformed Haiku function and its
            parameters, "FILE.py:NAME", "module:NAME", "FILE.onnx[:OUTPUT]" or a `Policy`. For a
            step table, also a function of a DataFrame, a scikit-learn estimator or "columns:COLS".
        logs: The logs it will be evaluated on.
        name: What results call it. By default, the string given or the function's name.
        starts: Start states other than the logs' own, which it must also handle.

    Raises:
        InputError: If it can't be loaded, raises, or returns something that doesn't fit the logs.

    Examples:
        >>> import ivope
        >>> steps = {"observations": [0, 1, 0], "actions": [1, 0, 1], "rewards": [0, 1, 2]}
        >>> steps["terminals"] = [False, True, True]
        >>> policy = ivope.bind_policy(lambda states: 1 - states, ivope.load_logs(steps))
        >>> policy.num_actions
        2
    """
    if isinstance(policy, Policy) and policy.logged:
        policy, name = policy.logged.name, name or policy.name
    if is_columns(policy):
        return _bind_columns(policy, logs, name)
    function = PolicyFunction(policy, name, logs.schema, logs.action_names()).numbered(logs.choices)
    if function.cued:
        function.cued.no_action = no_action(logs)
    rng = np.random.default_rng(0)
    probe = trees.take(logs.observations, rng.permutation(len(logs))[:PROBE_ROWS])
    unused_state = rng.bit_generator.state
    output, differs = function.trial(probe, rng)
    stochastic = differs or rng.bit_generator.state != unused_state
    facts: dict[str, Any] = {"stochastic": stochastic, "remembers": remembers(function, logs, rng)}
    if not logs.discrete:
        bound = continuous_policy(function, output, logs.actions.shape[1])
        notices = _range_notices(function.name, output, logs.actions) + function.notices
        return replace(bound, notices=notices + _actor_notices(function), **facts)

    bound = discrete_policy(function, output, len(logs.action_names()))
    if bound.gives_probabilities:
        usage = bound.probabilities(probe, rng).sum(axis=0)
    else:
        # The highest action may be rare, so look wherever the policy will be asked.
        asked = [logs.observations, trees.take(logs.next_observations, ~logs.terminals)]
        asked += [logs.start_observations] + ([] if starts is None else [starts])
        unbounded = replace(bound, num_actions=limits.MAX_ACTIONS)
        chosen = np.concatenate([unbounded.sample(part, rng) for part in asked])
        usage = np.bincount(chosen, minlength=bound.num_actions)
    notices = _unlogged_notices(function.name, usage / usage.sum(), logs)
    return replace(
        bound, num_actions=len(usage), notices=notices + _actor_notices(function), **facts
    )


def is_columns(policy: Any) -> bool:
    """Whether a policy is given as "columns:COLS"."""
    return isinstance(policy, str) and policy.startswith("columns:")


def _bind_columns(policy: str, logs: Logs, name: str | None) -> Policy:
    from ivope.data.policies.logged import LoggedPolicy  # Its imports are slow.

    logged = LoggedPolicy.of(policy, logs)
    function, outputs = PolicyFunction(logged, name or logged.name), logged.outputs
    if logs.discrete:
        bound = discrete_policy(function, outputs, len(logs.action_names()))
        notices = _unlogged_notices(function.name, outputs.mean(0), logs)
    else:
        bound = continuous_policy(function, outputs, logs.actions.shape[1])
        notices = _range_notices(function.name, outputs, logs.actions)
    stochastic = logged.bounds is not None
    return replace(bound, stochastic=stochastic, notices=logged.notices + notices, logged=logged)


def _actor_notices(function: PolicyFunction) -> tuple[Notice, ...]:
    failure = function.cued.failure if isinstance(function.cued, SteppedActor) else None
    if failure is None or isinstance(failure, NotImplementedError):
        return ()
    message = (
        f"The actor {function.name} raised {type(failure).__name__} in `observe`: {failure}. It "
        "was run without that, so any memory which it keeps there is missing."
    )
    return (Notice("observe_failed", message),)


def _unlogged_notices(name: str, usage: np.ndarray, logs: Logs) -> tuple[Notice, ...]:
    logged = logs.actions
    unlogged = np.flatnonzero((np.bincount(logged, minlength=len(usage)) == 0) & (usage > 1e-6))
    if len(unlogged) == 0:
        return ()
    names = [*logs.action_names(), "a choice past the logged ones"]
    shown = np.array(names, object)[unlogged] if logs.heads else unlogged
    message = (
        f"The policy {name} takes action(s) {brief(shown)}, which the logs never show, "
        f"{100 * usage[unlogged].sum():.3g}% of the time. Their effect can't be learned from "
        "these logs: check that both number the actions alike, or log those actions."
    )
    if logs.heads or np.any((logged.min() < unlogged) & (unlogged < logged.max())):
        message += " If the actions are amounts, such as doses, pass --action-type continuous."
    return (Notice("unlogged_action", message),)


def _range_notices(name: str, chosen: np.ndarray, logged: np.ndarray) -> tuple[Notice, ...]:
    """The margins and shares here are conventions. They decide only whether to warn."""
    low, high = logged.min(axis=0).astype(float), logged.max(axis=0).astype(float)
    margin = 0.1 * (high - low) + 1e-6
    outside = ((chosen < low - margin) | (chosen > high + margin)).mean(axis=0)
    largest = np.maximum(np.abs(low), np.abs(high))
    # An undertrained policy idles within [-1, 1] on any scale. Only a squashed one piles up at 1.
    sizes = np.abs(chosen)
    piled = np.mean(sizes > 0.9) > max(np.mean((sizes > 0.8) & (sizes <= 0.9)), 0.02)
    unit_scaled = piled and sizes.max() <= 1 + 1e-6 and np.ptp(chosen, axis=0).any()
    if outside.max() > 0.02:
        column, advice = outside.argmax(), "Scale or clip its actions as the logged ones were."
    elif unit_scaled and largest.max() > 1.25:
        column, advice = largest.argmax(), "If it is scaled to [-1, 1], rescale it to the logs."
    else:
        return ()
    where = f" in action column {column}" if logged.shape[1] > 1 else ""
    message = (
        f"The policy {name} acts in [{chosen[:, column].min():.3g}, {chosen[:, column].max():.3g}]"
        f"{where}, while the logs hold [{low[column]:.3g}, {high[column]:.3g}]. {advice}"
    )
    return (Notice("action_range", message),)
