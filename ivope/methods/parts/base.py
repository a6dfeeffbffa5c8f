"""What a method is: a frozen config that plans stages for the learner and then closes the fit."""

import abc
import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np
from jaxtyping import Array

from ivope.core.features import Features, Function, Linear
from ivope.core.moments import Moments
from ivope.core.networks import Network, Params, Trunk
from ivope.core.rows import Rows, Space
from ivope.core.solve import Solution
from ivope.methods.parts.settings import Config, Count, Flag, Positive, Widths
from ivope.problems.problem import Problem, Split

Served = TypeVar("Served", bound=Problem, contravariant=True)
Posed = TypeVar("Posed", bound=Problem)
Result = TypeVar("Result", covariant=True)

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
        window: Batches are made of runs of so many consecutive rows, if those have traces.
        start: Changes the first parameters, given the snapshots of earlier stages.
        on_host: Whether the algorithm's `init` works in NumPy, and so isn't compiled.
    """

    name: str
    algorithm: Algorithm
    steps: int
    batch_size: int
    prepare: Callable[[Rows, tuple[Snapshots, ...], np.random.Generator], Any] = _as_they_are
    window: int = 1
    start: Callable[[Params, tuple[Snapshots, ...]], Params] | None = None
    on_host: bool = False


@dataclass(frozen=True, eq=False)
class Fit:
    """What a method found, in the problem's own units.

    Attributes:
        function: The fitted f.
        value: The answer in the user's units, if it isn't the mean of f over the target.
        curve: The answer in the user's units at each snapshot of the last stage.
        steps: The updates of that stage, if there was one.
        diagnostics: Numbers and words for the result, which JSON can hold. No code reads them.
        first_stage: Predicts Tf from the Z of some rows, if the method has a stage 1.
    """

    function: Function
    _: KW_ONLY
    value: float | None = None
    curve: tuple[float, ...] = ()
    steps: int | None = None
    diagnostics: dict[str, Any] = field(default_factory=dict)
    first_stage: Callable[[Rows], np.ndarray] | None = None

    def value_on(self, problem: Problem) -> float:
        """The answer in the user's units."""
        return problem.value(self.function) if self.value is None else self.value


@dataclass(frozen=True, eq=False)
class Solved(Fit):
    """A fit that ends in a linear solve, from which implied weights and standard errors follow.

    Attributes:
        z: The instrument's features.
        again: Repeats the solve on other moments of the same features.
    """

    function: Linear
    z: Features
    solution: Solution
    again: Callable[[Moments], Solution]

    @property
    def x(self) -> Features:
        """The features of f."""
        return self.function.features

    def redone(self, moments: Moments) -> Self:
        """The same fit to other moments."""
        solution = self.again(moments)
        first_stage = self.first_stage and predictor(self.z, solution)
        function = Linear(self.x, solution.theta)
        return replace(self, function=function, solution=solution, first_stage=first_stage)


def predictor(z: Features, solution: Solution) -> Callable[[Rows], np.ndarray]:
    """A solve's stage 1, as a function of rows."""
    return lambda rows: z.predict(rows.instrument, solution.first_stage)


class Plan(NamedTuple, Generic[Result]):
    """Stages to run in order, and the closing step, which gets the snapshots of each."""

    stages: tuple[Stage, ...]
    finalize: Callable[[tuple[Snapshots, ...]], Result]


class Method(Config, Generic[Served]):
    """A way to fit f, for the problems of one type."""

    def pose(self, problem: Posed) -> Posed:
        """The form of a problem that it is planned for and fitted to."""
        return problem

    def untraced(self) -> "Self | None":
        """What these settings meant before there were traces, if that was something else."""
        return None

    @abc.abstractmethod
    def plan(self, problem: Served, split: Split, seed: int) -> Plan[Fit]:
        """Plans a fit whose networks learn from `split.train` and are checked on `split.held`."""


class TracedMethod(Method[Served], Generic[Served]):
    """A method that can take the past of an episode as an instrument.

    Attributes:
        traces: Whether it does. By default it does wherever rows follow one another.
    """

    newer: ClassVar[tuple[str, ...]] = ("traces",)
    traces: Flag | None = None

    def pose(self, problem: Posed) -> Posed:
        return problem if self.traces is False else problem.traced()

    def untraced(self) -> Self | None:
        return self.changed(traces=False) if self.traces is None else None


class NeuralMethod(Method[Served], Generic[Served]):
    """The settings that all trained methods share.

    Attributes:
        widths: The hidden layers of the network for f.
        network: A Haiku function to use for f in place of those layers. See `Network.trunk`.
        steps: The number of updates.
        batch_size: The rows in each.
        learning_rate: Adam's rate at its peak, from which it falls to 0 along a cosine.
    """

    reads_rewards: ClassVar[bool] = True  # Whether its features are fitted to the outcomes.
    widths: Widths = (64, 64)
    network: Trunk | None = None
    steps: Count | None = None
    batch_size: Count = 256
    learning_rate: Positive = 3e-3

    def build(
        self, space: Space, outputs: int = 1, head_scale: float = 0.0, normalise: bool = True
    ) -> Network:
        """The network for f. Normalising steadies bootstrapped targets, but flattens a curve."""
        return Network(space, self.widths, outputs, self.network, head_scale, normalise)


def table_steps(problem: Problem, usual: int) -> int:
    """Scales a number of updates that suits 5,000 rows, on a ladder that spares compilations."""
    rung = round(math.log2(np.clip(len(problem) / 5000, 1 / 16, 16)) / 2)
    return 100 * math.ceil(usual * 2**rung / 100)


def usual_steps(problem: Problem, episodes: int, tables: int) -> int:
    """The number of updates of a method that serves both."""
    if not problem.bootstraps:
        return table_steps(problem, tables)
    # A bridge has few inputs, and its noise limits it long before its training does.
    return scaled_steps(problem, episodes if problem.exogenous else episodes // 3)


def scaled_steps(problem: Problem, usual: int) -> int:
    """Scales a number of updates that suits 100,000 transitions and a horizon of 100."""
    size = np.clip(math.sqrt(len(problem) / 50_000), 0.25, 1)
    length = np.clip(math.sqrt(problem.horizon / 100), 0.4, 3)
    # A step on images costs many times more, and says more.
    images = 0.3 if any(part.kind == "image" for part in problem.x.parts) else 1
    # The schedule is compiled in, so a coarse ladder lets similar logs share their compilation.
    share = 2 ** (round(2 * math.log2(size * length * images)) / 2)
    return 100 * math.ceil(usual * share / 100)
