"""The causal effect variational autoencoder, a baseline with no guarantee of identification."""

from dataclasses import dataclass
from typing import Generic, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ivope.core.networks import Network, Neural, Params
from ivope.core.rows import A, Inputs, Part, Rows, Space, point_query, take
from ivope.methods.parts.adjusted import Latent
from ivope.methods.parts.base import Fit, NeuralMethod, Plan, Snapshots, Stage, State, table_steps
from ivope.methods.parts.descent import Descent, least_loss
from ivope.methods.parts.settings import Size
from ivope.problems.columns import Block
from ivope.problems.problem import Split
from ivope.problems.tables import TableProblem

_SCALE_FLOOR = 0.05  # Empirical. It keeps the likelihood finite.


class _Observed(NamedTuple, Generic[A]):
    """Every part of X and Z, the shared ones first, and the outcome."""

    observed: Inputs[A]
    outcome: A


def _surprise(values: Array, means: Array, log_scales: Array) -> Array:
    """Each row's negative log-density under independent Gaussians, up to a constant."""
    scales = _SCALE_FLOOR + jnp.exp(log_scales)
    return (((values - means) / scales) ** 2 / 2 + jnp.log(scales)).sum(1)


@dataclass(frozen=True)
class _Elbo:
    """Minus the evidence lower bound, with one reparameterised draw for each row."""

    encoder: Network
    decoder: Network
    outcome: Network

    def init(self, key: Array) -> Params:
        keys = jax.random.split(key, 3)
        return {
            "encoder": self.encoder.init(keys[0]),
            "decoder": self.decoder.init(keys[1]),
            "outcome": self.outcome.init(keys[2]),
            "scales": jnp.zeros(self.decoder.outputs + 1),
        }

    def loss(self, params: Params, state: State, batch: _Observed[Array]) -> Float[Array, ""]:
        outcome = batch.outcome[:, None]
        encoded = self.encoder.apply(params["encoder"], (*batch.observed, outcome))[1][:, 0]
        mean, log_scale = jnp.split(encoded, 2, axis=1)
        noise = jax.random.normal(jax.random.fold_in(state.key, state.step), mean.shape)
        latent = mean + jnp.exp(log_scale) * noise
        shared = batch.observed[: len(self.outcome.space.parts) - 1]
        means = [
            self.decoder.apply(params["decoder"], (latent,))[1][:, 0],
            self.outcome.apply(params["outcome"], (*shared, latent))[1][:, 0],
        ]
        pairs = zip(self.encoder.space.parts, (*batch.observed, outcome), strict=True)
        values = [part.numeric(x).reshape(len(x), -1) for part, x in pairs]
        surprise = _surprise(jnp.hstack(values), jnp.hstack(means), params["scales"])
        divergence = (mean**2 + jnp.exp(2 * log_scale) - 1 - 2 * log_scale).sum(1) / 2
        return jnp.mean(surprise + divergence)


class CEVAE(NeuralMethod[TableProblem]):
    """Adjusts for a confounder that an autoencoder infers (Louizos and others, 2017).

    Attributes:
        features: The size of that confounder.
    """

    name: str = "cevae"
    features: Size = 20

    def plan(self, problem: TableProblem, split: Split, seed: int) -> Plan[Fit]:
        shared, latent = problem.shared, Part("latent", "vector", (self.features,))
        observed = Space(problem.x.parts + problem.z.parts[shared:])
        everything = Space((*observed.parts, Part("outcome", "vector", (1,))))
        elbo = _Elbo(
            Network(everything, self.widths, 2 * self.features, head_scale=0.1),
            Network(Space((latent,)), self.widths, observed.columns, head_scale=0.1),
            self.build(Space((*problem.x.parts[:shared], latent)), head_scale=0.1),
        )

        def examples(rows: Rows, *_: object) -> _Observed:
            return _Observed(rows.noisy.points() + rows.instrument.points()[shared:], rows.outcome)

        def finalize(stages: tuple[Snapshots, ...]) -> Fit:
            params = least_loss(elbo, stages[0], examples(take(problem.rows, split.held[:2048])))
            inputs = (*examples(problem.rows).observed, problem.rows.outcome[:, None])
            encoded = Neural(elbo.encoder, params["encoder"]).outputs(inputs)[:, 0]
            mean, log_scale = np.split(encoded, 2, axis=1)
            drawn = np.random.default_rng(seed).normal(mean, np.exp(log_scale))
            blocks = (*problem.regressors[:shared], Block("latent", (), latent, drawn))
            function = elbo.outcome.function(params["outcome"])
            fitted = function(point_query(*(block.values[:128] for block in blocks)))
            value = problem.level + problem.spread * float(fitted.mean())
            return Latent(function, value=value, regressors=blocks)

        steps = self.steps or table_steps(problem, 2000)
        descent = Descent(elbo, self.learning_rate, steps, 1e-2)
        return Plan((Stage("autoencoder", descent, steps, self.batch_size, examples),), finalize)
