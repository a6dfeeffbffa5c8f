"""Eight-step episodes with logged propensities, whose values are worked out here."""

import numpy as np

from tests.worlds import Finite, steps

LENGTH = 8


class Journeys(Finite):
    """A logger that leans on the state, and on a hidden mood if that has any `sway`."""

    discount = 1.0

    def __init__(self, seed=0, sway=0.0):
        super().__init__(seed, states=6, actions=2)
        self.ends, self.sway = np.zeros_like(self.ends), sway
        self.lean = np.random.default_rng(seed).uniform(0.35, 0.65, 6)

    def q(self, table, horizon=LENGTH):
        q = np.zeros_like(self.rewards)
        for _ in range(horizon):
            q = self.rewards + self.moves @ (q * table).sum(1)
        return q

    def value(self, greed=0.5, horizon=LENGTH):
        table = self.table(greed)
        return float(self.starts @ (self.q(table, horizon) * table).sum(1))

    def logs(self, episodes=2000, length=LENGTH, seed=0):
        rng, shape = np.random.default_rng(seed), (episodes, length)
        mood, s = rng.choice([-1, 1], shape), np.zeros((episodes, length + 1), int)
        a, chance = np.zeros(shape, int), np.zeros(shape)
        s[:, 0] = rng.choice(6, episodes, p=self.starts)
        for t in range(length):
            up = self.lean[s[:, t]] + self.sway * mood[:, t] * (2 * self.best[s[:, t], 1] - 1)
            a[:, t] = rng.random(episodes) < up
            chance[:, t] = np.where(a[:, t], up, 1 - up)
            moves = self.moves[s[:, t], a[:, t]].cumsum(1)[:, :-1]
            s[:, t + 1] = (moves < rng.random((episodes, 1))).sum(1)
        noise = 0.3 * rng.standard_normal(shape) + 10 * self.sway * mood
        cut = np.broadcast_to(np.arange(length) == length - 1, shape)
        logs = steps(s[:, :-1], a, self.rewards[s[:, :-1], a] + noise, s[:, 1:], cut & False, cut)
        return logs | {"propensities": chance.ravel()}
