"""A user's policy behind one checked interface."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ivope.data import limits, trees
from ivope.data.logs.choices import Renumbered
from ivope.data.names import listed
from ivope.data.policies.loading import PolicyFault, load_function
from ivope.data.policies.memory import Cue, Cued
from ivope.data.policies.onnx import OnnxPolicy
from ivope.data.printing import printing_to_stderr
from ivope.data.trees import Tree
from ivope.errors import InputError, Notice

if TYPE_CHECKING:
    from ivope.data.logs.schema import Schema
    from ivope.data.policies.frames import TableCall
    from ivope.data.policies.logged import LoggedPolicy

_CHUNK_ROWS = 8192
PROBE_ROWS = 2048
# Wide enough for half precision and for probabilities rounded to three places.
_SUM_TOLERANCE = 2e-3


class PolicyFunction:
    """Calls a user's function in chunks, on copies, and turns its failures into `InputError`."""

    def __init__(
        self,
        policy: Any,
        name: str | None = None,
        schema: "Schema | None" = None,
        actions: Sequence[str] = (),
    ):
        """With a `schema`, it sees a step table's own cells, and may name one of the `actions`."""
        if isinstance(policy, Policy):
            policy, name = policy.function, name or policy.name
            policy = policy._given.function if isinstance(policy._given, Renumbered) else policy
            policy = policy._given if policy._table[0] else policy
        elif isinstance(policy, str | Path):
            name = name or str(policy)
        self.name: str = name or str(getattr(policy, "__name__", type(policy).__name__))
        function = load_function(policy)
        self._call, self.density = _with_rng(function), getattr(function, "density", None)
        self.notices: tuple[Notice, ...] = (
            function.notices if isinstance(function, OnnxPolicy) else ()
        )
        self._given, self._folder, self._table = policy, Path.cwd(), (schema, actions)
        adapter = inspect.unwrap(function, stop=lambda each: isinstance(each, Cued))
        self.cued: Cued | None = adapter if isinstance(adapter, Cued) else None
        if isinstance(function, Renumbered):
            self.cued = getattr(function.function, "cued", None)
        if schema:
            from ivope.data.policies.frames import TableCall  # pandas is slow to import.

            self._call = TableCall(self._call, function, schema, actions)

    def __reduce__(self) -> tuple[Any, ...]:
        """A Dask worker loads a named policy itself, since what a file defines can't be sent."""
        given = self._given
        if isinstance(given, str | Path) and re.search(r"\.(py|onnx)(:|$)", str(given)):
            given = self._folder / given
        return PolicyFunction, (given, self.name, *self._table)

    def __call__(self, observations: Tree, rng: np.random.Generator) -> np.ndarray:
        """Returns the function's finite output as a matrix with a row for each observation."""
        chunks = [
            self._call_once(trees.take(observations, slice(start, start + _CHUNK_ROWS)), rng)
            for start in range(0, trees.num_rows(observations), _CHUNK_ROWS)
        ]
        if len({chunk.shape[1] for chunk in chunks}) > 1:
            raise self.error("returned rows of changing width. Return one row per observation.")
        return np.concatenate(chunks)

    def trial(self, observations: Tree, rng: np.random.Generator) -> tuple[np.ndarray, bool]:
        """The output, and whether a second call gives another."""
        output, again = self(observations, rng), self(observations, rng)
        same = output.shape == again.shape and np.allclose(output, again, rtol=1e-5, atol=1e-7)
        return output, not same

    def reading(self, schema: "Schema") -> "PolicyFunction":
        """This function of a table, for another one with the same actions."""
        other = object.__new__(PolicyFunction)  # A copy would load the policy's file again.
        vars(other).update(vars(self), _table=(schema, self._table[1]))
        other._call = cast("TableCall", self._call).reading(schema)
        return other

    @contextmanager
    def following(self, cue: Cue) -> Iterator[None]:
        """Tells a policy with memory what came before the rows of one call, of few rows."""
        adapter = self.cued or Cued()
        adapter.cue = cue
        try:
            yield
        finally:
            adapter.cue = None

    def numbered(self, choices: range | None) -> "PolicyFunction":
        """This function, answering in the numbers of logs that have these `choices`."""
        return PolicyFunction(Renumbered(self, choices), self.name) if choices else self

    def error(self, problem: str) -> InputError:
        """An error that names this policy."""
        return InputError(f"The policy {self.name} {problem}")

    def _seen(self, observations: Tree) -> Tree:
        schema = self._table[0]
        return schema.as_array(observations) if schema else observations

    def _call_once(self, observations: Tree, rng: np.random.Generator) -> np.ndarray:
        size = trees.num_rows(observations)
        try:
            with printing_to_stderr():
                result = self._call(trees.map_leaves(np.array, observations), rng)
        except InputError:
            raise
        except PolicyFault as fault:
            raise self.error(str(fault)) from fault
        except (Exception, SystemExit) as error:
            raise self.error(
                f"raised {type(error).__name__}: {error}. It was given a batch of {size} "
                f"observations, each of shape {trees.describe_shapes(self._seen(observations))}; "
                "it must take such a batch, as policy(observations) or policy(observations, rng)."
            ) from error
        try:
            if isinstance(result, list | tuple) and all(_has_rows(x, size) for x in result):
                result = {f"{k:04}": head for k, head in enumerate(result)}
            if isinstance(result, Mapping):  # The parts of an action, joined as in the logs.
                output = trees.as_matrix(trees.map_leaves(trees.to_numpy, result))
            else:
                output = trees.to_numpy(result)
        except (ValueError, TypeError, RuntimeError):
            output = np.array(None)
        if output.dtype.kind not in "biuf":
            raise self.error(
                f"returned a {type(result).__name__} that is not an array of numbers. Return one "
                "array, of action probabilities or of actions."
            )
        if size == 1 and output.shape[:1] != (1,):
            output = output[None]  # A function that squeezes its result loses a batch of one.
        if output.shape[:1] != (size,) or output.size == 0:
            raise self.error(
                f"returned shape {output.shape} for {size} observations. It gets a batch: "
                "return a row of probabilities, or an action, for each observation."
            )
        output = output.reshape(size, -1)
        if not np.isfinite(output).all():
            row = np.isfinite(output).all(axis=1).argmin()
            seen = np.concatenate(trees.leaves(self._seen(trees.take(observations, [row]))), None)
            raise self.error(
                f"returned NaN or infinity for the observation {brief(seen)}. Make it return "
                "finite probabilities or actions everywhere."
            )
        return output


def _has_rows(part: Any, size: int) -> bool:
    return getattr(part, "ndim", 0) == 2 and len(part) == size


@dataclass(frozen=True)
class Policy:
    """A policy whose every answer is checked.

    Attributes:
        name: What results call it.
        function: The user's function.
        discrete: Whether actions are numbered choices.
        num_actions: How many choices there are; 0 if actions are continuous.
        width: How many numbers the function returns for each observation.
        gives_probabilities: Whether those numbers are probabilities rather than an action.
        stochastic: Whether the function draws, so that repeated calls differ.
        notices: Whatever looked suspicious.
        logged: The lookup behind a policy that is known only at the logged states.
        remembers: Whether its answers depend on earlier steps of the episode.
        heads: The sizes of the heads whose joint actions it chooses among, if there are any.
    """

    name: str
    function: PolicyFunction
    discrete: bool
    num_actions: int
    width: int
    gives_probabilities: bool
    stochastic: bool = False
    notices: tuple[Notice, ...] = ()
    logged: "LoggedPolicy | None" = None
    remembers: bool = False
    heads: tuple[int, ...] = ()

    @property
    def anywhere(self) -> bool:
        """Whether it can be asked at states that were never logged."""
        return not (self.logged or self.remembers)

    def probabilities(self, observations: Tree, rng: np.random.Generator) -> np.ndarray:
        """Shape (n, num_actions). One-hot if the function returns or draws an action."""
        if not self.discrete:
            raise self.function.error("has continuous actions, which have no probabilities.")
        if self.gives_probabilities:
            return _as_probabilities(self.output(observations, rng), self.function)
        return (self.sample(observations, rng)[:, None] == np.arange(self.num_actions)) * 1.0

    def sample(self, observations: Tree, rng: np.random.Generator) -> np.ndarray:
        """An action for each observation: integers of shape (n,), or floats of shape (n, d)."""
        return self.draw(observations, rng)[0]

    def draw(self, observations: Tree, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """`sample`, and the probability of each action: NaN unless the function gives those."""
        if self.gives_probabilities:
            chances = self.probabilities(observations, rng)
            chosen = draw_from(chances, rng)
            return chosen, chances[np.arange(len(chosen)), chosen]
        output = self.output(observations, rng)
        unknown = np.full(len(output), np.nan)
        if self.discrete:
            return _as_numbered(output, self.num_actions, self.function), unknown
        return output.astype(np.float64), unknown

    def output(self, observations: Tree, rng: np.random.Generator) -> np.ndarray:
        """The function's own numbers, shape (n, width)."""
        if trees.num_rows(observations) == 0:
            return np.zeros((0, self.width))
        output = self.function(observations, rng)
        if output.shape[1] != self.width:
            raise self.function.error(
                f"returned {output.shape[1]} number(s) for each observation where {self.width} "
                "are needed. Return the same shape on every call."
            )
        return output


def on_first_part(policy: Policy) -> Policy:
    """The policy, for pairs of an observation and something that it doesn't read."""
    function, density = policy.function, policy.function.density
    outer = PolicyFunction(lambda x, rng: function(x[0], rng), policy.name)
    outer.density = density and (lambda x, actions: density(x[0], actions))
    return replace(policy, function=outer)


def draw_from(chances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A place for each row of probabilities."""
    return (chances.cumsum(axis=1)[:, :-1] <= rng.random((len(chances), 1))).sum(axis=1)


def discrete_policy(function: PolicyFunction, output: np.ndarray, num_actions: int) -> Policy:
    """Reads `output`, a trial of `function`, as choices among at least `num_actions` actions."""
    width = output.shape[1]
    only_choice = num_actions == 1 and output.dtype.kind == "f" and bool(np.all(output == 1))
    if width == 1 and not only_choice:
        return Policy(function.name, function, True, num_actions, 1, gives_probabilities=False)
    if not num_actions <= width <= limits.MAX_ACTIONS:
        raise function.error(
            f"returned shape {output.shape}, but the actions go up to {num_actions - 1}. Return "
            f"a probability for each action from 0 up: {num_actions} columns, or more up to "
            f"{limits.MAX_ACTIONS}. If the actions are numbered from 1, subtract 1 from them."
        )
    return Policy(function.name, function, True, width, width, gives_probabilities=True)


def continuous_policy(function: PolicyFunction, output: np.ndarray, width: int) -> Policy:
    """Reads `output`, a trial of `function`, as actions of `width` numbers."""
    if output.shape[1] != width:
        raise function.error(
            f"returned shape {output.shape}, but the actions are continuous, with {width} "
            f"number(s) each. Return shape (n, {width}). If the actions are choices, log them as "
            f"names, or as one column of whole numbers from 0 to the limit of "
            f"{limits.MAX_ACTIONS - 1:,}; in a table, --categorical makes names of any numbers."
        )
    return Policy(function.name, function, False, 0, width, gives_probabilities=False)


def _with_rng(function: Callable[..., Any]) -> Callable[[Tree, np.random.Generator], Any]:
    """Passes the generator to a parameter named `rng`, or else to a second required one."""
    try:
        parameters = list(inspect.signature(function).parameters.values())[1:]
    except (TypeError, ValueError):  # Compiled functions may have no signature.
        parameters = []
    if any(p.name == "rng" and p.kind != p.POSITIONAL_ONLY for p in parameters):
        return lambda observations, rng: function(observations, rng=rng)
    if any(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters[:1]):
        return function
    return lambda observations, rng: function(observations)


def _as_probabilities(output: np.ndarray, function: PolicyFunction) -> np.ndarray:
    output = output.astype(np.float64)
    sums = output.sum(axis=1)
    bad = (np.abs(sums - 1) > _SUM_TOLERANCE) | (output < -1e-6).any(axis=1)
    if bad.any():
        row = bad.argmax()
        raise function.error(
            f"returned {brief(output[row])}, with sum {sums[row]:.4g}, but probabilities must be "
            "at least 0 and sum to 1. If these are logits, apply a softmax; if they are Q-values, "
            "return their argmax."
        )
    output = output.clip(min=0)
    return output / output.sum(axis=1, keepdims=True)


def _as_numbered(output: np.ndarray, num_actions: int, function: PolicyFunction) -> np.ndarray:
    actions = output[:, 0].astype(np.float64)
    if np.any(actions % 1):
        raise function.error(
            f"returned {actions[(actions % 1).argmax()]:.4g}, but the actions are whole numbers. "
            "Return action numbers, or a column of probabilities for each action. If the actions "
            "are continuous, pass --action-type continuous."
        )
    bad = (actions < 0) | (actions >= num_actions)
    if bad.any():
        is_limit = num_actions == limits.MAX_ACTIONS and actions[bad.argmax()] > 0
        limit = f", as the limit is {num_actions:,} discrete actions" * bool(is_limit)
        raise function.error(
            f"returned action {actions[bad.argmax()]:.0f}, outside 0 to {num_actions - 1}{limit}. "
            "Number the actions as the logs do, or return a probability for every action. If they "
            "are amounts, pass --action-type continuous."
        )
    return actions.astype(np.int64)


def brief(values: np.ndarray) -> str:
    """The first few values, for a message."""
    shown = (str(x) if isinstance(x, str | None) else f"{x:.4g}" for x in values[:9])
    return f"[{listed(shown, 8)}]"
