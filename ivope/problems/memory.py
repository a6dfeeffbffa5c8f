"""A policy with memory as one without: its answers and its state join the observation."""

from dataclasses import replace

import numpy as np

from ivope.data import trees
from ivope.data.logs.episodes import run_ends
from ivope.data.logs.logs import Logs
from ivope.data.policies.policy import Policy, PolicyFunction
from ivope.data.policies.replay import Visits, as_known, no_action, replay
from ivope.data.trees import Tree
from ivope.problems.past import Situation, with_more_seen


def remembered(logs: Logs, policy: Policy, starts: Tree, seed: int) -> Situation:
    """Runs the policy along episodes that are logged from their start, and at the starts."""
    (whole, unlinked), rng = logs.with_last_steps(), np.random.default_rng(seed)
    # The policy is asked once more where an episode was cut.
    cut = np.flatnonzero(run_ends(whole.episode) & ~whole.terminals & ~unlinked)
    ends = trees.take(whole.next_observations, cut)
    final = Visits(
        ends, np.zeros(len(cut), bool), as_known(whole, whole.actions[cut]), whole.rewards[cut]
    )
    order = np.argsort(np.append(np.arange(len(whole)), cut), kind="stable")
    visits = trees.take(trees.concatenate([Visits.of(whole), final]), order)
    seen, place = _seen(policy, visits, rng), np.argsort(order)[: len(whole)]

    def at_first(observations: Tree) -> Tree:
        count = trees.num_rows(observations)
        nothing = no_action(logs).repeat(count, 0)
        return _seen(
            policy, Visits(observations, np.ones(count, bool), nothing, np.zeros(count)), rng
        )

    following = trees.take(seen, place + ~(whole.terminals | unlinked))
    paired = with_more_seen(
        logs, trees.take(seen, place), following, at_first(logs.start_observations)
    )
    function = PolicyFunction(lambda x: x[1][0], policy.name)
    read = replace(policy, function=function, stochastic=False)
    return Situation(paired, read, None if starts is None else (starts, at_first(starts)))


def _seen(policy: Policy, visits: Visits, rng: np.random.Generator) -> Tree:
    answers, states = replay(policy.function, visits, rng)
    if answers.shape[1] != policy.width:
        raise policy.function.error("returned rows of changing width. Keep to one shape.")
    return (answers, states) if states.size else (answers,)
