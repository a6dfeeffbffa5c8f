"""Weighted estimators on episodes, against dynamic programming."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ivope
from ivope.data import bind_policy
from ivope.data.logs import pieces
from ivope.problems.bellman import bellman
from tests.marks import slow
from tests.weights.journeys import Journeys
from tests.worlds import Cart, Finite

WORLD = Journeys()
WEIGHTED = ["ips", "snips", "dr"]


def codes(estimate):
    return {notice.code for notice in estimate.warnings}


def holds(estimate, truth):
    return estimate.interval[0] < truth < estimate.interval[1]


def uniformly_logged(world, **options):
    logs = world.logs(**options)
    return logs | {"propensities": np.full(len(logs["rewards"]), 1 / 3)}


def test_ended_episodes_keep_their_weight_and_earn_nothing():
    world = Finite()
    world.ends += 0.2
    logs, horizon = uniformly_logged(world, episodes=300, length=6), 5
    ends = logs["terminals"] | logs["timeouts"]
    episode = np.cumsum(ends) - ends
    step = np.arange(len(ends)) - np.searchsorted(episode, episode)
    ratios, rewards = np.ones((300, 6)), np.zeros((300, 6))
    ratios[episode, step] = 3 * world.table(0.3)[logs["observations"], logs["actions"]]
    rewards[episode, step] = 0.9**step * logs["rewards"]

    def snips(kept):
        rho = ratios.cumprod(1)[kept]
        return ((rho * rewards[kept]).sum(0) / rho.sum(0))[:horizon].sum()

    options = {"discount": 0.9, "horizon": horizon, "method": WEIGHTED}
    result = ivope.evaluate(logs, world.policy(0.3), **options)
    assert result["ips"].value == pytest.approx((ratios.cumprod(1) * rewards)[:, :5].sum() / 300)
    assert result["snips"].value == pytest.approx(snips(slice(None)))
    jackknife = np.std([snips(np.arange(300) != k) for k in range(300)]) * 299**0.5
    assert result["snips"].stderr == pytest.approx(jackknife, rel=0.05)


@pytest.mark.parametrize(("horizon", "length"), [(8, 8), (3, 8), (18, 18)])
def test_all_hold_the_truth_and_dr_is_the_narrowest(horizon, length):
    greed = 0.5 if horizon < 10 else 0.3
    logs = WORLD.logs(length=length)
    result = ivope.evaluate(logs, WORLD.policy(greed), horizon=horizon, method=WEIGHTED)
    assert [(holds(e, WORLD.value(greed, horizon)), codes(e)) for e in result] == [
        (True, set())
    ] * 3
    assert np.ptp(result["dr"].interval) < np.ptp(result["ips"].interval) / 2
    assert not holds(result["dr"], result.logging_value)


def test_a_fitted_tail_follows_a_time_limit_and_is_checked():
    world = Finite()
    logs = uniformly_logged(world, episodes=1000, length=5)
    for found in ivope.evaluate(logs, world.policy(0.4), discount=0.9, method=WEIGHTED):
        assert (holds(found, world.value(0.4)), codes(found)) == (True, {"fitted_tail"})
        assert found.value == pytest.approx(world.value(0.4), rel=0.06)


def test_large_logs_are_weighted_whole(monkeypatch):
    world = Finite()
    logs, options = uniformly_logged(world, length=60), {"discount": 0.9, "method": WEIGHTED}
    whole = ivope.evaluate(logs, world.policy(0.2), **options)
    monkeypatch.setattr(pieces, "PIECE_ROWS", 3000)
    streamed = ivope.evaluate(logs, world.policy(0.2), **options)
    assert streamed.data["sampled"] <= 3000
    assert [e.value for e in streamed] == pytest.approx([e.value for e in whole], rel=0.01)
    assert streamed["ips"].stderr == pytest.approx(whole["ips"].stderr, rel=0.01)


def test_propensities_are_estimated_only_on_request():
    logs, options = WORLD.logs(), {"horizon": 8, "method": "dr"}
    del logs["propensities"]
    with pytest.raises(ivope.InputError, match='"estimate_propensities": True'):
        ivope.evaluate(logs, WORLD.policy(0.5), **options)
    settings = {"estimate_propensities": True}
    found = ivope.evaluate(logs, WORLD.policy(0.5), settings=settings, **options)[0]
    assert (holds(found, WORLD.value()), codes(found)) == (True, {"estimated_propensities"})
    assert np.ptp(found.interval) < 0.03 * WORLD.value()


def test_continuous_actions_use_the_policys_density_or_a_kernel():
    world, logs = Cart(), Cart().logs(1500, length=3)
    usual = world.policy(0.4)(logs["observations"])
    logs["propensities"] = stats.norm.pdf(logs["actions"], usual, 0.8).ravel()

    def drawn(observations, rng):
        return rng.normal(world.policy(0.7)(observations), 0.6)

    def known(observations, rng):
        return drawn(observations, rng)

    known.density = lambda x, actions: stats.norm.pdf(actions, world.policy(0.7)(x), 0.6)
    rng, truth = np.random.default_rng(1), 0.0
    x = rng.normal(size=(200_000, 2))
    for _ in range(3):
        a = drawn(x, rng)
        truth -= (x**2).sum(1).mean() + (a**2).mean() / 10
        x = x @ world.drift.T + a * world.push + world.noise * rng.normal(size=x.shape)
    result = ivope.evaluate(logs, [drawn, known], horizon=3, method=["ips", "dr"])
    assert [holds(e, truth) for e in result] == [True] * 4
    assert [e.value for e in result] == pytest.approx([truth] * 4, rel=0.1)
    assert ["kernel" in e.covers for e in result] == [True, True, False, False]


def test_segments_are_weighted_apart():
    logs = WORLD.logs(length=2)
    table = pd.DataFrame(logs).assign(first=np.repeat(logs["observations"][::2] == 0, 2))
    found = ivope.evaluate(table, WORLD.policy(0.5), horizon=2, method="dr", by="first")[0]
    low, high = found.segments["True"]["interval"]
    assert low < WORLD.q(WORLD.table(0.5), 2)[0] @ WORLD.table(0.5)[0] < high < low + 0.4


def test_mwl_needs_no_propensities_and_has_its_own_interval():
    world, options = Finite(), {"method": "mwl", "checks": False, "settings": {"steps": 500}}
    result = ivope.evaluate(world.logs(), world.policy(), discount=0.9, **options)
    assert holds(result[0], world.value())
    assert result.value == pytest.approx(world.value(), rel=0.04)
    assert not holds(result[0], result.logging_value)


def test_auto_follows_the_weights_where_the_logger_read_more():
    rng = np.random.default_rng(0)
    keen = rng.random(8000) < 0.5
    chance = np.where(keen, 0.85, 0.15)
    a = (rng.random(8000) < chance).astype(int)
    logs = {
        "observations": rng.integers(4, size=8000),
        "actions": a,
        "rewards": 1.0 * (rng.random(8000) < 0.1 + 0.3 * keen - 0.05 * a),
        "propensity": np.where(a, chance, 1 - chance),
        "terminals": np.ones(8000, bool),
    }
    policies = [lambda x: np.zeros(len(x), int), lambda x: np.ones(len(x), int)]
    for found, truth in zip(ivope.evaluate(logs, policies, discount=1), (0.25, 0.2), strict=True):
        assert (holds(found, truth), codes(found)) == (True, {"unlogged_confounder"})
        assert abs(found.candidates[0]["value"] - truth) > 0.08


@pytest.mark.parametrize(("horizon", "name"), [(5, "dr"), slow(60, "reweighted steps")])
def test_auto_sees_a_hidden_mood_at_any_horizon(horizon, name):
    world = Journeys(sway=0.2)
    logs, truth = world.logs(10_000 // horizon, horizon), world.value(0.9, horizon)
    found = ivope.evaluate(logs, world.policy(0.9), horizon=horizon)[0]
    assert (holds(found, truth), "unlogged_confounder" in codes(found)) == (True, True)
    assert (found.candidates[-1]["name"], found.candidates[-1]["weight"]) == (name, 1)
    assert found.candidates[0]["value"] > found.interval[1]


def test_auto_blends_sound_weights_and_leaves_out_wrong_ones():
    logs = WORLD.logs()
    found = ivope.evaluate(logs, WORLD.policy(0.5), horizon=8)[0]
    values = [each["value"] for each in found.candidates]
    assert (holds(found, WORLD.value()), codes(found)) == (True, set())
    assert min(values) < found.value < max(values)
    logs["propensities"] *= 0.8
    found = ivope.evaluate(logs, WORLD.policy(0.5), horizon=8)[0]
    assert (holds(found, WORLD.value()), codes(found)) == (True, {"propensities_unused"})


def test_traces_are_never_cut_on_a_policys_own_logs():
    world = Finite()
    logs = world.logs(20, table=world.table())
    logs = ivope.load_logs(
        logs | {"propensities": world.table()[logs["observations"], logs["actions"]]}
    )
    traces = bellman(logs, bind_policy(world.policy(), logs), 0.9).traces
    np.testing.assert_allclose(traces.carry, 0.9 * ~traces.first, rtol=1e-5)
