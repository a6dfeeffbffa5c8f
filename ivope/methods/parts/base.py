"""What a method is: a frozen config that plans stages for the learner and then closes the fit."""

import abc
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from ivope.core.features import Features, Function
from ivope.core.moments import Moments
from ivope.core.networks import Network, Params, Trunk
from ivope.core.rows import Array, Rows, Space
from ivope.core.solve import Solution
from ivope.errors import Notice
from ivope.methods.parts.settings import check_fields, describe
from ivope.problems.problem import Problem, Split

Metrics = dict[str, Array]
Snapshots = tuple[Params, ...]  # The parameters at even intervals through a stage.


class State(NamedTuple):
    """All that a stage needs to go on.

    Attributes:
        params: What is being learned.
        frozen: A lagging copy of the parameters, for methods that keep one.
        optimizer: The optimizer's state.
        key: The source of any draws, to be folded with `step`.
        step: How many updates were made.
    """

    params: Params
    frozen: Params
    optimizer: Any
    key: Array
    step: Array


class Algorithm(Protocol):
    """Pure functions over a `State`. It must hash by value, so that equal ones compile once."""

    def init(self, key: Array) -> State:
        """Draws the first state."""

    def update(self, state: State, batch: Any) -> tuple[State, Metrics]:
        """Makes one update. Its metrics are scalars, and include `loss`."""


def _as_they_are(rows: Rows, earlier: tuple[Snapshots, ...], rng: np.random.Generator) -> Any:
    return rows


@dataclass(frozen=True)
class Stage:
    """One run of an algorithm.

    Attributes:
        prepare: Turns rows into the tree of arrays that batches are cut from, given the snapshots
            of earlier stages. It runs outside `jit`, so it may call the policy.
        start: Parameters to begin from, in place of random ones.
    """

    name: str
    algorithm: Algorithm
    steps: int
    batch_size: int
    prepare: Callable[[Rows, tuple[Snapshots, ...], np.random.Generator], Any] = _as_they_are
    start: Params = None


@dataclass(frozen=True, eq=False)
class Solved:
    """A linear solve and the features on each side of it, from which implied weights follow."""

    x: Features
    z: Features
    solution: Solution


@dataclass(frozen=True, eq=False)
class Fit:
    """What a method found, in the problem's own units.

    Attributes:
        function: The fitted f.
        solved: The solve that gave f, if it came from one on fixed features.
        value: The answer in the user's units, if it isn't the mean of f over the target.
        curve: The answer in the user's units at each snapshot of the last stage.
        diagnostics: Numbers and words that JSON can hold.
        notices: What the method itself saw amiss.
        first_stage: Predicts Tf from the Z of some rows, if the method has a stage 1.
        again: Repeats the solve on other moments of the same features.
    """

    function: Function
    solved: Solved | None = None
    value: float | None = None
    curve: tuple[float, ...] = ()
    diagnostics: dict[str, Any] = field(default_factory=dict)
    notices: tuple[Notice, ...] = ()
    first_stage: Callable[[Rows], np.ndarray] | None = None
    again: "Callable[[Moments], Fit] | None" = None


class Plan(NamedTuple):
    """Stages to run in order, and the closing step, which gets the snapshots of each."""

    stages: tuple[Stage, ...]
    finalize: Callable[[tuple[Snapshots, ...]], Fit]


@dataclass(frozen=True, kw_only=True)
class Method(abc.ABC):
    """A method's settings. One left at None is derived from the data."""

    name: ClassVar[str]

    def __post_init__(self) -> None:
        check_fields(self)

    @abc.abstractmethod
    def plan(self, problem: Problem, split: Split, seed: int) -> Plan:
        """Plans a fit whose networks learn from `split.train` and are checked on `split.held`."""

    def settings(self) -> dict[str, Any]:
        """The settings as JSON can hold them."""
        return describe(self)


@dataclass(frozen=True, kw_only=True)
class NeuralMethod(Method):
    """The settings that all trained methods share.

    Attributes:
        widths: The hidden layers of the network for f.
        network: A Haiku function to use for f in place of those layers. See `Network.trunk`.
        steps: The number of updates.
        batch_size: The rows in each.
        learning_rate: Adam's rate at its peak, from which it falls to 0 along a cosine.
    """

    widths: tuple[int, ...] = (64, 64)
    network: Trunk | None = None
    steps: int | None = None
    batch_size: int = 256
    learning_rate: float = 3e-3

    def build(self, space: Space, outputs: int = 1, head_scale: float = 0.0) -> Network:
        """The network for f."""
        return Network(space, self.widths, outputs, self.network, head_scale)

    def budget(self, problem: Problem, usual: int) -> int:
        """The number of updates, where `usual` suits 100,000 rows and a horizon of 100."""
        return self.steps or scaled_steps(problem, usual)


def scaled_steps(problem: Problem, usual: int) -> int:
    """Scales a number of updates down for small samples and short horizons, and up for long."""
    size = np.clip(math.sqrt(len(problem) / 50_000), 0.25, 1)
    reach = np.clip(math.sqrt(problem.horizon / 100), 0.4, 3)
    # A step on images costs many times more, and says more.
    images = 0.3 if any(part.kind == "image" for part in problem.x.parts) else 1
    # The schedule is compiled in, so a coarse ladder lets similar logs share their compilation.
    share = 2 ** (round(2 * math.log2(size * reach * images)) / 2)
    return 100 * math.ceil(usual * share / 100)
