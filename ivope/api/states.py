"""What `evaluate` takes for the state: the observation, a history, or what proxies are signs of."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ivope.auto.history import shortest_history
from ivope.data import trees
from ivope.data.logs import proxies
from ivope.data.logs.logs import Logs
from ivope.data.policies.memory import SteppedActor, differ
from ivope.data.policies.policy import Policy
from ivope.data.trees import Tree
from ivope.errors import InputError
from ivope.estimands.bridged_value import BridgedValue
from ivope.estimands.policy_value import PolicyValue
from ivope.problems.history import check_history, with_history
from ivope.problems.memory import remembered
from ivope.problems.past import Situation, noting_unknown_past, unknown_past, without_rows


@dataclass(frozen=True)
class States:
    """The arguments of `evaluate` that are about hidden state.

    Attributes:
        history: The number of earlier steps in the state, or None while that is to be chosen.
        given: Whether the user asked for a history, be it of no steps.
        fixed: Whether they gave its length.
        outcome: The outcome proxies.
        treatment: The treatment proxies.
    """

    history: int | None
    given: bool
    fixed: bool
    outcome: list[str]
    treatment: list[str]

    @classmethod
    def checked(cls, history: Any, outcome: Any, treatment: Any) -> "States":
        """Reads the arguments."""
        steps = 0 if history is None else check_history(history)
        given = history is not None
        states = cls(
            steps,
            given,
            given and steps is not None,
            proxies.listed(outcome),
            proxies.listed(treatment),
        )
        if states.treatment and not states.outcome:
            raise InputError("--treatment-proxies needs --outcome-proxies. Name those too.")
        return states

    @property
    def log_options(self) -> dict[str, Any]:
        """The treatment proxies that are given by name, which are read with the logs."""
        named = [name for name in self.treatment if not name.isdecimal()]
        return {"treatment_proxies": named} if named else {}

    def are_plain(self, policy: Policy) -> bool:
        """Whether the observation is taken for a policy's whole state."""
        return self.history == 0 and not (self.outcome or policy.remembers)

    def lags(self, policy: Policy) -> int:
        """How many earlier steps bear on what follows a step, as far as is known."""
        return 0 if self.are_plain(policy) else self.history or 1

    def settled(self, logs: Logs) -> "States":
        """These states, with the history's length chosen if it was left open."""
        if self.history is not None:
            return self
        logs = logs.without(logs.unlinked())
        return replace(self, history=shortest_history(noting_unknown_past(logs, 0, "--history")))

    def usable(self, logs: Logs, policy: Policy) -> Logs:
        """Notes the steps whose past is needed but unknown."""
        if self.outcome:
            _check_reading(policy, logs, self._roles(logs))
            return noting_unknown_past(logs, 0, "--outcome-proxies")
        if policy.remembers:
            logs = noting_unknown_past(logs, None, "A policy with memory")
            logs = without_rows(logs, unknown_past(logs, None))
        return noting_unknown_past(logs, self.history, "--history") if self.history else logs

    def situation(
        self, logs: Logs, policy: Policy, starts: Tree, seed: int
    ) -> tuple[Situation, int]:
        """The logs and the policy in terms of the state, and the length of the history in it."""
        found, steps = Situation(logs, policy, starts), self.history or 0
        if policy.remembers:
            found = remembered(logs, policy, starts, seed)
            # An actor doesn't show its state, so earlier steps must stand in for that.
            if isinstance(policy.function.cued, SteppedActor) and not self.fixed:
                steps = max(steps, shortest_history(found.logs))
        return with_history(found, steps), steps

    def estimand(self, plain: PolicyValue) -> PolicyValue | BridgedValue:
        """What to ask, given the value that ignores any proxies."""
        if not self.outcome:
            return plain
        return BridgedValue(
            plain=plain, roles=self._roles(plain.problem.episodes), level=plain.level
        )

    def _roles(self, logs: Logs) -> proxies.Roles:
        return proxies.roles_of(logs, self.outcome, [n for n in self.treatment if n.isdecimal()])


def _check_reading(policy: Policy, logs: Logs, roles: proxies.Roles) -> None:
    """Refuses a policy that reads an instrument."""
    if not roles.instruments or policy.logged:
        return
    rng = np.random.default_rng(0)
    seen, other = (trees.take(logs.observations, rng.integers(len(logs), size=512)) for _ in "ab")
    mixed, place = trees.map_leaves(np.array, seen), 0
    for leaf, swapped in zip(trees.leaves(mixed), trees.leaves(other), strict=True):
        flat = leaf.reshape(len(leaf), -1)
        own = np.isin(place + np.arange(flat.shape[1]), roles.instruments)
        flat[:, own], place = swapped.reshape(flat.shape)[:, own], place + flat.shape[1]
    if differ(lambda: policy.function(seen, rng), lambda: policy.function(mixed, rng)):
        raise policy.function.error(
            "reads a column that is named under --treatment-proxies, so that is no instrument. "
            "Leave it out of those."
        )
