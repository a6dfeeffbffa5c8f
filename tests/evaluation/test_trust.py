"""Intervals, warnings and rankings."""

import numpy as np
import pytest

import ivope
from tests.marks import slow
from tests.worlds import Cart, Finite

WORLD, CART = Finite(), Cart()


def codes(logs, policy, **options):
    return {w.code for w in ivope.evaluate(logs, policy, discount=0.9, **options).warnings}


@pytest.mark.parametrize(("episodes", "length"), [(100, 25), slow(4, 400)])
def test_intervals_cover_the_truth_without_being_wide(episodes, length):
    world = Finite()
    world.ends *= episodes > 10
    results = [
        ivope.evaluate(world.logs(episodes, length, seed), world.policy(), discount=0.9)
        for seed in range(60)
    ]
    low, high = np.array([result.interval for result in results]).T
    assert np.sum((low <= world.value()) & (world.value() <= high)) >= 53
    spread = np.std([result.value for result in results])
    assert np.median(high - low) / 2 < 3.3 * spread
    wanted = {"few_episodes"} if episodes < 10 else set()
    assert sum({w.code for w in result.warnings} == wanted for result in results) >= 54


@pytest.mark.slow
def test_a_closed_forms_own_interval_covers_without_being_wide():
    """With checks on, the interval holds that of auto, and covers whatever the method does."""
    settings = {"features": "polynomial"}
    options = {"discount": 0.9, "method": "lstd", "settings": settings, "checks": False}
    results = [ivope.evaluate(CART.logs(150, 10, k), CART.policy(), **options) for k in range(30)]
    low, high = np.array([result.interval for result in results]).T
    assert np.sum((low <= CART.value()) & (CART.value() <= high)) >= 26
    assert np.median(high - low) / 2 < 2.8 * np.std([result.value for result in results])
    assert "unchecked" in {warning.code for warning in results[0].warnings}


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    """Lets the tests in which auto meets the same logs train it once."""
    return tmp_path_factory.mktemp("checkpoints")


@pytest.mark.slow
def test_a_good_fit_on_continuous_states_is_quiet_and_covers(checkpoints):
    options = {"method": ["auto", "lstd"], "checkpoints": checkpoints}
    result = ivope.evaluate(CART.logs(), CART.policy(), discount=0.9, **options)
    for estimate in result:
        assert estimate.interval[0] < CART.value() < estimate.interval[1]
        assert abs(estimate.value - CART.value()) < 1.96 * estimate.stderr < -CART.value() / 6
        assert np.ptp(estimate.interval) < 1.5 * 2 * 1.96 * estimate.stderr
        assert estimate.value == pytest.approx(CART.value(), rel=0.05)
        assert estimate.warnings == ()
    assert "approximation" in result[0].covers
    # The interval of lstd holds that of auto, so only an unchecked one can miss by itself.
    own = ivope.evaluate(CART.logs(), CART.policy(), discount=0.9, method="lstd", checks=False)
    assert own.interval[0] < CART.value() < own.interval[1]
    assert np.ptp(own.interval) < -CART.value() / 5


def test_an_action_that_was_never_logged():
    logs = WORLD.logs(table=np.tile([0.5, 0.5, 0], (8, 1)))
    assert {"unlogged_action", "low_coverage"} <= codes(logs, WORLD.policy())


@pytest.mark.slow
def test_a_region_that_was_never_visited(checkpoints):
    starts = np.random.default_rng(0).normal([9, 0], 0.5, (200, 2))
    assert "low_coverage" in codes(
        CART.logs(), CART.policy(), starts=starts, checkpoints=checkpoints
    )


@pytest.mark.slow
def test_a_starved_first_stage():
    settings = {"share_features": False, "instrument_widths": (1,), "steps": 2000, "widths": (32,)}
    settings["traces"] = False
    assert "stage1_underfit" in codes(
        WORLD.logs(), WORLD.policy(), method="dfiv", settings=settings
    )


def test_too_few_steps():
    assert "not_converged" in codes(
        WORLD.logs(), WORLD.policy(), method="fqe", settings={"steps": 20}
    )


@pytest.mark.slow
def test_a_hidden_velocity():
    """Speed pays, and a steady push of 0.5 takes its mean to 1.25 · (1 − 0.8ᵗ)."""
    logs, truth = CART.logs(), (2 + 1.25) / (1 - 0.9) - 1.25 / (1 - 0.9 * 0.8)
    logs["rewards"] = 2 + logs["observations"][:, 1]
    logs |= {key: logs[key][:, :1] for key in ("observations", "next_observations")}
    options = {"discount": 0.9, "effort": "quick", "settings": {"model": False}}
    found = ivope.evaluate(logs, lambda position: 0 * position + 0.5, **options)
    assert found.value < 0.9 * truth
    assert "hidden_state" in {warning.code for warning in found.warnings}


def test_a_hidden_context_that_lasts_for_an_episode():
    logs = WORLD.logs()
    logs["rewards"] += ivope.load_logs(logs).episode % 2
    assert "hidden_state" in codes(logs, WORLD.policy())


@pytest.mark.slow
def test_features_that_cannot_hold_q(checkpoints):
    options = {"settings": {"features": "polynomial", "degree": 1}, "checkpoints": checkpoints}
    result = ivope.evaluate(CART.logs(), CART.policy(), discount=0.9, method="lstd", **options)
    assert abs(result.value - CART.value()) > 1.96 * result[0].stderr
    assert {"moment_violation", "methods_disagree"} <= {w.code for w in result.warnings}
    assert result.interval[0] < CART.value() < result.interval[1]
    # It is the least interval that holds both the method's own, which misses, and auto's.
    own = ivope.evaluate(
        CART.logs(), CART.policy(), discount=0.9, method="lstd", checks=False, **options
    )
    auto = ivope.evaluate(CART.logs(), CART.policy(), discount=0.9, checkpoints=checkpoints)
    assert own.interval[1] < auto.interval[0]
    assert result.interval == pytest.approx((own.interval[0], auto.interval[1]), rel=0.01)
    assert result.grade != "solid"


def test_a_value_that_the_rewards_do_not_allow():
    """A line through the logged states runs off to any value far from them."""
    logs = CART.logs()
    logs["rewards"] = np.tanh(logs["observations"][:, 0])
    options = {"method": "lstd", "settings": {"features": "polynomial", "degree": 1}}
    assert "out_of_range" in codes(logs, CART.policy(), starts=[[50.0, 0]], checks=False, **options)


def test_five_policies_are_ranked_with_paired_intervals():
    greeds = {"c": 0.5, "a": 1.0, "e": -0.3, "b": 0.75, "d": 0.25}
    policies = {name: WORLD.policy(greed) for name, greed in greeds.items()}
    result = ivope.evaluate(WORLD.logs(), policies, discount=0.9)
    assert result.ranking() == list("abcde")
    pairs = {(c.policy, c.other): c for c in result.comparisons}
    low, high = pairs["a", "b"].interval
    assert low < WORLD.value(1.0) - WORLD.value(0.75) < high
    assert high - low < np.ptp(result[1].interval) / 2
    assert [pairs[name, None].verdict for name in "ade"] == ["better", "better", "worse"]


def test_the_logging_policy_is_valued_past_its_time_limits():
    result = ivope.evaluate(WORLD.logs(2000, length=4), WORLD.policy(), discount=0.9)
    assert result.logged_return < 0.6 * WORLD.value(greed=0)
    assert result.logging_interval[0] < WORLD.value(greed=0) < result.logging_interval[1]
    assert np.ptp(result.logging_interval) < 0.1 * WORLD.value(greed=0)
