"""DeepIV: a density model of X given Z, and then f against draws from it."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from ivope.core.networks import Params
from ivope.core.rows import Batch, Query, Rows, chunks, take
from ivope.errors import FitError, InputError
from ivope.methods.parts.base import Fit, NeuralMethod, Plan, Snapshots, Stage, State, usual_steps
from ivope.methods.parts.criterion import pick_snapshot
from ivope.methods.parts.density import DensityModel, raw_outcome
from ivope.methods.parts.descent import Descent, NetworkLoss
from ivope.methods.parts.rollouts import Simulator
from ivope.methods.parts.settings import Count, Flag, Penalty, Positive, Size, Widths
from ivope.problems.bellman import Bellman
from ivope.problems.problem import Problem, Split

_PATHS = 4000  # Their mean errs by under 2% of one rollout's spread.


@dataclass(frozen=True)
class _ProductLoss(NetworkLoss):
    """The mean product of residuals at distinct draws, which is unbiased for E[residual | Z]².

    The batch's outcome is the user's over `spread`, so f is the network plus `shift`.

    Attributes:
        spare: Further draws that, with the model's mean outcome, give each row a weight. It falls
            where f can't fit, as at a cliff in Q, whose pull would otherwise bias Q everywhere. It
            is independent of the row's residual given Z, so the true f still minimises the loss.
    """

    shift: float
    draws: int
    spare: int

    def loss(self, params: Params, state: State, batch: tuple[Batch, Array]) -> Float[Array, ""]:
        def f(query: Query[Array]) -> Array:
            return self.network.scalar(params, query) + self.shift * query.weights.sum((1, 2))

        def at(picks: Array) -> Array:
            return known + jax.vmap(lambda pick: f(rows.noisy.draw(pick)))(picks)

        rows, expected = batch
        known = 0 if rows.known is None else f(rows.known)
        picks = jax.random.permutation(jax.random.fold_in(state.key, state.step), rows.noisy.draws)
        residuals = rows.outcome - at(picks[: self.draws])
        products = residuals.sum(0) ** 2 - (residuals**2).sum(0)
        if self.spare:
            misfit = jax.lax.stop_gradient(abs(expected - at(picks[-self.spare :]).mean(0)))
            weights = 1 / (misfit + misfit.mean() + 1e-9)
            products *= weights / weights.mean()
        return products.mean() / (self.draws * (self.draws - 1))


class DeepIV(NeuralMethod[Problem]):
    """Fits p(X | Z) by likelihood, then f by the product loss (Hartford and others, 2017).

    Attributes:
        components: The Gaussians in the mixture.
        model_widths: The hidden layers of the density model.
        model_steps: Its number of updates.
        model_learning_rate: Its peak learning rate.
        draws: The draws of X for each row of a batch, at least 2.
        weight_decay: AdamW's, for f.
        rollouts: Whether to take a policy's value from rollouts in the model, not from Q.
    """

    name: str = "deepiv"
    batch_size: Count = 128
    components: Size = 5
    model_widths: Widths = (128, 128)
    model_steps: Count | None = None
    model_learning_rate: Positive = 3e-3
    draws: Size = 2
    weight_decay: Penalty = 0.0
    rollouts: Flag = False

    def plan(self, problem: Problem, split: Split, seed: int) -> Plan[Fit]:
        if self.draws < 2:
            raise InputError("The setting draws is 1, but the product loss needs at least 2.")
        rolled_out = problem if self.rollouts and isinstance(problem, Bellman) else None
        if self.rollouts and not rolled_out:
            raise InputError("The setting rollouts is for episodes, not tables. Leave it out.")
        if isinstance(problem, Bellman) and not problem.policy.anywhere and not problem.finite:
            raise FitError(
                "It draws new states, but a policy in columns, or with memory, is known only at "
                "the logged ones. Give a function without memory, or use another method."
            )
        model = DensityModel(problem, self.model_widths, self.components)
        held = model.examples(take(problem.rows, problem.whole_blocks(split.held, 4096, seed)))
        network = self.build(problem.x, normalise=problem.bootstraps)
        steps = self.steps or usual_steps(problem, episodes=40_000, tables=3000)
        model_steps = self.model_steps or usual_steps(problem, episodes=15_000, tables=2000)
        spare = 2 * problem.bootstraps
        pool = max(
            self.draws + spare, int(np.clip(4e7 // (len(problem) * problem.x.columns), 2, 16))
        )

        def simulate(rows: Rows, earlier: tuple[Snapshots, ...], rng: np.random.Generator) -> Any:
            params = model.density.best(earlier[0], held)[0]
            parts = [model.step(params, chunk, pool, rng) for chunk in chunks(rows.instrument)]
            expected, noisy = jax.tree.map(lambda *xs: np.concatenate(xs), *parts)
            outcome = raw_outcome(problem, rows) / problem.spread
            return rows._replace(outcome=outcome, noisy=noisy), expected / problem.spread

        def finalize(stages: tuple[Snapshots, ...]) -> Fit:
            fit = pick_snapshot(problem, split.held, [network.function(p) for p in stages[1]])
            params, loss = model.density.best(stages[0], held)
            diagnostics = fit.diagnostics | {"model_loss": loss}
            predict = partial(model.expect, params, fit.function)
            fit = replace(fit, diagnostics=diagnostics, first_stage=predict)
            if not rolled_out:
                return fit
            rng = np.random.default_rng(seed)
            values = Simulator(rolled_out, model, [params], fit.function).values(_PATHS, rng)[0]
            return replace(fit, value=float(values.mean()))

        first = Descent(model.density, self.model_learning_rate, model_steps, 1e-2)
        loss = _ProductLoss(network, problem.level / problem.spread, self.draws, spare)
        second = Descent(loss, self.learning_rate, steps, self.weight_decay)
        stages = (
            Stage("model", first, model_steps, 256, lambda rows, *_: model.examples(rows)),
            Stage("q", second, steps, self.batch_size, simulate),
        )
        return Plan(stages, finalize)
