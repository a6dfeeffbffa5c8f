"""The default's one number, and the warnings that go with it."""

import numpy as np
import pandas as pd
import pytest

import ivope

IV = {"outcome": "y", "treatment": "a", "instruments": "z", "covariates": "x"}
DOOR = {"outcome": "y", "treatment": "a", "covariates": "x*"}


def codes(result):
    return {warning.code for warning in result.warnings}


def draws(count, rows=500, seed=0):
    return np.random.default_rng(seed).standard_normal((count, rows))


def holds(effect, truth):
    return effect["interval"][0] < truth < effect["interval"][1]


def test_curved_covariates_neither_bias_the_slope_nor_pass_for_an_instrument():
    x, own, hidden, noise = draws(4)
    table = {"x": x, "z": x**2 + own, "a": x**2 + own + hidden, "y": 2 * x**2 + hidden + noise}
    auto, linear = ivope.estimate_effect(table, method=["auto", "2sls"], **IV)
    assert holds(auto.average_effect, 0)
    assert auto.average_effect["stderr"] < 0.1 < 0.5 < linear.average_effect["interval"][0]
    slope = linear.coefficients["a"]["estimate"]
    assert auto.diagnostics["with_linear_covariates"] == {"a": pytest.approx(slope)}
    assert "weak_instrument" in codes(ivope.estimate_effect(table | {"a": x**2 + hidden}, **IV))


def test_a_modest_instrument_with_two_levels_gives_the_unshrunk_ratio():
    z, hidden, noise = draws(3)
    z, a = z > 0, 0.4 * (z > 0) + hidden
    table = {"z": z, "a": a, "y": 2 * hidden + noise}
    result = ivope.estimate_effect(table, **IV | {"covariates": None})
    wald = np.cov(z, table["y"])[0, 1] / np.cov(z, a)[0, 1]
    np.testing.assert_allclose(result.difference, wald * (result.at["a"] - np.min(result.at["a"])))
    assert result.average_effect["estimate"] == pytest.approx(wald)
    opening = result.summary().split("\n\n")[0]
    assert opening.startswith("Average effect of a on y")
    assert "first-stage F" in opening
    assert "compliers" in opening


def test_an_instrument_that_is_an_interaction_of_covariates_is_used():
    first, second, hidden, noise = draws(4)
    x = np.column_stack([first > 0, second > 0]).astype(int)
    a = (x[:, 0] == x[:, 1]) + hidden
    table = {"x": x, "z": x[:, 0] == x[:, 1], "a": a, "y": a + x[:, 0] + 2 * hidden + noise}
    result = ivope.estimate_effect(table, method=["auto", "2sls"], **IV)
    auto, linear = (each.average_effect for each in result)
    assert auto["interval"] == pytest.approx(linear["interval"])
    assert "weak_instrument" not in codes(result[0])
    assert "takes them not to interact" in result.summary()


def test_a_mean_slopes_error_counts_how_slopes_and_residuals_move_together():
    z, hidden = draws(2, 2000)
    table = {"z": z, "a": z + hidden, "y": (z + hidden) ** 3 / 6 - hidden}
    effect = ivope.estimate_effect(table, **IV | {"covariates": None}).average_effect
    # A row adds a² / 2 − z · hidden, whose variance is 1. Its two parts have 2 and 1.
    # The curve's bias adds a little. Taking the parts apart would give √3 without it.
    assert 0.75 < effect["stderr"] * 2000**0.5 < 1.5
    assert holds(effect, 1)


def test_an_instrument_that_acts_only_through_a_curve_is_used():
    z, x, hidden, noise = draws(4)
    z = np.concatenate([z[:250], -z[:250]])
    table = {"z": z, "x": x, "a": z**2 + hidden, "y": z**2 + 3 * hidden + noise}
    result = ivope.estimate_effect(table, **IV)
    assert result.average_effect["estimate"] == pytest.approx(1, abs=0.2)  # Least squares: 1.67.
    assert result.average_effect["stderr"] < 0.1
    assert "weak_instrument" not in codes(result)


def test_a_bend_and_a_varying_slope_are_found_averaged_and_saved(tmp_path):
    z, x, hidden, noise = draws(4, 800)
    a = 2 * z + hidden
    table = pd.DataFrame({"z": z, "x": x, "a": a, "y": abs(a) + a * (x + 1) + hidden + noise / 2})
    at = pd.DataFrame({"a": [0.0, 2, 2], "x": [0.0, 0, 1]})
    result = ivope.estimate_effect(table, at=at, **IV)
    np.testing.assert_allclose(result.effect, [0, 4, 6], atol=0.5)
    assert holds(result.average_effect, 1)
    assert result.average_effect["stderr"] < 0.1
    result.save(tmp_path / "saved")
    loaded = ivope.load_result(tmp_path / "saved")
    assert loaded.to_dict() == result.to_dict()
    np.testing.assert_allclose(loaded.function(at), result.effect, atol=1e-5)


def test_noise_is_no_instrument_in_a_panel():
    unit = np.arange(400) // 8
    z, x, hidden, noise = draws(4, 400)
    table = {"unit": unit, "z": z[unit], "x": x, "a": hidden[unit] + noise / 3, "y": hidden[unit]}
    result = ivope.estimate_effect(table, cluster="unit", **IV)
    assert "weak_instrument" in codes(result)


def test_anderson_rubin_is_advised_only_where_it_is_given():
    table = pd.DataFrame(draws(5, 100).T, columns=["y", "a", "b", "z", "z2"])
    for treatment, given in (("a", True), ("a,b", False)):
        roles = {"outcome": "y", "treatment": treatment, "instruments": "z*", "method": "2sls"}
        result = ivope.estimate_effect(table, **roles)
        (message,) = (w.message for w in result.warnings if w.code == "weak_instrument")
        assert ("Anderson" in message) == ("anderson_rubin" in result.diagnostics) == given


def test_an_instrument_made_from_the_treatment_is_refused_or_warned_of():
    a, x, y = draws(3, 300)
    table, roles = {"a": a, "x": x, "y": y}, IV | {"method": "2sls"}
    for z in (100 * a, 3 - a + 2 * x, np.column_stack([a + y, y])):
        with pytest.raises(ivope.InputError, match="determine `a` exactly"):
            ivope.estimate_effect(table | {"z": z}, **roles)
    for z in (a.round(1), np.tanh(a), np.where(a > 0, "high", "low")):
        assert "instrument_is_treatment" in codes(ivope.estimate_effect(table | {"z": z}, **roles))


def test_statas_dots_are_missing_and_none_is_a_label(tmp_path):
    z, a, y = draws(3, 60).round(3)
    table = pd.DataFrame(
        {"z": z, "a": a + z, "y": y, "x": ["None", "NA", "some"] * 20}, dtype=object
    )
    table.loc[0, "y"], table.loc[1, "z"], table.loc[2, "x"] = ".", ".a", "."
    table.to_csv(tmp_path / "t.csv", index=False)
    result = ivope.estimate_effect(tmp_path / "t.csv", method="2sls", **IV)
    assert result.data["dropped_rows"] == 3
    assert list(result.coefficients) == ["(intercept)", "x[None]", "x[some]", "a"]


def arms(rows=1500):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, rows)
    odds = np.exp(np.outer(x**2, [0, 2, -2]))
    arm = (rng.random((rows, 1)) * odds.sum(1, keepdims=True) > odds.cumsum(1)).sum(1)
    y = 4 * x**2 + np.choose(arm, [0, 3 * x**2, -1]) + rng.normal(0, 0.5, rows)
    return pd.DataFrame({"x": x, "a": np.array(["placebo", "drug", "diet"])[arm], "y": y})


def test_arms_are_set_against_the_named_control(cli, tmp_path):
    arms().to_csv(tmp_path / "t.csv", index=False)
    call = ["effect", str(tmp_path / "t.csv"), *(f"--{k}={v}" for k, v in DOOR.items())]
    extra = ["--method=auto", "--method=linear", "--save", str(tmp_path / "saved")]
    found = cli.json(*call, *extra, "--control=placebo", "--report", str(tmp_path / "r.html"))
    auto, linear = (result["average_effects"] for result in found["results"])
    assert holds(auto["a: drug vs placebo"], 1)
    assert holds(auto["a: diet vs placebo"], -1)
    assert max(np.ptp(effect["interval"]) for effect in auto.values()) < 0.4
    assert linear["a: drug vs placebo"]["interval"][0] > 1.5
    frame = (
        ivope.load_result(tmp_path / "saved").to_frame().query("method == 'auto'").set_index("a")
    )
    assert frame.difference["drug"] == auto["a: drug vs placebo"]["estimate"]
    assert frame.difference_low["diet"] == auto["a: diet vs placebo"]["interval"][0]
    assert "Overlap and balance" in (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "diet, drug, placebo" in cli.refusal(*call, "--control=nothing")
    assert cli.json(*call, "--at=drug,diet", "--method=linear")["at"] == {"a": ["drug", "diet"]}


def test_the_effect_on_the_treated_and_on_a_weighted_population():
    table = arms().query("a != 'diet'").assign(w=lambda t: 1 + 4.0 * (abs(t.x) > 0.7))
    roles = DOOR | {"method": "dr", "control": "placebo"}
    treated = ivope.estimate_effect(table, treated="drug", **roles).average_effect
    assert treated["estimate"] == pytest.approx(
        3 * np.mean(table.x[table.a == "drug"] ** 2), abs=0.1
    )
    assert treated["population"] == "treated"
    weighted = ivope.estimate_effect(table, weights="w", **roles).average_effect
    assert weighted["estimate"] == pytest.approx(
        3 * np.average(table.x**2, weights=table.w), abs=0.15
    )


def test_risks_their_ratio_and_balance():
    rng = np.random.default_rng(0)
    x = rng.random(3000)
    a = 1 * (rng.random(3000) < 0.2 + 0.6 * x)
    table = pd.DataFrame({"x": x, "a": a, "y": 1 * (rng.random(3000) < 0.4 * x * (1 + a))})
    result = ivope.estimate_effect(table, **DOOR)
    assert holds(result.average_effect["risk_ratio"], 2)
    assert np.ptp(result.average_effect["risk_ratio"]["interval"]) < 0.7
    balance = result.diagnostics["balance"]["x"]
    assert abs(balance["after"]) < 0.1 < 0.5 < balance["before"]
    assert codes(result) == set()
    # Without covariates, the interval is Katz's.
    ratio = ivope.estimate_effect(table, outcome="y", treatment="a").average_effect["risk_ratio"]
    events, sizes = table.groupby("a").y.sum(), table.groupby("a").size()
    reach = 1.96 * np.sqrt((1 / events - 1 / sizes).sum())
    katz = events[1] / sizes[1] / (events[0] / sizes[0]) * np.exp([-reach, reach])
    np.testing.assert_allclose(ratio["interval"], katz, rtol=1e-3)
    far = ivope.estimate_effect(table, method="linear", at={"a": [0, 1], "x": [-1, 3]}, **DOOR)
    np.testing.assert_allclose(far.effect, [0, 1], atol=1e-12)
    assert (far.interval[0, 0], far.interval[1, 1]) == (0, 1)


@pytest.mark.parametrize(
    "rule",
    [
        lambda x: 1 * (abs(x[0]) > 0.7),
        lambda x: 1 * (x[0] * x[1] > 0),
        lambda x: 1 * (x[0] ** 2 + x[1] ** 2 > 1.4),
        lambda x: x[0] ** 2 + x[2] / 20,
    ],
)
def test_a_lack_of_overlap_is_seen_whatever_the_rule(rule):
    *x, y = draws(6, 480)
    table = {"x": np.column_stack(x), "a": rule(x), "y": y}
    assert "no_overlap" in codes(ivope.estimate_effect(table, method="linear", **DOOR))
