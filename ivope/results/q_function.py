"""A fitted Q function, in the user's units."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ivope.core.features import Function
from ivope.data import trees
from ivope.data.logs.starts import as_observations
from ivope.data.policies.policy import PolicyFunction, continuous_policy, discrete_policy
from ivope.errors import InputError
from ivope.estimators.protocol import Fitted
from ivope.problems.bellman import START_DRAWS, Bellman
from ivope.problems.domain import Domain


@dataclass(frozen=True, eq=False, repr=False)
class QFunction:
    """What the evaluated policy would earn after a given action in a given state.

    Where a method corrected its estimate, as `auto` does, Q is shifted by that correction, so
    that its mean over the start states is the estimate.
    """

    domain: Domain
    function: Function
    level: float
    spread: float
    choices: tuple[int, int] | None = None  # The bounds of `Logs.choices`.

    @classmethod
    def of(cls, fitted: Fitted[Bellman]) -> "QFunction":
        """Puts a fit in the user's units."""
        problem, fit = fitted
        shift = 0.0 if fit.value is None else fit.value - problem.value(fit.function)
        choices = (own.start, own.stop) if (own := problem.logs.choices) else None
        return cls(problem.domain, fit.function, problem.level + shift, problem.spread, choices)

    def __call__(self, observations: Any, actions: Any = None) -> np.ndarray:
        """Gives Q(s, a) for each row. Without `actions`, a column for each discrete action."""
        observations = as_observations(observations, self.domain.states.example)
        if actions is not None:
            query = self.domain.logged(observations, trees.as_numbers(actions, "actions"))
            return self.level + self.spread * self.function(query)
        if self.domain.actions is not None:
            raise InputError("The actions are continuous, so Q needs one for each observation.")
        rows, heads = trees.num_rows(observations), range(self.domain.space.heads)
        return np.column_stack([self(observations, np.full(rows, head)) for head in heads])

    def values(self, observations: Any, policy: Any, seed: int = 0) -> np.ndarray:
        """Gives the value of starting at each observation. `policy` is the one evaluated."""
        domain, rng = self.domain, np.random.default_rng(seed)
        observations = as_observations(observations, domain.states.example)
        function = PolicyFunction(policy).numbered(range(*self.choices) if self.choices else None)
        output = function(observations, rng)
        if domain.actions is None:
            bound = discrete_policy(function, output, domain.space.heads)
            if bound.num_actions != domain.space.heads:
                raise function.error(f"has more actions than the {domain.space.heads} of this Q.")
        else:
            bound = continuous_policy(function, output, len(domain.actions.center))
        bound = replace(bound, stochastic=not bound.gives_probabilities)
        ones = np.ones(len(output))
        query = domain.under(
            bound, observations, domain.states(observations), ones, START_DRAWS, rng
        )
        return self.level + self.spread * self.function(query)
