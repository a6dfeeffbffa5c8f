"""Tables with missing outcomes and covariates, and panels that adopt a treatment in turn."""

import numpy as np
import pandas as pd
import pytest

import ivope
from benchmarks.missing import patients

ROLES = {"outcome": "y", "treatment": "a", "covariates": "old,frail"}


def codes(found):
    return {notice.code for notice in found.warnings}


def holds(found, truth):
    low, high = found.average_effect["interval"]
    return low < truth < high


def losing_the_old(**options):
    table, rng = patients(0, **options)
    return table.assign(y=table.y.mask(rng.random(len(table)) < 0.85 * table.old))


def test_auto_and_dr_adjust_for_who_is_missing_and_a_line_does_not():
    table = losing_the_old()
    found = ivope.estimate_effect(table, method=["auto", "linear", "dr"], **ROLES)
    assert [holds(each, 2) for each in found] == [True, False, True]
    assert [codes(each) & {"missing_outcomes", "dropped_rows"} for each in found] == [
        {"missing_outcomes"},
        {"dropped_rows"},
        {"missing_outcomes"},
    ]
    assert (found.data["rows"], found.data["missing_outcomes"]) == (4000, table.y.isna().sum())
    alone = ivope.estimate_effect(table.dropna(), method="linear", **ROLES)
    assert found["linear"].average_effect == alone.average_effect


def test_on_the_treated_and_by_segment():
    table = losing_the_old().assign(older=lambda t: t.old > 0.5, ward=np.arange(4000) // 2)
    found = ivope.estimate_effect(table, treated=1, by="older", cluster="ward", **ROLES)
    assert holds(found, 4 * table.old[table.a == 1].mean())
    low, high = found.segments["True"]["interval"]
    assert low < 4 * table.old[(table.a == 1) & table.older].mean() < high


def test_segments_tell_who_is_missing_too():
    rng = np.random.default_rng(0)
    a, south = rng.integers(2, size=(2, 2000))
    y = np.where(rng.random(2000) < 0.7 * south, np.nan, 3 * a * south + rng.normal(size=2000))
    table = {"a": a, "south": south, "y": y}
    assert holds(ivope.estimate_effect(table, outcome="y", treatment="a", by="south"), 1.5)


def test_a_dose_is_adjusted_by_weights():
    table = losing_the_old(dose=True).assign(half=np.arange(4000) % 2, ward=np.arange(4000) // 4)
    found = ivope.estimate_effect(table, by="half", cluster="ward", **ROLES)
    assert holds(found, 2)
    assert found.segments_differ["p_value"] > 0.01
    assert not holds(ivope.estimate_effect(table.dropna(), **ROLES), 2)


def test_a_bandit_keeps_rows_without_an_outcome():
    table = losing_the_old().assign(p_0=0.0, p_1=1.0)
    found = ivope.evaluate_bandit(table, "columns:p_*", method=["auto", "snips"], **ROLES)
    assert all(each.interval[0] < 2.5 < each.interval[1] for each in found)
    assert found.logging_value == pytest.approx(patients(0)[0].y.mean(), abs=0.08)
    assert found.logged_return < found.logging_value - 0.3


def test_a_kind_of_row_that_never_has_an_outcome_is_unsupported():
    table = patients(0)[0]
    found = ivope.estimate_effect(table.assign(y=table.y.mask(table.old > 0.75)), **ROLES)
    assert (found.grade, "no_overlap" in codes(found)) == ("unsupported", True)
    with pytest.raises(ivope.InputError, match="empty in every row with `a` = 1"):
        ivope.estimate_effect(table.assign(y=table.y.mask(table.a == 1)), **ROLES)


def test_a_trial_keeps_rows_with_empty_covariates():
    """Those who gain most don't give their age, so complete cases miss the effect."""
    rng = np.random.default_rng(0)
    (age, noise), a, shy = rng.normal(size=(2, 3000)), rng.integers(2, size=3000), rng.random(3000)
    site = pd.Series(rng.choice(["north", "south"], 3000)).mask(shy > 0.9)
    table = pd.DataFrame({"a": a, "y": age + 2 * shy * a + noise, "site": site})
    table["age"] = np.where(shy > 0.7, np.nan, age)
    roles = ROLES | {"covariates": "age,site"}
    found = ivope.estimate_effect(table, method=["auto", "linear"], **roles)
    assert [holds(each, 1) for each in found] == [True, False]
    assert (found.data["dropped_rows"], found.data["covariates"]) == (0, ["age", "site"])
    assert found.diagnostics["empty_covariates_error"] < 0.02

    at = ivope.estimate_effect(table, at={"a": [0, 1], "age": 0.5}, **roles)
    assert list(at.at) == ["a", "age"]
    assert at.effect[0] == pytest.approx(0.5, abs=0.15)
    point = {"a": [0], "age": [0.5], "site": ["north"]}
    assert at.function(point) == pytest.approx(0.5, abs=0.3)


def test_an_empty_confounder_widens_the_interval():
    table, rng = patients(0)
    lacking = table.assign(frail=table.frail.mask(rng.random(4000) < 0.5))
    lacking["other"] = lacking.frail + 0.1 * table.other  # Its twin is empty with it.
    whole = ivope.estimate_effect(table, **ROLES)
    found = ivope.estimate_effect(lacking, **ROLES | {"covariates": "old,frail,other"})
    shift = found.average_effect["estimate"] - whole.average_effect["estimate"]
    assert shift > 3 * whole.average_effect["stderr"]
    assert found.diagnostics["empty_covariates_error"] == pytest.approx(shift, rel=0.3)
    assert (holds(found, 2), found.grade) == (True, "rough")


@pytest.mark.parametrize("confounds", [True, False])
def test_an_empty_confounder_keeps_a_harmful_policy_from_shipping(confounds):
    rng, episode = np.random.default_rng(0), np.arange(8000) // 2
    sick = rng.integers(2, size=8000)
    action = 1 * (rng.random(8000) < 0.5 + confounds * 0.6 * (sick - 0.5))
    table = pd.DataFrame({"episode": episode, "action": action, "terminal": [0, 1] * 4000})
    table["reward"] = rng.normal(3 * sick - 0.2 * action)
    table["obs"] = np.where(rng.random(8000) < 0.3, np.nan, sick)

    def treat(x):
        return np.ones(len(x), int)

    roles = {"outcome": "reward", "treatment": "action", "covariates": "obs"}
    bandit = ivope.evaluate_bandit(table, treat, **roles)
    episodes = ivope.evaluate(table, treat, horizon=2)
    assert ("missing_covariates" in codes(episodes)) == confounds
    for found, truth in ((bandit, 1.3), (episodes, 2.6)):
        assert (found.value > 1.1 * truth) == confounds
        assert found.interval[0] < truth < found.interval[1]
        assert (found.diagnostics.get("empty_covariates_error", 0) > 0.05) == confounds
        assert found.decision["verdict"] != "ship"


def panel(treated, named=False):
    rng, (unit, year) = np.random.default_rng(0), np.divmod(np.arange(480), 8)
    table = pd.DataFrame({"unit": unit, "year": year, "y": rng.normal(size=480)})
    table["a"] = 1.0 * treated(unit, year, rng)
    return table.assign(year=[*"hdfbacge"] * 60) if named else table


@pytest.mark.parametrize(
    ("table", "staggered"),
    [
        (panel(lambda unit, year, rng: year >= 2 + 2 * (unit % 4)), True),
        (panel(lambda unit, year, rng: year >= 2 + 2 * (unit % 4), named=True), True),
        (panel(lambda unit, year, rng: (year >= 2 + unit % 4) * rng.uniform(1, 2, 480)), True),
        (
            panel(lambda unit, year, rng: year >= 2 + unit % 4).sample(frac=0.7, random_state=0),
            True,
        ),
        (panel(lambda unit, year, rng: (year >= 4) & (unit % 2 == 0)), False),
        (panel(lambda u, year, _: (year >= 4) & (u < 30)).sample(frac=0.7, random_state=0), False),
        (panel(lambda unit, year, rng: rng.random(480) < 0.5), False),
        (panel(lambda unit, year, rng: rng.normal(size=480)), False),
    ],
    ids=["in turn", "named", "doses", "unbalanced", "at once", "and unbalanced", "random", "dose"],
)
def test_staggered_adoption_is_told_from_other_panels(table, staggered):
    roles = {"outcome": "y", "treatment": "a", "absorb": "unit,year", "method": "linear"}
    assert ("staggered_adoption" in codes(ivope.estimate_effect(table, **roles))) == staggered
