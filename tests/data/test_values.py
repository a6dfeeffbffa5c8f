"""The faults of loading, followed through to the estimated value."""

import numpy as np
import pytest

import ivope
from tests.data import samples
from tests.data.samples import LOSSY, SOURCES, episode, flat, one_two_three


def first_action(observations):
    return np.zeros(len(observations), int)


def value(logs, discount=0.5, policy=first_action, **settings):
    result = ivope.evaluate(
        logs, policy, discount=discount, method="lstd", checks=False, **settings
    )
    return result.value


@pytest.mark.parametrize("form", SOURCES)
def test_rewards_1_2_3_give_2_75_through_every_reader(form, tmp_path):
    assert value(SOURCES[form](one_two_three(20), tmp_path)) == pytest.approx(2.75, rel=1e-3)


def test_lossless_forms_give_the_same_value(tmp_path):
    episodes = samples.random_episodes(0, [2, 7, 1, 5] * 15, [1, 0, 1] * 20)
    values = [value(make(episodes, tmp_path)) for f, make in SOURCES.items() if f not in LOSSY]
    assert values == pytest.approx([values[0]] * 10, rel=1e-3)


def test_rewards_of_shape_n_by_1():
    arrays = flat(one_two_three(20))
    assert value(arrays | {"rewards": arrays["rewards"][:, None]}) == value(arrays)


def test_a_cut_episode_does_not_run_into_the_next():
    # State 0 pays 0 and leads to state 1, which pays 1 for ever.
    arrays = flat([episode(np.eye(2)[[0, 1, 1, 1]], [0, 1, 1], False)] * 20)
    assert value(samples.without(arrays, "next_observations"), 0.9) == pytest.approx(9, rel=0.01)


def test_time_limits_stored_as_terminations():
    episodes = [episode(np.ones(6), np.ones(5), True)] * 20
    assert value(episodes, 0.9) == pytest.approx(1 / (1 - 0.9 * 0.8), rel=0.01)
    logs = ivope.load_logs(episodes, endings_are_time_limits=True)
    assert value(logs, 0.9) == pytest.approx(10, rel=0.01)


def test_shuffled_rows_of_unequal_episodes_with_text_ids():
    frame = samples.table([*one_two_three(10), *[episode(np.eye(4)[2:], [3], True)] * 10])
    frame = frame.assign(episode="run " + frame.episode.astype(str)).sample(frac=1, random_state=0)
    assert value(frame) == pytest.approx((2.75 + 3) / 2, rel=1e-3)


def test_logs_that_begin_in_mid_episode_need_start_states():
    frame = samples.table(one_two_three(20))
    frame = frame.assign(step=frame.step + 40, is_first=0)
    with pytest.raises(ivope.InputError, match="starts"):
        value(frame)
    assert value(frame, starts=np.eye(4)[1:2]) == pytest.approx(2 + 3 / 2, rel=1e-3)


def test_a_policy_with_more_actions_than_the_logs():
    def never_the_others(observations):
        return np.eye(3)[first_action(observations)]

    assert value(one_two_three(20), policy=never_the_others) == pytest.approx(2.75, rel=1e-3)


def test_dict_observations():
    states = {"time": np.eye(4), "fixed": (np.ones(4),)}

    def policy(observations):
        return observations["fixed"][0] - 1

    assert value([episode(states, [1, 2, 3], True)] * 20, policy=policy) == pytest.approx(
        2.75, 1e-3
    )
