"""What the data shows to be amiss reaches the value, the interval and the grade."""

import numpy as np
import pandas as pd
import pytest

import ivope
from benchmarks import calibration, curves
from benchmarks.questions import balancer
from ivope.results.estimate import Comparison, Estimate
from ivope.results.selection import best_of

ROLES = {"outcome": "y", "treatment": "a"}


def codes(result):
    return {notice.code for notice in result.warnings}


def holds(interval, truth):
    return interval[0] <= truth <= interval[1]


def test_weights_are_followed_past_a_covariate_that_was_measured_afterwards():
    rng = np.random.default_rng(0)
    a = rng.integers(2, size=4000)
    y = 1 * (rng.random(4000) < 0.3 + 0.3 * a)
    table = pd.DataFrame({"a": a, "y": y, "dwell": y * rng.integers(1, 4, 4000), "propensity": 0.5})
    table = table.assign(p_0=0.2, p_1=0.8, id=np.arange(4000))
    auto, robust = ivope.evaluate_bandit(
        table, "columns:p_*", **ROLES, covariates="dwell", method=["auto", "dr"]
    )
    steps = {"observation_columns": "dwell", "action_columns": "a", "reward_column": "y"}
    episodes = ivope.evaluate(table, "columns:p_*", horizon=1, episode_column="id", **steps)
    assert (auto.value, episodes.value, robust.value) == pytest.approx((0.54, 0.54, 0.45), abs=0.02)
    for found in auto, robust, episodes:
        assert "covariate_after_action" in codes(found)
        assert (found.grade != "solid", holds(found.interval, 0.54)) == (True, True)


def test_a_category_of_many_levels_is_adjusted_for_in_full_or_else_allowed_for():
    rng = np.random.default_rng(0)
    village = rng.integers(400, size=2000)
    risk = rng.beta(0.7, 0.7, 400)[village]
    a = 1 * (rng.random(2000) < risk)
    table = pd.DataFrame({"village": [f"v{k}" for k in village], "a": a})
    table["y"] = 0.1 * a + 0.4 * risk + rng.normal(0, 0.3, 2000)
    auto, robust = ivope.estimate_effect(
        table, **ROLES, covariates="village", method=["auto", "dr"]
    )
    assert auto.average_effect["estimate"] == pytest.approx(0.1, abs=0.03)
    assert robust.average_effect["estimate"] > 0.15
    assert ("imbalance" in codes(robust), holds(robust.average_effect["interval"], 0.1)) == (
        True,
        True,
    )


def test_one_pilot_store_among_forty_counts_as_one_cluster():
    held = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        store = rng.integers(40, size=1500)
        noise = rng.normal(size=40)[store] + rng.normal(size=1500)
        tables = ({"y": a + noise, "a": a, "store": store} for a in (1 * (store == 0), store % 2))
        pilot, half = (
            ivope.estimate_effect(x, **ROLES, cluster="store", method="linear") for x in tables
        )
        assert (codes(pilot), codes(half)) == ({"few_clusters"}, set())
        assert pilot.diagnostics["effective_clusters"] < 1.2
        held += holds(pilot.average_effect["interval"], 1)
    assert held >= 17


def test_instruments_that_are_strong_only_where_it_is_quiet_are_weak():
    rng = np.random.default_rng(0)
    group, hidden = rng.integers(4, size=4000), rng.normal(size=4000)
    noise = np.where(group < 2, 0.05, 5)
    a = 0.03 * (group == 1) + noise * hidden
    table = {f"z{k}": 1.0 * (group == k) for k in (1, 2, 3)} | {"a": a, "y": a + noise * hidden}
    found = ivope.estimate_effect(table, **ROLES, instruments="z*", method="2sls")
    strength = found.diagnostics["first_stage"]["a"]
    assert strength["effective_f"] < 5 < 30 < strength["robust_f"]
    assert ("weak_instrument" in codes(found), found.grade) == (True, "unsupported")


def test_rows_that_a_join_repeated_are_unsupported_unless_they_are_clustered():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": np.arange(200), "a": np.arange(200) % 2, "y": rng.normal(size=200)})
    plain, clustered = (
        ivope.estimate_effect(pd.concat([table] * 10), **ROLES, cluster=x) for x in (None, "id")
    )
    assert (codes(plain), plain.grade, clustered.grade) == (
        {"repeated_rows"},
        "unsupported",
        "rough",
    )


def test_a_curve_jumps_from_no_dose_to_any(tmp_path):
    rng = np.random.default_rng(0)
    a = rng.uniform(0, 3, 3000) * (rng.random(3000) < 0.75)
    at = np.array([0, 0.02, 0.2, 1, 2])

    def fit(jump):
        table = {"a": a, "y": jump * (a > 0) + 0.1 * a + rng.normal(0, 0.4, 3000)}
        return ivope.estimate_effect(table, **ROLES, at={"a": at})

    found, truth = fit(0.4), 0.4 * (at > 0) + 0.1 * at
    assert found.effect == pytest.approx(truth, abs=0.04)
    assert sum(map(holds, found.interval, truth)) >= 4
    assert (found.diagnostics["shapes"], fit(0).diagnostics["shapes"]) == (
        ["a jump at a common dose"],
        [],
    )
    found.save(tmp_path / "saved")
    assert ivope.load_result(tmp_path / "saved").to_dict() == found.to_dict()


def test_curves_under_an_instrument_are_near_the_truth_and_within_their_bands():
    found = pd.DataFrame(curves.measure(seed, "auto") for seed in (0, 2, 6, 8))
    assert (found.error.mean() < 0.02, found.held.mean() > 0.9) == (True, True)


@pytest.mark.parametrize("command", ["bandit", "evaluate"])
def test_the_dose_taken_plus_one_is_no_policy(command):
    rng = np.random.default_rng(0)
    x, noise, own = rng.normal(size=(3, 1000))
    table = pd.DataFrame({"x": x, "a": x + 3 * own, "y": x + own + noise, "id": np.arange(1000)})
    table = table.assign(more=table.a + 1, rule=np.sin(3 * x))
    policies = ["columns:more", "columns:rule"]
    if command == "bandit":
        found = ivope.evaluate_bandit(table, policies, **ROLES, covariates="x")
    else:
        steps = {"observation_columns": "x", "action_columns": "a", "reward_column": "y"}
        found = ivope.evaluate(
            table, policies, horizon=1, episode_column="id", method="lstd", checks=False, **steps
        )
    assert ["policy_reads_logs" in codes(each) for each in found] == [True, False]


def test_an_undertrained_policy_is_not_told_to_rescale():
    seen = np.random.default_rng(0).normal(size=(400, 1))
    logs = ivope.Logs.from_arrays(observations=seen, actions=np.linspace(-2, 2, 400), rewards=seen)
    idle, squashed = (ivope.bind_policy(lambda s, k=k: np.tanh(k * s), logs) for k in (0.3, 3))
    assert [len(each.notices) for each in (idle, squashed)] == [0, 1]


def test_a_vague_runner_up_does_not_curse_a_sure_winner():
    def estimate(name, value, margin):
        return Estimate(
            policy=name,
            method="m",
            value=value,
            interval=(value - margin, value + margin),
            grade="rough",
        )

    pair = Comparison(method="m", policy="a", other="b", difference=15, interval=(-185, 215))
    best = best_of([estimate("a", -145, 10), estimate("b", -160, 200)], [pair])
    assert (best.tied, best.value) == (("b",), pytest.approx(-147.5, abs=2.5))


@pytest.mark.slow
def test_a_fully_observed_task_has_no_unlogged_confounder():
    parts = [(0.1, 20, 6), (1.0, 300, 7)]
    logs = ivope.Logs.joined(
        [ivope.record("CartPole-v1", balancer(slip), episodes=n, seed=k) for slip, n, k in parts]
    )
    found = ivope.evaluate(logs, balancer(0), horizon=500, effort="quick")
    assert (codes(found), found.value) == (set(), pytest.approx(500, abs=10))


def test_a_slice_of_the_random_worlds_keeps_the_promise():
    """Small worlds that need no network."""
    drawn = ((seed, calibration.Traits.draw(seed)) for seed in range(5000, 5400))
    seeds = [
        seed
        for seed, t in drawn
        if t.rows < 1500
        and (t.command != "evaluate" or (t.states and t.actions == "few" and not t.levels))
    ]
    rows = pd.DataFrame(map(calibration.measure, seeds[:24]))
    kept = rows[rows.grade != "unsupported"]
    assert rows.command.nunique() == 3
    assert (len(kept) >= 14, kept.holds.mean() >= 0.85) == (True, True)
    assert not kept.far[kept.grade == "solid"].any()
    assert (rows.grade[rows.fair] == "unsupported").sum() <= 2
