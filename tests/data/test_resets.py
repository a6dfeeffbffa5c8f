"""The rows that gymnasium's vector environments spend on resets."""

import functools

import gymnasium
import numpy as np
import pandas as pd
import pytest

from ivope.data import load_logs
from ivope.data.logs import resets
from ivope.errors import InputError
from tests.data.samples import codes, without

KEYS = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")
TASKS = {
    "one start and sparse rewards": ("FrozenLake-v1", {}),
    "dense rewards": ("CartPole-v1", {}),
    "time limits alone": ("Pendulum-v1", {"max_episode_steps": 20}),
}


@functools.cache
def collected(task, mode="NextStep"):
    """The usual loop's arrays, of shape (steps, environments, …), and which rows are resets."""
    name, options = TASKS[task]
    how = {"autoreset_mode": gymnasium.vector.AutoresetMode(mode)}
    envs = gymnasium.make_vec(name, 3, "sync", vector_kwargs=how, **options)
    envs.action_space.seed(0)
    seen, rows = envs.reset(seed=0)[0], []
    for _ in range(250):
        actions = envs.action_space.sample()
        following, rewards, terminals, timeouts, _ = envs.step(actions)
        rows.append((seen, actions, rewards, following, terminals, timeouts))
        seen = following
    arrays = dict(zip(KEYS, map(np.array, zip(*rows, strict=True)), strict=True))
    ended = arrays["terminals"] | arrays["timeouts"]
    return arrays, np.r_[np.zeros((1, 3), bool), ended[:-1]]


def one_environment(task, mode="NextStep"):
    arrays, spent = collected(task, mode)
    return {key: values[:, 0] for key, values in arrays.items()}, spent[:, 0]


def assert_same(logs, other):
    for name in ("observations", "rewards", "terminals", "episode", "start_observations"):
        np.testing.assert_array_equal(getattr(logs, name), getattr(other, name), name)


@pytest.mark.parametrize("absent", [(), ("next_observations",)])
@pytest.mark.parametrize("task", TASKS)
def test_the_rows_of_resets_are_left_out(task, absent):
    arrays, spent = one_environment(task)
    arrays = without(arrays, *absent)
    clean = load_logs({key: values[~spent] for key, values in arrays.items()})
    found, told = load_logs(arrays), load_logs(arrays, after_termination="skip")
    assert_same(found, clean)
    assert_same(told, clean)
    assert found.dropped[resets.DROPPED] == spent.sum()
    assert ["reset_rows" in codes(each) for each in (found, told, clean)] == [True, False, False]
    kept = load_logs(arrays, after_termination="restart")
    assert resets.DROPPED not in kept.dropped
    assert "reset_rows" not in codes(kept)


@pytest.mark.parametrize("absent", [(), ("next_observations",)])
@pytest.mark.parametrize("task", TASKS)
def test_a_reset_within_the_ending_step_spends_no_row(task, absent):
    logs = load_logs(without(one_environment(task, "SameStep")[0], *absent))
    assert "reset_rows" not in codes(logs)


@pytest.mark.parametrize("told", [None, "skip"])
@pytest.mark.parametrize("task", TASKS)
def test_a_wrapper_may_shift_the_rewards_of_resets(task, told):
    arrays, spent = one_environment(task)
    logs = load_logs(arrays | {"rewards": arrays["rewards"] - 0.01}, after_termination=told)
    assert logs.dropped[resets.DROPPED] == spent.sum()


def test_arrays_with_an_axis_of_environments():
    arrays, spent = collected("dense rewards")
    logs = load_logs(arrays)
    assert (len(logs), set(logs.rewards)) == (750 - spent.sum(), {1})
    assert logs.terminals.sum() == arrays["terminals"].sum()
    assert np.abs(logs.start_observations).max() <= 0.05  # As CartPole draws them.


@pytest.mark.parametrize("reset_bears", ["the next id", "the last id"])
@pytest.mark.parametrize("absent", [(), ("next_observations",)])
def test_a_table_in_which_the_environments_take_turns(absent, reset_bears):
    arrays, spent = collected("dense rewards")
    begins = spent if reset_bears == "the next id" else np.r_[spent[:1], spent[:-1]]
    columns = without(arrays, *absent) | {"episode": begins.cumsum(0) * 3 + np.arange(3)}
    table = pd.DataFrame({key: list(np.concatenate(values)) for key, values in columns.items()})
    table["step"] = table.groupby("episode").cumcount()
    assert "reset_rows" in codes(load_logs(table))
    logs = load_logs(table, after_termination="skip" if absent else None)
    assert (logs.dropped[resets.DROPPED], set(logs.rewards)) == (spent.sum(), {1})
    assert len(logs.start_observations) == 3 + spent[:-1].sum()
    assert np.abs(logs.start_observations).max() <= 0.05


def test_resets_after_time_limits_that_are_not_marked():
    arrays, spent = one_environment("time limits alone")
    clean = load_logs({key: values[~spent] for key, values in arrays.items()})
    assert_same(load_logs(without(arrays, "timeouts"), time_limit=20), clean)


def corridor(states):
    """It ends on leaving state 2, which earns 1."""
    rest = {"actions": 0 * states, "rewards": 1.0 * (states == 2), "terminals": states == 2}
    return rest | {"observations": states}


def test_one_sign_alone_only_warns():
    states = np.tile([0, 1, 2, 3], 20)[:-1]
    logs = load_logs(corridor(states) | {"observations": np.eye(4)[states]})
    assert (len(logs), "reset_rows" in codes(logs)) == (79, True)
    logs = load_logs(corridor(states), after_termination="skip")
    assert logs.returns(0.5).tolist() == [0.25] * 20


@pytest.mark.parametrize("seed", range(20))
def test_short_episodes_from_one_start_with_sparse_rewards_are_no_resets(seed):
    rng = np.random.default_rng(seed)
    walks = [np.repeat([0, 1, 2], [*rng.geometric(0.7, 2), 1]) for _ in range(40)]
    arrays = corridor(np.concatenate(walks))
    for more in ({}, {"next_observations": np.roll(arrays["observations"], -1)}):
        logs = load_logs(arrays | more)
        assert (logs.num_episodes, "reset_rows" in codes(logs)) == (40, False)


def test_rows_that_cannot_be_resets_are_not_skipped():
    with pytest.raises(InputError, match="Drop the flag"):
        load_logs(one_environment("dense rewards", "SameStep")[0], after_termination="skip")
