"""Deep feature instrumental variable regression."""

from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ivope.core.features import DenseFeatures, Joined
from ivope.core.networks import Network, Neural, Params
from ivope.core.products import outer
from ivope.core.rows import Array, Query, Rows
from ivope.methods.parts.base import Fit, Metrics, NeuralMethod, Plan, Snapshots, Stage, State
from ivope.methods.parts.criterion import learning_curve
from ivope.methods.parts.descent import Descent, schedule
from ivope.methods.parts.two_stage import refit
from ivope.problems.problem import Problem, Split

stop = jax.lax.stop_gradient
_CURVE_ROWS = 20_000
_FORGETTING = 0.2


def _features(network: Network, params: Params, query: Query) -> Array:
    """The network's outputs after a constant, which a query weights as it does the rest."""
    constant = query.weights.sum((1, 2))[:, None]
    return jnp.concatenate([constant, network.vector(params, query)], axis=1)


def _solve(gram: Array, cross: Array, penalty: float) -> Array:
    # In float32 the penalty must also stay above the rounding of the largest entries.
    floor = 1e-5 * gram.diagonal() + 1e-6 * gram.diagonal().mean()
    factor = jax.scipy.linalg.cho_factor(gram + jnp.diag(penalty + floor))
    return jax.scipy.linalg.cho_solve(factor, cross)


def _ridge(features: Array, targets: Array, penalty: float) -> Array:
    rows = len(features)
    return _solve(features.T @ features / rows, features.T @ targets / rows, penalty)


@dataclass(frozen=True)
class TwoStageLoss:
    """L1 + L2, with gradients stopped so that each trains its own network.

    Stage 1 is solved on one half of a batch and stage 2 on the other.

    Attributes:
        context: A network on the leading parts of X, if Z holds them too. Its features need no
            stage 1, and multiply those that `value` gives of the other parts.
    """

    value: Network
    instrument: Network
    stage1_ridge: float
    stage2_ridge: float
    context: Network | None = None

    def init(self, key: Array) -> Params:
        first, second = jax.random.split(key)
        params = {"value": self.value.init(first), "instrument": self.instrument.init(second)}
        return params | ({"context": self.context.init(key)} if self.context else {})

    def loss(self, params: Params, state: State, batch: Rows) -> Array:
        psi = partial(_features, self.value, params["value"])
        phi = _features(self.instrument, params["instrument"], batch.instrument)
        noisy, context = batch.noisy.draw(state.step), jnp.ones((len(phi), 1))
        if self.context:
            cut = len(self.context.space.parts)
            leading, noisy = (Query(x, noisy.weights) for x in (noisy[0][:cut], noisy[0][cut:]))
            context = _features(self.context, params["context"], leading)
        regressors = psi(noisy)
        half = len(phi) // 2
        first = _ridge(stop(phi[:half]), regressors[:half], self.stage1_ridge)
        predicted = outer(context[half:], stop(phi[half:]) @ first)
        second = stop(_ridge(predicted, batch.outcome[half:], self.stage2_ridge))
        stage2 = jnp.mean((batch.outcome[half:] - predicted @ second) ** 2)
        misfit = stop(regressors[:half]) - phi[:half] @ stop(first)
        felt = outer(stop(context[:half]), misfit) @ second
        stage1 = jnp.mean(misfit**2) + jnp.mean(felt**2)
        return stage2 + stage1 - stop(stage1)


@dataclass(frozen=True)
class _RunningLoss:
    """The same two losses, with both stages solved on moments that earlier batches left.

    What Z predicts of a Bellman residual is far below its noise, so that one batch can't solve
    for it. Stage 1 is trained on that residual, the only direction that stage 2 feels.
    """

    value: Network
    instrument: Network
    share: bool
    stage1_ridge: float
    stage2_ridge: float

    def init(self, key: Array) -> Params:
        first, second = jax.random.split(key)
        return {"value": self.value.init(first), "instrument": self.instrument.init(second)}

    def sides(self, params: Params, state: State, batch: Rows) -> tuple[Array, Array]:
        """The instrument's features, and the regressors with the outcome after them."""
        assert batch.known is not None
        psi = partial(_features, self.value, params["value"])
        phi, known = (
            _features(self.instrument, params["instrument"], batch.instrument),
            psi(batch.known),
        )
        phi = jnp.concatenate([phi, stop(known[:, 1:])], axis=1) if self.share else phi
        return phi, jnp.column_stack([known + psi(batch.noisy.draw(state.step)), batch.outcome])

    def loss(self, params: Params, state: State, batch: Rows) -> Array:
        (phi, targets), (gram, cross) = self.sides(params, state, batch), state.frozen
        first = _solve(gram, cross, self.stage1_ridge)
        projected = cross.T @ first
        second = jnp.append(-_solve(projected[:-1, :-1], projected[:-1, -1], self.stage2_ridge), 1)
        residual, predicted = targets @ second, phi @ (first @ second)
        stage1 = jnp.mean((stop(residual) - predicted) ** 2)
        return 2 * jnp.mean(stop(predicted) * residual) + stage1 - stop(stage1)


@dataclass(frozen=True)
class _Running(Descent):
    """Descent that keeps running moments in `frozen`, and trains stage 1 the faster."""

    objective: _RunningLoss

    @property
    def _optimizer(self) -> optax.GradientTransformation:
        def adam(rate: float) -> optax.GradientTransformation:
            return optax.flatten(optax.adam(schedule(rate, self.steps), 0.5, 0.99, eps=1e-12))

        each = {"value": adam(self.learning_rate), "instrument": adam(5 * self.learning_rate)}
        return optax.partition(each, {name: name for name in each})

    def init(self, key: Array) -> State:
        own = self.objective.value.outputs
        width = 1 + self.objective.instrument.outputs + own * self.objective.share
        moments = jnp.zeros((width, width)), jnp.zeros((width, own + 2))
        return super().init(key)._replace(frozen=moments)

    def update(self, state: State, batch: Rows) -> tuple[State, Metrics]:
        phi, targets = self.objective.sides(state.params, state, batch)
        latest = phi.T @ phi / len(phi), phi.T @ targets / len(phi)
        moments = optax.incremental_update(latest, state.frozen, _FORGETTING)
        state, metrics = super().update(state, batch)
        return state._replace(frozen=moments), metrics


@dataclass(frozen=True, kw_only=True)
class DFIV(NeuralMethod):
    """Two-stage least squares on features that both stages learn (Xu and others, 2021).

    Attributes:
        features: How many features the network for f gives during training. The closing solve
            uses its whole last hidden layer.
        instrument_features: The same for the instrument's network.
        instrument_widths: The hidden layers of the instrument's network.
        share_features: Whether the features of Q(s, a), which are functions of Z, also serve as
            instruments. Without them stage 1 easily underfits.
    """

    name: ClassVar[str] = "dfiv"
    learning_rate: float = 1e-3
    features: int = 1
    instrument_features: int = 32
    instrument_widths: tuple[int, ...] = (64, 64)
    share_features: bool = True
    stage1_ridge: float = 1e-4
    stage2_ridge: float = 1e-3

    def plan(self, problem: Problem, split: Split, seed: int) -> Plan:
        value = self.build(problem.x, self.features, head_scale=1.0)
        instrument = Network(
            problem.z, self.instrument_widths, self.instrument_features, head_scale=1.0
        )
        stage2_ridge = self.stage2_ridge / problem.horizon**2
        loss = _RunningLoss(value, instrument, self.share_features, self.stage1_ridge, stage2_ridge)
        steps = self.budget(problem, 70_000)
        descent = _Running(loss, self.learning_rate, steps)

        def solve(problem: Problem, params: Params) -> Fit:
            start = value.function(params["value"], np.zeros(self.features))
            z: DenseFeatures = Neural(instrument, params["instrument"])
            if self.share_features:
                z = Joined((z, Neural(value, params["value"])))
            return refit(problem, start, z)

        def finalize(stages: tuple[Snapshots, ...]) -> Fit:
            # Each point of the curve takes a solve, so a sample of rows gives a few of them.
            sample = problem.only(problem.whole_blocks(split.train, _CURVE_ROWS, seed))
            functions = [solve(sample, params).function for params in stages[0][::-4][::-1]]
            fit = solve(problem, stages[0][-1])
            curve = np.array(learning_curve(problem, functions))
            return replace(fit, curve=tuple(curve - curve[-1] + problem.value(fit.function)))

        return Plan((Stage("features", descent, steps, self.batch_size),), finalize)
