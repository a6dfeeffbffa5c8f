"""Policies that leave the logged states: whether that is seen, and what they are valued at."""

from types import SimpleNamespace

import numpy as np
import pytest

import ivope
from ivope.auto.extrapolation import Bracket
from ivope.auto.large_model import fit_large_model
from ivope.auto.simulation import simulator_of
from ivope.checks.drift import LoggedStates, check_drift
from ivope.core.edges import Edges
from ivope.data.policies.binding import bind_policy
from ivope.methods.parts.endings import Limits
from ivope.problems.bellman import bellman
from ivope.problems.encoding import Encoder
from ivope.problems.problem import Split
from ivope.training.runner import Runner
from tests.worlds import Throttle

WORLD = Throttle()
SHORT = {"effort": "quick", "settings": {"steps": 100, "model_steps": 400}}


def values(result):
    return {each["name"]: each["value"] for each in result.candidates}


@pytest.fixture(scope="module")
def result():
    policies = {"idle": WORLD.policy(0.1), "fast": WORLD.policy(0.7)}
    return ivope.evaluate(WORLD.logs(), policies, discount=0.9, **SHORT)


def test_a_policy_that_outruns_the_logs_is_valued_beyond_them(result):
    fast, truth = result["fast"], 0.7 * (1 / (1 - 0.9) - 1 / (1 - 0.9**2))
    assert values(fast)["model"] < 0.9 * truth
    assert fast.value == pytest.approx(truth, rel=0.06)
    assert fast.interval[0] < truth < fast.interval[1]


def test_drift_is_measured_though_each_action_has_support(result):
    fast, top = result["fast"], WORLD.logs()["next_observations"].max()
    later = np.log(1 - top / 0.7) / np.log(0.9)  # The step at which it passes the top speed.
    assert fast.diagnostics["thin_share"] < 0.01
    assert fast.diagnostics["outside_share"] == pytest.approx(0.9**later, abs=0.08)
    assert fast.diagnostics["outside_value"] > 0.4 * fast.value
    assert (fast.grade, fast.warnings[0].code) == ("rough", "leaves_logs")
    name, sign, edge = fast.log_next[0]["where"].split()
    assert (name, sign, float(edge)) == ("obs_0", ">", pytest.approx(top, rel=0.1))


def test_a_policy_within_the_logs_is_spared_the_large_model(result):
    idle = result["idle"]
    assert "large_model" not in values(idle)
    assert idle.diagnostics["outside_share"] < 0.02
    assert idle.interval[0] < WORLD.value(0.1) < idle.interval[1]


@pytest.mark.slow
def test_rewards_of_0_or_1_are_not_carried_past_1():
    logs = WORLD.logs()
    logs["rewards"] = 1.0 * (np.random.default_rng(0).normal(logs["rewards"], 0.15) > 0)
    found = ivope.evaluate(logs, WORLD.policy(0.9), discount=0.9, **SHORT)
    assert 8 < values(found)["large_model"] <= found.interval[1] <= 10 + 1e-9


def test_a_count_that_a_model_takes_below_0_does_not_wrap_around():
    stock = {"stock": np.arange(50, dtype=np.uint8), "speed": np.linspace(0, 1, 50)}
    encoder = Encoder.of(stock, finite=False)
    assert encoder.decode((np.array([[-3.0, -3.0]]),))["stock"] == 0


def test_two_rows_still_give_an_answer():
    found = ivope.evaluate(WORLD.logs(1, 2), WORLD.policy(0.1), discount=0.9, **SHORT)
    assert "few_episodes" in {notice.code for notice in found.warnings}


@pytest.mark.slow
def test_other_methods_hear_of_the_drift_from_their_check():
    found = ivope.evaluate(WORLD.logs(), WORLD.policy(0.7), discount=0.9, method="lstd")
    assert "leaves_logs" in {notice.code for notice in found.warnings}


@pytest.mark.slow
def test_a_sum_up_to_a_horizon_may_pass_what_the_logged_rewards_allow():
    logs, truth = WORLD.logs(), 0.7 * (40 - (1 - 0.9**40) / 0.1)
    found = ivope.evaluate(logs, WORLD.policy(0.7), horizon=40)
    assert 40 * logs["rewards"].max() < 0.95 * truth
    assert found.value == pytest.approx(truth, rel=0.05)
    assert found.interval[0] < truth < found.interval[1]
    assert "out_of_range" not in {notice.code for notice in found.warnings}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("noise", "terminal"),
    [(0.0, "repeated"), (0.0, "garbage"), (0.03, "logged"), (0.03, "garbage")],
)
def test_the_large_model_learns_noise_and_endings(noise, terminal):
    world = Throttle(noise, crash=0.25)
    columns = world.logs(600)
    ended = columns["terminals"].astype(bool)
    if terminal != "logged":
        columns["next_observations"][ended] = (
            columns["observations"][ended] if terminal == "repeated" else -99
        )
    logs = ivope.load_logs(columns)
    problem = bellman(logs, bind_policy(world.policy(0.22), logs), 0.9)
    model = fit_large_model(problem, 4, 400, Runner())
    simulator = simulator_of(
        problem, model, model.variants(1)[:1], lambda q: np.zeros(len(q.weights))
    )
    found = simulator.values(2000, np.random.default_rng(0), float(model.noisy)).mean()
    assert model.noisy == bool(noise)
    assert Throttle(0.03, 0.25).value(0.22) < 0.75 * Throttle(0, 0.25).value(0.22)
    assert found == pytest.approx(world.value(0.22), rel=0.15 if noise else 0.1)


@pytest.mark.parametrize("seed", range(10))
def test_limits_find_the_rule_that_ends_episodes_and_invent_none(seed):
    rng = np.random.default_rng(seed)
    states = rng.standard_normal((5000, 12)) @ (np.eye(12) + 0.3 * rng.random((12, 12)))
    ended = (states[:, 2] > 2.5) | (states[:, 7] < -2.5)
    limits = Limits.of(states[~ended], states[ended])
    assert np.flatnonzero(np.isfinite(limits)).tolist() == [7, 12 + 2]
    assert (limits.passed(states) == ended).all()
    flagged = np.column_stack([states, np.where(ended, rng.normal(0, 1e-6, 5000), 0)])
    assert np.isfinite(Limits.of(flagged[~ended], flagged[ended])).sum() == 2
    at_random = rng.random(5000) < 0.02
    assert not np.isfinite(Limits.of(states[~at_random], states[at_random])).any()


@pytest.mark.parametrize("sign", [1, -1])
def test_pessimism_is_made_up_for_in_the_direction_that_a_policy_was_tuned(sign):
    def bracket(values, noise=0.0, missed=0.0):
        backtest = SimpleNamespace(missed=[missed], unsure=0.0)
        return Bracket(sign * np.array(values), np.full(6, noise), backtest, None, sign)

    value, left_open, _ = bracket([100.0, 160, 90, 90, 90, 90]).estimate()
    assert (sign * value, left_open) == pytest.approx((140, 20))
    assert bracket([100.0] * 6, missed=sign * 8).estimate() == (sign * 96, 0, 4)
    assert bracket([100.0] * 6, missed=-sign * 8).estimate() == (sign * 100, 0, 4)
    assert sign * bracket([100.0, 60, 90, 80, 90, 80]).estimate()[0] == 100
    assert bracket([100.0, 104, 99, 103, 98, 101], noise=3.0).estimate()[:2] == (sign * 100, 0)
    far, smooth, flags = bracket([100.0, 160, 90, 90, 90, 90]), np.arange(9), np.arange(9) % 2
    assert far.beyond_bounds(-150, 150, Edges.of(flags)) == (-150, 150)
    opened = far.beyond_bounds(-150, 150, Edges.of(smooth))
    assert opened == ((-150, np.inf) if sign == 1 else (-np.inf, 150))


def test_states_are_outside_by_distance_or_at_an_open_edge_but_not_at_a_wall():
    rng = np.random.default_rng(0)

    def ring(rows):
        angle = rng.uniform(0, 2 * np.pi, rows)
        circle = 2 * np.column_stack([np.cos(angle), np.sin(angle)])
        return np.column_stack(
            [circle + rng.normal(0, 0.1, (rows, 2)), rng.normal(size=rows).clip(0)]
        )

    states, fresh = ring(6000), ring(1000)
    logged = LoggedStates.of(states, Split(np.arange(5000), np.arange(5000, 6000)))
    assert logged.outside(fresh).mean() < 0.02
    assert logged.outside(np.array([[0, 0, 0], states[states[:, 0].argmax()]])).all()

    def graded(share, control=0.0, gain=0.0, alike=False):
        own, copied = (fresh * (np.arange(1000) >= 1000 * x)[:, None] for x in (share, control))
        drift = logged.drift(own, np.ones(1000), copied, alike)
        return check_drift(drift, gain, lambda: [{"where": "anywhere"}]).ceiling

    assert [graded(share) for share in (0.1, 0.3, 0.9)] == ["solid", "rough", "unsupported"]
    assert graded(0.3, control=0.2) == "solid"
    assert (graded(0.6, control=0.6), graded(0.6, control=0.6, alike=True)) == ("rough", "solid")
    assert (graded(0.1, gain=5), graded(0.0, gain=5)) == ("unsupported", "solid")
