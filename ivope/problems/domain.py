"""The domain of a Q function: encoded states, with actions as heads or as one more input."""

from dataclasses import dataclass

import numpy as np

from ivope.core.rows import Inputs, Part, Query, Space, point_query
from ivope.data import trees
from ivope.data.policies.policy import Policy
from ivope.data.trees import Tree
from ivope.errors import InputError
from ivope.problems.encoding import Encoder, Scaler

_CHOICES_PER_DRAW = 4  # Drawn discrete actions only add up to weights, so more are affordable.


@dataclass(frozen=True, eq=False)
class Domain:
    """Turns observations and actions into queries of Q.

    Attributes:
        states: Encodes observations.
        actions: Standardises continuous actions. None if they are discrete.
        space: The inputs, with a head for each discrete action.
    """

    states: Encoder
    actions: Scaler | None
    space: Space

    @classmethod
    def of(cls, states: Encoder, actions: np.ndarray, num_actions: int) -> "Domain":
        """Derives the domain from logged actions. `num_actions` is 0 if they are continuous."""
        if num_actions:
            return cls(states, None, Space(states.parts, num_actions))
        part = Part("action", "vector", actions.shape[1:])
        return cls(states, Scaler.of(actions.astype(np.float64)), Space((*states.parts, part)))

    def logged(self, observations: Tree, actions: np.ndarray) -> Query:
        """The query for Q(s, a)."""
        states, actions = self.states(observations), np.asarray(actions)
        actions = actions.reshape(len(actions), -1)
        wanted = 1 if self.actions is None else len(self.actions.center)
        if actions.shape != (len(states[0]), wanted):
            raise InputError(
                f"The actions have shape {actions.shape}, but {len(states[0])} observation(s) "
                f"need {wanted} number(s) each. Give an action for each observation."
            )
        if self.actions is not None:
            return point_query(*states, self.actions(actions))
        weights = actions == np.arange(self.space.heads)
        if not weights.any(1).all():
            raise InputError(
                f"Action {actions[weights.any(1).argmin(), 0]} is unknown. The actions are "
                f"numbered from 0 to {self.space.heads - 1}."
            )
        return point_query(*states)._replace(weights=weights[:, None].astype(np.float32))

    def under(
        self,
        policy: Policy,
        observations: Tree,
        states: Inputs,
        scale: np.ndarray,
        draws: int,
        rng: np.random.Generator,
    ) -> Query:
        """The query for scale · Q(s, π), where `states` encodes `observations`.

        The policy isn't asked where the scale is 0, since a terminal observation may be garbage.
        """
        asked = np.flatnonzero(scale)
        draws = draws if policy.stochastic else 1
        if len(asked) < len(scale):
            observations = trees.take(observations, asked)
            states = tuple(x.copy() for x in states)
            for x in states:
                x[scale == 0] = 0
        inputs = tuple(x[:, None] for x in states)
        if self.actions is None:
            draws = draws if draws == 1 else _CHOICES_PER_DRAW * draws
            weights = np.zeros((len(scale), 1, self.space.heads), np.float32)
            shares = sum(policy.probabilities(observations, rng) for _ in range(draws)) / draws
            weights[asked, 0] = scale[asked, None] * shares
            return Query(inputs, weights)
        actions = np.zeros((len(scale), draws, len(self.actions.center)), np.float32)
        for draw in range(draws):
            actions[asked, draw] = self.actions(policy.sample(observations, rng))
        weights = np.repeat(scale[:, None, None] / draws, draws, axis=1).astype(np.float32)
        return Query((*inputs, actions), weights)

    def state_of(self, query: Query) -> Inputs:
        """The encoded states of a query."""
        return tuple(x[:, 0] for x in query.inputs[: len(self.states.parts)])
