"""Intervals where rewards are rare, heavy-tailed or bounded, or where actions were never logged."""

import numpy as np
import pytest

import ivope
from ivope.results.text import span
from tests.worlds import Finite, steps


def jumps(rewards, rng, actions=2):
    """Episodes that jump at random among ten states, whatever is done."""
    s, a = rng.integers(10, size=(100, 51)), rng.integers(actions, size=(100, 50))
    cut = np.tile(np.arange(50) == 49, (100, 1))
    return steps(s[:, :-1], a, rewards(a.shape), s[:, 1:], cut & False, cut)


def always(action):
    return lambda observations: np.full(len(observations), action)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("truth", "draw", "fewest"),
    [
        (0.004, lambda rng, n: 1.0 * (rng.random(n) < 4e-4), 38),
        (2.0, lambda rng, n: rng.random(n) - 300 * (rng.random(n) < 1e-3), 37),
        (0.1, lambda rng, n: 1.0 * (rng.random(n) < 0.01), 36),
        (60.0, lambda rng, n: 1 + rng.pareto(1.2, n), 20),
    ],
    ids=["win", "loss", "click", "pareto"],
)
def test_rare_rewards_are_covered_or_warned_of(truth, draw, fewest):
    rng = np.random.default_rng(0)
    results = [
        ivope.evaluate(jumps(lambda n: draw(rng, n), rng), always(1), discount=0.9)
        for _ in range(40)
    ]
    held = np.array([r.interval[0] <= truth <= r.interval[1] for r in results])
    warned = np.array(["rare_rewards" in {w.code for w in r.warnings} for r in results])
    assert held.sum() >= fewest
    assert np.sum(~held & ~warned) <= 3
    assert warned.any() == (truth != 0.1)


def test_logs_without_a_win_do_not_prove_that_there_is_none():
    result = ivope.evaluate(jumps(np.zeros, np.random.default_rng(0)), always(1), discount=0.9)
    assert [w.code for w in result.warnings] == ["rare_rewards"]
    # None in 2,500 steps leaves a rate of up to 3.69 / 2,500, for ten discounted steps.
    assert result.interval[1] == pytest.approx(10 * 3.69 / 2500, rel=0.15)


def test_an_interval_stays_within_what_the_rewards_allow():
    logs = jumps(np.zeros, np.random.default_rng(0))
    logs["rewards"][np.argmax(logs["actions"] == 1)] = 1
    result = ivope.evaluate(logs, always(1), discount=0.9)
    assert result.interval[0] == 0 < result.value < result.interval[1]


def test_errors_from_different_unlogged_actions_do_not_cancel():
    world = Finite(actions=4)
    logs = world.logs(table=np.tile([0.5, 0.5, 0, 0], (8, 1)))
    tables = {f"tries {k}": 0.8 * np.eye(4)[0] + 0.2 * np.eye(4)[k] for k in (2, 3)}
    policies = {name: lambda s, row=row: np.tile(row, (len(s), 1)) for name, row in tables.items()}
    result = ivope.evaluate(logs, policies, discount=0.9)
    first, second = (
        world.starts @ (world.q(np.tile(row, (8, 1))) @ row) for row in tables.values()
    )
    (pair,) = (c for c in result.comparisons if c.other)
    assert pair.interval[0] < -abs(first - second) < abs(first - second) < pair.interval[1]
    assert np.ptp(pair.interval) > np.ptp(result.interval) * 0.9


def test_a_narrow_interval_on_a_large_value_shows_its_width():
    assert span((10006.93, 10007.12)) == "[10,006.93, 10,007.12]"
    assert span((-81.24, -78.5)) == "[-81.24, -78.50]"
