"""Rows that look like starts or final observations, and are not."""

import numpy as np
import pytest

from ivope.data import load_logs
from ivope.data.logs import pieces
from tests.data import samples
from tests.data.samples import codes, episode, flat, without


def maze(episodes=60, steps=30, seed=0):
    """A walk from 0 that is terminal whenever it is at 5, and is reset only by the clock."""
    rng, states = np.random.default_rng(seed), np.zeros((episodes, steps + 1))
    for t in range(steps):
        states[:, t + 1] = (states[:, t] + rng.choice([-1, 1], episodes, p=[0.2, 0.8])).clip(0, 5)
    at_goal = states[:, 1:] == 5
    arrays = {
        "observations": states[:, :-1].ravel(),
        "actions": np.zeros(at_goal.size, int),
        "rewards": 1.0 * at_goal.ravel(),
        "next_observations": states[:, 1:].ravel(),
        "terminals": at_goal.ravel(),
        "timeouts": np.tile(np.arange(steps) == steps - 1, episodes),
        "episode": np.repeat(np.arange(episodes), steps),
    }
    assert at_goal.any(axis=1).all()
    return arrays, 0.9 ** at_goal.argmax(axis=1)


@pytest.mark.parametrize(
    "absent",
    [("next_observations", "episode"), ("next_observations", "timeouts"), ("timeouts", "episode")],
)
def test_runs_of_terminals_make_no_starts(absent):
    arrays, returns = maze()
    logs = load_logs(without(arrays, *absent))
    np.testing.assert_allclose(logs.returns(0.9), returns)
    assert not logs.start_observations.any()
    assert codes(logs) == ["steps_after_termination"]


def test_the_flag_settles_what_follows_a_termination():
    arrays, returns = maze()
    arrays = without(arrays, "next_observations", "episode")
    assert load_logs(arrays, after_termination="restart").num_episodes > 600
    unmarked = load_logs(without(arrays, "timeouts"), after_termination="ignore", time_limit=30)
    np.testing.assert_allclose(unmarked.returns(0.9), returns)
    assert codes(unmarked) == []


def test_a_streamed_file_is_not_cut_within_a_run(tmp_path, monkeypatch):
    arrays, returns = maze()
    np.savez(tmp_path / "a.npz", **without(arrays, "next_observations", "episode"))
    monkeypatch.setattr(pieces, "PIECE_ROWS", 440)
    found = [piece.returns(0.9) for piece in pieces.pieces(tmp_path / "a.npz", {})]
    assert len(found) == 5
    np.testing.assert_allclose(np.concatenate(found), returns)


def test_time_limits_that_ignore_terminations_are_pointed_out():
    arrays = without(maze()[0], "next_observations", "episode")
    arrays["terminals"] = np.arange(len(arrays["rewards"])) % 47 == 5
    assert codes(load_logs(arrays)) == ["steps_after_termination"]


@pytest.mark.parametrize("seed", range(5))
def test_many_episodes_of_one_step_are_all_kept(seed):
    lengths = np.random.default_rng(seed).geometric(0.7, 400).clip(max=3)
    arrays = flat(samples.random_episodes(seed, lengths, lengths < 3))
    logs = load_logs(without(arrays, "next_observations"))
    assert (len(logs.start_episode), codes(logs)) == (400, [])


def walks(final=None):
    """Cut episodes around a ring of 20 states."""
    states = (np.arange(12)[:, None] + np.arange(31)) % 20
    states[:, -1] = states[:, -1] if final is None else final
    return [episode(each, np.ones(30), False) for each in states]


@pytest.mark.parametrize("form", ["rlds", "arrays"])
@pytest.mark.parametrize("final", [1, 77])
def test_a_final_observation_shared_by_all_episodes_is_not_believed(form, final, tmp_path):
    logs = load_logs(samples.SOURCES[form](walks(final), tmp_path))
    assert (len(logs), codes(logs)) == (12 * 29, ["shared_final_observation"])
    assert (logs.next_observations == (logs.observations + 1) % 20).all()


def test_a_final_observation_that_the_steps_explain_is_kept():
    clock = [episode(np.arange(6), np.ones(5), False)] * 9
    home = [episode([k % 3 + 1, 0] * 4, np.ones(7), False) for k in range(9)]
    for episodes in (walks(), clock, home):
        logs = load_logs(episodes)
        assert (logs.dropped, codes(logs)) == ({}, [])


def test_d4rl_runs_that_tfds_split_into_episodes_warn(tmp_path):
    folder = samples.as_rlds(samples.random_episodes(0, [5, 1, 1, 1], [1] * 4), tmp_path)
    for file in list(folder.iterdir()):
        file.rename(folder / file.name.replace("task", "d4rl_antmaze"))
    about = folder / "dataset_info.json"
    about.write_text(about.read_text().replace("task", "d4rl_antmaze"))
    assert codes(load_logs(folder)) == ["steps_after_termination"]


def test_a_reward_on_the_last_step_alone_as_in_open_x_embodiment():
    last = np.arange(4) == 3
    steps = {"observation": np.eye(4), "action": np.ones((4, 2)), "reward": 1.0 * last}
    episodes = [{"steps": steps | {"is_terminal": last, "discount": np.ones(4)}}] * 2
    (notice,) = load_logs(episodes).notices
    assert "Open X-Embodiment, pass --layout transition" in notice.message
    logs = load_logs(episodes, layout="transition")
    assert (logs.returns(0.5).tolist(), codes(logs)) == ([0.125] * 2, [])
