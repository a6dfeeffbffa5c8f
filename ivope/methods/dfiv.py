"""Deep feature instrumental variable regression."""

from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from ivope.core.features import DenseFeatures, Joined
from ivope.core.networks import Network, Neural, Params
from ivope.core.products import Product, outer, outputs_of
from ivope.core.rows import Batch, Query, Space
from ivope.core.smoothing import conditional_mean
from ivope.core.traces import mean_over, over_steps
from ivope.methods.parts.base import (
    Fit,
    Metrics,
    NeuralMethod,
    Plan,
    Snapshots,
    Stage,
    State,
    TracedMethod,
    usual_steps,
)
from ivope.methods.parts.criterion import learning_curve
from ivope.methods.parts.descent import Descent, schedule
from ivope.methods.parts.evidence import settle, with_linear
from ivope.methods.parts.known_term import known_term_loss
from ivope.methods.parts.settings import Flag, Penalty, Positive, Size, Widths
from ivope.methods.parts.traced_td import warm_started
from ivope.methods.parts.two_stage import refit
from ivope.problems.problem import Problem, Split
from ivope.problems.tables import TableProblem

stop = jax.lax.stop_gradient
_CURVE_ROWS = 20_000  # A budget of time.
_SAMPLE_ROWS = 10_000  # A budget of time.
_FORGETTING = 0.2  # Empirical. The running moments span about five batches.
# On a table of numbers, stage 2's ridge grows with the residuals' variance. Otherwise the features
# learn noise where the instruments hardly move them, and the closing solve takes it for signal.
_RIDGE_BY_NOISE = 0.1  # Empirical.


def _features(network: Network, params: Params, query: Query[Array]) -> Array:
    """The network's outputs after a constant, which a query weights as it does the rest."""
    constant = query.weights.sum((1, 2))[:, None]
    return jnp.concatenate([constant, network.vector(params, query)], axis=1)


def _solve(gram: Array, cross: Array, penalty: float | Array) -> Array:
    # In float32 the penalty must also stay above the rounding of the largest entries.
    floor = 1e-5 * gram.diagonal() + 1e-6 * gram.diagonal().mean()
    factor = jax.scipy.linalg.cho_factor(gram + jnp.diag(penalty + floor))
    return jax.scipy.linalg.cho_solve(factor, cross)


def _moments(features: Array, targets: Array) -> tuple[Array, Array]:
    return features.T @ features / len(features), features.T @ targets / len(features)


@dataclass(frozen=True)
class _TwoStageLoss:
    """L1 + L2, with gradients stopped so that each trains its own network.

    On a table, stage 1 is solved on one half of a batch and stage 2 on the other. What Z predicts
    of a Bellman residual is too far below its noise for that, so there both are solved on the
    running moments that `_RunningMoments` keeps.

    Attributes:
        context: A network on the leading parts of X, if Z holds them too. Its features need no
            stage 1, and multiply those that `value` gives of the other parts.
        share: Whether the features of the known term join the instrument's.
        ridge_by_noise: What each unit of the residuals' variance adds to stage 2's ridge.
    """

    value: Network
    instrument: Network
    context: Network | None
    share: bool
    stage1_ridge: float
    stage2_ridge: float
    ridge_by_noise: float

    def init(self, key: Array) -> Params:
        first, second = jax.random.split(key)
        params = {"value": self.value.init(first), "instrument": self.instrument.init(second)}
        return params | ({"context": self.context.init(key)} if self.context else {})

    def sides(self, params: Params, state: State, batch: Batch) -> tuple[Array, Array, Array]:
        """The instrument's features, the context's, and the regressors."""
        psi = partial(_features, self.value, params["value"])
        phi = _features(self.instrument, params["instrument"], batch.instrument)
        noisy, context = batch.noisy.draw(state.step), jnp.ones((len(phi), 1))
        if self.context:
            cut = len(self.context.space.parts)
            leading, noisy = (Query(x, noisy.weights) for x in (noisy[0][:cut], noisy[0][cut:]))
            context = _features(self.context, params["context"], leading)
        if batch.known is None:
            return phi, context, psi(noisy)
        known = psi(batch.known)
        phi = jnp.concatenate([phi, stop(known[:, 1:])], axis=1) if self.share else phi
        return phi, context, over_steps(batch.traces, known + psi(noisy))

    def loss(self, params: Params, state: State, batch: Batch) -> Float[Array, ""]:
        (phi, context, regressors), outcome = (
            self.sides(params, state, batch),
            over_steps(batch.traces, batch.outcome),
        )
        if state.frozen:
            gram, cross = state.frozen
            first = _solve(gram, cross, self.stage1_ridge)
            projected = cross.T @ first
            second = _solve(projected[:-1, :-1], projected[:-1, -1], self.stage2_ridge)
            residual = outcome - regressors @ second
            predicted = phi @ (first @ jnp.append(-second, 1))
            terms = stop(predicted) * residual
            if batch.traces is not None:
                known = _features(self.value, params["value"], batch.instrument) @ second
                terms = known_term_loss(residual, known, predicted, residual)
            stage2 = 2 * mean_over(batch.traces, terms)
            stage1 = mean_over(batch.traces, (stop(residual) - predicted) ** 2)
        else:
            one, two = slice(len(phi) // 2), slice(len(phi) // 2, None)
            first = _solve(*_moments(stop(phi[one]), regressors[one]), self.stage1_ridge)
            design = outer(context[two], stop(phi[two]) @ first)
            moments = _moments(design, outcome[two])
            fitted = outer(context[two], regressors[two]) @ _solve(*moments, self.stage2_ridge)
            noise = jnp.mean((outcome[two] - fitted) ** 2)
            second = stop(_solve(*moments, self.stage2_ridge + self.ridge_by_noise * noise))
            stage2 = jnp.mean((outcome[two] - design @ second) ** 2)
            misfit = stop(regressors[one]) - phi[one] @ stop(first)
            felt = outer(stop(context[one]), misfit) @ second
            stage1 = jnp.mean(misfit**2) + jnp.mean(felt**2)
        return stage2 + stage1 - stop(stage1)


@dataclass(frozen=True)
class _RunningMoments(Descent):
    """Descent that keeps running moments in `frozen`, and trains stage 1 the faster."""

    objective: _TwoStageLoss

    @property
    def _optimizer(self) -> optax.GradientTransformation:
        def adam(rate: float) -> optax.GradientTransformation:
            rates = schedule(rate, self.steps)
            return optax.flatten(
                optax.adamw(rates, 0.5, 0.99, 1e-12, weight_decay=self.weight_decay)
            )

        each = {"value": adam(self.learning_rate), "instrument": adam(5 * self.learning_rate)}
        return optax.partition(each, {name: name for name in each})

    def init(self, key: Array) -> State:
        own = self.objective.value.outputs
        width = 1 + self.objective.instrument.outputs + own * self.objective.share
        moments = jnp.zeros((width, width)), jnp.zeros((width, own + 2))
        return super().init(key)._replace(frozen=moments)

    def update(self, state: State, batch: Batch) -> tuple[State, Metrics]:
        phi, _, regressors = self.objective.sides(state.params, state, batch)
        latest = _moments(
            phi, jnp.column_stack([regressors, over_steps(batch.traces, batch.outcome)])
        )
        moments = optax.incremental_update(latest, state.frozen, _FORGETTING)
        state, metrics = super().update(state, batch)
        return state._replace(frozen=moments), metrics


class DFIV(NeuralMethod[Problem], TracedMethod[Problem]):
    """Two-stage least squares on features that both stages learn (Xu and others, 2021).

    Attributes:
        features: How many features the network for f gives during training. The closing solve
            uses its whole last hidden layer.
        instrument_features: The same for the instrument's network.
        instrument_widths: The hidden layers of the instrument's network.
        share_features: Whether the features of Q(s, a), which are functions of Z, also serve as
            instruments. Without them stage 1 easily underfits.
        weight_decay: AdamW's.
    """

    newer = ("traces", "weight_decay")
    name: str = "dfiv"
    learning_rate: Positive = 1e-3
    features: Size = 1
    instrument_features: Size = 32
    instrument_widths: Widths = (64, 64)
    share_features: Flag = True
    stage1_ridge: Penalty = 1e-4
    stage2_ridge: Penalty = 1e-3
    weight_decay: Penalty = 0.0

    def plan(self, problem: Problem, split: Split, seed: int) -> Plan[Fit]:
        table = problem if isinstance(problem, TableProblem) else None
        shared, own = table.factors if table else (Space(()), problem.x)
        loss = _TwoStageLoss(
            self.build(own, self.features, 1.0, normalise=problem.bootstraps),
            Network(problem.z, self.instrument_widths, self.instrument_features, head_scale=1.0),
            Network(shared, self.widths, self.features, head_scale=1.0) if shared.parts else None,
            self.share_features and (table is not None or problem.exogenous),
            self.stage1_ridge,
            self.stage2_ridge / problem.horizon**2,
            _RIDGE_BY_NOISE if table and not table.has_images else 0.0,
        )
        steps = self.steps or usual_steps(
            problem, episodes=6000 if problem.rows.traces else 70_000, tables=1000
        )
        descent = (Descent if table else _RunningMoments)(
            loss, self.learning_rate, steps, self.weight_decay
        )

        def finalize(stages: tuple[Snapshots, ...]) -> Fit:
            if table:
                return _close_table(table, loss, stages[-1][-1], seed)
            # Each point of the curve takes a solve, so a sample of rows gives a few of them.
            sample = problem.only(problem.whole_blocks(split.train, _CURVE_ROWS, seed))
            functions = [_close(sample, loss, params).function for params in stages[-1][::-4][::-1]]
            fit = _close(problem, loss, stages[-1][-1])
            curve = np.array(learning_curve(problem, functions))
            return replace(fit, curve=tuple(curve - curve[-1] + problem.value(fit.function)))

        stage = Stage("features", descent, steps, max(2, self.batch_size))
        return Plan(warm_started(self, problem, loss.value, stage, "value"), finalize)


def _close(problem: Problem, loss: _TwoStageLoss, params: Params) -> Fit:
    """Solves on the last hidden layers of both networks."""
    # Stage 2 leaves the scale of the outputs free, so they are no estimate to shrink towards.
    x, z = Neural(loss.value, params["value"]), Neural(loss.instrument, params["instrument"])
    return refit(problem, x, Joined((z, x)) if loss.share else z)


def _close_table(problem: TableProblem, loss: _TwoStageLoss, params: Params, seed: int) -> Fit:
    """Solves on the networks' outputs and the columns themselves."""
    rows = problem.sample(_SAMPLE_ROWS, seed).rows
    x: DenseFeatures = outputs_of(loss.value, params["value"])
    hidden = Neural(loss.instrument, params["instrument"])
    targets = x.expand(rows.noisy.points()[problem.shared :])
    z: DenseFeatures = conditional_mean(hidden, rows.instrument.points(), targets)
    if loss.context:
        known = outputs_of(loss.context, params["context"])
        x, z = Product(problem.x, known, x), Product(problem.z, known, z)
    z = with_linear(problem.instruments, z)
    return settle(problem, [with_linear(problem.regressors, x)], z)[0]
