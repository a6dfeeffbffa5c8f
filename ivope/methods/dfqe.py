"""Distributional fitted Q evaluation."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import special

from ivope.core.networks import Neural, Params
from ivope.core.rows import Batch, Query, chunks
from ivope.errors import InputError
from ivope.methods.fqe import FQE, refresh_period
from ivope.methods.parts.base import Fit, Plan, Snapshots, Stage, State, scaled_steps
from ivope.methods.parts.criterion import pick_snapshot
from ivope.methods.parts.descent import Descent, NetworkLoss
from ivope.methods.parts.settings import Size
from ivope.problems.bellman import Bellman
from ivope.problems.problem import Split


@dataclass(frozen=True)
class _CategoricalBackup(NetworkLoss):
    """The cross-entropy to the next step's distribution, shifted and projected on the atoms."""

    low: float
    high: float

    def loss(self, params: Params, state: State, batch: Batch) -> Float[Array, ""]:
        atoms = jnp.linspace(self.low, self.high, self.network.outputs)
        noisy = batch.noisy.draw(state.step)
        carried = -noisy.weights.sum((1, 2))[:, None]
        mixed = -noisy.total(jax.nn.softmax(self.network.apply(state.frozen, noisy.points())[1]))
        # After a termination all atoms land on the reward, so any distribution will do.
        mixed = jnp.where(carried > 0, mixed / jnp.maximum(carried, 1e-30), 1 / len(atoms))
        landed = (batch.outcome[:, None] + carried * atoms - self.low) / (atoms[1] - atoms[0])
        landed = landed.clip(0, len(atoms) - 1)
        below = jnp.minimum(landed.astype(jnp.int32), len(atoms) - 2)
        rows, upper = jnp.arange(len(mixed))[:, None], mixed * (landed - below)
        target = jnp.zeros_like(mixed).at[rows, below].add(mixed - upper)
        target = target.at[rows, below + 1].add(upper)
        logits = self.network.vector(params, batch.instrument)
        return -jnp.mean(jnp.sum(target * jax.nn.log_softmax(logits), 1))


@dataclass(frozen=True, eq=False)
class CategoricalMean:
    """The mean of a network's distribution over atoms."""

    features: Neural
    atoms: np.ndarray

    def __call__(self, query: Query) -> np.ndarray:
        def total(chunk: Query) -> np.ndarray:
            logits = self.features.outputs(chunk.points()).astype(np.float64)
            return chunk.total(special.softmax(logits, -1) @ self.atoms)

        return np.concatenate([total(chunk) for chunk in chunks(query)])


class DFQE(FQE):
    """FQE on a distribution of returns (Bellemare, Dabney and Munos, 2017).

    The atoms span the returns that the logged rewards allow.

    Attributes:
        atoms: How many there are.
    """

    name: str = "dfqe"
    atoms: Size = 32

    def plan(self, problem: Bellman, split: Split, seed: int) -> Plan[Fit]:
        if self.atoms < 2:
            raise InputError("The setting atoms is 1. Give at least 2.")
        low, high = (np.array(problem.plausible_returns()) - problem.level) / problem.spread
        atoms = np.linspace(low, max(high, low + 1e-3), self.atoms)
        network, steps = (
            self.build(problem.x, self.atoms),
            self.steps or scaled_steps(problem, 40_000),
        )
        backup = _CategoricalBackup(network, float(atoms[0]), float(atoms[-1]))
        refresh = self.refresh or refresh_period(problem, steps)
        descent = Descent(backup, self.learning_rate, steps, refresh=refresh)

        def finalize(stages: tuple[Snapshots, ...]) -> Fit:
            functions = [CategoricalMean(Neural(network, params), atoms) for params in stages[0]]
            return pick_snapshot(problem, split.held, functions)

        return Plan((Stage("q", descent, steps, self.batch_size),), finalize)
