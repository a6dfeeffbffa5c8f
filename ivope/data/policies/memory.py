"""Policies that remember: a function that carries a state, and a recurrent `acme.Actor`.

Each is adapted to a plain batched function, which is told beforehand where in their episodes the
rows are. Untold, it takes every row for a first step.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ivope.data import trees
from ivope.data.trees import Tree
from ivope.errors import InputError

_STATE_NAMES = ("state", "memory", "carry")
_LAST = {"last_action", "last_reward"}
_SURE = 5  # Standard errors. A convention, which makes false alarms rare.


@dataclass
class Cue:
    """What came before each row of the next call.

    Attributes:
        first: Flags first steps.
        actions: The action of the step before, as the policy knows it.
        rewards: What that earned.
        state: What a function returned for these episodes at that step. The call replaces it.
    """

    first: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    state: Tree = None


class Cued:
    """A batched function that reads `cue`, if one is set.

    Attributes:
        no_action: What stands for the action before a first step, as a batch of one.
    """

    cue: Cue | None = None
    no_action: np.ndarray = np.zeros(1, np.int64)


class Recurrent(Cued):
    """Runs `function(observations, state)`, which returns its answer and its new state."""

    def __init__(self, function: Callable[..., Any], name: str | None) -> None:
        """`name` is that of the parameter for the state, if there is one."""
        self._function, self._name = function, name
        self._parameters = inspect.signature(function).parameters
        self.density = getattr(function, "density", None)
        first = next(iter(self._parameters.values()))
        rng = inspect.Parameter("rng", inspect.Parameter.KEYWORD_ONLY)
        self.__signature__ = inspect.Signature([first, rng])
        self.carries = bool(_LAST & self._parameters.keys())  # Or once it returns a state.

    @classmethod
    def around(cls, function: Callable[..., Any]) -> Callable[..., Any]:
        """The function itself, unless it has a parameter for a state or for the step before."""
        try:
            names = list(inspect.signature(function).parameters)[1:]
        except (TypeError, ValueError):  # Compiled functions may have no signature.
            return function
        name = next((name for name in names if name in _STATE_NAMES), None)
        return cls(function, name) if name or _LAST & set(names) else function

    def __call__(self, observations: Any, rng: np.random.Generator) -> Any:
        rows = len(observations) if hasattr(observations, "iloc") else trees.num_rows(observations)
        cue = self.cue or Cue(np.ones(rows, bool), self.no_action.repeat(rows, 0), np.zeros(rows))
        offered = {"rng": rng, "last_action": cue.actions, "last_reward": cue.rewards}
        given: dict[str, Any] = {key: offered[key] for key in offered if key in self._parameters}
        if self._name is None:
            return self._function(observations, **given)
        if cue.state is not None:
            given[self._name] = trees.map_leaves(np.array, cue.state)
        elif hasattr(self._function, "initial_state"):
            given[self._name] = self._function.initial_state(rows)
        elif self._parameters[self._name].default is inspect.Parameter.empty:
            given[self._name] = None
        try:
            result = self._function(observations, **given)
        except AttributeError as error:
            if error.obj is not None or not hasattr(rng, error.name or ""):
                raise
            # The parameter is for the generator, which goes to a second one of any name.
            return self._function(observations, **given | {self._name: rng})
        if not (isinstance(result, tuple) and len(result) == 2):
            return result
        if result[1] is not None:
            cue.state, self.carries = _checked(result[1], rows), True
        return result[0]


def _checked(state: Tree, rows: int) -> Tree:
    state = trees.map_leaves(trees.to_numpy, state)
    for leaf in trees.leaves(state):
        if (
            leaf.shape[:1] != (rows,)
            or leaf.dtype.kind not in "biuf"
            or not np.isfinite(leaf).all()
        ):
            raise InputError(
                f"A policy returned a state with {leaf.dtype} of shape {leaf.shape} for {rows} "
                "observations. Return finite numbers with a row for each, as an array or as a "
                "dict or tuple of arrays."
            )
    return state


class SteppedActor(Cued):
    """Runs an `acme.Actor` a row at a time. With a cue, the rows are its episodes in order.

    Attributes:
        failure: What its `observe` raised, if anything. An actor that only acts needn't have one.
    """

    def __init__(self, actor: Any) -> None:
        self._actor = actor
        self.failure: Exception | None = None

    def __call__(self, observations: Tree) -> list[Any]:
        import dm_env

        actor, cue, chosen = self._actor, self.cue, []
        for k in range(trees.num_rows(observations)):
            seen = trees.take(observations, k)
            if cue.first[k] if cue else k == 0:
                actor.observe_first(dm_env.restart(seen))  # Acme's actors set up their state here.
            elif cue and not self.failure:
                try:
                    observe = getattr(actor, "observe", lambda *_: None)
                    observe(cue.actions[k], dm_env.transition(cue.rewards[k], seen))
                except Exception as error:
                    self.failure = error
            chosen.append(actor.select_action(seen))
        return chosen


def differ(first: Callable[[], np.ndarray], second: Callable[[], np.ndarray]) -> bool:
    """Whether two ways of asking about the same rows give other answers than chance would."""
    a, b, c, d = (ask().astype(float) for ask in (first, second, first, second))
    scale = np.abs(a).max() + 1e-12

    def apart(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return (np.abs(x - y).max(1) / scale - 1e-4).clip(0)

    across = (apart(a, b) + apart(c, d) + apart(a, d) + apart(c, b)) / 2
    within = apart(a, c) + apart(b, d)
    if not within.any():  # One row may be a tie that rounding broke.
        return int(np.count_nonzero(across)) > 1
    excess = across - within
    return bool(abs(excess.sum()) > _SURE * np.sqrt(np.sum(excess**2)))
