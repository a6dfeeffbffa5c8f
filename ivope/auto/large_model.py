"""The model of the transitions for policies that leave the logs.

The networks of `motion.py` give the change of state. A small one then reads that change for the
reward, the ending and the size of the noise. docs/explanation/extrapolation.md gives the reasons.
"""

from dataclasses import dataclass
from typing import Generic, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import special

from ivope.auto.motion import ROUNDING, Motion, fit_motion, read
from ivope.core.compiling import in_batches
from ivope.core.edges import Edges
from ivope.core.networks import Network, Neural, Params
from ivope.core.rows import A, Query, chunks, count, subsample, take, vectors
from ivope.methods.parts.base import Plan, Stage, State
from ivope.methods.parts.density import Ensemble, Noise
from ivope.methods.parts.descent import NetworkLoss
from ivope.methods.parts.endings import Limits
from ivope.methods.parts.soap import Soap
from ivope.problems.bellman import Bellman
from ivope.problems.dynamics import Dynamics, flatten
from ivope.problems.encoding import Scaler
from ivope.problems.horizon import without_policy
from ivope.problems.problem import Split
from ivope.training.learner import Resident
from ivope.training.runner import Runner

_HELD_ROWS = 4096  # A budget of time.
_SLOW = 0.5  # A position moves less in a step, in its standard deviations. A force moves more.
# Where the world has no noise, the mean error is 1.3 to 2.4 times the networks' disagreement.
_NOISY = 4


class _Outcomes(NamedTuple, Generic[A]):
    """What came of some steps, apart from the change of state.

    Attributes:
        reward: Standardised, less its linear part.
        odds: The logarithm of the usual odds of an ending, or NaN where a limit was passed.
        missed: The error in each number of the change over its usual size, or NaN if unseen.
    """

    inputs: A
    reward: A
    ended: A
    odds: A
    missed: A


@dataclass(frozen=True)
class _Likelihood(NetworkLoss):
    """The outputs are the reward, what an ending adds to it, its logit, and logs of mean errors."""

    def terms(self, params: Params, batch: _Outcomes[Array]) -> tuple[Array, Array]:
        outputs = self.network.apply(params, (batch.inputs,))[1][:, 0]
        squares = (outputs[:, 0] + batch.ended * outputs[:, 1] - batch.reward) ** 2
        logit, sizes = outputs[:, 2] + jnp.nan_to_num(batch.odds), outputs[:, 3:]
        ending = (jax.nn.softplus(logit) - batch.ended * logit) * jnp.isfinite(batch.odds)
        noise = sizes + jnp.nan_to_num(batch.missed) * jnp.exp(-sizes)
        return squares, ending + (noise * jnp.isfinite(batch.missed)).mean(1)

    def loss(self, params: Params, state: State, batch: _Outcomes[Array]) -> Float[Array, ""]:
        # The reward's term is a Gaussian likelihood with its variance profiled out.
        squares, surprise = self.terms(params, batch)
        return surprise.mean() + jnp.log(squares.mean() + ROUNDING**2) / 2


def _linear_terms(states: np.ndarray, actions: np.ndarray, change: np.ndarray) -> np.ndarray:
    return np.hstack([states, actions, actions**2, change, np.ones((len(states), 1))])


class _Reward(NamedTuple):
    """The part of the standardised reward that is linear, and so carries on beyond the logs."""

    scaler: Scaler
    slopes: np.ndarray
    edges: Edges

    @classmethod
    def of(cls, terms: np.ndarray, rewards: np.ndarray, going: np.ndarray) -> "_Reward":
        scaler, x = Scaler.of(rewards), terms[going].astype(float)
        gram = x.T @ x + len(x) * ROUNDING**2 * np.eye(x.shape[1])
        slopes = np.linalg.solve(gram, x.T @ scaler(rewards[going]))
        return cls(scaler, slopes, Edges.of(rewards))

    def __call__(self, terms: np.ndarray, rest: np.ndarray) -> np.ndarray:
        """The whole reward, in the user's units."""
        return self.scaler.undo(terms @ self.slopes + rest).clip(*self.edges.widened())


@dataclass(frozen=True, eq=False)
class LargeModel:
    """Simulates steps. It has variants in place of parameters.

    Attributes:
        edges: Those of the logged states.
        outcome: The network for all but the change of state.
        reward: The linear part of the reward.
        limits: The endings that the next state explains.
        odds: The logarithm of the usual odds of any other ending.
        shocks: Held-out errors of the change, over their predicted size. Noise is drawn from
            those, so it has the shape that was logged.
        largest: The logarithm of the largest such size.
        noisy: Whether those errors are more than the networks' own.
    """

    dynamics: Dynamics
    edges: Edges
    motion: Motion
    outcome: Neural
    reward: _Reward
    limits: Limits
    odds: float
    shocks: np.ndarray
    largest: np.ndarray
    noisy: bool

    def variants(self, sign: int) -> list[np.ndarray]:
        """The networks' mean, that mean pushed towards `sign` times the reward, and each one.

        A variant lists the share of each network, and then the push. That is in units of their
        disagreement, so on the logged states all variants are about the same.
        """
        members = count(self.motion.members)
        pushed = [np.append(np.full(members, 1 / members), push) for push in (0, sign)]
        return [*pushed, *np.eye(members, members + 1)]

    def step(
        self,
        params: Ensemble,
        instrument: Query,
        draws: int,
        rng: np.random.Generator,
        noise: Noise = 1.0,
    ) -> tuple[np.ndarray, Query]:
        """Gives each row's reward in the user's units, and one draw of its noisy term."""
        dynamics, variant = self.dynamics, np.asarray(params.members).repeat(params.sizes, 0)
        states, actions = read(dynamics, instrument)
        inputs = np.hstack([states, actions])
        each, uphill = self.motion(inputs), self.reward.slopes[: dynamics.columns]
        uphill = uphill * dynamics.change.scale
        push = variant[:, -1] * (each @ uphill).std(1, ddof=1) / (uphill @ uphill or 1)
        change = np.einsum("rm,rmc->rc", variant[:, :-1], each) + np.outer(push, uphill)
        outputs = self.outcome.outputs((np.hstack([inputs, change], dtype=np.float32),))[:, 0]
        shocks = self.shocks[rng.integers(len(self.shocks), size=len(states))]
        shocks *= np.exp(outputs[:, 3:].clip(max=self.largest)) * np.reshape(noise, (-1, 1))
        after = states + dynamics.change.undo(change + shocks)
        ended = rng.random(len(after)) < special.expit(outputs[:, 2] + self.odds)
        ended |= self.limits.passed(after)
        after = dynamics.unflatten(after.clip(*self.edges.widened()))
        rest = outputs[:, 0] + ended * outputs[:, 1]
        reward = self.reward(_linear_terms(states, actions, change), rest)
        return reward, dynamics.acting(after, -dynamics.discount * ~ended, rng)


def fit_large_model(problem: Bellman, members: int, steps: int, runner: Runner) -> LargeModel:
    """Trains the model. Only its `dynamics` depend on the policy."""
    bare, logs = without_policy(problem), problem.episodes
    linked = ~problem.finite_horizon.unlinked if problem.finite_horizon else slice(None)
    after, rewards, ended = take((logs.next_observations, logs.rewards, logs.terminals), linked)
    dynamics, (train, held) = bare.randomness, bare.folds(20, runner.seed)[0]
    states, actions = read(dynamics, bare.rows.instrument)
    inputs = np.hstack([states, actions])
    with np.errstate(all="ignore"):
        after = flatten(dynamics.domain.states(after))
        change = dynamics.change(after - states)
    # A terminal observation that wasn't logged shows as no change, or as an unheard-of one.
    size = np.abs(change).mean(1)
    seen = ~ended | (size <= size[~ended].max()) & (after != states).any(1)
    held = subsample(held, _HELD_ROWS, np.random.default_rng(runner.seed))
    usable = Split(*(rows[seen[rows]] for rows in (train, held)))
    usable = usable if all(map(len, usable)) else Split(*[np.flatnonzero(seen)] * 2)
    steps_seen = inputs, np.where(seen[:, None], change, 0)
    motion = fit_motion(bare, steps_seen, usable, members, steps, runner)

    predicted = np.vstack([motion(some).mean(1) for some in chunks(inputs)])
    after = np.where(seen[:, None], after, states + dynamics.change.undo(predicted))
    going = np.vstack([states, after[~ended]])
    edges = Edges.of(going)
    limits = _limits(going, after[ended], edges, dynamics.change.scale)
    passed = limits.passed(after) & ended
    odds = float(special.logit(ended[~passed].mean()))
    terms = _linear_terms(states, actions, predicted)
    reward = _Reward.of(terms, rewards, ~ended)
    missed = np.where(seen[:, None], change - predicted, np.nan)
    usual = np.abs(missed[usable.held]).mean(0)
    examples = _Outcomes(
        np.hstack([inputs, predicted]),
        (reward.scaler(rewards) - terms @ reward.slopes).astype(np.float32),
        ended,
        np.where(passed | np.isinf(odds), np.nan, odds).astype(np.float32),
        np.abs(missed) / (usual + ROUNDING**2) + ROUNDING,
    )
    outcome = _fit_outcome(bare, examples, Split(train, held), members, steps // 2, runner)
    sizes = outcome.outputs((examples.inputs[usable.held],))[:, 0, 3:]
    apart = motion(inputs[usable.held]).std(1).mean(0)
    noise = (
        missed[usable.held] / np.exp(sizes),
        sizes.max(0),
        any(usual > _NOISY * apart + ROUNDING),
    )
    return LargeModel(dynamics, edges, motion, outcome, reward, limits, odds, *noise)


def _limits(going: np.ndarray, ended: np.ndarray, edges: Edges, step: np.ndarray) -> Limits:
    """Where some positions end an episode, so are those taken to that lie far past all logged."""
    limits = Limits.of(going, ended)
    slow = (step < _SLOW * going.std(0)) & limits.passed(ended).any()
    low, high = edges.open_only(*edges.widened())
    return limits.within(np.where(slow, low, -np.inf), np.where(slow, high, np.inf))


def _fit_outcome(
    problem: Bellman, examples: _Outcomes, split: Split, members: int, steps: int, runner: Runner
) -> Neural:
    outputs, held = 3 + examples.missed.shape[1], take(examples, split.held)
    network = Network(vectors(examples.inputs.shape[1]), (64, 64), outputs, normalise=False)
    objective = _Likelihood(network)
    descent = Soap(objective, 6e-3, steps, 3e-2)
    stage = Stage("outcomes", descent, steps, 256, lambda *_: examples, on_host=True)

    def loss(params: Params) -> float:
        squares, surprise = in_batches(_Likelihood.terms, objective, params, held)
        return float(surprise.mean() + np.log(squares.mean() + ROUNDING**2) / 2)

    plan = Plan((stage,), lambda stages: min(stages[0][::-2], key=loss))
    source = Resident(problem.rows, split.train)
    return Neural(
        network, jax.device_put(runner.run(plan, source, "auto: outcomes", {"members": members}))
    )
