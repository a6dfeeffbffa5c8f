"""The value of a policy that leaves the logs, by rollouts in all the models that they allow.

A policy that was tuned to the real system loses by any error in a model, so one model's value of it
is too low. docs/explanation/extrapolation.md says how that is allowed for.
"""

import math
from typing import NamedTuple

import numpy as np

from ivope.auto import simulation
from ivope.auto.backtest import Nearest
from ivope.auto.clone import Clone
from ivope.auto.large_model import LargeModel
from ivope.core.edges import Edges
from ivope.core.features import Function
from ivope.inference.answer import beyond
from ivope.methods.parts.rollouts import SampledSteps

# The share of the pessimism that is added to a value. The rest remains as its error. Empirical: it
# is about where the truth lay between the mean's value and the best variant's.
_MADE_UP = 2 / 3


class Bracket(NamedTuple):
    """What a policy earns in each variant of the large model, in the user's units.

    Attributes:
        values: In the order of `LargeModel.variants`.
        noise: The standard error of each, from the number of rollouts.
        backtest: That of the first.
        visits: Where the policy went.
        sign: 1 if more is better, and otherwise −1.
    """

    values: np.ndarray
    noise: np.ndarray
    backtest: simulation.Backtest
    visits: SampledSteps
    sign: int

    @property
    def pessimism(self) -> float:
        """How much better the policy does in the variant that suits it best than in the mean."""
        best = int(np.argmax(self.sign * self.values))
        gain = self.values[best] - self.values[0]
        return self.sign * beyond(gain, math.hypot(*self.noise[[0, best]]))

    def estimate(self) -> tuple[float, float, float]:
        """The value, the error that the logs leave open, and the error of this model alone.

        The networks' spread counts in full, since they share more error than they show. Half of a
        backtest that flatters is taken off. One that falls short is pessimism, or a poor copy.
        """
        tested, noise = self.backtest, float(np.sqrt(np.mean(self.noise[2:] ** 2)))
        between = beyond(self.values[2:].std(ddof=1), noise)
        left_open = math.hypot((1 - _MADE_UP) * self.pessimism, between)
        own = math.hypot(self.noise[0], tested.missed[0] / 2, tested.unsure)
        flattery = self.sign * max(self.sign * tested.missed[0], 0)
        value = self.values[0] + _MADE_UP * self.pessimism - flattery / 2
        return float(value), left_open, own

    def beyond_bounds(self, low: float, high: float, rewards: Edges) -> tuple[float, float]:
        """Drops the bound on the better side, which a better policy may pass, unless at a wall."""
        below, above = self.sign < 0 and rewards.open_below, self.sign > 0 and rewards.open_above
        return -np.inf if below else low, np.inf if above else high


def try_in_variants(
    model: LargeModel,
    nearest: Nearest,
    clone: Clone,
    tail: Function,
    sign: int,
    paths: int,
    seed: int,
) -> Bracket:
    """Backtests the mean of the networks, and shares `paths` rollouts among the variants."""
    rng, variants = np.random.default_rng(seed), model.variants(sign)
    mean = simulation.simulator_of(nearest.problem, model, variants[:1], tail)
    ways = [1.0, 0.0] if model.noisy else [0.0]
    tested = simulation.backtest(mean, nearest, clone, paths // 4, rng, ways)
    simulator = simulation.simulator_of(nearest.problem, model, variants, tail)
    visits = simulation.visits_of(simulator, paths := paths // len(variants))
    values = simulator.values(paths, rng, tested.noise, visits)
    return Bracket(values.mean(1), values.std(1, ddof=1) / np.sqrt(paths), tested, visits, sign)
