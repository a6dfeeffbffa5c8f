"""Which logged steps can serve a given question, as transitions or only for their rewards."""

from dataclasses import replace

import numpy as np

from ivope.data.logs.episodes import run_ends
from ivope.data.logs.logs import Logs
from ivope.data.policies.policy import Policy
from ivope.errors import InputError, Notice


def for_horizon(logs: Logs, horizon: int | None) -> Logs:
    """Settles what the endings mean for a sum over so many steps, or over all."""
    codes = {notice.code for notice in logs.notices}
    if horizon is None and "no_terminals" in codes:
        raise InputError(
            "No column or key is recognised as the terminals. Pass --terminal-column, or add "
            "`terminals`, of zeros if no episode terminates. --horizon H needs neither."
        )
    if horizon is None:
        return logs
    lengths = np.bincount(logs.with_last_steps()[0].episode)
    settled = {"no_terminals"} if np.ptp(lengths) == 0 or lengths.min() >= horizon else set()
    if "time_limit_as_termination" in codes and horizon <= lengths.max():
        # The sum doesn't reach past those endings, and they must not pass to earlier steps.
        settled.add("time_limit_as_termination")
        logs = logs.without(logs.terminals & (lengths == lengths.max())[logs.episode])
    return replace(logs, notices=tuple(n for n in logs.notices if n.code not in settled))


def for_policy(logs: Logs, policy: Policy) -> Logs:
    """Joins any heads, and leaves out the transitions to states where columns don't give it."""
    logs = logs.joint(policy.heads) if policy.heads else logs
    if not policy.logged:
        return logs
    unknown = ~policy.logged.knows(logs.next_observations) & ~logs.terminals
    if not unknown.any():
        return logs
    # Keeping the last steps that happen to lead to a known state would favour common states.
    unknown |= logs.timeouts & unknown[logs.timeouts].any()
    if (unknown | logs.terminals).all():
        raise InputError(
            "A policy's columns give it only at each row's own observation, and no transition "
            "leads to one of those. Log consecutive steps, or give the policy as a function."
        )
    message = (
        f"{unknown.sum():,} of {len(logs):,} steps lead to a state that has no row, so no policy "
        "in the columns. They were not used as transitions. To use them, give a function."
    )
    logs = logs.without(unknown)
    return replace(logs, notices=(*logs.notices, Notice("policy_unknown", message)))


def with_fair_endings(logs: Logs, seed: int) -> Logs:
    """Leaves out terminations at the rate at which other steps were left out at their position.

    A cut episode's last row is no transition without its next observation, whereas a termination
    needs none. Keeping all of those would make terminations look commoner than they are.
    """
    if logs.last_steps is None or not logs.terminals.any():
        return logs
    whole, unlinked = logs.with_last_steps()
    position, going = whole.steps(), ~whole.terminals
    lost = np.bincount(position, unlinked & going) / np.bincount(position, going).clip(1)
    chosen = np.random.default_rng(seed).random(len(whole)) < lost[position]
    dropped = (chosen & whole.terminals & (position > 0) & run_ends(whole.episode))[~unlinked]
    return logs.without(dropped) if dropped.any() else logs


def with_weights_over(logs: Logs, mean: float) -> Logs:
    """Divides the sampling weights, so that they are of order 1 in every piece."""
    if logs.weights is None or logs.start_weights is None:
        return logs
    last = logs.last_steps and logs.last_steps | {"weights": logs.last_steps["weights"] / mean}
    starts = logs.start_weights / mean
    return replace(logs, weights=logs.weights / mean, start_weights=starts, last_steps=last)
