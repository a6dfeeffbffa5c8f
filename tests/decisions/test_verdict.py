"""The verdict, on bandits whose arms have known means."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import ivope
from ivope.estimands.base import Estimation
from ivope.inference.answer import Answer
from ivope.inference.simultaneous import joint_level
from ivope.results.decision import decide
from ivope.results.rule import ShippingRule

ROLES = {"outcome": "profit", "treatment": "arm", "method": "snips", "context": "x"}


def always(arm):
    return lambda x: np.full(len(x), arm)


def shop(rows=3000, seed=0):
    """Arms 0 to 2 earn 5, 5 and 6, and cost 1, 1 and 8. Arm 3 was never tried."""
    rng = np.random.default_rng(seed)
    arm, x = rng.integers(3, size=rows), rng.integers(2, size=rows)
    profit, cost = rng.normal(np.take([[5, 5, 6], [1, 1, 8]], arm, axis=1))
    return pd.DataFrame({"x": x, "arm": arm, "profit": profit, "cost": cost, "propensity": 1 / 3})


def decided(arms, table=None, **options):
    policies = {f"arm {k}": always(k) for k in arms}
    return ivope.evaluate_bandit(shop() if table is None else table, policies, **ROLES | options)


@pytest.mark.parametrize(
    ("arms", "options", "verdict", "policy"),
    [
        ([0, 2], {}, "ship", "arm 2"),
        ([0], {}, "keep", None),
        ([0], {"margin": 0.6}, "ship", "arm 0"),
        ([2], {"margin": -1}, "keep", None),
        ([0, 2], {"lower_is_better": True}, "ship", "arm 0"),
        ([2], {"lower_is_better": True, "margin": 1}, "ship", "arm 2"),
        ([0, 1], {"baseline": "arm 0"}, "undecided", None),
        ([0, 1], {"baseline": "arm 0", "margin": 0.3}, "ship", "arm 1"),
        ([0, 2], {"baseline": "arm 2"}, "keep", None),
        ([0, 2], {"margin": 0.6, "require": "cost<=5"}, "ship", "arm 0"),
        ([2], {"require": ["value >= 5", "Cost <= 5"]}, "keep", None),
        ([2], {"require": "cost<=8"}, "undecided", None),
    ],
)
def test_the_verdict_follows_the_rule(arms, options, verdict, policy):
    result = decided(arms, **options)
    assert (result.decision["verdict"], result.decision["policy"]) == (verdict, policy)
    asked = bool(options.keys() - {"lower_is_better"})
    assert result.summary().startswith(result.decision["reason"]) == asked


def test_an_unsupported_policy_never_ships_and_is_never_beaten():
    table = shop().query("arm < 2 or x == 0").assign(propensity=lambda t: 1 / (3 - t.x))
    for options in ({"margin": 100}, {"baseline": "arm 2", "margin": 100}):
        arms = [2] + [0] * ("baseline" in options)
        found = decided(arms, table, **options).decision
        assert (found["verdict"], found["settled_by"]) == ("undecided", "other logs")


def made_up(gains, rng, size=400, bias=0.0):
    """Estimations whose errors are those of means of independent samples."""

    def answer(mean):
        draws = rng.normal(mean, 1, size)
        return Answer(float(draws.mean()), {"rows": (draws - draws.mean()) / size})

    base = Answer(0.0, {"rows": np.zeros(size)})
    own = (answer(gain).with_bias({"model": bias}) for gain in gains)
    found = {str(k): Estimation(answer=x, behaviour=base, grade="rough") for k, x in enumerate(own)}
    return decide(ShippingRule(0.1), {"reward": found}, 0.95, False, "rows", size)


def test_twenty_candidates_at_the_margin_seldom_ship():
    rng = np.random.default_rng(0)
    assert sum(made_up([-0.1] * 20, rng)["verdict"] == "ship" for _ in range(100)) <= 6
    assert all(made_up([0.2] + [-0.1] * 19, rng)["policy"] == "0" for _ in range(10))


def test_shared_errors_count_once():
    rng = np.random.default_rng(0)
    apart = [Answer(0.0, {"rows": x}) for x in rng.normal(size=(20, 5000))]
    assert joint_level(apart[:1] * 20, 0.95) == pytest.approx(0.95, abs=0.005)
    tail = (1 - joint_level(apart, 0.95)) / 2
    assert special.ndtri(tail) == pytest.approx(special.ndtri(0.025 / 20), abs=0.05)


def test_the_size_that_is_named_would_settle_it():
    rng = np.random.default_rng(3)
    first = made_up([-0.05], rng)
    assert (first["verdict"], first["settled_by"]) == ("undecided", "more logs")
    again = [made_up([first["difference"]], rng, first["needed"])["verdict"] for _ in range(100)]
    assert 68 <= 100 - again.count("undecided") <= 92
    assert made_up([0.0], rng, bias=0.2)["settled_by"] == "other logs"


def test_the_size_that_is_named_allows_for_events_that_were_never_seen():
    def verdict(rows):
        return decided([2], shop(rows).assign(cost=0), require="cost<=0.002").decision

    needed = verdict(300)["needed"]
    assert [verdict(int(k * needed))["verdict"] for k in (0.7, 1.2)] == ["undecided", "ship"]


def test_one_candidate_pays_nothing_for_its_requirements():
    found = decided([2], margin=-0.66, require="cost<=20")
    low, high = found.comparisons[0].interval
    assert f"between {low:.4f} and {high:.4f}" in found.decision["reason"]
    assert "It does keep to cost ≤ 20." in found.decision["reason"]


def test_a_requirement_that_may_mean_a_column_is_refused():
    with pytest.raises(ivope.InputError, match="both a column and"):
        decided([0], shop().assign(value=1.0), require="value<=5")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"require": "cost"}, "such as"),
        ({"require": "cost<=nan"}, "such as"),
        ({"require": "price<=5"}, "price"),
        ({"margin": "wide"}, "Give a number"),
        ({"baseline": "arm 7"}, "choose from: arm 0"),
        ({"baseline": "arm 0"}, "the only policy"),
    ],
)
def test_a_bad_rule_is_refused(options, cause):
    with pytest.raises(ivope.InputError, match=cause):
        decided([0], **options)


def test_the_gate_is_the_exit_code(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shop().to_csv("shop.csv", index=False)
    (tmp_path / "rules.py").write_text("old = lambda x: 0 * x[:, 0]\nnew = lambda x: 2 + old(x)\n")
    command = ["bandit", "shop.csv", "--outcome", "profit", "--treatment", "arm", "--context", "x"]
    command += ["--policy", "rules.py:old", "--policy", "rules.py:new", "--method", "snips"]
    assert cli(*command, "--baseline", "old", "--gate").exit_code == 0
    shut = cli(*command, "--baseline", "new", "--gate", "--save", "kept")
    assert (shut.exit_code, shut.stdout.startswith("Keep rules.py:new")) == (3, True)
    assert ivope.load_result("kept").decision["verdict"] == "keep"
    assert cli.json(*command, "--require", "cost<=0")["decision"]["verdict"] == "keep"
