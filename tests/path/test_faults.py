"""Where two features meet, or one candidate fails."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression

import ivope
from ivope.auto import crossfit, episodes
from ivope.data.logs import pieces
from tests.worlds import Cart, Finite, first_action

STEPS = {"episode_column": "id", "step_column": "t", "action_columns": "a", "reward_column": "r"}
ROLES = {"outcome": "r", "treatment": "a"}
WORLD = Finite(states=4, actions=2)


def always(observations):
    return np.ones(len(observations), int)


def codes(warnings):
    return {each.code for each in warnings}


def two_weeks(chance, reward, rng, n=6000, **fixed):
    weeks = []
    for t in range(2):
        a = 1 * (rng.random(n) < chance)
        week = {"id": np.arange(n), "t": t, "x": rng.integers(3, size=n), "a": a, **fixed}
        week |= {"r": reward(a) + rng.normal(0, 0.5, n), "p": np.where(a, chance, 1 - chance)}
        weeks.append(pd.DataFrame(week))
    return pd.concat(weeks)


def test_segments_follow_logged_propensities_past_a_hidden_state():
    rng = np.random.default_rng(0)
    keen, region = rng.random(6000) < 0.5, rng.choice(["north", "south"], 6000)
    chance = np.where(keen == (region == "north"), 0.8, 0.2)
    table = two_weeks(chance, lambda a: 4 + 2 * keen + 0.5 * a, rng, region=region)
    options = {"horizon": 2, "observation_columns": "x", "by": "region", **STEPS}
    blind = ivope.evaluate(table, always, **options)
    assert blind.segments["north"]["value"] > 12
    assert {each["grade"] for each in blind.segments.values()} == {"unsupported"}
    found = ivope.evaluate(table, always, propensity_column="p", **options)
    assert (found.grade, codes(found.warnings)) == ("solid", set())
    for each in found.segments.values():
        assert abs(each["value"] - 11) < 3 * each["stderr"] < 0.35
        assert each["grade"] != "unsupported"
        assert codes(each["warnings"]) <= {"unlogged_confounder"}


@pytest.mark.parametrize("command", ["evaluate", "networks", "bandit", "effect"])
def test_a_segment_that_never_got_the_action_is_unsupported_and_costs_the_others_nothing(command):
    rng = np.random.default_rng(0)
    region = rng.choice(["north", "south"], 3000, p=[0.9, 0.1])
    north = region == "north"
    table = two_weeks(0.5 * north, lambda a: 1 + a * (1.5 * north - 1), rng, 3000, region=region)
    if command == "effect":
        found, truth = ivope.estimate_effect(table, **ROLES, covariates="x", by="region"), 0.5
    elif command == "bandit":
        found, truth = (
            ivope.evaluate_bandit(table, always, **ROLES, covariates="x", by="region"),
            1.5,
        )
    else:
        table["x"] = rng.normal(size=len(table)) if command == "networks" else table.x
        options = {"observation_columns": "x", "settings": {"model": False, "steps": 200}}
        found, truth = ivope.evaluate(table, always, horizon=2, by="region", **options, **STEPS), 3
    north, south = found.segments.values()
    assert (south["grade"], south["verdict"]) == ("unsupported", "unclear")
    assert south["warnings"]
    assert abs(north["value"] - truth) < 3 * north["stderr"] < 0.1
    assert north["verdict"] == "better"
    assert "for south" in found.summary()


@pytest.mark.parametrize("clustered", [False, True])
def test_segments_that_are_alike_seldom_seem_to_differ(clustered):
    p_values = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        a, shop = rng.integers(2, size=600), np.arange(600) // 10
        table = {"a": a, "g": rng.integers(3, size=600), "shop": shop}
        table["r"] = a * (1 + 2 * clustered * rng.normal(size=60)[shop]) + rng.normal(size=600)
        options = {"method": "linear", "by": "g", "cluster": "shop" if clustered else None}
        p_values.append(ivope.estimate_effect(table, **ROLES, **options).segments_differ["p_value"])
    assert np.mean(np.array(p_values) < 0.05) <= 0.125
    assert 0.35 < np.mean(p_values) < 0.65


@pytest.mark.parametrize("method", ["linear", "auto"])
@pytest.mark.parametrize("scale", [1, 10_000])
def test_counts_give_the_error_of_the_rows_that_they_stand_for(method, scale):
    rng = np.random.default_rng(0)
    x, a = rng.integers(4, size=4000), rng.integers(2, size=4000)
    rows = pd.DataFrame({"x": x, "a": a, "r": 1 * (rng.random(4000) < 0.2 + 0.1 * x + 0.1 * a)})
    counted = (scale * rows.value_counts()).rename("n").reset_index()
    options = {"covariates": "x", "method": method, **ROLES}
    each = ivope.estimate_effect(rows, **options).average_effect
    found = ivope.estimate_effect(counted, counts="n", **options).average_effect
    assert found["estimate"] == pytest.approx(each["estimate"], abs=0.1 * each["stderr"])
    assert found["stderr"] * scale**0.5 == pytest.approx(each["stderr"], rel=0.02)


@pytest.mark.parametrize("arms", [True, False])
def test_an_effect_at_a_covariate_is_that_groups_own(arms):
    """The interaction is too weak for a test to find, and the group is small."""
    rng = np.random.default_rng(1)
    group, a = rng.random(1500) < 0.1, rng.integers(2, size=1500) if arms else rng.random(1500)
    table = {"g": 1 * group, "a": a, "r": a * (1 + 0.4 * group) + rng.normal(size=1500)}
    at = {"a": [0, 1], "g": [1, 1]}
    found = ivope.estimate_effect(table, **ROLES, covariates="g", at=at, method=["auto", "linear"])
    own = np.polyfit(a[group], table["r"][group], 1)[0]
    assert found.difference[1] == pytest.approx(own, abs=0.08)
    assert found.difference_interval[1, 0] < 1.4 < found.difference_interval[1, 1]
    assert ["constant_effect" in codes(each.warnings) for each in found] == [False, True]


def test_a_combination_that_never_occurs_is_flagged():
    rng = np.random.default_rng(0)
    sex = rng.choice(["f", "m"], 2000)
    pregnant = (sex == "f") & (rng.random(2000) < 0.3)
    a = rng.integers(2, size=2000)
    table = pd.DataFrame({"sex": sex, "pregnant": 1 * pregnant, "a": a})
    table["r"] = a * (1 - 3 * pregnant) + rng.normal(0, 0.3, 2000)
    options = {"covariates": "sex,pregnant", **ROLES}
    men = ivope.estimate_effect(table, at={"a": [0, 1], "sex": "m"}, **options)
    assert (men.difference[1], men.warnings) == (pytest.approx(1, abs=0.06), ())
    found = ivope.estimate_effect(table, at={"a": 1, "sex": ["f", "m"], "pregnant": 1}, **options)
    assert (list(found.extrapolated), found.grade) == ([False, True], "unsupported")


@pytest.mark.parametrize("strength", [1, 5])
def test_a_bandit_and_an_effect_agree_on_overlap(strength):
    rng = np.random.default_rng(0)
    x = rng.normal(size=4000)
    a = 1 * (rng.logistic(size=4000) < strength * x)
    table, options = (
        {"x": x, "a": a, "r": x + a + rng.normal(size=4000)},
        {"covariates": "x", **ROLES},
    )
    results = (
        ivope.estimate_effect(table, **options),
        ivope.evaluate_bandit(table, always, **options),
    )
    assert ["no_overlap" in codes(each.warnings) for each in results] == [strength == 5] * 2


def test_a_horizon_leaves_ips_as_its_formula_gives_it():
    a = np.arange(40) % 4 > 0
    table = pd.DataFrame({"id": range(40), "t": 0, "x": 0, "a": 1 * a, "r": 1.0 * a, "p": 0.5})
    options = {"observation_columns": "x", "propensity_column": "p", "method": "ips", **STEPS}
    assert ivope.evaluate(table, always, horizon=1, **options).value == pytest.approx(1.5)


def steps(episodes, seed=0):
    logs = WORLD.logs(episodes, 6, seed)
    ends = logs["terminals"] | logs["timeouts"]
    table = pd.DataFrame(logs).assign(episode=np.cumsum(ends) - ends, cost=2 - logs["rewards"])
    table["shop"] = np.array(["a", "b"])[table.episode % 2]
    table["w"] = 1 + table.groupby("episode").observations.transform("first")
    return table.assign(**{f"p_{k}": WORLD.table()[logs["observations"], k] for k in range(2)})


@pytest.mark.parametrize("sum_", [{"horizon": 4}, {"discount": 0.9}], ids=str)
def test_streamed_logs_are_used_in_full(monkeypatch, sum_):
    table = steps(4000)
    options = {"by": "shop", "reward_column": "rewards,cost", "weights": "w", **sum_}
    policies = {"function": WORLD.policy(), "columns": "columns:p_*"}
    whole = ivope.evaluate(table, policies, **options)
    monkeypatch.setattr(pieces, "PIECE_ROWS", 3000)
    streamed = ivope.evaluate(table, policies, **options)
    assert streamed.data["sampled"] <= 3000
    assert streamed.metrics["cost"]["logged_return"] == pytest.approx(
        whole.metrics["cost"]["logged_return"]
    )
    for found, wanted in zip(streamed, whole, strict=True):
        assert found.segments["b"]["episodes"] == 2000
        for own, other in [
            (vars(found), vars(wanted)),
            (found.segments["b"], wanted.segments["b"]),
        ]:
            assert own["value"] == pytest.approx(other["value"], abs=0.5 * other["stderr"])
            assert own["stderr"] == pytest.approx(other["stderr"], rel=0.15)
    alone = ivope.evaluate(table, {"function": WORLD.policy()}, **options)
    assert (alone.value, alone.interval) == (streamed.value, streamed.interval)


def test_weights_move_a_fitted_value_to_the_population():
    """Episodes that start far out are oversampled, and those cost most."""
    world, rng = Cart(), np.random.default_rng(0)
    logs = world.logs(1200, 10)
    far = (logs["observations"][::10] ** 2).sum(1) > 2
    kept = (far | (rng.random(1200) < 0.25)).repeat(10)
    logs = {key: x[kept] for key, x in (logs | {"w": np.where(far, 1, 4).repeat(10)}).items()}
    options = {"discount": 0.9, "settings": {"model": False, "steps": 600}, "weights": "w"}
    found = ivope.evaluate(logs, world.policy(), **options)
    assert found.diagnostics["iv_value"] < 1.3 * world.value()
    assert found.interval[0] < world.value() < found.interval[1] < 0.7 * world.value()


def fail(*_):
    raise ivope.FitError("It broke.")


def test_a_failed_solve_leaves_the_networks_own_estimate(monkeypatch):
    monkeypatch.setattr(crossfit, "_solve", fail)
    options = {"discount": 0.9, "settings": {"model": False, "steps": 600}}
    found = ivope.evaluate(Cart().logs(400, 10), Cart().policy(), **options)
    assert [each["name"] for each in found.candidates] == ["traces"]
    assert found.interval[0] < Cart().value() < found.interval[1]
    assert (codes(found.warnings), found.grade) == ({"candidate_failed"}, "rough")


def test_candidates_are_an_open_list_and_a_late_refusal_discards_nothing(monkeypatch):
    def refuse(*_):
        raise ivope.InputError("It can't.")

    logs = WORLD.logs()
    usual = ivope.evaluate(logs, WORLD.policy(), discount=0.9)
    monkeypatch.setitem(episodes.CANDIDATES, "new", refuse)
    found = ivope.evaluate(logs, WORLD.policy(), discount=0.9)
    assert (found.value, found.interval) == (usual.value, usual.interval)
    assert "`new`. It can't." in found.warnings[0].message


def test_a_learner_decides_the_nuisance_model():
    """The outcome and the dose both follow the sign of a product, which a line can't see."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 2))
    sign = np.sign(x[:, 0] * x[:, 1])
    dose = sign + rng.normal(size=3000)
    roles = {"outcome": dose + 2 * sign + rng.normal(size=3000), "treatment": dose, "covariates": x}
    line, trees = (
        ivope.estimate_effect(**roles, learner=each).average_effect["estimate"]
        for each in (LinearRegression(), HistGradientBoostingRegressor(max_iter=50))
    )
    assert trees == pytest.approx(1, abs=0.08)
    assert line > 1.4


@pytest.mark.parametrize("function", [ivope.evaluate, ivope.evaluate_bandit, ivope.estimate_effect])
def test_an_unknown_keyword_is_no_flag(function):
    given = {"policy": always} if function is not ivope.estimate_effect else {}
    given |= {"discount": 0.9} if function is ivope.evaluate else ROLES
    with pytest.raises(
        ivope.InputError, match=r"no keyword `weight`\. Did you mean 'weights'"
    ) as error:
        function({}, **given, weight="w")
    assert "--" not in str(error.value)


def test_python_is_told_of_keywords_and_the_command_line_of_flags(cli, tmp_path):
    np.savez(path := tmp_path / "a--b.npz", **Cart().logs(20, 5))
    with pytest.raises(ivope.InputError, match=r"`horizon=8`.*`discount=0\.99`"):
        ivope.evaluate(path, first_action)
    assert "--horizon 8" in cli.refusal("evaluate", path, "--policy", "numpy:sign")
    with pytest.raises(ivope.InputError, match=r"a--b\.npz --c"):
        ivope.load_logs(f"{path} --c.npz")
    logs = WORLD.logs(20) | {"is_first": np.zeros(len(WORLD.logs(20)["rewards"]), bool)}
    assert "`starts=`" in ivope.load_logs(logs).notices[0].message
    assert pickle.dumps(ivope.evaluate)


@pytest.mark.parametrize("level", [95, 0, 1.0, float("nan"), "0.9", None])
def test_a_level_is_a_share(level):
    with pytest.raises(ivope.InputError, match="`level=` is"):
        ivope.evaluate(WORLD.logs(20), always, discount=0.9, level=level)


@pytest.mark.parametrize(
    "options",
    [
        {"weights": "w", "method": ["auto", "kernel"]},
        {"weights": "w", "mediators": "m"},
        {"absorb": "g", "method": ["auto", "dr"]},
        {"learner": LinearRegression(), "method": "linear"},
        {"treated": 1, "instruments": "m"},
    ],
    ids=lambda options: "-".join(options),
)
def test_what_cant_be_combined_is_refused_before_any_fit(options):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((200, 3)), columns=["r", "w", "m"])
    table = table.assign(a=np.arange(200) % 2, g=np.arange(200) // 20)
    with pytest.raises(ivope.InputError, match="Can't combine"):
        ivope.estimate_effect(table, **ROLES, progress=fail, **options)
