"""Which logged steps can serve a given question, as transitions or only for their rewards.

Each function takes logs as `Logs.with_every_step` gives them.
"""

from dataclasses import replace

import numpy as np

from ivope.data.logs.logs import Logs
from ivope.data.policies.policy import Policy
from ivope.errors import InputError, Notice


def require_terminals(logs: Logs, why: str) -> None:
    """Refuses logs in which nothing says whether an episode terminated."""
    if any(notice.code == "no_terminals" for notice in logs.notices):
        raise InputError(
            "No column or key is recognised as the terminals. Pass --terminal-column, or add "
            f"`terminals`, of zeros if no episode terminates. {why}"
        )


def for_horizon(logs: Logs, horizon: int | None) -> Logs:
    """Settles what the endings mean for a sum over so many steps, or over all."""
    if horizon is None:
        require_terminals(logs, "--horizon H needs neither.")
        return logs
    codes = {notice.code for notice in logs.notices}
    lengths = np.bincount(logs.episode)
    settled = {"no_terminals"} if np.ptp(lengths) == 0 or lengths.min() >= horizon else set()
    if "time_limit_as_termination" in codes and horizon <= lengths.max():
        # The sum doesn't reach past those endings, and they must not pass to earlier steps.
        settled.add("time_limit_as_termination")
        cut = logs.terminals & (lengths == lengths.max())[logs.episode]
        logs = replace(logs, terminals=logs.terminals & ~cut, timeouts=logs.timeouts | cut)
        logs = logs.unlinking(cut)
    return replace(logs, notices=tuple(n for n in logs.notices if n.code not in settled))


def for_policy(logs: Logs, policy: Policy) -> Logs:
    """Joins any heads, and unlinks the transitions to states where columns don't give it."""
    logs = logs.joint(policy.heads) if policy.heads else logs
    if not policy.logged:
        return logs
    unknown = ~policy.logged.knows(logs.next_observations) & ~logs.terminals & ~logs.unlinked()
    if not unknown.any():
        return logs
    # Keeping the last steps that happen to lead to a known state would favour common states.
    unknown |= logs.timeouts & unknown[logs.timeouts].any()
    if (unknown | logs.terminals | logs.unlinked()).all():
        raise InputError(
            "A policy's columns give it only at each row's own observation, and no transition "
            "leads to one of those. Log consecutive steps, or give the policy as a function."
        )
    message = (
        f"{unknown.sum():,} of {len(logs):,} steps lead to a state that has no row, so no policy "
        "in the columns. Where they lead was not used. To use it, give a function."
    )
    logs = logs.unlinking(unknown)
    return replace(logs, notices=(*logs.notices, Notice("policy_unknown", message)))


def with_weights_over(logs: Logs, mean: float) -> Logs:
    """Divides the sampling weights, so that they are of order 1 in every piece."""
    if logs.weights is None or logs.start_weights is None:
        return logs
    return replace(logs, weights=logs.weights / mean, start_weights=logs.start_weights / mean)
