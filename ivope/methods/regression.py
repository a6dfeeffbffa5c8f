"""Plain regressions: the first step of back-door and front-door adjustment, and the baseline."""

from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ivope.core.features import DenseFeatures
from ivope.core.networks import Network, Neural, Params
from ivope.core.products import Product, outputs_of
from ivope.core.rows import Batch, take
from ivope.core.smoothing import kernel_features
from ivope.methods.dbrm import ResidualProduct
from ivope.methods.parts.adjusted import Mediated
from ivope.methods.parts.base import Fit, NeuralMethod, Plan, Snapshots, Stage, State, table_steps
from ivope.methods.parts.descent import Descent, Objective, least_loss
from ivope.methods.parts.evidence import settle, with_linear
from ivope.methods.parts.kernels import KernelMethod
from ivope.methods.parts.landmarks import LANDMARKS, likeliest
from ivope.methods.parts.settings import Penalty, Size
from ivope.problems.problem import Split
from ivope.problems.tables import TableProblem

_SAMPLE_ROWS = 10_000  # A budget of time.
_FACTOR_SIZES = (60, 20)  # A budget of time: their product is the size of the solve.


def _mediated(
    problem: TableProblem, product: Product, given: DenseFeatures, ridge: float | None = None
) -> Mediated:
    fit = settle(problem, [product], None, stage2_ridge=ridge)[0]
    return Mediated(**vars(fit), given=with_linear(problem.regressors[: problem.shared], given))


class KernelRegression(KernelMethod[TableProblem]):
    """Kernel mean embeddings (Singh, Xu and Gretton, 2024)."""

    name: str = "kernel"

    def solve(self, problem: TableProblem, seed: int) -> Fit:
        if not problem.mediated:
            return likeliest(self, problem, seed)
        sample, rng = problem.sample(_SAMPLE_ROWS, seed), np.random.default_rng(seed)
        points, outcome = sample.rows.noisy.points(), sample.rows.outcome[:, None]
        sides = (slice(problem.shared), slice(problem.shared, None))
        multiple, most, factors = (self.bandwidth or 1.0,), self.size or LANDMARKS, []
        for space, side, size in zip(problem.factors, sides, _FACTOR_SIZES, strict=True):
            size = min(size, most)
            factors += kernel_features(space, points[side], outcome, multiple, size, rng)
        (given,) = kernel_features(
            factors[0].space, points[sides[0]], sample.own_columns(), (0.5,), most, rng
        )
        return _mediated(problem, Product(problem.x, *factors), given, self.stage2_ridge)


@dataclass(frozen=True)
class _Bilinear:
    """The squared error of a sum of products of two networks' outputs.

    A third network, if there is one, learns to predict the second's outputs from the first's
    inputs.
    """

    first: Network
    last: Network
    given: Network | None

    def init(self, key: Array) -> Params:
        networks = {"first": self.first, "last": self.last, "given": self.given}
        pairs = zip(networks.items(), jax.random.split(key, 3), strict=True)
        return {name: network.init(key) for (name, network), key in pairs if network}

    def outputs(self, params: Params, batch: Batch) -> tuple[Array, Array]:
        points, cut = batch.noisy.points(), len(self.first.space.parts)
        first = self.first.apply(params["first"], points[:cut])[1][:, 0]
        return first, self.last.apply(params["last"], points[cut:])[1][:, 0]

    def loss(self, params: Params, state: State, batch: Batch) -> Float[Array, ""]:
        first, last = self.outputs(params, batch)
        # Each side also has a term of its own, so that an additive outcome needs no product.
        fitted = first[:, 0] + last[:, 0] + (first * last)[:, 1:].mean(1)
        loss = jnp.mean((batch.outcome - fitted) ** 2)
        if self.given is None:
            return loss
        points = batch.noisy.points()[: len(self.given.space.parts)]
        predicted = self.given.apply(params["given"], points)[1][:, 0]
        return loss + jnp.mean((predicted - jax.lax.stop_gradient(last)) ** 2)


class NeuralRegression(NeuralMethod[TableProblem]):
    """Neural mean embeddings (Xu and Gretton, 2023), stopped early on held-out rows.

    Attributes:
        features: How many features each network gives.
        weight_decay: AdamW's.
    """

    name: str = "neural"
    features: Size = 8
    weight_decay: Penalty = 0.1

    def plan(self, problem: TableProblem, split: Split, seed: int) -> Plan[Fit]:
        shared, own = problem.factors
        objective: Objective
        if problem.shared:
            first = self.build(shared, self.features, head_scale=0.5)
            last = Network(own, self.widths, self.features, head_scale=0.5)
            objective = _Bilinear(first, last, first if problem.mediated else None)
        else:
            objective = ResidualProduct(first := self.build(own))

        def finalize(stages: tuple[Snapshots, ...]) -> Fit:
            params = least_loss(objective, stages[0], take(problem.rows, split.held[:4096]))
            if not problem.shared:
                return settle(problem, [outputs_of(first, params)], None)[0]
            factors = outputs_of(first, params["first"]), outputs_of(last, params["last"])
            product = Product(problem.x, *factors)
            if problem.mediated:
                return _mediated(problem, product, Neural(first, params["given"]))
            return settle(problem, [with_linear(problem.regressors, product)], None)[0]

        steps = self.steps or table_steps(problem, 2000)
        descent = Descent(objective, self.learning_rate, steps, self.weight_decay)
        return Plan((Stage("regression", descent, steps, self.batch_size),), finalize)


class Naive(NeuralRegression):
    """The regression of the outcome on the treatment, which takes association for effect.

    Attributes:
        model: By default a kernel, or a network where there are images.
    """

    name: str = "naive"
    model: Literal["auto", "kernel", "neural"] = "auto"

    def plan(self, problem: TableProblem, split: Split, seed: int) -> Plan[Fit]:
        if self.model == "neural" or (self.model == "auto" and problem.has_images):
            return super().plan(problem, split, seed)
        return KernelRegression().plan(problem, split, seed)
