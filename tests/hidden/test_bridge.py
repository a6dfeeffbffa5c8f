"""Episodes whose logger saw a hidden state, on small worlds that are solved here."""

import functools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import ivope
from ivope.simulators import hidden
from ivope.simulators.pomdp import FinitePOMDP
from tests.marks import slow

DISCOUNT = 0.7
# The sick, who earn less, are treated most. Treatment helps, but the logs make it look harmful.
WORLD = FinitePOMDP(
    start=np.array([0.5, 0.5]),
    moves=np.array([[[0.85, 0.15], [0.95, 0.05]], [[0.1, 0.9], [0.3, 0.7]]]),
    rewards=np.array([[3.0, 3.0], [0.0, 0.3]]),
    emissions=np.array([[0.8, 0.2], [0.2, 0.8]]),
    observations=np.array([[0], [1]]),
    behaviour=np.array([[0.75, 0.25], [0.25, 0.75]]),
)
TABLES = {"always": [[0, 1], [0, 1]], "never": [[1, 0], [1, 0]], "by_test": [[1, 0], [0, 1]]}
POLICIES = {name: lambda x, t=table: np.array(t, float)[x[:, -1]] for name, table in TABLES.items()}


@functools.cache
def logs(seed=0, episodes=3000):
    return WORLD.logs(episodes, 10, seed)


def truth(name, horizon=None, world=WORLD):
    """By iterating on the hidden states."""
    acts, values = world.emissions @ np.array(TABLES[name]), np.zeros(2)
    for _ in range(horizon or 200):
        values = (acts * (world.rewards + DISCOUNT * world.moves @ values)).sum(1)
    return world.start @ values


def confounded(name):
    """The value in the MDP that takes the observation for the state."""
    steps, table, q = logs(), np.array(TABLES[name]), np.zeros(4)
    cell = 2 * steps.observations[:, 0] + steps.actions
    for _ in range(200):
        values = (table * q.reshape(2, 2)).sum(1)
        targets = steps.rewards + DISCOUNT * values[steps.next_observations[:, 0]]
        q = np.bincount(cell, targets) / np.bincount(cell)
    return values[steps.start_observations[:, 0]].mean()


def bridged(steps, policy, **options):
    return ivope.evaluate(steps, policy, **{"discount": DISCOUNT, "outcome_proxies": 0} | options)


def codes(estimate):
    return {warning.code for warning in estimate.warnings}


@functools.cache
def ranked():
    return bridged(logs(), POLICIES)


def test_auto_is_right_where_the_plain_estimate_is_backwards():
    assert confounded("never") > confounded("always")
    assert ranked().ranking() == ["always", "by_test", "never"]
    for estimate in ranked():
        true, facts = truth(estimate.policy), estimate.diagnostics
        assert estimate.interval[0] < true < estimate.interval[1]
        assert estimate.value == pytest.approx(true, rel=0.06)
        assert facts["plain_value"] == pytest.approx(confounded(estimate.policy), rel=1e-3)
        assert codes(estimate) == set()
    assert ranked()["never"].diagnostics["differs_from_plain"]
    assert "which is beyond noise" in ranked().summary()


@pytest.mark.slow
def test_fqe_reaches_its_own_wrong_value():
    found = bridged(
        logs(), POLICIES["always"], method="fqe", settings={"steps": 1500}, checks=False
    )
    assert confounded("always") < 0.85 * truth("always")
    assert found.value == pytest.approx(confounded("always"), rel=0.03)
    assert "baseline" in codes(found[0])
    assert found.grade == "unsupported"


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("lstd", {}),
        ("kiv", {"size": 64}),
        slow("dfiv", {"steps": 500}),
        slow("agmm", {"steps": 4000}),
    ],
)
def test_the_iv_methods_reach_the_true_one(method, settings):
    found = bridged(logs(), POLICIES["always"], method=method, settings=settings, checks=False)
    assert found.value == pytest.approx(truth("always"), rel=0.05)


def test_a_horizon():
    found = bridged(logs(), POLICIES["never"], horizon=3)
    assert found.interval[0] < truth("never", 3) < found.interval[1]
    assert found.value == pytest.approx(truth("never", 3), rel=0.06)
    assert found.diagnostics["plain_value"] > found.interval[1]


def test_without_proxies_the_warning_names_them():
    found = ivope.evaluate(logs(), POLICIES["never"], discount=DISCOUNT)
    (warning,) = found.warnings
    assert warning.code == "hidden_state"
    assert "`outcome_proxies=`" in warning.message
    assert found.grade != "solid"


@pytest.mark.slow
def test_a_logger_that_saw_nothing_more_changes_nothing():
    world = replace(WORLD, emissions=np.eye(2))
    plain = ivope.evaluate(world.logs(1000, 10, 0), POLICIES["never"], discount=DISCOUNT)
    found = [bridged(world.logs(500, 10, seed), POLICIES["never"]) for seed in range(6)]
    assert codes(plain[0]) == set()
    assert sum(each.diagnostics["differs_from_plain"] for each in found) <= 1


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "change",
    [{"emissions": np.array([[0.52, 0.48], [0.48, 0.52]])}, {"moves": np.full((2, 2, 2), 0.5)}],
    ids=["a poor test", "a state that doesn't last"],
)
def test_weak_proxies_give_a_warning_and_an_interval_that_holds(change, seed):
    world = replace(WORLD, **change)
    found = bridged(world.logs(1000, 10, seed), POLICIES["never"])
    assert "weak_proxies" in codes(found[0])
    assert found.grade == "unsupported"
    assert found.interval[0] < truth("never", world=world) < found.interval[1]


def test_a_treatment_proxy_stands_in_for_a_past_that_says_nothing():
    rng = np.random.default_rng(0)
    sick = rng.integers(2, size=20_000)
    test, pulse = ((sick + (rng.random(len(sick)) < 0.2)) % 2 for _ in range(2))
    action = (rng.random(len(sick)) < WORLD.behaviour[sick, 1]) * 1
    steps = {"observations": test[:, None], "actions": action, "terminals": np.ones(len(sick))}
    steps |= {"rewards": WORLD.rewards[sick, action], "pulse": pulse}
    assert "weak_proxies" in codes(bridged(steps, POLICIES["never"])[0])
    found = bridged(steps, POLICIES["never"], treatment_proxies="pulse")
    assert codes(found[0]) == set()
    assert found.value == pytest.approx(1.5, abs=0.08)

    steps["observations"] = np.column_stack([pulse, test])
    inside = {"outcome_proxies": 1, "treatment_proxies": 0}
    assert bridged(steps, POLICIES["never"], **inside).value == pytest.approx(1.5, abs=0.08)
    with pytest.raises(ivope.InputError, match="reads a column"):
        bridged(steps, lambda x: x[:, 0], **inside)


def test_a_step_table_from_the_shell(cli, tmp_path):
    steps = logs()
    site = np.array(["north", "south"])[steps.episode % 2]
    table = pd.DataFrame({"episode": steps.episode, "step": steps.steps(), "site": site})
    table["test"] = np.array(["clear", "positive"])[steps.observations[:, 0]]
    table["action"] = np.array(["wait", "treat"])[steps.actions]
    table = table.assign(reward=steps.rewards + steps.episode % 2, plan="treat", done=0, ward="a")
    table.sample(frac=1, random_state=0).to_csv(tmp_path / "ward.csv", index=False)
    (found,) = cli.json(
        *("evaluate", tmp_path / "ward.csv", "--policy", "columns:plan", "--discount", DISCOUNT),
        *("--observation-columns", "site,test", "--outcome-proxies", "test"),
        *("--treatment-proxies", "ward", "--save", tmp_path / "saved"),
        *("--report", tmp_path / "report.html"),
    )["results"]
    assert found["value"] == pytest.approx(truth("always") + 0.5 / (1 - DISCOUNT), rel=0.04)
    assert ivope.load_result(tmp_path / "saved").to_dict()["results"] == [found]
    assert "Without the proxies" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outcome_proxies": "pulse"}, "no part of the observation"),
        ({"outcome_proxies": 3}, "numbers from 0 to 0"),
        ({"treatment_proxies": 0}, "one role"),
        ({"outcome_proxies": None, "treatment_proxies": 0}, "needs `outcome_proxies=`"),
        ({"history": 2}, "instrument"),
        ({"action_type": "continuous"}, "discrete actions"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ivope.InputError, match=message):
        bridged(logs(0, 50), lambda x: x[:, 0], **options)


def test_the_generated_ward_has_the_values_of_its_rollouts():
    ward = ivope.generate_episodes("ward", episodes=20)
    treated = replace(hidden.ward(1), behaviour=np.tile([0.0, 1.0], (3, 1))).logs(4000, 60, 0)
    assert treated.mean_return(0.9) == pytest.approx(ward.truth["always"], rel=0.015)
