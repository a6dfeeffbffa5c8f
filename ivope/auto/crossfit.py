"""Q, learned along some episodes, and then tested and solved for on the others."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ivope.auto.settings import AutoSettings
from ivope.core.ensembles import unstacked
from ivope.core.features import Average, DenseFeatures, Fourier, Linear
from ivope.core.moments import Expanded
from ivope.core.networks import Network, Neural, Params
from ivope.core.rows import Query, Rows, instrumented, select, subsample, take
from ivope.core.traces import Traces
from ivope.core.widened import Widened, aimed
from ivope.inference.answer import Answer
from ivope.inference.influence import answer, implied_weights, residuals, unfitted
from ivope.methods.parts.base import Plan, Stage, scaled_steps
from ivope.methods.parts.criterion import learning_curve
from ivope.methods.parts.kernels import typical_distance
from ivope.methods.parts.traced_td import traced_td
from ivope.methods.parts.two_stage import MAX_COEFFICIENTS, check_size, solve
from ivope.problems.bellman import Bellman
from ivope.problems.problem import Split
from ivope.training.learner import Resident
from ivope.training.runner import Runner

# The first four are budgets of time.
_FOURIER = 128
_COEFFICIENTS = 2000
_AIMING_ROWS = 512
_STEPS = 2400
_FROM_SCRATCH = 1.5  # The behaviour policy's Q starts from nothing, so it takes longer. Empirical.
_BEHAVIOUR_TRACE = 0.85  # Whole returns would be too noisy to tell the actions apart. Empirical.


class HeldOutSolve(NamedTuple):
    """An IV solve on a network's features.

    Attributes:
        weighting: Its implied weights, as a function.
        weights: Those of the rows that it was done on.
        left: Their residuals, with the noise that the solve absorbed put back.
    """

    function: Linear
    weighting: Linear
    weights: np.ndarray
    left: np.ndarray


@dataclass(frozen=True, eq=False)
class Fold:
    """One network, and the rows that it never saw.

    Attributes:
        curve: Its own estimate through its training.
        solver: Does the solve on those rows.
    """

    held: np.ndarray
    network: Linear
    curve: tuple[float, ...]
    solver: Callable[[], HeldOutSolve]

    @functools.cached_property
    def solve(self) -> HeldOutSolve:
        return self.solver()


class Networks:
    """Folds whose held-out rows cover the problem's rows equally often.

    Attributes:
        function: The networks' mean Q.
        curve: Their mean estimate through training.
        weights: Each row's implied weight, once `solved` has given those.
    """

    def __init__(self, problem: Bellman, folds: list[Fold]) -> None:
        self.problem, self.folds = problem, folds
        self.function = Average(tuple(fold.network for fold in folds))
        self.curve = tuple(np.mean([fold.curve for fold in folds], axis=0).tolist())
        self.weights: np.ndarray | None = None

    def _by_row(self, values: Callable[[Fold], np.ndarray], weighted: bool = False) -> np.ndarray:
        """The folds' mean. A `weighted` one keeps the mean over each fold's own rows."""
        rows, total = len(self.problem), np.zeros(len(self.problem))
        usual = sum(len(fold.held) for fold in self.folds) / len(self.folds)
        for fold in self.folds:
            total[fold.held] += values(fold) / (len(fold.held) if weighted else usual)
        return total * rows / len(self.folds)

    def traced(self, occupancy: np.ndarray) -> tuple[Answer[float], float]:
        """The networks' estimate less its backtest, and that backtest.

        Held-out residuals add up, along an episode, to its return less what Q predicted of it.
        """
        problem = self.problem
        terms = occupancy * self._by_row(lambda f: residuals(take(problem.rows, f.held), f.network))
        by_start = np.array([fold.network(problem.target) for fold in self.folds])
        found, missed = self._mean(by_start, len(terms) * terms), problem.spread * terms.sum()
        return replace(found, value=found.value + missed), float(-missed)

    def solved(self, occupancy: np.ndarray) -> tuple[Answer[float], float]:
        """The mean of the solves, and its backtest."""
        by_start = np.array([fold.solve.function(self.problem.target) for fold in self.folds])
        self.weights = self._by_row(lambda fold: fold.solve.weights, True)
        terms = self._by_row(lambda fold: fold.solve.weights * fold.solve.left, True)
        missed = occupancy @ self._by_row(lambda fold: fold.solve.left)
        return self._mean(by_start, terms), float(-self.problem.spread * missed)

    def _mean(self, by_start: np.ndarray, terms: np.ndarray) -> Answer[float]:
        """Folds disagree by more than sampling explains if their networks fall short."""
        problem, values = self.problem, self.problem.spread * by_start.mean(1)
        steps = problem.spread * np.bincount(problem.blocks, terms) / len(terms)
        between = values.var(ddof=1) / len(values) if len(values) > 1 else 0
        excess = float(np.sqrt(max(between - steps.var() * len(steps), 0)))
        return answer(problem, terms, by_start.mean(0)).with_bias({"folds": excess})


def fit_networks(config: AutoSettings, problem: Bellman, runner: Runner) -> Networks:
    """Learns the policy's Q on each half, starting from the behaviour policy's."""
    network, splits = _network(config, problem), _splits(config, problem, runner)
    start = behaviour_q(config, problem, runner)
    stage = replace(_stage(config, problem, network), start=lambda *_: start)
    source = Resident(problem.rows, tuple(split.train for split in splits))
    plan = Plan((stage,), lambda stages: list(zip(*map(unstacked, stages[0]), strict=True)))
    folds = []
    for k, snapshots in enumerate(runner.run(plan, source, "auto: Q", _identity(config, network))):
        held, functions = splits[k].held, [*map(network.function, snapshots)]
        rng = np.random.default_rng([runner.seed, k])
        solver = functools.partial(_solve, problem, held, functions[-1], config.ridge, rng)
        folds.append(Fold(held, functions[-1], learning_curve(problem, functions), solver))
    return Networks(problem, folds)


def behaviour_q(config: AutoSettings, problem: Bellman, runner: Runner) -> Params:
    """Networks for the Q of the logged behaviour, one on each half, which all policies share.

    Much of what a policy's Q has to learn of the states, they have learned already.
    """
    network = _network(config, problem)

    def train() -> Params:
        stage = _stage(config, problem, network, _FROM_SCRATCH)
        plan = Plan((stage,), lambda stages: stages[0][-1])
        pools = tuple(split.train for split in _splits(config, problem, runner))
        source = Resident(_as_logged(problem), pools)
        # Stored checkpoints are named after this label.
        return runner.reseeded(0).run(plan, source, "auto: logger's Q", _identity(config, network))

    return runner.once((config, network, problem.rows.noisy.draws), train)


def q_steps(config: AutoSettings, problem: Bellman) -> int:
    """The updates of each network. Small logs and long horizons get more than their share."""
    usual = scaled_steps(problem, int(_STEPS * config.work))
    needed = 100 * math.ceil(config.work * _STEPS * max(problem.horizon / 100, 1 / 3) / 100)
    return config.steps or max(usual, min(needed, 3 * usual))


def _network(config: AutoSettings, problem: Bellman) -> Network:
    last = min(config.widths[-1], max(1, MAX_COEFFICIENTS // 3 // problem.x.heads - 1))
    return Network(problem.x, (*config.widths[:-1], last), trunk=config.network)


def _identity(config: AutoSettings, network: Network) -> object:
    """What tells a checkpoint from others. A user's network may change and keep its name."""
    return [config.settings(), network.trunk and network.program()]


def _stage(config: AutoSettings, problem: Bellman, network: Network, length: float = 1) -> Stage:
    steps = math.ceil(length * q_steps(config, problem))
    return traced_td(problem, network, steps, config.batch_size, config.learning_rate, soap=True)


def _splits(config: AutoSettings, problem: Bellman, runner: Runner) -> list[Split]:
    """Splits the episodes in two, once or twice over, and each way round."""
    seeds = np.random.SeedSequence(runner.seed).generate_state(2 if config.work > 1 else 1)
    return [split for seed in seeds for split in problem.folds(2, int(seed))]


def _as_logged(problem: Bellman) -> Rows:
    """The rows with the next logged action for the policy's, in shapes that compile alike.

    Where the logs end, the last action is repeated.
    """
    rows, first, shared = problem.rows, problem.traces.first, len(problem.domain.states.parts)
    later = np.arange(len(first)) + np.append(~first[1:], False)
    acted, draws = take(rows.instrument, later), rows.noisy.draws
    carried = np.float32(-problem.discount / draws) * rows.noisy.weights.any((1, 2), keepdims=True)
    *actions, weights = (x.repeat(draws, 1) for x in (*acted.inputs[shared:], acted.weights))
    noisy = Query((*rows.noisy.inputs[:shared], *actions), carried * weights)
    ones = np.ones(len(first), np.float32)
    traces = Traces(np.float32(_BEHAVIOUR_TRACE * problem.discount) * ~first, ones, ones, first)
    return rows._replace(noisy=noisy, traces=traces)


def _solve(
    problem: Bellman,
    held: np.ndarray,
    network: Linear[Neural],
    ridge: float,
    rng: np.random.Generator,
) -> HeldOutSolve:
    """Solves on a network's features, shrunk towards its own last layer."""
    x, prior = _widened(problem, len(held), network, rng)
    check_size(x, x)
    rows = select(problem.rows, held)
    expanded, penalty = Expanded(rows, x), ridge / (len(held) * problem.horizon**2)
    solved = solve(expanded.moments(), x, x, 1e-2 / len(held), penalty, prior)
    weighting = implied_weights(problem, solved)
    known, noisy = expanded.predict(np.column_stack([weighting.theta, solved.function.theta]))
    left = unfitted(rows.outcome - known[:, 1] - noisy[:, 1], x.size)
    return HeldOutSolve(solved.function, weighting, instrumented(rows, lambda _: known[:, 0]), left)


def _widened(
    problem: Bellman, rows: int, network: Linear[Neural], rng: np.random.Generator
) -> tuple[DenseFeatures, np.ndarray]:
    """A network's features suit Q, but not the implied weights. Random ones give those room.

    Half are aimed along its gradients, or among many columns all would miss the few that matter.
    """
    x, heads = network.features, problem.x.heads
    extra = min(_FOURIER, _COEFFICIENTS // heads - x.width, rows // (20 * heads))
    if extra <= 0:
        return x, network.theta
    distance = typical_distance(problem.z, problem.rows.instrument)
    fourier = Fourier.sample(problem.x, extra, distance * np.geomspace(0.1, 4, extra), rng)
    some = take(problem.rows.instrument, subsample(np.arange(len(problem)), _AIMING_ROWS, rng))
    prior = np.pad(network.theta.reshape(heads, -1), [(0, 0), (0, extra)]).ravel()
    return Widened(x, aimed(fourier, x, some, rng)), prior
