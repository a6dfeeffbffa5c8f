"""Weights, fixed effects and clusters, against pyfixest 0.60.0 and linearmodels."""

import numpy as np
import pandas as pd
import pytest

import ivope
from tests.tables.panels import panel

ROLES = {"outcome": "y", "treatment": "a", "instruments": "z*", "covariates": "x", "method": "2sls"}
ALL = {"weights": "w", "absorb": "unit,year"}
# From `feols`: the coefficient of a and its standard error, and then those of x.
STORED = [
    ({"weights": "w"}, [3.189699314, 0.04513358913, -1.88888379, 0.07984570627]),
    ({"absorb": "unit,year"}, [1.923673748, 0.06529826888, -0.9402917223, 0.09025371572]),
    ({"cluster": "unit"}, [3.307202933, 0.04250461576, -2.409571245, 0.06654700581]),
    (ALL | {"cluster": "town"}, [1.712154295, 0.06981455174, -0.3482773591, 0.09459421277]),
    (
        ALL | {"absorb": "unit,firm", "cluster": "unit"},
        [1.729833344, 0.07634863994, -0.4614073425, 0.1120938845],
    ),
    (
        ALL | {"cluster": "unit", "instruments": None, "method": "linear"},
        [3.192289531, 0.0360676524, -1.843152002, 0.0574591561],
    ),
]


def codes(result):
    return {warning.code for warning in result.warnings}


@pytest.mark.parametrize(("options", "stored"), STORED)
def test_linear_fits_equal_pyfixest(options, stored):
    result = ivope.estimate_effect(panel(), **ROLES | options)
    found = [result.coefficients[term][key] for term in "ax" for key in ("estimate", "stderr")]
    assert found == pytest.approx(stored, rel=1e-7)
    average = result.average_effect
    assert [average["estimate"], average["stderr"]] == pytest.approx(stored[:2], rel=1e-7)
    assert ("uninformative_rows" in codes(result)) == ("firm" in options.get("absorb", ""))


def test_hansens_j_equals_that_of_linearmodels():
    result = ivope.estimate_effect(panel(), cluster="unit", **ROLES)
    assert result.diagnostics["hansen"]["statistic"] == pytest.approx(133.33621037, rel=1e-7)


def pairs(seed, units=60):
    rng = np.random.default_rng(seed)
    unit = np.repeat(np.arange(units), 2)
    own, (z1, z2, hidden, noise) = rng.normal(size=units)[unit], rng.normal(size=(4, 2 * units))
    a = z1 + z2 + hidden + own
    return pd.DataFrame({"unit": unit, "z1": z1, "z2": z2, "a": a, "y": a + hidden + own + noise})


def test_effects_within_clusters_cost_no_freedom_however_they_are_given():
    table, roles = pairs(0), ROLES | {"covariates": None}
    differenced = ivope.estimate_effect(table.groupby("unit").diff().dropna(), **roles)
    table = table.join(pd.get_dummies(table.unit, prefix="d", dtype=int))
    ways = {"absorb": "unit"}, {"covariates": "unit", "categorical": "unit"}, {"covariates": "d_*"}
    fits = [ivope.estimate_effect(table, **roles | way, cluster="unit") for way in ways]
    errors = [fit.average_effect["stderr"] for fit in fits]
    assert errors == pytest.approx([errors[0]] * 3, rel=1e-8)
    assert errors[0] == pytest.approx(differenced.average_effect["stderr"], rel=0.05)


@pytest.mark.slow
def test_valid_instruments_are_seldom_rejected_in_a_panel():
    roles = ROLES | {"covariates": "unit", "categorical": "unit", "cluster": "unit", "at": [0]}
    tests = [ivope.estimate_effect(pairs(seed), **roles).diagnostics for seed in range(40)]
    for name in ("hansen", "sargan"):
        assert sum(test[name]["p_value"] < 0.05 for test in tests) <= 4


def test_whole_weights_count_as_repeated_rows():
    table = pairs(1, 150).assign(w=lambda t: 1 + 2 * (t.z1 > 0), x=lambda t: np.cos(t.unit))
    table.loc[:4, "w"] = 0
    weighted = ivope.estimate_effect(table, weights="w", at="0,1", **ROLES)
    repeated = ivope.estimate_effect(table.loc[table.index.repeat(table.w)], at=[0, 1], **ROLES)
    np.testing.assert_allclose(weighted.effect, repeated.effect)
    assert "uninformative_rows" in codes(weighted)


def test_auto_takes_weights_and_fixed_effects_and_its_curve_keeps_the_level():
    table = pairs(0, 200).assign(w=lambda t: 1 + t.unit % 3)
    roles = ROLES | {"covariates": None, "weights": "w", "absorb": "unit", "method": "auto"}
    result = ivope.estimate_effect(table, at=[np.average(table.a, weights=table.w)], **roles)
    assert result.effect[0] == pytest.approx(np.average(table.y, weights=table.w))
    assert result.average_effect["estimate"] == pytest.approx(1, abs=0.1)


def test_a_covariate_that_the_effects_determine_is_left_out():
    table = pairs(0).assign(x=lambda t: np.cos(t.unit))
    result = ivope.estimate_effect(table, absorb="unit", **ROLES)
    assert result.data["dropped_columns"] == ["x"]
    assert list(result.coefficients) == ["a"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"weights": "z2", "instruments": "z1"}, "weights of 0 or more"),
        ({"absorb": "unit", "instruments": "x", "covariates": None}, "absorbed fixed effects"),
        ({"absorb": "row"}, "alone in an absorbed"),
        ({"absorb": "unit", "method": "kiv"}, "with the method kiv"),
    ],
)
def test_what_cant_be_weighted_or_absorbed_is_refused(options, cause):
    table = pairs(0).assign(x=lambda t: np.cos(t.unit), row=np.arange(120))
    with pytest.raises(ivope.InputError, match=cause):
        ivope.estimate_effect(table, **ROLES | options)
