"""Small decision processes whose values are worked out here, without ivope."""

import dm_env
import numpy as np
from dm_env import specs
from scipy.stats import norm, ortho_group


def steps(observations, actions, rewards, next_observations, terminals, timeouts):
    """Flattens arrays of shape (episodes, time, ...), up to each episode's termination."""
    alive = np.cumsum(terminals, axis=1) - terminals == 0
    arrays = {
        "observations": observations,
        "actions": actions,
        "rewards": rewards,
        "next_observations": next_observations,
        "terminals": terminals,
        "timeouts": timeouts & ~terminals,
    }
    return {key: values[alive] for key, values in arrays.items()}


def _last(episodes, length):
    return np.tile(np.arange(length) == length - 1, (episodes, 1))


def _draw(probabilities, rng):
    return (probabilities.cumsum(-1)[:, :-1] < rng.random((len(probabilities), 1))).sum(1)


def chain(rewards, terminates, episodes=40):
    """Every episode earns the same rewards. If it is cut short, the state never changes."""
    length = len(rewards)
    states = np.arange(length + 1.0) if terminates else np.zeros(length + 1)
    states = np.tile(states[:, None], (episodes, 1, 1))
    actions, ends = np.zeros((episodes, length), int), _last(episodes, length)
    earned = np.tile(np.asarray(rewards, float), (episodes, 1))
    return steps(states[:, :-1], actions, earned, states[:, 1:], ends & terminates, ends)


def first_action(observations):
    return np.zeros(len(observations), int)


class Finite:
    """A random MDP with integer states, in which any step may terminate."""

    discount = 0.9

    def __init__(self, seed=0, states=8, actions=3):
        rng = np.random.default_rng(seed)
        self.moves = rng.dirichlet(np.full(states, 0.3), (states, actions))
        self.rewards = rng.uniform(0, 1, (states, actions)) + rng.uniform(0, 2, (states, 1))
        self.ends = rng.uniform(0, 0.05, (states, actions))
        self.starts = rng.dirichlet(np.ones(states))
        self.uniform = np.full((states, actions), 1 / actions)
        self.best = np.eye(actions)[self.q(self.uniform).argmax(1)]

    def table(self, greed=0.8):
        return greed * self.best + (1 - greed) * self.uniform

    def policy(self, greed=0.8):
        table = self.table(greed)
        return lambda observations: table[np.ravel(observations).astype(int)]

    def operator(self, table):
        """The matrix that takes Q to γ E[Q(s′, π) | s, a]."""
        going = self.discount * (1 - self.ends)
        return np.einsum("sa,sat,tb->satb", going, self.moves, table).reshape(table.size, -1)

    def q(self, table):
        system = np.eye(table.size) - self.operator(table)
        return np.linalg.solve(system, self.rewards.ravel()).reshape(table.shape)

    def value(self, greed=0.8):
        table = self.table(greed)
        return float(self.starts @ (self.q(table) * table).sum(1))

    def value_over(self, horizon, table, starts=None):
        """The sum over so many steps, by dynamic programming."""
        q, operator = np.zeros(table.size), self.operator(table)
        for _ in range(horizon):
            q = self.rewards.ravel() + operator @ q
        return float(
            (self.starts if starts is None else starts) @ (q.reshape(table.shape) * table).sum(1)
        )

    def logs(self, episodes=400, length=25, seed=0, table=None):
        rng, table = np.random.default_rng(seed), self.uniform if table is None else table
        states, actions = [_draw(np.tile(self.starts, (episodes, 1)), rng)], []
        for _ in range(length):
            actions.append(_draw(table[states[-1]], rng))
            states.append(_draw(self.moves[states[-1], actions[-1]], rng))
        s, a = np.stack(states, 1), np.stack(actions, 1)
        rewards = self.rewards[s[:, :-1], a] + 0.3 * rng.standard_normal(a.shape)
        ends = rng.random(a.shape) < self.ends[s[:, :-1], a]
        return steps(s[:, :-1], a, rewards, s[:, 1:], ends, _last(episodes, length))


class Cart:
    """A position and a velocity under a noisy push, with quadratic costs and linear policies."""

    discount = 0.9
    drift = np.array([[0.95, 0.3], [0.0, 0.8]])
    push = np.array([0.0, 0.5])
    gains = np.array([-0.6, -0.9])
    noise = 0.2

    def policy(self, strength=1.0):
        return lambda observations: strength * observations @ self.gains[:, None]

    def value(self, strength=1.0):
        """Sums the expected costs, from the state's covariance at each step."""
        gains = strength * self.gains
        closed, costs = (
            self.drift + np.outer(self.push, gains),
            np.eye(2) + np.outer(gains, gains) / 10,
        )
        covariance, total = np.eye(2), 0.0
        for step in range(400):
            total -= self.discount**step * np.trace(costs @ covariance)
            covariance = closed @ covariance @ closed.T + self.noise**2 * np.eye(2)
        return total

    def logs(self, episodes=400, length=25, seed=0, centre=0.0):
        rng = np.random.default_rng(seed)
        states, actions = [centre + rng.standard_normal((episodes, 2))], []
        for _ in range(length):
            actions.append(self.policy(0.4)(states[-1]) + 0.8 * rng.standard_normal((episodes, 1)))
            moved = states[-1] @ self.drift.T + actions[-1] * self.push
            states.append(moved + self.noise * rng.standard_normal((episodes, 2)))
        s, a, cut = np.stack(states, 1), np.stack(actions, 1), _last(episodes, length)
        rewards = -(s[:, :-1] ** 2).sum(2) - a[..., 0] ** 2 / 10
        return steps(s[:, :-1], a, rewards, s[:, 1:], np.zeros_like(cut), cut)


class Corridor:
    """A noisy walk on (0, 1). Each step costs, and leaving ends it: on the right, with a prize."""

    discount = 0.9
    strides = np.array([-0.1, 0.15])
    noise = 0.1
    prize = 5.0

    def policy(self, boldness=0.9):
        return lambda observations: np.tile([1 - boldness, boldness], (len(observations), 1))

    def values(self, places, boldness=0.9):
        """Solves the Bellman equation by the midpoint rule, and reads it off at some places."""
        grid, chances = (np.arange(400) + 0.5) / 400, np.array([1 - boldness, boldness])

        def step(x):
            landing = norm(x[:, None, None] + self.strides, self.noise)
            reward = x - 1.5 + self.prize * landing.sf(1)[:, 0] @ chances
            return reward, self.discount * landing.pdf(grid[:, None]) @ chances / 400

        reward, onward = step(grid)
        on_grid = np.linalg.solve(np.eye(400) - onward, reward)
        reward, onward = step(np.ravel(places))
        return reward + onward @ on_grid

    def value(self, boldness=0.9):
        """Episodes start anywhere from 0.2 to 0.4."""
        return float(self.values(0.2 + (np.arange(50) + 0.5) / 250, boldness).mean())

    def logs(self, episodes=1000, length=25, seed=0, boldness=0.5):
        rng = np.random.default_rng(seed)
        a = 1 * (rng.random((episodes, length)) < boldness)
        moves = self.strides[a] + self.noise * rng.standard_normal(a.shape)
        x = np.column_stack([rng.uniform(0.2, 0.4, episodes), moves]).cumsum(1)
        now, then = x[:, :-1], x[:, 1:]
        rewards, ends = now - 1.5 + self.prize * (then > 1), (then < 0) | (then > 1)
        return steps(now[..., None], a, rewards, then[..., None], ends, _last(episodes, length))


class Slider:
    """One number that the action pushes, seen beside any number of irrelevant ones.

    Its reward is quadratic and the policy is a threshold, so the value comes from rollouts.
    """

    discount = 0.9

    def __init__(self, idle=0):
        self.idle = idle

    def policy(self, eagerness=0.9):
        def push(observations):
            up = np.where(observations[:, 0] < 0.6, eagerness, 0.3)
            return np.stack([1 - up, up], 1)

        return push

    def _run(self, policy, episodes, length, rng):
        states, actions = [0.3 * rng.standard_normal(episodes)], []
        for _ in range(length):
            actions.append(_draw(policy(states[-1][:, None]), rng))
            moved = 0.8 * states[-1] + 0.3 * (2 * actions[-1] - 1)
            states.append(moved + 0.2 * rng.standard_normal(episodes))
        s, a = np.stack(states, 1), np.stack(actions, 1)
        return s, a, 2 + s[:, :-1] - 0.3 * s[:, :-1] ** 2 - 0.1 * a

    def value(self, eagerness=0.9):
        rewards = self._run(self.policy(eagerness), 20_000, 120, np.random.default_rng(0))[2]
        return float(rewards.mean(0) @ self.discount ** np.arange(120))

    def logs(self, episodes=100, length=50, seed=0):
        rng = np.random.default_rng(seed)
        s, a, rewards = self._run(lambda x: np.full((len(x), 2), 0.5), episodes, length, rng)
        seen = np.dstack([s, rng.standard_normal((*s.shape, self.idle))])
        cut = _last(episodes, length)
        return steps(seen[:, :-1], a, rewards, seen[:, 1:], np.zeros_like(cut), cut)


class Throttle:
    """A speed follows the throttle slowly, and is the reward. Past `crash` an episode ends.

    The logger's throttle is uniform and fresh at each step, so every action is logged in every
    state, and yet a steady throttle reaches speeds that were never logged.
    """

    def __init__(self, noise=0.0, crash=np.inf):
        self.noise, self.crash, self.discount = noise, crash, 0.9

    def move(self, speed, throttle, rng):
        return 0.9 * speed + 0.1 * throttle + self.noise * rng.standard_normal(speed.shape)

    def logs(self, episodes=150, length=40):
        rng = np.random.default_rng(0)
        a, s = rng.uniform(-1, 1, (episodes, length, 1)), [rng.normal(0, 0.05, (episodes, 1))]
        for t in range(length):
            s.append(self.move(s[-1], a[:, t], rng))
        s = np.stack(s, 1)
        ends = s[:, 1:, 0] > self.crash
        cut = (np.arange(length) == length - 1) & ~ends
        return steps(s[:, :-1], a, s[:, :-1, 0], s[:, 1:], ends, cut)

    def policy(self, throttle):
        return lambda x: np.full((len(x), 1), throttle)

    def value(self, throttle):
        rng, total, going = np.random.default_rng(1), 0.0, True
        speed = rng.normal(0, 0.05, 20_000)
        for t in range(120):
            total += self.discount**t * np.mean(going * speed)
            speed = self.move(speed, throttle, rng)
            going &= speed <= self.crash
        return total


class Sawtooth:
    """A point on a circle that turns 2.5 times as far each step, give or take a skewed jolt.

    The next state wraps around and is far from Gaussian, so a learned model is of the wrong
    family. The chain on a fine grid gives the value.
    """

    discount = 0.9
    pushes = np.array([0.0, 0.2])

    def policy(self, care=0.9):
        return lambda x: np.where((x[:, :1] < 0.5) == [False, True], care, 1 - care)

    def _move(self, x, push, jolt):
        return (2.5 * x + push + 0.05 * jolt) % 1

    def value(self, care=0.9):
        size = 1000
        grid, jolts = (np.arange(size) + 0.5) / size, -np.log((np.arange(400) + 0.5) / 400)
        chances, moves = self.policy(care)(grid[:, None]), np.zeros((size, size))
        for action, push in enumerate(self.pushes):
            landed = (size * self._move(grid[:, None], push, jolts)).astype(int)
            np.add.at(moves, (np.arange(size)[:, None], landed), chances[:, [action]] / len(jolts))
        rewards = np.cos(2 * np.pi * grid) + 1 + chances[:, 1] * (grid < 0.5)
        return float(np.linalg.solve(np.eye(size) - self.discount * moves, rewards).mean())

    def logs(self, episodes=200, length=25, seed=0):
        rng = np.random.default_rng(seed)
        a, states = rng.integers(2, size=(episodes, length)), [rng.random(episodes)]
        for push in self.pushes[a.T]:
            states.append(self._move(states[-1], push, rng.exponential(size=episodes)))
        s, cut = np.stack(states, 1)[..., None], _last(episodes, length)
        rewards = np.cos(2 * np.pi * s[:, :-1, 0]) + 1 + a * (s[:, :-1, 0] < 0.5)
        return steps(s[:, :-1], a, rewards, s[:, 1:], np.zeros_like(cut), cut)


class Valley:
    """Numbers drift back to 0, and are seen in a random mixture. The action pushes the first.

    The cost has a sharp point at 0, where the policy stays and the uniform logger doesn't. The
    chain on a fine grid of that number gives the value.
    """

    pushes = np.array([-0.2, 0, 0.2])

    def __init__(self, columns=8, power=1.0, discount=0.99):
        self.power, self.discount = power, discount
        self.mixture = ortho_group.rvs(columns, random_state=columns).astype(np.float32)

    def _chances(self, first):
        return 0.85 * np.eye(3)[1 - np.sign(first).astype(int)] + 0.05

    def policy(self):
        return lambda observations: self._chances(observations @ self.mixture[0])

    def value(self):
        edges = np.linspace(-6, 6, 2401)
        grid = (edges[1:] + edges[:-1]) / 2
        below = norm.cdf(edges, (0.95 * grid[:, None] + self.pushes)[..., None], 0.2)
        moves = np.einsum("sa,sat->st", self._chances(grid), np.diff(below))
        values = np.linalg.solve(
            np.eye(len(grid)) - self.discount * moves, -(abs(grid) ** self.power)
        )
        return float(np.diff(norm.cdf(edges)) @ values)

    def logs(self, episodes=500, length=200, seed=0):
        rng = np.random.default_rng(seed)
        s = rng.standard_normal((episodes, length + 1, len(self.mixture)), np.float32)
        a = rng.integers(3, size=(episodes, length))
        for t in range(length):
            s[:, t + 1] = 0.95 * s[:, t] + 0.2 * s[:, t + 1]
            s[:, t + 1, 0] += self.pushes[a[:, t]]
        seen, rewards = s @ self.mixture, -(abs(s[:, :-1, 0]) ** self.power)
        cut = _last(episodes, length)
        return steps(seen[:, :-1], a, rewards, seen[:, 1:], np.zeros_like(cut), cut)


class Fading(dm_env.Environment):
    """Pays 1 four times, with a `discount` on the steps between."""

    def __init__(self, discount):
        self.discount = discount

    def reset(self):
        self.time = 0
        return dm_env.restart(0)

    def step(self, action):
        self.time += 1
        if self.time == 4:
            return dm_env.termination(1.0, 4)
        return dm_env.transition(1.0, self.time, self.discount)

    def observation_spec(self):
        return specs.DiscreteArray(5)

    def action_spec(self):
        return specs.DiscreteArray(1)
