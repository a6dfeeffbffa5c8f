"""What a policy returns, and how it is checked against the logs."""

import numpy as np
import pytest

from ivope.data import bind_policy, load_logs
from ivope.errors import InputError
from tests.data.samples import codes, episode, flat, random_episodes

LOGS = load_logs(random_episodes(0))
SEEN = LOGS.observations
CONTINUOUS = load_logs(flat(random_episodes(0)) | {"actions": np.linspace(-2, 2, 22)})


def rng():
    return np.random.default_rng(0)


def always(*row):
    return lambda observations: np.tile(row, (len(observations), 1))


def test_probabilities_are_sampled_in_proportion():
    policy = bind_policy(always(0.2, 0.0, 0.8), LOGS)
    counts = np.bincount(policy.sample(np.zeros((20_000, 2)), rng()))
    assert counts[1] == 0
    assert counts / 20_000 == pytest.approx([0.2, 0, 0.8], abs=0.01)
    assert (policy.stochastic, policy.notices) == (False, ())


def test_actions_become_one_hot_probabilities():
    policy = bind_policy(lambda observations: observations[:, 0] > 0, LOGS)
    expected = np.eye(3)[(SEEN[:, 0] > 0).astype(int)]
    np.testing.assert_array_equal(policy.probabilities(SEEN, rng()), expected)


def test_a_policy_that_draws_gets_the_generator():
    policy = bind_policy(lambda seen, generator: generator.integers(3, size=len(seen)), LOGS)
    assert policy.stochastic
    np.testing.assert_array_equal(policy.sample(SEEN, rng()), rng().integers(3, size=22))


def test_observations_arrive_as_logged_and_cannot_be_changed():
    logs = load_logs([episode({"x": [5, 6, 7], "v": ([1, 2, 3],)}, [1, 1], True)])

    def policy(observations):
        assert type(observations["v"]) is tuple
        assert observations["x"].dtype == np.float32
        observations["x"] -= 5
        return observations["x"]

    assert bind_policy(policy, logs).sample(logs.observations, rng()).tolist() == [0, 1]
    assert logs.observations["x"].tolist() == [5, 6]


def test_what_a_policy_prints_stays_off_stdout(capsys):
    bind_policy(lambda seen: print("thinking") or np.zeros(len(seen)), LOGS)
    printed = capsys.readouterr()
    assert (printed.out, "thinking" in printed.err) == ("", True)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (always(2.0, -1.0, 0.3), "If these are logits, apply a softmax"),
        (always(1.5, -0.5, 0.0), "at least 0"),
        (always(0.3, 0.3, 0.3), "with sum 0.9"),
        (always(0.5, 0.5), r"shape \(22, 2\), but the actions go up to 2"),
        (always(np.nan, 0.5, 0.5), "NaN"),
        (always(0.7), "whole numbers"),
        (always(-1), "action -1"),
        (lambda seen: np.array([0.2, 0.3, 0.5]), r"shape \(3,\) for 22 observations"),
        (lambda seen: (np.zeros(len(seen)), None), "not an array of numbers"),
        (lambda seen: None, "not an array of numbers"),
        (lambda seen: 1 / 0, "raised ZeroDivisionError"),
        (7, "can't be called"),
    ],
)
def test_unusable_policies(policy, message):
    with pytest.raises(InputError, match=message):
        bind_policy(policy, LOGS)


def test_every_call_is_checked():
    policy = bind_policy(lambda seen: np.where(seen[:, :1] > 50, 1, [[0.5, 0.5, 0]]), LOGS)
    with pytest.raises(InputError, match="sum to 1"):
        policy.probabilities(SEEN + 100, rng())


@pytest.mark.parametrize("policy", [always(0, 0, 0, 0, 1.0), always(4)])
def test_an_action_above_any_in_the_logs(policy):
    bound = bind_policy(policy, LOGS)
    assert bound.probabilities(SEEN[:1], rng()).tolist() == [[0, 0, 0, 0, 1]]
    assert codes(bound) == ["unlogged_action"]


def test_an_unlogged_action_that_the_policy_never_takes_is_no_concern():
    assert codes(bind_policy(always(0.5, 0.5, 0, 0), LOGS)) == []


def test_an_unlogged_action_taken_only_at_a_given_start():
    bound = bind_policy(lambda seen: 6 * (seen[:, 0] > 50), LOGS, starts=np.full((1, 2), 99.0))
    assert (bound.num_actions, codes(bound)) == (7, ["unlogged_action"])


@pytest.mark.parametrize(("scale", "advice"), [(1, "rescale it"), (2, None), (5, "Scale or clip")])
def test_action_ranges(scale, advice):
    bound = bind_policy(lambda seen: scale * np.tanh(3 * seen[:, 0]), CONTINUOUS)
    assert bound.sample(SEEN, rng()).shape == (22, 1)
    assert codes(bound) == (["action_range"] if advice else [])
    for notice in bound.notices:
        assert "while the logs hold [-2, 2]. " in notice.message
        assert advice in notice.message


def test_continuous_actions_of_the_wrong_width():
    with pytest.raises(InputError, match=r"Return shape \(n, 1\)"):
        bind_policy(always(0.5, 0.5), CONTINUOUS)
