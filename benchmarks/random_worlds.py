"""Random worlds whose answers are known, for all three commands. A seed draws each trait apart."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

TRUTH_ROWS = 100_000
TRUTH_EPISODES = 10_000


@dataclass(frozen=True)
class Traits:
    """What a world is like. Traits that a command has no use for are ignored.

    Attributes:
        design: What identifies an effect.
        states: How many there are, or 0 if they are continuous.
        width: The numbers in a state. Those of a finite one are hidden.
        logger: `even` is uniform, and `narrow` nearly deterministic. `mixed` gives each unit one of
            three agents, which act uniformly half of the time. `forbidding` never takes some action
            in a region of the states, where it would cost a lot.
        distance: From 0, for the first agent's preferences, to 1, for unrelated ones.
        levels: Those of a category that moves the reward and, unless it is even, the logger.
        shared: Whether the rows of a cluster share the random draw of their actions.
    """

    command: str
    design: str
    states: int
    width: int
    actions: str
    logger: str
    propensities: bool
    distance: float
    greedy: bool
    rewards: str
    endings: bool
    horizon: int | None
    discount: float
    clusters: int
    shared: bool
    levels: int
    weighted: bool
    rows: int

    @classmethod
    def draw(cls, seed: int) -> "Traits":
        rng = np.random.default_rng([seed, 0])

        def one_of(*options: Any) -> Any:
            return options[rng.integers(len(options))]

        command = ("evaluate", "bandit", "effect")[seed % 3]
        rows = int(np.exp(rng.uniform(np.log(400), np.log(10_000)))) * (1 + (command == "evaluate"))
        horizon = one_of(None, None, 2, 5, 15)
        return cls(
            command=command,
            design=one_of("covariates", "covariates", "covariates", "instruments", "proxies"),
            states=one_of(0, 0, 0, 4, 25),
            width=one_of(1, 2, 4, 8),
            actions=one_of("few", "few", "many", "heads", "continuous"),
            logger=one_of("even", "narrow", "mixed", "forbidding"),
            propensities=one_of(False, True),
            distance=one_of(0.0, 0.3, 0.7, 1.0),
            greedy=one_of(False, True),
            rewards=one_of("dense", "dense", "rare", "heavy"),
            endings=one_of(False, True),
            horizon=horizon,
            discount=1.0 if horizon else one_of(0.7, 0.9),
            clusters=one_of(0, 0, 0, 12, 60),
            shared=one_of(False, False, True),
            levels=one_of(0, 0, 4, 20 if command == "evaluate" else min(rows // 6, 500)),
            weighted=one_of(False, False, True),
            rows=rows,
        )

    @property
    def fair(self) -> bool:
        """Whether every action had at least half of an even chance, everywhere."""
        return self.logger in ("even", "mixed") and self.identified_by_covariates

    @property
    def identified_by_covariates(self) -> bool:
        return self.command != "effect" or self.design == "covariates"


class Smooth:
    """Random functions of a state, with a variance near 1: a line, a sinusoid and a step."""

    def __init__(self, width: int, count: int, rng: np.random.Generator) -> None:
        used = (rng.random((width, 1)) < 0.6) | (np.arange(width) == 0)[:, None]
        self._slopes = used * rng.normal(size=(3, width, count)) / np.sqrt(used.sum())
        self._shifts = rng.normal(size=(3, count))
        self._shares = np.sqrt(rng.dirichlet([3, 1.5, 0.5]))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        line, angle, side = x @ self._slopes + self._shifts[:, None] * 0.5
        return np.tensordot(self._shares, [line, 1.4 * np.sin(1.5 * angle), np.sign(side)], 1)


class World:
    """A state is a row of numbers, or the number of such a row. Actions are codes, or amounts."""

    def __init__(self, seed: int) -> None:
        self.seed, self.traits = seed, (t := Traits.draw(seed))
        rng, effect = np.random.default_rng([seed, 1]), t.command == "effect"
        self.continuous = t.actions == "continuous" or not t.identified_by_covariates
        self.heads = tuple(rng.integers(2, 5, 2)) if t.actions == "heads" and not effect else ()
        count = rng.integers(8, 25) if t.actions == "many" else rng.integers(2, 5)
        amounts = 1 if effect else rng.integers(1, 3)
        self.size = size = int(amounts if self.continuous else np.prod(self.heads or count))
        self.places = rng.normal(size=(t.states, t.width))
        self.base, self.gain, self.ending = (Smooth(t.width, k, rng) for k in (1, size, 1))
        self.agents, self.curvature = [Smooth(t.width, size, rng) for _ in "abc"], rng.normal()
        self.unrelated = Smooth(t.width, size, rng)
        self.level, self.strength = rng.choice([0, 3, 10]), rng.choice([0.3, 1, 3])
        self.pays, self.pushes = rng.normal(size=size), rng.normal(size=(size, t.width))
        self.turn = np.linalg.qr(rng.normal(size=(t.width, t.width)))[0] * rng.uniform(0.3, 0.9)
        self.moves = rng.dirichlet(np.full(t.states or 1, 0.4), (t.states or 1, 2))
        self.by_level = rng.normal(0, 0.7, t.levels or 1) * bool(t.levels)
        across = rng.normal(size=t.width) if rng.random() < 0.5 else np.eye(t.width)[0]
        self.across, self.edge = across / np.linalg.norm(across), rng.uniform(0.3, 1.6)
        self.instrument = rng.choice([0.1, 0.4, 1.0])

    def numbers(self, states: np.ndarray) -> np.ndarray:
        return self.places[states[:, 0].astype(int)] if self.traits.states else states

    def starts(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """States, and levels of the category."""
        t, level = self.traits, rng.integers(len(self.by_level), size=count)
        if t.states:
            return rng.integers(t.states, size=(count, 1)), level
        return rng.normal(size=(count, t.width)), level

    def sampled(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Starts as a survey would draw them, and their weights."""
        states, level = self.starts(5 * count, rng)
        weights = 1 + 2 * (self.numbers(states)[:, 0] > 0) * self.traits.weighted
        kept = np.flatnonzero(rng.random(len(level)) < 1 / weights)[:count]
        return states[kept], level[kept], weights[kept]

    def forbidden(self, x: np.ndarray) -> np.ndarray:
        return (x @ self.across > self.edge) & (self.traits.logger == "forbidding")

    def signal(self, x: np.ndarray, level: np.ndarray, actions: np.ndarray) -> np.ndarray:
        gains = self.pays + 0.6 * self.gain(x)
        if self.continuous:
            gain = (gains * actions - 0.4 * self.curvature * actions**2).sum(1)
            excess = 4 * actions[:, 0].clip(min=0)
        else:
            gain, excess = gains[np.arange(len(x)), actions], 5.0 * (actions == 1)
        penalty = excess * self.forbidden(x) * self.traits.identified_by_covariates
        return self.base(x)[:, 0] + self.by_level[level] + self.strength * gain - penalty

    def mean(self, signal: np.ndarray) -> np.ndarray:
        if self.traits.rewards == "rare":
            return special.expit(-3.5 + 0.7 * signal / np.hypot(1, self.strength))
        return self.level + signal

    def reward(self, mean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.traits.rewards == "rare":
            return 1.0 * (rng.random(len(mean)) < mean)
        noise = rng.normal(size=len(mean))
        return mean + (np.exp(1.4 * noise - 0.98) - 1 if self.traits.rewards == "heavy" else noise)

    def behave(
        self, x: np.ndarray, level: np.ndarray, agent: np.ndarray, draws: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The logged actions and their propensities, from uniform `draws` of shape (n, 3)."""
        kind, rows = self.traits.logger, np.arange(len(x))
        liking = np.stack([each(x) for each in self.agents])[agent * (kind == "mixed"), rows]
        liking[:, -1] += 1.5 * self.by_level[level]
        even = {"even": 1.0, "narrow": 0.0 if self.continuous else 0.03}.get(kind, 0.5)
        if not self.continuous:
            sharpness = 4 if kind == "narrow" else 1
            chances = even / self.size + (1 - even) * special.softmax(sharpness * liking, axis=1)
            chances[self.forbidden(x), 1] = 0
            chances /= chances.sum(1, keepdims=True)
            actions = (chances.cumsum(1)[:, :-1] < draws[:, :1]).sum(1)
            return actions, chances[rows, actions]
        center, spread = 0.7 * np.tanh(liking), 0.15 if kind == "narrow" else 0.3
        flat, uniform = draws[:, :1] < even, draws[:, 1 : 1 + self.size]
        actions = np.where(flat, 2 * uniform - 1, center + spread * special.ndtri(uniform))
        folded = self.forbidden(x)
        actions[folded, 0] = -abs(actions[folded, 0])

        def density(a: np.ndarray) -> np.ndarray:
            own = stats.norm.pdf(a, center, spread).prod(1)
            return even * (abs(a) <= 1).all(1) / 2**self.size + (1 - even) * own

        return actions, density(actions) + folded * density(actions * [-1, 1][: self.size])

    def target(self, x: np.ndarray) -> np.ndarray:
        """The target policy's probabilities, or its amounts."""
        t = self.traits
        liking = (1 - t.distance) * self.agents[0](x) + t.distance * self.unrelated(x)
        if self.continuous:
            return 0.7 * np.tanh(liking)
        return special.softmax((1e6 if t.greedy else 2) * liking, axis=1)

    def act(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        output = self.target(x)
        if self.continuous:
            return output + (0 if self.traits.greedy else rng.normal(0, 0.1, output.shape))
        return (output.cumsum(1)[:, :-1] < rng.random((len(x), 1))).sum(1)

    def policy(self, observations: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The target policy, as a user would give it."""
        columns = np.reshape(observations, (len(observations), -1))
        x = self.numbers(columns[:, : len(self.state_names)].astype(float))
        if self.heads and not self.continuous and self.traits.greedy:
            return np.column_stack(np.unravel_index(self.target(x).argmax(1), self.heads))
        return self.act(x, rng) if self.continuous else self.target(x)

    def step(
        self, states: np.ndarray, actions: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The next states, and whether the episodes end."""
        t, x = self.traits, self.numbers(states)
        push = actions @ self.pushes if self.continuous else self.pushes[actions]
        risk = special.expit(-2.5 + self.ending(x)[:, 0] + 0.3 * push[:, 0]) * t.endings
        ends = rng.random(len(x)) < risk
        if not t.states:
            return x @ self.turn + 0.4 * push + 0.5 * rng.normal(size=x.shape), ends
        first, second = self.moves[states[:, 0]].swapaxes(0, 1)
        chances = first + special.expit(2 * push[:, :1]) * (second - first)
        return (chances.cumsum(1)[:, :-1] < rng.random((len(x), 1))).sum(1, keepdims=True), ends

    @property
    def state_names(self) -> list[str]:
        return ["state"] if self.traits.states else [f"x{k}" for k in range(self.traits.width)]

    def frame(self, states: np.ndarray, level: np.ndarray, actions: np.ndarray) -> pd.DataFrame:
        if self.heads and not self.continuous:
            actions = np.column_stack(np.unravel_index(actions, self.heads))
        frame = pd.DataFrame(states, columns=self.state_names)
        frame = frame.assign(place=[f"p{k}" for k in level]) if self.traits.levels else frame
        return frame.join(pd.DataFrame(actions.reshape(len(frame), -1)).add_prefix("a"))

    def episodes(self, rng: np.random.Generator) -> pd.DataFrame:
        """A step table."""
        t = self.traits
        length = (t.horizon or 12) * rng.integers(1, 3)
        states, level, weights = self.sampled(max(t.rows // length, 25), rng)
        episode, agent, parts = np.arange(len(level)), rng.integers(3, size=len(level)), []
        for step in range(length):
            x = self.numbers(states)
            actions, chances = self.behave(x, level, agent[episode], rng.random((len(x), 3)))
            rewards = self.reward(self.mean(self.signal(x, level, actions)), rng)
            after, ends = self.step(states, actions, rng)
            marks = {"episode": episode, "step": step, "terminal": ends, "w": weights[episode]}
            parts.append(self.frame(states, level, actions).assign(y=rewards, mu=chances, **marks))
            states, level, episode = after[~ends], level[~ends], episode[~ends]
            if ends.all():
                break
        return pd.concat(parts, ignore_index=True)

    def value(self, rng: np.random.Generator) -> tuple[float, float]:
        """The target policy's value by rollouts, and its standard error."""
        t, bandit = self.traits, self.traits.command == "bandit"
        states, level = self.starts(TRUTH_ROWS if bandit else TRUTH_EPISODES, rng)
        returns, live = np.zeros(len(level)), np.arange(len(level))
        for step in range(1 if bandit else t.horizon or int(np.log(1e-4) / np.log(t.discount))):
            actions = self.act(x := self.numbers(states), rng)
            returns[live] += t.discount**step * self.mean(self.signal(x, level, actions))
            after, ends = self.step(states, actions, rng)
            states, level, live = after[~ends], level[~ends], live[~ends]
        return float(returns.mean()), float(stats.sem(returns))

    def _treated(
        self, x: np.ndarray, level: np.ndarray, draws: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        """Each row's action, what a hidden cause adds to its outcome, and further columns."""
        agent = (3 * draws[:, -1]).astype(int)
        actions, chances = self.behave(x, level, agent, draws)
        if self.traits.identified_by_covariates:
            return actions, np.zeros(len(x)), {"mu": chances}
        hidden, z, v = rng.normal(size=(3, len(x)))
        if self.traits.design == "instruments":
            moved, columns = self.instrument * z, {"z": z}
        else:
            moved, columns = 0.2 * z, {"z": 2 * self.instrument * hidden + z, "v": hidden + v}
        scale = 0.05 if self.traits.rewards == "rare" else 1.0
        return (actions + (moved + 0.5 * hidden)[:, None]) / 1.5, scale * hidden, columns

    def table(self, rng: np.random.Generator) -> pd.DataFrame:
        """A row for each decision."""
        t = self.traits
        states, level, weights = self.sampled(t.rows, rng)
        x, draws = self.numbers(states), rng.random((len(level), 4))
        cluster = rng.choice(t.clusters or 1, len(x), p=rng.dirichlet(np.full(t.clusters or 1, 3)))
        draws = rng.random((t.clusters, 4))[cluster] if t.clusters and t.shared else draws
        actions, confounding, columns = self._treated(x, level, draws, rng)
        mean = self.mean(self.signal(x, level, actions))
        shock = rng.uniform(-0.7, 0.7, t.clusters or 1)[cluster] * bool(t.clusters)
        mean = mean + shock * (mean * (1 - mean) if t.rewards == "rare" else 1)
        columns |= {"y": self.reward(mean, rng) + confounding, "w": weights, "cluster": cluster}
        return self.frame(states, level, actions).assign(**columns)

    def effect(self, rng: np.random.Generator) -> tuple[float, float]:
        """The second arm against the first, or the mean slope, and its standard error."""
        states, level = self.starts(TRUTH_ROWS, rng)
        x, low, step = self.numbers(states), np.zeros(TRUTH_ROWS, int), 1.0
        if self.continuous:
            low, step = self._treated(x, level, rng.random((len(x), 4)), rng)[0], 1e-5
        high = low + (step if self.continuous else 1)
        gaps = (
            self.mean(self.signal(x, level, high)) - self.mean(self.signal(x, level, low))
        ) / step
        return float(gaps.mean()), float(stats.sem(gaps))
