"""A mixture density network for X given Z, which also predicts the mean outcome."""

from dataclasses import dataclass
from typing import Any, Generic, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import special

from ivope.core.compiling import in_batches
from ivope.core.ensembles import members_outputs
from ivope.core.features import Function
from ivope.core.networks import Network, Neural, Params
from ivope.core.rows import A, Inputs, Part, Query, Rows, Space, take
from ivope.errors import FitError
from ivope.methods.parts.base import Snapshots, State
from ivope.methods.parts.descent import NetworkLoss
from ivope.problems.problem import Draws, Problem

_SCALE_FLOOR = 0.01  # Empirical. It keeps the likelihood finite.
_SCORED_ROWS = 4096  # A budget of time.
Noise = float | np.ndarray  # Scales a model's Gaussian noise, in all rows or in each.


class Examples(NamedTuple, Generic[A]):
    """What the density model learns from. `outcome` is the user's, standardised."""

    inputs: Inputs[A]
    draws: Draws[A]
    outcome: Float[A, " rows"]


class Ensemble(NamedTuple):
    """Stands for parameters, where runs of rows each have their own.

    Attributes:
        members: Those parameters, stacked.
        sizes: The number of rows of each member, in order.
    """

    members: Params
    sizes: np.ndarray


class _Mixture(NamedTuple, Generic[A]):
    outcome: Float[A, "rows 2"]  # Its mean given label 0, which is a termination, and otherwise.
    label_logits: Float[A, "rows classes"]
    logits: Float[A, "rows components"]
    means: Float[A, "rows components columns"]
    scales: Float[A, "rows components columns"]


@dataclass(frozen=True)
class Density(NetworkLoss):
    """A softmax over labels and a diagonal Gaussian mixture over values, on one trunk."""

    classes: int
    columns: int
    components: int

    @classmethod
    def of(
        cls, problem: Problem, widths: tuple[int, ...], components: int, normalise: bool = True
    ) -> "Density":
        """Sizes the model for a problem."""
        classes, columns = problem.randomness.classes, problem.randomness.columns
        # A head for each action would multiply the many outputs, so the action is an input.
        head = (Part("action", "category", (problem.z.heads,)),) * (problem.z.heads > 1)
        outputs = 2 + classes + components * (1 + 2 * columns)
        space = Space(problem.z.parts + head)
        network = Network(space, widths, outputs, head_scale=0.3, normalise=normalise)
        return cls(network, classes, columns, components)

    def inputs(self, instrument: Query) -> Inputs:
        """The model's inputs for a query with one head in each row."""
        weights = instrument.weights[:, 0]
        return instrument.points() + (weights.argmax(1).astype(np.int32),) * (weights.shape[1] > 1)

    def _split(self, outputs: A) -> _Mixture[A]:
        # The gradient of a split is one concatenation, where that of slices is a slow sum.
        split: Any = np.split if isinstance(outputs, np.ndarray) else jnp.split
        shape = (len(outputs), self.components, self.columns)
        ends = np.cumsum([2, self.classes, self.components, self.components * self.columns])
        outcome, labels, logits, means, scales = split(outputs[:, 0], ends, 1)
        return _Mixture(outcome, labels, logits, means.reshape(shape), scales.reshape(shape))

    def _terms(self, outputs: Array, batch: Examples[Array]) -> tuple[Array, Array]:
        """Each row's negative log-likelihood, and its squared error in the outcome."""
        mixture, (label, values, present) = self._split(outputs), batch.draws
        chosen = jax.nn.one_hot(label, self.classes) * jax.nn.log_softmax(mixture.label_logits)
        surprise = -chosen.sum(1)
        if self.columns:
            scales = _SCALE_FLOOR + jnp.exp(jnp.minimum(mixture.scales, 3))
            each = ((values[:, None] - mixture.means) / scales) ** 2 / 2 + jnp.log(scales)
            joint = jax.nn.log_softmax(mixture.logits) - each.sum(2)
            surprise -= present * jax.nn.logsumexp(joint, 1)
        return surprise, (
            jnp.where(label == 0, mixture.outcome[:, 0], mixture.outcome[:, 1]) - batch.outcome
        ) ** 2

    def loss(self, params: Params, state: State, batch: Examples[Array]) -> Float[Array, ""]:
        surprise, squares = self._terms(self.network.apply(params, batch.inputs)[1], batch)
        # The outcome's term is a Gaussian likelihood with its variance profiled out.
        return surprise.mean() + jnp.log(squares.mean() + _SCALE_FLOOR**2) / 2

    def best(self, snapshots: Snapshots, held: Examples) -> tuple[Params, float]:
        """Gives the snapshot with the least held-out loss, and that loss."""
        held = take(held, slice(_SCORED_ROWS))
        losses = []
        for params in snapshots:
            surprise, squares = in_batches(_held_terms, self, params, held)
            # One row that no component reaches would otherwise decide alone.
            capped = np.minimum(surprise, np.median(surprise) + 20 * (1 + self.columns))
            losses.append(capped.mean() + np.log(np.mean(squares) + _SCALE_FLOOR**2) / 2)
        if not np.isfinite(losses[-1]):
            raise FitError("The density model collapsed. Lower `model_learning_rate`.")
        best = int(np.nanargmin(losses))
        return snapshots[best], float(losses[best])

    def _outputs(self, params: Params, inputs: Inputs) -> np.ndarray:
        if not isinstance(params, Ensemble):
            return Neural(self.network, params).outputs(inputs)
        return members_outputs(self.network, *params, inputs)

    def sample(
        self,
        params: Params,
        instrument: Query,
        draws: int,
        rng: np.random.Generator,
        noise: Noise = 1.0,
    ) -> tuple[np.ndarray, list[Draws]]:
        """Gives each row's mean outcome, standardised, and independent draws of its X."""
        mixture = self._split(self._outputs(params, self.inputs(instrument)))
        rows, drawn = np.arange(len(mixture.outcome)), []
        for _ in range(draws):
            label, which = (
                choose(np.exp(x - x.max(1, keepdims=True)), rng)
                for x in (mixture.label_logits, mixture.logits)
            )
            scales = _SCALE_FLOOR + np.exp(np.minimum(mixture.scales[rows, which], 3))
            shocks = rng.standard_normal(scales.shape, np.float32)
            shocks *= np.reshape(noise, (-1, 1))
            drawn.append(
                Draws(label, mixture.means[rows, which] + scales * shocks, np.ones(len(rows), bool))
            )
        first = special.softmax(mixture.label_logits, 1)[:, 0]
        return first * mixture.outcome[:, 0] + (1 - first) * mixture.outcome[:, 1], drawn


def _held_terms(density: Density, params: Params, batch: Examples[Array]) -> tuple[Array, Array]:
    return density._terms(density.network.apply(params, batch.inputs)[1], batch)


def choose(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draws a column for each row, in proportion to its weight."""
    cumulative = weights.cumsum(1)
    return (cumulative[:, :-1] < rng.random((len(weights), 1)) * cumulative[:, -1:]).sum(1)


def raw_outcome(problem: Problem, rows: Rows) -> np.ndarray:
    """The outcome in the user's units."""
    return problem.spread * rows.outcome + problem.level * rows.transform(_total_weight)


def _total_weight(query: Query) -> np.ndarray:
    return query.weights.sum((1, 2), dtype=np.float64)


class DensityModel:
    """A density model on one problem: its training examples, and the rows that it simulates."""

    def __init__(
        self, problem: Problem, widths: tuple[int, ...], components: int, normalise: bool = True
    ) -> None:
        self.problem = problem
        self.density = Density.of(problem, widths, components, normalise)
        outcome = raw_outcome(problem, problem.rows)
        self._center, self._scale = outcome.mean(), outcome.std()
        self._scale = self._scale if self._scale > 1e-5 * abs(self._center) else 0.0

    def examples(self, rows: Rows) -> Examples:
        """What the density learns from some rows."""
        outcome = (raw_outcome(self.problem, rows) - self._center) / (self._scale or np.inf)
        draws = self.problem.randomness.observed(rows)
        return Examples(self.density.inputs(rows.instrument), draws, outcome.astype(np.float32))

    def expect(self, params: Params, function: Function, rows: Rows) -> np.ndarray:
        """Gives Tf for each row, with a few of the model's draws in place of what happened."""
        noisy = self.step(params, rows.instrument, 4, np.random.default_rng(0))[1]
        return rows._replace(noisy=noisy).transform(function)

    def step(
        self,
        params: Params,
        instrument: Query,
        draws: int,
        rng: np.random.Generator,
        noise: Noise = 1.0,
    ) -> tuple[np.ndarray, Query]:
        """Gives each row's mean outcome in the user's units, and its simulated noisy term."""
        outcome, drawn = self.density.sample(params, instrument, draws, rng, noise)
        each = [self.problem.randomness.noisy(instrument, draw, rng) for draw in drawn]
        noisy = each[0] if draws == 1 else jax.tree.map(lambda *xs: np.concatenate(xs, 1), *each)
        return self._center + self._scale * outcome, noisy._replace(weights=noisy.weights / draws)
