"""DeepGMM, AGMM and ASEM: one minimax problem in f and an adversary g(Z), with three payoffs."""

import abc
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from ivope.core.features import DenseFeatures, Joined
from ivope.core.networks import Network, Neural, Params
from ivope.core.rows import Batch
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
from ivope.methods.parts.criterion import pick_snapshot
from ivope.methods.parts.descent import schedule
from ivope.methods.parts.known_term import known_term_loss, stop
from ivope.methods.parts.settings import Flag, Penalty, Positive, Widths
from ivope.methods.parts.traced_td import warm_started
from ivope.methods.parts.two_stage import refit
from ivope.problems.problem import Problem, Split


def _weight_norm(params: Params) -> Array:
    return sum((jnp.sum(x["w"] ** 2) for x in params.values() if "w" in x), jnp.zeros(()))


@dataclass(frozen=True)
class Minimax:
    """Both players step together, by optimistic Adam.

    Attributes:
        gain: Brings residuals to order 1, where the adversary's outputs are.
    """

    method: "Adversarial"
    f: Network
    g: Network
    steps: int
    gain: float

    def _optimizer(self, rate: float) -> optax.GradientTransformation:
        rates = schedule(rate, self.steps)
        return optax.flatten(optax.optimistic_adam_v2(rates, b1=0.5, b2=0.99, nesterov=False))

    @property
    def _players(self) -> optax.GradientTransformation:
        rate = self.method.learning_rate
        each = {
            "f": self._optimizer(rate),
            "g": self._optimizer(self.method.adversary_speed * rate),
        }
        return optax.partition(each, {"f": "f", "g": "g"})

    def init(self, key: Array) -> State:
        first, second = jax.random.split(key)
        params = {"f": self.f.init(first), "g": self.g.init(second)}
        return State(params, (), self._players.init(params), key, jnp.zeros((), jnp.int32))

    def _payoff(self, params: Params, batch: Batch) -> Float[Array, ""]:
        f = partial(self.f.scalar, params["f"])
        g = self.g.scalar(params["g"], batch.instrument)
        residual = self.gain * over_steps(batch.traces, batch.residual(f))
        decay = self.method.weight_decay * (_weight_norm(params["f"]) - _weight_norm(params["g"]))
        payoff = g * residual
        if batch.traces is not None:
            known, reply = self.gain * f(batch.instrument), self.method.reply(residual)
            payoff = known_term_loss(residual, known, g, reply) + (g - stop(g)) * stop(residual)
        payoff += self.method.regulariser(g, residual, f, batch)
        return mean_over(batch.traces, payoff) + decay

    def update(self, state: State, batch: Batch) -> tuple[State, Metrics]:
        payoff, gradient = jax.value_and_grad(self._payoff)(state.params, batch.draw(state.step))
        gradient["g"] = jax.tree.map(jnp.negative, gradient["g"])
        updates, optimizer = self._players.update(gradient, state.optimizer, state.params)
        params = optax.apply_updates(state.params, updates)
        return State(params, (), optimizer, state.key, state.step + 1), {"loss": payoff}


class Adversarial(NeuralMethod[Problem], TracedMethod[Problem]):
    """f minimises and g maximises mean(g · residual) plus a regulariser.

    Attributes:
        adversary_widths: The hidden layers of g.
        adversary_speed: g's learning rate, as a multiple of f's.
        weight_decay: The penalty on each player's squared weights.
        refit: Whether to end by solving for the saddle point of both last layers, on all rows.
    """

    learning_rate: Positive = 1e-3
    adversary_widths: Widths = (64, 64)
    adversary_speed: Penalty = 5.0
    weight_decay: Penalty = 1e-7
    refit: Flag = False

    @abc.abstractmethod
    def regulariser(
        self, g: Array, residual: Array, f: partial[Array], batch: Batch
    ) -> Float[Array, " rows"]:
        """What the payoff adds to each row's g · residual."""

    def reply(self, residual: Array) -> Array:
        """A multiple of the residual whose mean given Z is the best g, or somewhat beyond it."""
        return residual

    def plan(self, problem: Problem, split: Split, seed: int) -> Plan[Fit]:
        f = self.build(problem.x, normalise=problem.bootstraps)
        g = Network(problem.z, self.adversary_widths)
        steps = self.steps or usual_steps(
            problem, episodes=10_000 if problem.rows.traces else 100_000, tables=4000
        )
        minimax = Minimax(self, f, g, steps, problem.horizon**0.5)

        def finalize(stages: tuple[Snapshots, ...]) -> Fit:
            fit = pick_snapshot(problem, split.held, [f.function(p["f"]) for p in stages[-1]])
            if not self.refit:
                return fit
            last = stages[-1][-1]
            start = f.function(last["f"])
            z: DenseFeatures = Neural(g, last["g"])
            if problem.exogenous:
                z = Joined((z, Neural(f, last["f"])))
            return replace(refit(problem, start.features, z, start.theta), curve=fit.curve)

        # Learners' logs and `get_variables` know the stage by this name.
        stage = Stage("game", minimax, steps, self.batch_size)
        return Plan(warm_started(self, problem, f, stage, "f"), finalize)


class DeepGMM(Adversarial):
    """Weights each Z by the inverse variance of its residual (Bennett and others, 2019)."""

    name: str = "deepgmm"

    def regulariser(
        self, g: Array, residual: Array, f: partial[Array], batch: Batch
    ) -> Float[Array, " rows"]:
        # Where residuals vanish the weight would be infinite, so it is capped.
        squares = stop(residual**2)
        return -(g**2) * (squares + squares.mean()) / 4

    def reply(self, residual: Array) -> Array:
        # Each half of the batch is scaled by the other, as its own square would bias a residual.
        halves = residual.reshape(2, -1)
        return (2 * halves / (jnp.mean(halves[::-1] ** 2, 1, keepdims=True) + 1e-12)).ravel()


class AGMM(Adversarial):
    """Weights all Z alike (Dikkala, Lewis, Mackey and Syrgkanis, 2020)."""

    name: str = "agmm"

    def regulariser(
        self, g: Array, residual: Array, f: partial[Array], batch: Batch
    ) -> Float[Array, " rows"]:
        return -(g**2)

    def reply(self, residual: Array) -> Array:
        return residual / 2


class ASEM(Adversarial):
    """AGMM with a Tikhonov penalty on the values of f (Liao and others, 2020).

    Attributes:
        alpha: The weight of that penalty.
    """

    name: str = "asem"
    alpha: Penalty = 1e-6

    def regulariser(
        self, g: Array, residual: Array, f: partial[Array], batch: Batch
    ) -> Float[Array, " rows"]:
        terms = [f(query) for query in (batch.known, batch.noisy) if query is not None]
        return self.alpha * jnp.mean(jnp.stack(terms) ** 2, 0) - g**2 / 2
