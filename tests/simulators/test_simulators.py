"""Recording simulators, and true values from rollouts."""

import acme
import dm_env
import gymnasium
import numpy as np
import pytest
from acme.utils import loggers
from dm_env import specs

from ivope.errors import InputError
from ivope.simulators import (
    Recorder,
    from_gymnasium,
    record,
    record_loop,
    true_value,
    with_action_noise,
)


class Corridor(dm_env.Environment):
    """Pays 1, 2, 3, plus 10 for action 1. It writes every observation into one array."""

    def __init__(self, ending=dm_env.termination):
        self.ending, self.position = ending, np.zeros(1)

    def reset(self):
        self.position[0] = 0
        return dm_env.restart({"position": self.position})

    def step(self, action):
        self.position += 1
        make = self.ending if self.position[0] == 3 else dm_env.transition
        return make(self.position[0] + 10 * action, {"position": self.position})

    def observation_spec(self):
        return {"position": specs.Array((1,), float)}

    def action_spec(self):
        return specs.DiscreteArray(2)


class Forever(gymnasium.Env):
    observation_space = gymnasium.spaces.Discrete(1)
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, action[0], False, False, {}


class Still(acme.Actor):
    def select_action(self, observation):
        return 0

    def observe_first(self, timestep): ...
    def observe(self, action, next_timestep): ...
    def update(self, wait=False): ...


def still(observations):
    return np.zeros(len(observations["position"]), int)


def coin(observations):
    return np.full((len(observations), 2), 0.5)


def push(observations):
    return np.ones(len(observations))


def assert_corridor(logs, episodes):
    assert logs.returns(0.5).tolist() == [2.75] * episodes
    assert logs.observations["position"].ravel().tolist() == [0, 1, 2] * episodes
    assert logs.next_observations["position"].ravel().tolist() == [1, 2, 3] * episodes
    assert logs.terminals.tolist() == [False, False, True] * episodes


@pytest.mark.parametrize("env", [Corridor(), lambda seed: Corridor()])
@pytest.mark.parametrize("policy", [still, Still()])
def test_recording_a_dm_env(env, policy):
    assert_corridor(record(env, policy, episodes=70), 70)


def test_recording_an_acme_loop():
    env = Corridor()
    logger = loggers.InMemoryLogger()
    loop = acme.EnvironmentLoop(env, Still(), logger=logger)
    assert_corridor(record_loop(loop, episodes=2), 2)
    assert len(logger.data) == 2
    recorder = Recorder(env)
    acme.EnvironmentLoop(recorder, Still(), logger=logger).run(num_episodes=3)
    assert_corridor(recorder.logs(), 3)


def test_time_limits_are_not_terminations():
    for logs in (
        record(Corridor(dm_env.truncation), still, episodes=2),
        record(Corridor(), still, episodes=2, time_limit=2),
        record(gymnasium.wrappers.TimeLimit(Forever(), 4), push, episodes=2),
    ):
        assert (logs.timeouts.sum(), logs.terminals.sum()) == (2, 0)
    assert record(Corridor(), still, episodes=1, time_limit=3).terminals[-1]


def test_whole_continuous_actions_stay_continuous():
    assert record(Forever(), push, episodes=1, time_limit=2).actions.tolist() == [[1], [1]]


def test_recorded_cartpole_replays_in_gymnasium():
    logs = record("CartPole-v1", coin, episodes=4, seed=1)
    env = gymnasium.make("CartPole-v1").unwrapped
    for row in range(len(logs)):
        env.reset()
        env.state = logs.observations[row]
        seen, _, terminated, *_ = env.step(logs.actions[row])
        np.testing.assert_allclose(logs.next_observations[row], seen, atol=1e-5)
        assert logs.terminals[row] == terminated
    assert len(np.unique(logs.start_observations, axis=0)) == 4
    again = record("CartPole-v1", coin, episodes=4, seed=1)
    np.testing.assert_equal(again.to_arrays(), logs.to_arrays())


def test_true_values():
    assert true_value(Corridor, still, discount=0.5, episodes=3) == (2.75, 0)
    assert true_value(Corridor, still, discount=1, episodes=3) == (6, 0)
    assert true_value(Corridor, still, discount=0, episodes=3) == (1, 0)


def test_the_true_value_ignores_a_time_limit_and_then_restores_it():
    env = gymnasium.wrappers.TimeLimit(Forever(), 5)
    assert true_value(env, push, discount=0.9, episodes=2)[0] == pytest.approx(10, rel=2e-4)
    assert len(record(env, push, episodes=1)) == 5


def test_a_time_limit_that_cannot_be_lifted():
    with pytest.raises(InputError, match="cut an episode after 3 steps"):
        true_value(Corridor(dm_env.truncation), still, discount=0.9, episodes=2)


def test_discrete_noise_changes_the_dynamics_but_not_the_logged_actions():
    def noisy(seed):
        return with_action_noise(Corridor(), 0.4, seed)

    value, error = true_value(noisy, still, discount=1, episodes=2000)
    assert error == pytest.approx(np.sqrt(3 * 100 * 0.2 * 0.8 / 2000), rel=0.1)
    assert value == pytest.approx(6 + 3 * 10 * 0.2, abs=3 * error)
    assert not record(noisy, still, episodes=20).actions.any()


def test_continuous_noise_is_clipped_to_the_bounds():
    logs = record(with_action_noise(Forever(), 0.5), push, episodes=1, time_limit=1000)
    assert logs.rewards.max() == 1
    assert logs.rewards.mean() == pytest.approx(1 - 0.5 / np.sqrt(2 * np.pi), abs=0.03)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: from_gymnasium("Absent-v0"), "Absent"),
        (lambda: from_gymnasium(3), "not an environment"),
        (lambda: with_action_noise(Corridor(), 1.5), "probability"),
        (lambda: record(Corridor(), still, episodes=0), "at least 1"),
        (lambda: record(Corridor(), lambda seen: still(seen) + 2, episodes=1), "outside 0 to 1"),
        (lambda: Recorder(Corridor()).logs(), "No step"),
        (lambda: true_value(Corridor, still, discount=2, episodes=2), "from 0 to 1"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()
