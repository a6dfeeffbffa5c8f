"""Bandits without proxies, against values that are worked out here."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import special, stats

import ivope
from ivope.cli import main

ROLES = {"outcome": "y", "treatment": "offer"}
OFFERS = np.array(["call", "mail", "none"])
ALL = ["auto", "ips", "snips", "dr"]


def shop(n=3000, seed=0):
    """The logger calls those who would buy anyway. Gives the table, and every offer's mean."""
    rng = np.random.default_rng(seed)
    age, gold = rng.normal(size=n), rng.random(n) < 0.4
    chances = special.softmax(np.outer(0.7 * age + gold, [1, 0, -0.5]), axis=1)
    means = (2 * age + 2 * gold)[:, None] + np.column_stack([gold, 0.5 * age, 0 * age])
    a, rows = (chances.cumsum(1)[:, :-1] < rng.random((n, 1))).sum(1), np.arange(n)
    table = {"age": age, "plan": np.where(gold, "gold", "basic"), "offer": OFFERS[a]}
    table |= {"y": means[rows, a] + rng.normal(size=n), "pscore": chances[rows, a]}
    return pd.DataFrame(table), means


def call_gold(context):
    return np.where(context[:, 1] == "gold", "call", "none")


def always(action):
    return lambda context: np.full(len(context), action)


def codes(estimate):
    return {notice.code for notice in estimate.warnings}


def holds(estimate, truth):
    return estimate.interval[0] < truth < estimate.interval[1]


def test_the_estimators_follow_their_formulas_and_hold_the_truth():
    table = shop()[0]
    result = ivope.evaluate_bandit(table, call_gold, covariates="age,plan", method=ALL, **ROLES)
    w = (table.offer == np.where(table.plan == "gold", "call", "none")) / table.pscore
    assert result["ips"].value == pytest.approx((w * table.y).mean())
    assert result["ips"].stderr == pytest.approx(stats.sem(w * table.y))
    assert result["snips"].value == pytest.approx(np.average(table.y, weights=w))
    assert result["ips"].diagnostics["effective_sample_size"] == pytest.approx(
        w.sum() ** 2 / (w @ w)
    )
    assert [(holds(e, 1.2), codes(e)) for e in result] == [(True, set())] * 4
    assert result["dr"].stderr < 0.7 * result["ips"].stderr


def test_covariates_stand_in_for_propensities_and_the_result_says_so():
    table = shop()[0].drop(columns="pscore")
    found = ivope.evaluate_bandit(table, always("call"), covariates="age,plan", **ROLES)[0]
    assert table.y[table.offer == "call"].mean() > 2
    assert (holds(found, 1.2), codes(found)) == (True, {"estimated_propensities"})
    assert np.ptp(found.interval) < 0.3
    with pytest.raises(
        ivope.InputError, match="Nothing accounts for the behaviour policy's choice"
    ):
        ivope.evaluate_bandit(table, always("call"), **ROLES)


def test_propensities_are_followed_where_the_logger_read_more():
    found = ivope.evaluate_bandit(shop()[0], always("call"), covariates="plan", **ROLES)[0]
    assert (holds(found, 1.2), codes(found)) == (True, {"unlogged_confounder"})
    assert found.diagnostics["model_value"] > 1.8


def test_every_form_of_a_policy_gives_one_value_from_a_shell(tmp_path):
    table = shop(400)[0]
    table.loc[::7, "age"] = np.nan
    gold = 1.0 * (table.plan == "gold")
    table = table.assign(
        p_none=1 - gold, p_call=gold, p_mail=0, pick=OFFERS[2 - 2 * gold.astype(int)]
    )
    table.to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "p.py").write_text(
        "import numpy as np\n"
        "def frame(x): return np.where(x['plan'] == 'gold', 'call', 'none')\n"
        "def chances(x): return np.eye(3)[np.where(x[:, 1] == 'gold', 0, 2)]\n"
    )
    policies = ["columns:p_*", "columns:pick", f"{tmp_path}/p.py:frame", f"{tmp_path}/p.py:chances"]
    flags = ["--outcome", "y", "--treatment", "offer", "--covariates", "age,plan", "--json"]
    flags += [word for policy in policies for word in ("--policy", policy)]
    flags += ["--report", str(tmp_path / "r.html"), "--save", str(tmp_path / "saved")]
    run = CliRunner().invoke(main, ["bandit", str(tmp_path / "t.csv"), *flags])
    values = [each["value"] for each in json.loads(run.stdout)["results"]]
    assert values == pytest.approx([ivope.load_result(tmp_path / "saved").value] * 4)


def test_policies_are_ranked_and_copies_in_a_cluster_add_nothing():
    table = shop(1500)[0].assign(user=np.arange(1500))
    policies = {"none": always("none"), "call": always("call")}
    options = {"covariates": "age,plan", "cluster": "user", "method": ["dr", "ips"], **ROLES}
    once = ivope.evaluate_bandit(table, policies, **options)
    thrice = ivope.evaluate_bandit(pd.concat([table] * 3), policies, **options)
    assert once.ranking() == ["call", "none"]
    assert thrice["call", "ips"].stderr == pytest.approx(once["call", "ips"].stderr)


@pytest.mark.slow
def test_rare_clicks_are_covered_within_the_possible_range():
    held = 0
    for seed in range(60):
        rng, chances = np.random.default_rng(seed), np.geomspace(1, 100, 20)
        chances /= chances.sum()
        a = rng.choice(20, 2000, p=chances)
        rates = np.linspace(0.01, 0.001, 20)
        table = {"offer": a, "y": rng.random(2000) < rates[a], "propensity": chances[a]}
        found = ivope.evaluate_bandit(table, lambda x: np.full((len(x), 20), 0.05), **ROLES)[0]
        assert 0 <= found.interval[0] < found.interval[1] < 0.2
        held += holds(found, rates.mean())
    assert held >= 56


def test_values_follow_a_shift_and_a_scale():
    table, options = shop(400)[0], {"covariates": "age,plan", "method": ["auto", "snips"], **ROLES}
    plain = ivope.evaluate_bandit(table, call_gold, **options)
    moved = ivope.evaluate_bandit(table.assign(y=1000 + 10 * table.y), call_gold, **options)
    for before, after in zip(plain, moved, strict=True):
        np.testing.assert_allclose(after.interval, 1000 + 10 * np.array(before.interval), atol=0.01)


def test_what_weights_cannot_support_is_graded_so():
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=1000)
    a = np.where(x, 1, 2 * rng.integers(2, size=1000))
    table = {"x": x, "offer": a, "y": rng.random(1000), "propensity": np.where(x, 1, 0.5)}
    policies = {"new": always(7), "elsewhere": always(0)}
    for found in ivope.evaluate_bandit(table, policies, covariates="x", **ROLES):
        assert ("no_support" in codes(found), found.grade) == (True, "unsupported")
    a = (np.arange(1000) < 2) * 1
    table |= {"offer": a, "propensity": np.where(a, 0.002, 0.998)}
    for found in ivope.evaluate_bandit(table, always(1), method=ALL, **ROLES):
        assert (codes(found), found.grade) == (
            {"low_effective_sample", "no_support"},
            "unsupported",
        )


@pytest.mark.parametrize("logged", [True, False])
def test_amounts_are_weighted_by_a_kernel_or_a_density(logged):
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    dose = 0.5 * x + rng.normal(size=3000)
    table = {"x": x, "offer": dose, "y": 3 + x * dose - dose**2 + 0.3 * rng.normal(size=3000)}
    table |= {"propensity": stats.norm.pdf(dose, 0.5 * x)} if logged else {}

    def drawn(context, rng):
        return rng.normal(0.2 * context, 0.5)

    def known(context, rng):
        return drawn(context, rng)

    known.density = lambda context, actions: stats.norm.pdf(actions, 0.2 * context, 0.5)
    policies = {"fixed": lambda context: 0.2 * context, "drawn": drawn, "known": known}
    result = ivope.evaluate_bandit(table, policies, covariates="x", method=ALL, **ROLES)
    assert [holds(e, 3.16 if e.policy == "fixed" else 2.91) for e in result] == [True] * 12
    assert max(np.ptp(e.interval) for e in result if e.method == "auto") < 0.2
    if logged:
        w = known.density(x, dose) / table["propensity"]
        assert result["known", "ips"].value == pytest.approx(np.mean(w * table["y"]))


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("pscore", 0, "is 0 in 1 row"),
        ("pscore", -0.3, "logarithms"),
        ("pscore", 35, "percentages"),
        ("pscore", np.nan, "empty"),
        ("offer", None, "`offer` is empty"),
    ],
)
def test_a_bad_cell_is_refused_with_its_row(column, cell, message):
    table = shop(50)[0]
    table.loc[17, column] = cell
    with pytest.raises(ivope.InputError, match=f"(?=.*{message}).*row 17"):
        ivope.evaluate_bandit(table, always("call"), **ROLES)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"context": "offer"}, "two roles"),
        ({"covariates": "pscore"}, "two roles"),
        ({"method": "kpv"}, "No proxies were given"),
        ({"policy": always("fax")}, "none of the logged actions"),
        ({"policy": lambda x: np.full((len(x), 2), 0.5)}, "has 3 actions"),
    ],
)
def test_a_wrong_question_is_refused(options, message):
    with pytest.raises(ivope.InputError, match=message):
        ivope.evaluate_bandit(shop(50)[0], **{"policy": always("call"), **ROLES, **options})


def test_labels_that_nearly_match_are_pointed_out():
    table = shop(50)[0]
    table.loc[3, "offer"] = "Call"
    assert "similar_labels" in codes(ivope.evaluate_bandit(table, always("call"), **ROLES)[0])
