"""Discounts between 0 and 1, actions that are not numbered plainly, and named simulators."""

import importlib.util

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import ivope
from ivope.simulators.adapters import uniform_policy
from tests.worlds import Fading


def first(observations):
    return np.zeros(len(observations), int)


def test_a_simulators_own_discounts_count():
    assert ivope.true_value(Fading(0.5), first, discount=1, episodes=2) == (1.875, 0)
    assert ivope.true_value(Fading(0.5), first, discount=0.5, episodes=2)[0] == 85 / 64
    logs = ivope.record(lambda: Fading(0.5), first, episodes=2000)
    assert logs.num_episodes == len(logs.start_episode) == 2000
    assert logs.returns(1).mean() == pytest.approx(1.875, abs=0.07)  # Three standard errors.
    assert [notice.code for notice in logs.notices] == ["discounts_as_terminations"]


class Echo(gymnasium.Env):
    """Ends at once, and pays the sum of the action."""

    observation_space = spaces.Discrete(1)

    def __init__(self, action_space):
        self.action_space, self.taken = action_space, []

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.taken.append(action)
        return 0, float(np.sum(action)), True, False, {}


@pytest.mark.parametrize(
    ("space", "others"),
    [
        (spaces.MultiDiscrete([[4] * 5] * 2, start=[[-1] * 5] * 2), 3 / 4),
        (spaces.MultiBinary(10), 0.5),
    ],
)
def test_noise_replaces_each_discrete_part_with_its_own_chance(space, others):
    noisy = ivope.with_action_noise(echo := Echo(space), 0.1)
    for _ in range(1000):
        noisy.reset()
        noisy.step(np.ones(space.shape, space.dtype))
    changed = np.reshape(echo.taken, (1000, 10)) != 1
    assert changed.mean() == pytest.approx(0.1 * others, abs=0.008)
    assert changed.sum(axis=1).max() < 6


@pytest.mark.parametrize("start", [-1, 2, 10_000])
def test_discrete_actions_that_start_elsewhere(start, tmp_path):
    env = Echo(spaces.Discrete(3, start=start))
    logs = ivope.record(env, lambda seen: np.full((len(seen), 3), 1 / 3), episodes=60)
    assert set(np.ravel(env.taken)) == {start, start + 1, start + 2}
    policies = {
        "number": lambda seen: np.full(len(seen), start + 2),
        "probabilities": lambda seen: np.tile([0.0, 0.0, 1.0], (len(seen), 1)),
    }
    policies["bound"] = ivope.bind_policy(policies["number"], logs)
    for policy in policies.values():
        assert ivope.true_value(env, policy, discount=1, episodes=2) == (start + 2, 0)
    for name in ("a.npz", "a.parquet", "a"):
        ivope.save_logs(logs, tmp_path / name)
        loaded = ivope.load_logs(tmp_path / name)
        assert (loaded.choices, loaded.actions.tolist()) == (logs.choices, logs.actions.tolist())
    result = ivope.evaluate(loaded, policies, discount=1, method="lstd", checks=False)
    assert [each.value for each in result] == pytest.approx([start + 2] * 3, abs=0.01)
    result.save(tmp_path / "saved")
    q = ivope.load_result(tmp_path / "saved")[0].function
    for policy in policies.values():
        assert q.values([0], policy) == pytest.approx([start + 2], abs=0.01)


@pytest.mark.parametrize(
    "name", ["bsuite:catch", "bsuite:cartpole", "bsuite:mountain_car", "dm_control:cheetah-run"]
)
def test_the_named_simulators_run_with_the_installed_libraries(name):
    if name.startswith("dm_control") and not importlib.util.find_spec("dm_control"):
        pytest.skip("dm-control has no build for this Python")
    env = ivope.make_env(name)
    assert len(ivope.record(env, uniform_policy(env.action_spec()), episodes=1, time_limit=3)) == 3
