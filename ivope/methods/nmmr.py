"""Neural maximum moment restriction."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ivope.core.networks import Params
from ivope.core.rows import Batch, Rows
from ivope.core.smoothing import even_bandwidths
from ivope.methods.parts.base import Fit, NeuralMethod, Plan, Snapshots, Stage, State, table_steps
from ivope.methods.parts.criterion import pick_snapshot
from ivope.methods.parts.descent import Descent, NetworkLoss
from ivope.methods.parts.settings import Count, Penalty, Positive
from ivope.problems.problem import Split
from ivope.problems.tables import TableProblem

_KERNEL_COLUMNS = 64  # A budget of time.


@dataclass(frozen=True)
class _KernelMoments(NetworkLoss):
    """The mean of e_i k(z_i, z_j) e_j over the pairs of a batch. Z comes scaled for the kernel."""

    diagonal: bool

    def loss(self, params: Params, state: State, batch: tuple[Batch, Array]) -> Float[Array, ""]:
        rows, z = batch
        residual, norms = rows.residual(partial(self.network.scalar, params)), (z * z).sum(1)
        total = residual @ jnp.exp(2 * z @ z.T - norms - norms[:, None]) @ residual
        return (total - (not self.diagonal) * residual @ residual) / len(z) ** 2


class NMMR(NeuralMethod[TableProblem]):
    """Trains the bridge on a kernel's measure of the moment violation (Kompa and others, 2022).

    Attributes:
        statistic: `u` is unbiased. `v` is never negative, but leans towards the plain regression.
        bandwidth: The kernel's, as a multiple of the median squared distance.
        weight_decay: AdamW's.
    """

    name: str = "nmmr"
    batch_size: Count = 512
    statistic: Literal["u", "v"] = "u"
    bandwidth: Positive = 0.25
    weight_decay: Penalty = 0.1

    def plan(self, problem: TableProblem, split: Split, seed: int) -> Plan[Fit]:
        network, steps = self.build(problem.x), self.steps or table_steps(problem, 2000)
        sample = problem.z.matrix(problem.sample(500, seed).rows.instrument.points())
        scale = np.sqrt(self.bandwidth * even_bandwidths(problem.z, sample))
        # Distances between images are measured along their leading directions, which is quicker.
        axes = np.linalg.svd((sample - sample.mean(0)) / scale, full_matrices=False)[2]
        projection = (axes[:_KERNEL_COLUMNS] / scale).T.astype(np.float32)

        def prepare(rows: Rows, *_: object) -> tuple[Rows, np.ndarray]:
            return rows, (problem.z.matrix(rows.instrument.points()) - sample.mean(0)) @ projection

        def finalize(stages: tuple[Snapshots, ...]) -> Fit:
            return pick_snapshot(problem, split.held, [network.function(p) for p in stages[0]])

        loss = _KernelMoments(network, self.statistic == "v")
        descent = Descent(loss, self.learning_rate, steps, self.weight_decay)
        return Plan((Stage("bridge", descent, steps, max(2, self.batch_size), prepare),), finalize)
