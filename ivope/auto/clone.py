"""A copy of the behaviour in some logged episodes, as a change to the policy being valued.

On the policy's own logs there is nothing to change, so the copy is the policy itself.
"""

from dataclasses import dataclass
from typing import Generic, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from jaxtyping import Array, Float

from ivope.core.networks import Key, Network, Neural, Params
from ivope.core.rows import A, Inputs, Part, Query, Rows, Space, subsample, take
from ivope.methods.parts.base import Plan, Stage, State, scaled_steps
from ivope.methods.parts.soap import Soap
from ivope.problems.bellman import Bellman
from ivope.training.learner import Resident
from ivope.training.runner import Runner

_WIDTHS = (64, 64)  # Those of the methods' networks.
_SHIFTED_ROWS = 2048  # A budget of time.
_LEAST_SPREAD = 0.02  # Empirical. Of a standardised action. It keeps the likelihood finite.


class _Decisions(NamedTuple, Generic[A]):
    """`bound` is −1 or 1 where a continuous action lies at an end of its logged range."""

    inputs: Inputs[A]
    action: A
    bound: A


def _smoothed(chances: A) -> A:
    """The policy's probabilities, with room for the actions that it never takes."""
    return chances + 0.1 / chances.shape[1]


@dataclass(frozen=True)
class _Likelihood:
    """That of the logged actions. The network's last input is what the policy would do."""

    network: Network
    discrete: bool

    def init(self, key: Key) -> Params:
        spread = np.full(self.network.outputs, -1, np.float32)
        return {"change": self.network.init(key), "spread": spread}

    def loss(self, params: Params, state: State, batch: _Decisions[Array]) -> Float[Array, ""]:
        change, own = self.network.apply(params["change"], batch.inputs)[1][:, 0], batch.inputs[-1]
        if self.discrete:
            logits = change + jnp.log(_smoothed(own))
            return -jnp.mean((batch.action * jax.nn.log_softmax(logits)).sum(1))
        spread = _LEAST_SPREAD + jnp.exp(params["spread"])
        z = (batch.action - own - change) / spread
        # An action at a bound was clipped there, so all that is known is that it went past.
        clipped = stats.norm.logcdf(-batch.bound * z.clip(-8, 8))
        return jnp.mean(jnp.where(batch.bound == 0, z**2 / 2 + jnp.log(spread), -clipped))


@dataclass(frozen=True, eq=False)
class Clone:
    """Turns the policy's actions into the behaviour policy's.

    Attributes:
        change: What to add to the policy's action, or to the logarithms of its probabilities.
        noise: For continuous actions, the spread of the logged ones beyond the policy's own.
        low: The least logged action.
        high: The greatest.
        shift: The mean square of the change in the actions, which leaves out any added noise. A
            discrete action changes by 1 if the likeliest one does.
    """

    change: Neural
    noise: np.ndarray | None
    low: np.ndarray
    high: np.ndarray
    shift: float

    def __call__(self, query: Query, rng: np.random.Generator) -> Query:
        """Takes the query for Q(s, π), with one draw and weights that sum to 1."""
        if self.noise is None:
            chances = query.weights[:, 0]
            change = self.change.outputs((*query.points(), chances))[:, 0]
            odds = np.exp(change - change.max(1, keepdims=True)) * _smoothed(chances)
            return query._replace(weights=(odds / odds.sum(1, keepdims=True))[:, None])
        own = query.points()[-1]
        moved = (
            own + self.change.outputs(query.points())[:, 0] + rng.normal(0, self.noise, own.shape)
        )
        actions = moved.clip(self.low, self.high).astype(np.float32)
        return query._replace(inputs=(*query.inputs[:-1], actions[:, None]))


def fit_clone(problem: Bellman, index: np.ndarray, runner: Runner) -> Clone:
    """Learns the behaviour in the indexed rows."""
    logged, acted, discrete = problem.rows.instrument, problem.acted, problem.policy.discrete
    action = logged.weights[:, 0] if discrete else logged.inputs[-1][:, 0]
    own = acted.weights[:, 0] if discrete else acted.inputs[-1].mean(1)
    low, high = action.min(0), action.max(0)
    bound = (action >= high).astype(np.float32) - (action <= low)
    space = Space((*problem.domain.states.parts, Part("policy", "vector", own.shape[1:])))
    network, steps = (
        Network(space, _WIDTHS, own.shape[1], normalise=False),
        scaled_steps(problem, 2000),
    )

    def examples(rows: Rows, *_: object) -> _Decisions:
        return _Decisions((*problem.domain.state_of(logged), own), action, bound)

    descent = Soap(_Likelihood(network, discrete), 5e-3, steps, 0.1, rotates=False)
    stage = Stage("clone", descent, steps, 128, examples, on_host=True)
    plan = Plan((stage,), lambda stages: stages[0][-1])
    params = runner.run(plan, Resident(problem.rows, index), "auto: clone", {})
    change = Neural(network, jax.device_put(params["change"]))
    some = subsample(index, _SHIFTED_ROWS, np.random.default_rng(0))
    moved = change.outputs((*take(problem.domain.state_of(logged), some), own[some]))[:, 0]
    if discrete:
        likeliest = (np.exp(moved) * _smoothed(own[some])).argmax(1)
        changed = own[some, likeliest] < own[some].max(1) / 2
        return Clone(change, None, low, high, float(changed.mean()))
    drawn = acted.inputs[-1][index]
    variance = drawn.var(1, ddof=1).mean(0) * (1 + 1 / acted.draws) if acted.draws > 1 else 0
    extra = (_LEAST_SPREAD + np.exp(params["spread"])) ** 2 - variance
    return Clone(change, np.sqrt(extra.clip(min=0)), low, high, float(np.mean(moved**2)))
