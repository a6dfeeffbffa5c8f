"""Sums that stop at a horizon, against dynamic programming."""

import numpy as np
import pandas as pd
import pytest

import ivope
from tests.worlds import Cart, Finite, chain, first_action

QUICK = {"method": "lstd", "checks": False}


def codes(result):
    return {notice.code for notice in result.warnings}


def as_table(logs):
    """With no next observations, so that each cut episode's last row leads nowhere."""
    ends = logs["terminals"] | logs["timeouts"]
    frame = pd.DataFrame({key: logs[key] for key in ("observations", "actions", "rewards")})
    return frame.assign(episode=np.cumsum(ends) - ends, terminals=logs["terminals"])


@pytest.mark.parametrize(("horizon", "discount"), [(1, None), (10, 0.9), (100, None)])
def test_a_finite_world_is_solved_exactly(horizon, discount):
    world = Finite()
    world.discount, world.ends = discount or 1.0, 0 * world.ends
    logs = world.logs(episodes=300, length=30)
    del logs["terminals"]
    result = ivope.evaluate(logs, world.policy(), horizon=horizon, discount=discount)
    truth = world.value_over(horizon, world.table())
    assert abs(result.value - truth) < min(3 * result.stderr, 0.05 * truth)
    low, high = result.logging_interval
    assert abs(result.logging_value - world.value_over(horizon, world.uniform)) < high - low
    assert not result.warnings
    assert f"first {horizon} step" in result.summary()


def test_last_rows_do_not_make_terminations_look_common():
    world = Finite()
    world.discount, world.ends = 1.0, 0 * world.ends + 0.2
    result = ivope.evaluate(as_table(world.logs(5000, 2)), world.policy(), horizon=6, **QUICK)
    assert result.value == pytest.approx(world.value_over(6, world.table()), rel=0.04)


def weekly(rewards):
    frame = pd.DataFrame({"episode": np.repeat(np.arange(200), 4), "step": np.tile(range(4), 200)})
    return frame.assign(obs=0, action=0, reward=np.tile(rewards, 200))


def test_an_observed_step_uses_the_last_row_and_reaches_no_further():
    options = {"observation_columns": "step", "step_column": "step", **QUICK}
    result = ivope.evaluate(weekly([1, 2, 3, 50]), first_action, horizon=4, **options)
    assert (result.value, result.logging_value) == pytest.approx((56, 56))
    further = ivope.evaluate(weekly([1, 2, 3, 50]), first_action, horizon=6, **options)
    assert further.grade == "unsupported"


def test_a_step_that_matters_but_is_not_observed_is_named():
    result = ivope.evaluate(weekly([1, 2, 3, 50]), first_action, horizon=2, **QUICK)
    assert "step_matters" in codes(result)


def test_endings_at_the_time_limit_do_not_shorten_the_sum():
    logs = chain([1.0] * 10, terminates=False)
    logs["terminals"] = logs.pop("timeouts")
    assert ivope.evaluate(logs, first_action, horizon=10, **QUICK).value == pytest.approx(10)


def cart_value(world, horizon):
    closed = world.drift + np.outer(world.push, world.gains)
    costs, covariance, total = np.eye(2) + np.outer(world.gains, world.gains) / 10, np.eye(2), 0.0
    for _ in range(horizon):
        total -= np.trace(costs @ covariance)
        covariance = closed @ covariance @ closed.T + world.noise**2 * np.eye(2)
    return total


@pytest.mark.slow
def test_a_trained_method_need_not_know_of_the_horizon(tmp_path):
    world, settings = Cart(), {"steps": 300, "model_steps": 800, "rollouts": True}
    logs = world.logs(episodes=2000, length=2)
    result = ivope.evaluate(
        logs, world.policy(), horizon=3, method="deepiv", settings=settings, checks=False
    )
    assert result.value == pytest.approx(cart_value(world, 3), rel=0.1)
    result.save(tmp_path)
    q = ivope.load_result(tmp_path).function
    assert q([[2.0, 0.0]], [0.0], steps_left=1) > q([[2.0, 0.0]], [0.0])


@pytest.mark.slow
def test_auto_reaches_past_the_logged_episodes():
    world, settings = Cart(), {"steps": 600, "model_steps": 800}
    logs = world.logs(episodes=1000, length=3)
    result = ivope.evaluate(logs, world.policy(), horizon=6, settings=settings)
    truth = cart_value(world, 6)
    assert result.interval[0] < truth < result.interval[1]
    assert [c["value"] for c in result.candidates] == pytest.approx([truth] * 3, rel=0.15)


def test_true_value_stops_at_the_horizon():
    def lean(observations):
        return (observations[:, 2] + observations[:, 3] > 0).astype(int)

    assert ivope.true_value("CartPole-v1", lean, horizon=30, episodes=3) == (30, 0)


@pytest.mark.parametrize(
    ("options", "said"),
    [({}, "Say which sum"), ({"horizon": 0}, "horizon is 0"), ({"discount": 0.9}, "`horizon=H`")],
)
def test_the_sum_must_be_defined(options, said):
    with pytest.raises(ivope.InputError, match=said):
        ivope.evaluate(weekly([1, 1, 1, 1]), first_action, **options)
