"""Effects against curves that are known in closed form."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ivope
from tests.marks import slow
from tests.promises.releases import lost_keys


def fit(name, rows=2000, **options):
    drawn = ivope.generate_table(name, rows)
    return drawn, ivope.estimate_effect(drawn.table, **{"at": drawn.at, **drawn.roles, **options})


def mse(values, drawn):
    return np.mean((values - drawn.truth) ** 2)


def codes(result):
    return {warning.code for warning in result.warnings}


def linear(seed=0, rows=2000, strength=1.0, leak=0.0):
    rng = np.random.default_rng(seed)
    z1, z2, age, hidden = rng.standard_normal((4, rows))
    x = strength * (z1 + z2) + age + hidden
    y = 2 * x - age + leak * z2 + (3 * hidden + rng.standard_normal(rows)) * (1 + np.abs(age))
    return pd.DataFrame({"y": y, "x": x, "z1": z1, "z2": z2, "age": age})


ROLES = {"outcome": "y", "treatment": "x", "instruments": "z*", "covariates": "age"}


# The most squared error allowed. A flat line has 0.5, and the plain regression 1.1.
MOST = {"auto": 0.025, "kiv": 0.025, "deepiv": 0.04, "dfiv": 0.1, "agmm": 0.1}
MOST |= {"deepgmm": 0.13, "asem": 0.13}


@pytest.mark.parametrize("method", [m if m in ("auto", "kiv") else slow(m) for m in MOST])
def test_instruments_recover_a_confounded_curve(method):
    drawn, result = fit("sin", 5000, method=method)
    assert method == "auto" or lost_keys("instruments", result[0]) == set()
    assert mse(result.effect, drawn) < MOST[method]


@pytest.mark.usefixtures("_naive")
@pytest.mark.parametrize("name", ["sin", "back_door", "front_door"])
def test_the_plain_regression_is_far_off(name):
    drawn, result = fit(name, 1000, method="2sls" if name == "sin" else "kernel")
    assert mse(result.naive, drawn) > 0.6


def test_two_stage_least_squares_and_its_errors_are_the_textbook_ones():
    table = linear().assign(town=np.arange(2000) // 20)
    d, g = (np.column_stack([np.ones(2000), table[c]]) for c in (["x", "age"], ["z1", "z2", "age"]))
    fitted = g @ np.linalg.lstsq(g, d)[0]
    bread = np.linalg.inv(fitted.T @ fitted)
    beta = bread @ fitted.T @ table.y
    scores = fitted * (table.y.to_numpy() - d @ beta)[:, None]
    robust = ivope.estimate_effect(table, method="2sls", **ROLES)
    assert robust.coefficients["x"]["estimate"] == pytest.approx(beta[1], rel=1e-6)
    variance = (bread @ scores.T @ scores @ bread)[1, 1] * 2000 / 1997
    assert robust.coefficients["x"]["stderr"] == pytest.approx(variance**0.5, rel=1e-4)
    sums = scores.reshape(100, 20, 3).sum(1)
    variance = (bread @ sums.T @ sums @ bread)[1, 1] * 100 / 99 * 1999 / 1997
    clustered = ivope.estimate_effect(table, method="2sls", cluster="town", **ROLES)
    assert clustered.coefficients["x"]["stderr"] == pytest.approx(variance**0.5, rel=1e-4)
    full, short = (np.linalg.lstsq(m, table.x)[1][0] for m in (g, g[:, [0, 3]]))
    f = robust[0].diagnostics["first_stage"]["x"]["f"]
    assert f == pytest.approx((short - full) / 2 / (full / 1996), rel=1e-4)


def admits(result, slope):
    pieces = result[0].diagnostics["anderson_rubin"]["x"]
    return any((a is None or a < slope) and (b is None or b > slope) for a, b in pieces)


def test_anderson_rubin_covers_where_instruments_are_weak():
    covered = 0
    for seed in range(20):
        result = ivope.estimate_effect(linear(seed, 300, strength=0.04), method="2sls", **ROLES)
        assert "weak_instrument" in codes(result)
        covered += admits(result, 2)
    assert covered >= 17


def test_anderson_rubin_rules_out_what_modest_instruments_can():
    """The whole line would cover too. Least squares gives a slope of about 7 here."""
    tables = (linear(seed, 300, strength=0.15) for seed in range(20))
    results = [ivope.estimate_effect(table, method="2sls", **ROLES) for table in tables]
    assert sum(admits(result, 2) for result in results) >= 17
    assert sum(admits(result, 7) for result in results) <= 1


def test_anderson_rubin_ends_where_its_test_begins_to_reject():
    table = linear(strength=0.15)
    result = ivope.estimate_effect(table, method="2sls", **ROLES)
    (ends,) = result[0].diagnostics["anderson_rubin"]["x"]
    g = np.column_stack([table.z1, table.z2, table.age, np.ones(2000)])
    for slope in ends:
        left, weights = (table.y - slope * table.x).to_numpy(), np.linalg.pinv(g)
        beta = weights @ left
        scores = weights[:2] * (left - g @ beta)
        wald = beta[:2] @ np.linalg.solve(scores @ scores.T, beta[:2])
        assert wald == pytest.approx(stats.chi2.ppf(0.95, 2), rel=0.02)


def test_an_invalid_instrument_and_a_far_point_are_warned_of():
    assert codes(ivope.estimate_effect(linear(), method="2sls", **ROLES)) == set()
    result = ivope.estimate_effect(linear(leak=2), method="2sls", at=[0, 30], **ROLES)
    assert {"overidentification", "extrapolation"} <= codes(result)
    assert list(result.extrapolated) == [False, True]


def test_few_clusters_and_columns_that_are_not_read_are_warned_of():
    table, at = linear(rows=400).assign(town=np.arange(400) % 5), {"x": [0.0], "colour": [1.0]}
    result = ivope.estimate_effect(table, method="2sls", cluster="town", at=at, **ROLES)
    assert {"few_clusters", "ignored_columns"} <= codes(result)


def test_a_starved_first_stage_is_warned_of():
    assert "stage1_underfit" in codes(fit("sin", method="kiv", settings={"stage1_ridge": 30.0})[1])


@pytest.mark.parametrize("method", ["2sls", slow("kiv")])
def test_units_only_rescale_the_answer(method):
    table, at = linear(rows=500), np.array([-1.0, 0, 2])
    plain = ivope.estimate_effect(table, method=method, at=at, **ROLES)
    scaled = table * [1e6, 1e-3, 50, 1, 1e4] + [0, 0, 7, 0, 1e5]
    other = ivope.estimate_effect(scaled, method=method, at=1e-3 * at, **ROLES)
    np.testing.assert_allclose(other.effect / 1e6, plain.effect, atol=2e-3)


@pytest.mark.parametrize(
    ("door", "method"),
    [
        ("back_door", "kernel"),
        ("back_door", "neural"),
        ("front_door", "kernel"),
        slow("front_door", "neural"),
    ],
)
def test_the_back_and_front_doors(door, method):
    drawn, result = fit(door, 4000, method=method)
    assert mse(result.effect, drawn) < 0.02
    assert lost_keys(result.design, result[0]) == set()


@pytest.mark.slow
def test_conditional_effects_and_the_effect_on_the_treated():
    at = pd.DataFrame({"dose": [1.0, 1.0], "wealth": [-1.0, 1.0]})
    result = fit("back_door", 4000, method="kernel", at=at)[1]
    np.testing.assert_allclose(result.effect, np.sin(1) + np.array([-0.5, 0.5]), atol=0.15)
    # Given a dose of 1, age is normal with mean 0.8 / 1.64 and variance 1 / 1.64.
    mean, variance = 0.8 / 1.64, 1 / 1.64
    result = fit("back_door", 4000, method="kernel", at=[0.0], treated=1.0)[1]
    assert result.effect[0] == pytest.approx(2 * mean + (mean**2 + variance - 1) / 2, abs=0.15)


@pytest.mark.usefixtures("_naive")
def test_text_treatments_and_covariates_and_plain_arrays():
    rng = np.random.default_rng(0)
    offered, hidden = rng.random(4000) < 0.5, rng.standard_normal(4000)
    took, region = 2 * offered + hidden > 1, rng.choice(["north", "south", "=east"], 4000)
    result = ivope.estimate_effect(
        outcome=3 * took + 2 * hidden + 5 * (region == "north"),
        treatment=np.where(took, "yes", "no"),
        instruments=offered,
        covariates=region,
    )
    low, high = result[0].difference_interval[1]
    assert low < 3 < high < result.naive[1] - result.naive[0]


def test_missing_values_and_redundant_dummies_are_dropped_and_said():
    table = linear().assign(old=lambda t: 1 * (t.age > 0), young=lambda t: 1 * (t.age <= 0))
    table.loc[:4, "z1"] = np.nan
    result = ivope.estimate_effect(table, method="2sls", **ROLES | {"covariates": "age,old,young"})
    assert result.data["dropped_rows"] == 5
    assert {"dropped_rows", "redundant_columns"} <= codes(result)


def test_labels_that_may_be_one_category_are_pointed_out():
    def levels_and_codes(labels):
        table = linear(rows=400).assign(age=labels * 100)
        result = ivope.estimate_effect(table, method="2sls", **ROLES)
        return sum(name.startswith("age") for name in result.coefficients) + 1, codes(result)

    assert levels_and_codes(["S\u00fcd", "Su\u0308d", "Nord", "Nord "]) == (2, set())
    assert levels_and_codes(["Süd", "Süd", "Nord", "NORD"]) == (3, {"similar_labels"})


CALL = ("effect", "t.csv", "--outcome", "y", "--treatment", "x", "--method", "2sls")


@pytest.fixture
def _csv(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = linear().assign(one=1, typo=lambda t: t.age.astype(object))
    table.loc[7, "typo"] = "1.2.3"
    table.to_csv("t.csv", index=False)


@pytest.mark.usefixtures("_csv", "_naive")
def test_the_command_prints_saves_and_reports(cli, tmp_path):
    pd.DataFrame({"x": [0, 1]}).to_csv("at.csv", index=False)
    extra = ("--instruments", "z*", "--covariates", "age", "--at", "at.csv", "--method", "kiv")
    found = cli.json(*CALL, *extra, "--save", "saved", "--report", "r.html")
    first = found["results"][0]
    assert np.diff(first["effect"]) == pytest.approx(first["coefficients"]["x"]["estimate"])
    loaded = ivope.load_result("saved")
    assert loaded.to_dict() == found
    assert loaded[1].function(linear()[:3]).shape == (3,)
    assert len(loaded.to_frame()) == 4
    assert "naive" in (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "first-stage F" in cli(*CALL, *extra).stdout


@pytest.mark.usefixtures("_csv")
@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        (["--instruments", "z1", "--covariates", "aeg"], "age"),
        (["--instruments", "x"], "`x`"),
        (["--instruments", "z1", "--treatment", "age"], "too few instruments"),
        (["--instruments", "one"], "`one`"),
        (["--instruments", "z1", "--covariates", "typo"], "line 9"),
        (["--instruments", "z1", "--method", "kpv"], "kpv"),
    ],
)
def test_bad_input_is_refused_by_column(cli, extra, cause):
    assert cause in cli.refusal(*CALL, *extra)
