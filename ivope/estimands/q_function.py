"""A fitted Q function, in the user's units."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from ivope.core.features import Function
from ivope.data import trees
from ivope.data.heads import joint_numbers
from ivope.data.logs.schema import Schema
from ivope.data.logs.starts import as_observations
from ivope.data.policies.joint import joint_function
from ivope.data.policies.policy import PolicyFunction, continuous_policy, discrete_policy
from ivope.data.tables.columns import label
from ivope.errors import InputError
from ivope.estimands.base import Fitted
from ivope.problems.bellman import START_DRAWS, Bellman
from ivope.problems.domain import Domain
from ivope.problems.finite_horizon import TimedEncoder


@dataclass(frozen=True, eq=False, repr=False)
class QFunction:
    """What the evaluated policy would earn after a given action in a given state.

    Where a method corrected its estimate, as `auto` does, Q is shifted by that correction, so
    that its mean over the start states is the estimate. For a step table, observations may be a
    DataFrame and actions their names. With a horizon, `steps_left` is by default all of it.
    """

    domain: Domain
    function: Function
    level: float
    spread: float
    choices: tuple[int, int] | None = None  # The bounds of `Logs.choices`.
    schema: Schema | None = None
    heads: tuple[int, ...] = ()  # If there are any, its actions are their joint ones.

    @classmethod
    def of(cls, fitted: Fitted) -> "QFunction":
        """Puts a fit in the user's units."""
        problem, fit = cast(Bellman, fitted.problem), fitted.fit
        logs = problem.episodes
        shift = 0.0 if fit.value is None else fit.value - problem.value(fit.function)
        choices = (logs.choices.start, logs.choices.stop) if logs.choices else None
        level = problem.level + shift
        facts = choices, logs.schema, logs.heads if logs.discrete else ()
        return cls(problem.domain, fit.function, level, problem.spread, *facts)

    def __call__(
        self, observations: Any, actions: Any = None, steps_left: int | None = None
    ) -> np.ndarray:
        """Gives Q(s, a) for each row. Without `actions`, a column for each discrete action."""
        observations = self._timed(self._read(observations), steps_left)

        def at(actions: Any) -> np.ndarray:
            query = self.domain.logged(observations, trees.as_numbers(actions, "actions"))
            return self.level + self.spread * self.function(query)

        if self.heads and np.shape(actions)[1:] == (len(self.heads),):
            if (joint := joint_numbers(np.asarray(actions), self.heads)).max() == np.prod(
                self.heads
            ):
                raise InputError(
                    f"The actions are choices, in heads of {self.heads}. For amounts between or "
                    "beyond those, evaluate with --action-type continuous."
                )
            return at(joint)
        if actions is not None:
            return at(self.schema.numbered(actions) if self.schema else actions)
        if self.domain.actions is not None:
            raise InputError("The actions are continuous, so Q needs one for each observation.")
        rows, heads = trees.num_rows(observations), range(self.domain.space.heads)
        return np.column_stack([at(np.full(rows, head)) for head in heads])

    def values(
        self, observations: Any, policy: Any, seed: int = 0, steps_left: int | None = None
    ) -> np.ndarray:
        """Gives the value of starting at each observation. `policy` is the one evaluated."""
        domain, rng = self.domain, np.random.default_rng(seed)
        observations, names = self._read(observations), []
        if self.schema and domain.actions is None and not self.heads:
            names = [*map(label, self.schema.actions or range(domain.space.heads))]
        function = PolicyFunction(policy, None, self.schema, names)
        function = function.numbered(range(*self.choices) if self.choices else None)
        function = joint_function(function, self.heads) if self.heads else function
        output = function(observations, rng)
        if domain.actions is None:
            bound = discrete_policy(function, output, domain.space.heads)
            if bound.num_actions != domain.space.heads:
                raise function.error(f"has more actions than the {domain.space.heads} of this Q.")
        else:
            bound = continuous_policy(function, output, len(domain.actions.center))
        bound = replace(bound, stochastic=not bound.gives_probabilities)
        ones = np.ones(len(output))
        states = domain.states(self._timed(observations, steps_left))
        query = domain.under(bound, observations, states, ones, START_DRAWS, rng)
        return self.level + self.spread * self.function(query)

    def _read(self, observations: Any) -> Any:
        states, schema = self.domain.states, self.schema
        example = states.inner.example if isinstance(states, TimedEncoder) else states.example
        columns = getattr(observations, "columns", ())
        if schema and schema.coded:
            is_frame = hasattr(observations, "iloc")
            observations = schema.encode(
                observations if is_frame else schema.as_cells(observations)
            )
        elif schema and schema.variables and schema.variables[0].name in list(columns):
            observations = schema.encode(observations).reshape(-1, *example.shape[1:])
        return as_observations(observations, example)

    def _timed(self, observations: Any, steps_left: int | None) -> Any:
        states = self.domain.states
        if not isinstance(states, TimedEncoder):
            if steps_left is not None:
                raise InputError("This Q has no horizon. Leave `steps_left` out.")
            return observations
        horizon = states.clock.horizon
        if steps_left not in (None, *range(1, horizon + 1)):
            raise InputError(f"`steps_left` is {steps_left!r}. Give 1 to {horizon:,}.")
        return observations, np.full(trees.num_rows(observations), steps_left or horizon)
