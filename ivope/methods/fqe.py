"""Fitted Q evaluation, the usual baseline."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ivope.core.networks import Params
from ivope.core.rows import Batch, Rows, count
from ivope.methods.parts.base import Fit, NeuralMethod, Plan, Snapshots, Stage, State, scaled_steps
from ivope.methods.parts.criterion import pick_snapshot
from ivope.methods.parts.descent import Descent, NetworkLoss
from ivope.methods.parts.settings import Count
from ivope.problems.bellman import Bellman
from ivope.problems.problem import Problem, Split


class _Backup(NetworkLoss):
    """The squared error of Q(s, a) against a target built from frozen parameters."""

    def loss(self, params: Params, state: State, batch: tuple[Batch, Array]) -> Float[Array, ""]:
        rows, (low, high) = batch[0], batch[1][0]
        noisy = rows.noisy.draw(state.step)
        following = self.network.apply(state.frozen, noisy.points())[1][..., 0].clip(low, high)
        target = rows.outcome - noisy.total(following)
        return jnp.mean((self.network.scalar(params, rows.instrument) - target) ** 2) / 2


def refresh_period(problem: Problem, steps: int) -> int:
    """Each refresh carries rewards one step further, so there are many for each step of horizon."""
    return int(2 ** np.floor(np.log2(np.clip(steps / (30 * problem.horizon), 1, 128))))


class FQE(NeuralMethod[Bellman]):
    """Regresses Q(s, a) on r + γ c Q⁻(s′, π), with Q⁻ a frozen copy (Le, Voloshin and Yue, 2019).

    Q⁻ is held within the returns that the logged rewards allow.

    Attributes:
        refresh: The steps between updates of the frozen copy.
    """

    name: str = "fqe"
    refresh: Count | None = None

    def stage(self, problem: Bellman) -> Stage:
        """The training of the network that `build` gives."""
        steps = self.steps or scaled_steps(problem, 40_000)
        refresh = self.refresh or refresh_period(problem, steps)
        descent = Descent(
            _Backup(self.build(problem.x)), self.learning_rate, steps, refresh=refresh
        )
        # The bounds travel with the data, so that other rewards need no new compilation.
        bounds = (np.array(problem.possible_returns(), np.float32) - problem.level) / problem.spread

        def prepare(rows: Rows, *_: object) -> tuple[Rows, np.ndarray]:
            return rows._replace(known=None), np.broadcast_to(bounds, (count(rows), 2))

        return Stage("q", descent, steps, self.batch_size, prepare)

    def plan(self, problem: Bellman, split: Split, seed: int) -> Plan[Fit]:
        network = self.build(problem.x)

        def finalize(stages: tuple[Snapshots, ...]) -> Fit:
            return pick_snapshot(problem, split.held, [network.function(p) for p in stages[0]])

        return Plan((self.stage(problem),), finalize)
