"""Where episodes start and end, and which reward belongs to which action."""

import numpy as np
import pandas as pd
import pytest

from ivope.data import Logs, load_logs, trees
from ivope.errors import InputError
from tests.data.samples import (
    assert_holds,
    codes,
    episode,
    flat,
    one_two_three,
    random_episodes,
    table,
    without,
)

NEXT = ["next_obs_0", "next_obs_1"]


def test_columns_of_shape_n_by_1():
    episodes = random_episodes(0)
    arrays = flat(episodes)
    upright = {key: arrays[key][:, None] for key in ("actions", "rewards", "terminals", "timeouts")}
    assert_holds(load_logs(arrays | upright), episodes)


@pytest.mark.parametrize("seed", range(10))
def test_a_shift_never_joins_two_episodes(seed):
    rng = np.random.default_rng(seed)
    lengths, terminated = rng.integers(1, 5, size=12), rng.integers(2, size=12)
    episodes = [
        episode(100 * i + np.arange(n + 1), np.ones(n), bool(t))
        for i, (n, t) in enumerate(zip(lengths, terminated, strict=True))
    ]
    logs = load_logs(without(flat(episodes), "next_observations"))
    assert len(logs) == lengths.sum() - np.sum(terminated == 0)
    assert logs.terminals.sum() == terminated.sum()
    assert set((logs.next_observations - logs.observations)[~logs.terminals]) == {1}
    assert logs.start_observations.tolist() == list(range(0, 1200, 100))


def test_t_plus_1_observations_in_flat_arrays():
    episodes = random_episodes(1)
    seen = np.concatenate([each["observations"] for each in episodes])
    arrays = without(flat(episodes), "next_observations") | {"observations": seen}
    assert_holds(load_logs(arrays), episodes)


def rows_of_one_observation(episodes, layout, padding):
    def pad(values, late):
        return np.insert(values.astype(float), 0 if late else len(values), padding)

    late = layout != "final-row"
    return pd.concat(
        pd.DataFrame(each["observations"], columns=["obs_0", "obs_1"]).assign(
            episode=index,
            action=pad(each["actions"], layout == "late-action"),
            reward=pad(each["rewards"], late),
            terminated=pad(each["terminations"], late),
        )
        for index, each in enumerate(episodes)
    )


@pytest.mark.parametrize("layout", ["final-row", "late-reward", "late-action"])
def test_layouts_of_t_plus_1_rows(layout):
    episodes = random_episodes(2)
    guessed = load_logs(rows_of_one_observation(episodes, layout, np.nan))
    assert_holds(guessed, episodes)
    assert codes(guessed) == ([] if layout == "final-row" else ["rewards_out_of_line"])
    zeros = rows_of_one_observation(episodes, layout, 0)
    assert_holds(load_logs(zeros, layout=layout), episodes)
    assert "rewards_out_of_line" in codes(load_logs(zeros))


def test_one_blank_cell_does_not_change_the_layout_silently():
    frame = table(random_episodes(2)[:1]).drop(columns=NEXT)
    frame.loc[0, "reward"] = np.nan
    assert codes(load_logs(frame)) == ["rewards_out_of_line"]


def endless(count=10, length=5):
    """Time limits stored as terminations, with no clock in the state."""
    return flat(random_episodes(3, [length] * count, [1] * count))


@pytest.mark.parametrize("keys", [(), ("next_observations",)])
def test_time_limits_stored_as_terminations(keys):
    arrays = without(endless(), *keys)
    assert codes(load_logs(arrays)) == ["time_limit_as_termination"]
    logs = load_logs(arrays, endings_are_time_limits=True)
    assert (logs.num_episodes, logs.terminals.sum(), len(logs)) == (10, 0, 40 if keys else 50)
    assert codes(logs) == []


def test_a_constant_state_tells_no_time():
    logs = load_logs([episode(np.ones(6), np.ones(5), True)] * 3)
    assert codes(logs) == ["time_limit_as_termination"]
    assert not load_logs(logs, endings_are_time_limits=True).terminals.any()


def test_early_terminations_survive_the_flag():
    arrays = flat(random_episodes(4, [2, 3] + [8] * 10, [1] * 12))
    assert codes(load_logs(arrays)) == ["time_limit_as_termination"]
    assert np.flatnonzero(load_logs(arrays, endings_are_time_limits=True).terminals).size == 2


@pytest.mark.parametrize("clock", ["count", "one-hot", "mixed", "numbered"])
def test_a_clock_in_the_state_explains_equal_lengths(clock):
    rng = np.random.default_rng(5)

    def states():
        noise, time = 10 * rng.normal(size=6), np.arange(6)
        return {
            "count": np.c_[noise, time],
            "one-hot": np.c_[noise, np.eye(6)],
            "mixed": np.c_[noise + time, noise],
            "numbered": np.array([7, 1, 9, 2, 4, 0]),
        }[clock]

    assert codes(load_logs([episode(states(), np.ones(5), True) for _ in range(10)])) == []


def test_unmarked_time_limits_are_found_from_next_observations():
    episodes = random_episodes(6)
    logs = load_logs(without(flat(episodes), "timeouts"))
    assert_holds(logs, episodes)
    assert codes(logs) == ["unmarked_endings"]


def test_unmarked_time_limits_without_next_observations():
    arrays = flat([episode(np.arange(21), np.ones(20), False)] * 6)
    arrays = without(arrays, "timeouts", "next_observations")
    (notice,) = load_logs(arrays).notices
    assert "--time-limit 20" in notice.message
    logs = load_logs(arrays, time_limit=20)
    assert (logs.num_episodes, len(logs), codes(logs)) == (6, 114, [])


def test_a_done_flag_that_includes_time_limits():
    episodes = random_episodes(7)
    arrays = flat(episodes)
    arrays["dones"] = arrays.pop("terminals") | arrays["timeouts"]
    logs = load_logs(arrays)
    assert codes(logs) == ["done_includes_time_limits"]
    assert_holds(logs, episodes)


def test_the_observation_after_a_reset_as_next_observation():
    arrays = flat(random_episodes(8, [4] * 6, [0] * 6))
    arrays["next_observations"] = np.roll(arrays["observations"], -1, axis=0)
    assert codes(load_logs(arrays)) == ["reset_as_next_observation"]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("dropped", [[], NEXT])
def test_shuffled_rows_with_text_ids(seed, dropped):
    frame = table(random_episodes(seed)).drop(columns=dropped)
    clean = load_logs(frame)
    frame["episode"] = "run-" + frame["episode"].astype(str)
    logs = load_logs(frame.sample(frac=1, random_state=seed))
    assert (logs.counts(), codes(logs)) == (clean.counts(), [])
    assert sorted(logs.returns(0.5)) == sorted(clean.returns(0.5))
    assert sorted(logs.start_observations.tolist()) == sorted(clean.start_observations.tolist())
    assert sorted(logs.next_observations.tolist()) == sorted(clean.next_observations.tolist())


def test_interleaved_episodes():
    episodes = random_episodes(9)
    frame = table(episodes).sort_values("step", kind="stable")
    assert_holds(load_logs(frame.drop(columns="step")), episodes)
    assert codes(load_logs(frame.drop(columns=["step", *NEXT]))) == ["order_assumed"]
    with pytest.raises(InputError, match="--episode-column"):
        load_logs(frame.drop(columns="episode"))


def test_shuffled_rows_that_nothing_orders():
    frame = table(random_episodes(10, [6] * 8, [1, 0] * 4)).sample(frac=1, random_state=0)
    for missing in (["step"], ["step", "episode"]):
        logs = load_logs(frame.drop(columns=missing))
        assert len(logs) == 48
        assert {"rows_out_of_order", "no_start_states"} <= set(codes(logs))
    with pytest.raises(InputError, match="seem shuffled"):
        load_logs(frame.drop(columns=["step", *NEXT]))


def test_a_repeated_row():
    frame = table(random_episodes(0))
    with pytest.raises(InputError, match="same step or time twice, the second in row 22"):
        load_logs(pd.concat([frame, frame[1:2]]))


def test_a_missing_step_is_not_bridged():
    frame = table([episode(np.c_[range(6), range(6)], np.ones(5), True)]).drop(index=1)
    logs = load_logs(frame.drop(columns=NEXT))
    assert logs.observations[:, 0].tolist() == [2, 3, 4]
    assert (logs.dropped, codes(logs)) == ({"row before a gap": 1}, ["missing_steps"])
    assert logs.start_observations.tolist() == [[0, 0]]
    assert not logs.to_arrays()["is_first"].any()


def test_logs_that_begin_in_mid_episode():
    frame = table(one_two_three(3))
    some = load_logs(frame[1:])
    assert (codes(some), some.start_episode.tolist()) == (["mid_episode_starts"], [1, 2])
    late = load_logs(frame[frame.step > 1])
    assert (codes(late), late.start_episode.tolist()) == (["starts_assumed"], [0, 1, 2])
    none = load_logs(frame.assign(is_first=0))
    assert (codes(none), trees.num_rows(none.start_observations)) == (["no_start_states"], 0)
    assert len(load_logs(frame.assign(step=frame.step + 1)).start_episode) == 3


@pytest.mark.parametrize(
    ("actions", "action_type", "shape"),
    [
        ([0.0, 2.0], None, (2,)),
        ([0, 2], "continuous", (2, 1)),
        ([0.5, 2], None, (2, 1)),
        ([-1, 1], None, (2, 1)),
        ([[0, 1], [1, 0]], None, (2, 2)),
    ],
)
def test_the_type_of_the_actions(actions, action_type, shape):
    logs = Logs.from_arrays(
        observations=[0, 1, 2], actions=actions, rewards=[1, 1], action_type=action_type
    )
    assert (logs.actions.shape, logs.discrete) == (shape, len(shape) == 1)
