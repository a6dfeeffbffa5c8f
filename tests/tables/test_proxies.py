"""Proxy curves and bandit values, on a discrete model that matrix inversion solves."""

import numpy as np
import pandas as pd
import pytest

import ivope
from tests.promises.releases import lost_keys

# The hidden cause U, the proxies Z and W, and the action A are each 0 or 1.
P_Z, P_W = np.array([0.15, 0.85]), np.array([0.1, 0.8])  # The chance of a 1, by U.
P_A = np.array([[0.15, 0.3], [0.7, 0.85]])  # By U and Z.
MEAN = np.array([[0.0, 1.0], [4.0, 3.0]])  # By U and A.
ROLES = {"outcome": "y", "treatment": "a", "treatment_proxies": "z", "outcome_proxies": "w"}
CURVE = MEAN.mean(0)
OPPOSE = np.mean(P_Z * MEAN[:, 0] + (1 - P_Z) * MEAN[:, 1])  # The value of acting as 1 − Z.


def draw(rows=8000, seed=0, p_w=P_W):
    rng = np.random.default_rng(seed)
    u = rng.integers(2, size=rows)
    z, w = (1 * (rng.random(rows) < p[u]) for p in (P_Z, p_w))
    a = 1 * (rng.random(rows) < P_A[u, z])
    return pd.DataFrame({"y": MEAN[u, a] + rng.normal(0, 0.3, rows), "a": a, "z": z, "w": w})


def oppose(context):
    return 1 - context[:, 0]


def inverted(table):
    """The bridge h[a, w] that solves P(w | z, a) h = E[y | z, a] in the sample."""
    means = table.groupby(["a", "z"]).mean()
    chances = [np.column_stack([1 - means.w[a], means.w[a]]) for a in (0, 1)]
    return np.array([np.linalg.solve(chances[a], means.y[a]) for a in (0, 1)])


@pytest.mark.parametrize("method", ["auto", "kpv", "pmmr", "dfpv", "nmmr"])
def test_the_curve_and_a_policys_value(method, tmp_path):
    table = draw()
    options = {"method": method, "checkpoints": tmp_path}  # One training serves both.
    if method in ("auto", "dfpv"):
        options["settings"] = {"steps": 100}  # Features of two levels need few.
    bridge = inverted(table)
    np.testing.assert_allclose(bridge[:, table.w].mean(1), CURVE, atol=0.15)
    curve = ivope.estimate_effect(table, **options, **ROLES)
    np.testing.assert_allclose(curve.effect, bridge[:, table.w].mean(1), atol=0.12)
    assert method == "auto" or lost_keys("proxies", curve[0]) == set()
    assert np.abs(table.groupby("a").y.mean() - CURVE).min() > 0.4
    result = ivope.evaluate_bandit(table, oppose, context="z", **options, **ROLES)
    assert result.value == pytest.approx(bridge[1 - table.z, table.w].mean(), abs=0.12)
    assert result.interval[0] < OPPOSE < result.interval[1]


def test_the_baselines_say_what_they_are():
    options = {"method": ["naive", "cevae"], "settings": {"cevae.steps": 200}}
    table = draw()
    naive, cevae = ivope.evaluate_bandit(table, oppose, context="z", **options, **ROLES)
    for estimate in (naive, cevae):
        assert "baseline" in {warning.code for warning in estimate.warnings}
    confounded = table.groupby("a").y.mean().to_numpy()[1 - table.z].mean()
    assert naive.value == pytest.approx(confounded, abs=0.01)
    # CEVAE is held only to undoing a part of the confounding.
    assert abs(cevae.value - OPPOSE) < 0.75 * abs(confounded - OPPOSE)


@pytest.mark.usefixtures("_naive")
def test_proximal_least_squares_in_a_linear_model():
    rng = np.random.default_rng(0)
    u, noise = rng.standard_normal(5000), rng.standard_normal((4, 5000))
    a = u + noise[0]
    table = {"y": 3 * u - a + noise[1], "a": a, "z": u + noise[2], "w": 2 * u + noise[3]}
    result = ivope.estimate_effect(table, method="2sls", **ROLES)
    low, high = result.coefficients["a"]["interval"]
    assert -1.2 < low < -1 < high < -0.8
    assert result.naive[-1] > result.naive[0]


def test_weak_proxies_are_warned_of():
    result = ivope.estimate_effect(draw(p_w=np.array([0.5, 0.5])), method="kpv", **ROLES)
    assert "weak_proxies" in {warning.code for warning in result.warnings}


@pytest.mark.slow
def test_low_prices_are_flagged_as_extrapolation():
    drawn = ivope.generate_table("proxy_demand", 2000)
    result = ivope.estimate_effect(drawn.table, method="kpv", at=drawn.at, **drawn.roles)
    assert result.extrapolated[0]
    assert not result.extrapolated[-1]


def test_the_command_ranks_policies_and_refuses_an_unidentified_context(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    draw().to_csv("t.csv", index=False)
    (tmp_path / "p.py").write_text(
        "import numpy as np\n"
        "def oppose(c): return 1 - c[:, 0]\n"
        "def follow(c): return c[:, 0]\n"
        "def coin(c): return np.full((len(c), 2), 0.5)\n"
    )
    call = ["bandit", "t.csv", "--method", "kpv"]
    call += [f"--{role.replace('_', '-')}={name}" for role, name in ROLES.items()]
    call += [f"--policy=p.py:{name}" for name in ("follow", "coin", "oppose")]
    found = cli.json(*call, "--context", "z", "--report", "r.html", "--save", "saved")
    assert found["ranking"] == ["p.py:oppose", "p.py:coin", "p.py:follow"]
    assert found["results"][1]["value"] == pytest.approx(CURVE.mean(), abs=0.15)
    assert ivope.load_result("saved").to_dict() == found
    assert "p.py:coin" in (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "identif" in cli.refusal(*call, "--context", "w")
    assert "`y`" in cli.refusal(*call, "--context", "y")
