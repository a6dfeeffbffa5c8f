"""Small worlds with a hidden state, whose policies' values are known exactly."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ivope.data.logs.logs import Logs
from ivope.data.policies.policy import draw_from


@dataclass(frozen=True, eq=False)
class FinitePOMDP:
    """A state emits an observation, which policies read. The behaviour policy reads the state.

    Attributes:
        start: The chance of each first state.
        moves: The chance of each next state, shape (states, actions, states).
        rewards: The mean reward, shape (states, actions). Its noise is normal, with deviation 0.5.
        emissions: The chance of each observation, shape (states, observations).
        observations: The numbers that each observation is logged as.
        behaviour: The behaviour policy's chance of each action, shape (states, actions).
    """

    start: np.ndarray
    moves: np.ndarray
    rewards: np.ndarray
    emissions: np.ndarray
    observations: np.ndarray
    behaviour: np.ndarray

    def logs(self, episodes: int, steps: int, seed: int) -> Logs:
        """Episodes that are cut after so many steps."""
        rng = np.random.default_rng(seed)
        draw = partial(draw_from, rng=rng)
        states, actions = [draw(np.tile(self.start, (episodes, 1)))], []
        for _ in range(steps):
            actions.append(draw(self.behaviour[states[-1]]))
            states.append(draw(self.moves[states[-1], actions[-1]]))
        seen = self.observations[np.array([draw(self.emissions[state]) for state in states])]
        earned = self.rewards[states[:-1], actions] + rng.normal(0, 0.5, (steps, episodes))
        return cut_episodes(seen, np.array(actions), earned)

    def value(self, chances: np.ndarray, discount: float, horizon: int | None = None) -> float:
        """The value of the policy with these chances of each action for each observation."""
        acts = self.emissions @ chances
        earned, onward = (acts * self.rewards).sum(1), np.einsum("sa,sat->st", acts, self.moves)
        if horizon is None:
            return float(
                self.start @ np.linalg.solve(np.eye(len(acts)) - discount * onward, earned)
            )
        values = np.zeros(len(acts))
        for _ in range(horizon):
            values = earned + discount * onward @ values
        return float(self.start @ values)


def cut_episodes(observations: np.ndarray, actions: np.ndarray, rewards: np.ndarray) -> Logs:
    """Logs from arrays with steps first and episodes second. Observations have one step more."""
    steps, episodes = actions.shape

    def rows(values: np.ndarray) -> np.ndarray:
        return values.swapaxes(0, 1).reshape(steps * episodes, *values.shape[2:])

    return Logs.from_arrays(
        observations=rows(observations[:-1]),
        actions=rows(actions),
        rewards=rows(rewards),
        next_observations=rows(observations[1:]),
        terminals=np.zeros(steps * episodes, bool),
        timeouts=np.arange(steps * episodes) % steps == steps - 1,
    )
