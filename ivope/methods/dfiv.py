"""Deep feature instrumental variable regression."""

from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from ivope.core.features import DenseFeatures, Joined
from ivope.core.networks import Network, Neural, Params
from ivope.core.products import outer
from ivope.core.rows import Array, Query, Rows
from ivope.methods.base import Fit, NeuralMethod, Plan, Snapshots, Stage, State
from ivope.methods.criterion import learning_curve
from ivope.methods.descent import Descent
from ivope.methods.two_stage import refit
from ivope.problems.problem import Problem, Split

stop = jax.lax.stop_gradient
_CURVE_ROWS = 20_000


def _features(network: Network, params: Params, query: Query) -> Array:
    """The network's outputs after a constant, which a query weights as it does the rest."""
    constant = query.weights.sum((1, 2))[:, None]
    return jnp.concatenate([constant, network.vector(params, query)], axis=1)


def _ridge(features: Array, targets: Array, penalty: float) -> Array:
    gram = features.T @ features / len(features)
    # In float32 the penalty must also stay above the rounding of the largest entries.
    gram += (penalty + 1e-6 * jnp.trace(gram) / len(gram)) * jnp.eye(len(gram))
    factor = jax.scipy.linalg.cho_factor(gram)
    return jax.scipy.linalg.cho_solve(factor, features.T @ targets / len(features))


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
    share: bool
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
        if batch.known is not None:
            known = psi(batch.known)
            regressors += known
            if self.share:
                phi = jnp.concatenate([phi, stop(known[:, 1:])], axis=1)
        half = len(phi) // 2
        first = _ridge(stop(phi[:half]), regressors[:half], self.stage1_ridge)
        predicted = outer(context[half:], stop(phi[half:]) @ first)
        second = stop(_ridge(predicted, batch.outcome[half:], self.stage2_ridge))
        stage2 = jnp.mean((batch.outcome[half:] - predicted @ second) ** 2)
        misfit = stop(regressors[:half]) - phi[:half] @ stop(first)
        felt = outer(stop(context[:half]), misfit) @ second
        stage1 = jnp.mean(misfit**2) + jnp.mean(felt**2)
        return stage2 + stage1 - stop(stage1)


@dataclass(frozen=True, kw_only=True)
class DFIV(NeuralMethod):
    """Two-stage least squares on features that both stages learn (Xu and others, 2021).

    Attributes:
        features: How many features each network gives during training.
        instrument_widths: The hidden layers of the instrument's network.
        share_features: Whether the features of Q(s, a), which are functions of Z, also serve as
            instruments. Without them stage 1 easily underfits.
    """

    name: ClassVar[str] = "dfiv"
    batch_size: int = 512
    features: int = 16
    instrument_widths: tuple[int, ...] = (64, 64)
    share_features: bool = True
    stage1_ridge: float = 1e-4
    stage2_ridge: float = 1e-3

    def plan(self, problem: Problem, split: Split, seed: int) -> Plan:
        value = self.build(problem.x, self.features, head_scale=1.0)
        instrument = Network(problem.z, self.instrument_widths, self.features, head_scale=1.0)
        stage2_ridge = self.stage2_ridge / problem.horizon**2
        loss = TwoStageLoss(value, instrument, self.share_features, self.stage1_ridge, stage2_ridge)
        steps = self.budget(problem, 20_000)
        descent = Descent(loss, self.learning_rate, steps)

        def solve(problem: Problem, params: Params) -> Fit:
            start = value.function(params["value"], np.zeros(self.features))
            z: DenseFeatures = Neural(instrument, params["instrument"])
            if self.share_features and problem.rows.known is not None:
                z = Joined((z, Neural(value, params["value"])))
            return refit(problem, start, z)

        def finalize(stages: tuple[Snapshots, ...]) -> Fit:
            # Each point of the curve takes a solve, so a sample of rows gives a few of them.
            sample = problem.only(problem.whole_blocks(split.train, _CURVE_ROWS, seed))
            functions = [solve(sample, params).function for params in stages[0][::-4][::-1]]
            fit = solve(problem, stages[0][-1])
            curve = np.array(learning_curve(problem, functions))
            return replace(fit, curve=tuple(curve - curve[-1] + problem.value(fit.function)))

        return Plan((Stage("features", descent, steps, max(2, self.batch_size)),), finalize)
