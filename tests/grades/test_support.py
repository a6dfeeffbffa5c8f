"""Support is lacking where the behaviour policy couldn't act, and not where logs are just thin."""

import numpy as np
import pandas as pd
import pytest

import ivope
from ivope.checks.regions import regions

ROLES = {"outcome": "y", "treatment": "a", "covariates": "x0,x1"}
FAST = {"discount": 0.9, "method": "lstd", "checks": False, "settings": {"size": 16}}


def codes(result):
    return {notice.code for notice in result.warnings}


def always(action):
    return lambda seen: np.full(len(seen), action)


def episodes(logger, reward, count=200, steps=40):
    """A state that forgets, whatever is done. Gives arrays."""
    rng = np.random.default_rng(0)
    states = np.empty((steps + 1, count, 2))
    states[0] = rng.normal(size=(count, 2))
    for t in range(steps):
        states[t + 1] = 0.7 * states[t] + 0.5 * rng.normal(size=(count, 2))
    now, after = (x.swapaxes(0, 1).reshape(-1, 2) for x in (states[:-1], states[1:]))
    actions, ends = logger(now, rng), np.arange(len(now)) % steps == steps - 1
    logs = {"observations": now, "actions": actions, "rewards": reward(now, actions)}
    return logs | {"next_observations": after, "terminals": 0 * ends, "timeouts": ends}


def forbidden():
    """Action 2 is never taken where the first number is over 0.8."""
    return episodes(lambda s, rng: rng.integers(np.where(s[:, 0] > 0.8, 2, 3)), lambda s, a: 1 + a)


@pytest.mark.parametrize("propensities", [False, True])
def test_a_forbidden_action_is_unsupported_and_the_result_says_where_to_log(propensities, tmp_path):
    logs = forbidden()
    logs |= (
        {"propensities": np.where(logs["observations"][:, 0] > 0.8, 1 / 2, 1 / 3)}
        if propensities
        else {}
    )
    policies = {"bold": always(2), "lawful": lambda s: np.where(s[:, 0] > 0.8, 1, 2)}
    result = ivope.evaluate(logs, policies, **FAST)
    assert (result["bold"].grade, result.best().policy) == ("unsupported", "lawful")
    (place,) = result.to_dict()["results"][0]["log_next"]
    name, sign, edge = place["where"].split()
    assert (name, sign, place["action"]) == ("obs_0", ">", 2)
    assert (float(edge), place["share"]) == pytest.approx((0.8, 0.14), abs=0.03)
    assert place["where"] in result.summary()
    assert (result["lawful"].log_next, codes(result["lawful"])) == ([], {"unchecked"})
    result.save(tmp_path / "saved")
    assert ivope.load_result(tmp_path / "saved").log_next == [place]


def test_propensities_show_a_rule_that_the_observation_hides():
    def logger(s, rng):
        return rng.integers(np.where(hidden, 2, 3))

    hidden = np.random.default_rng(1).random(8000) < 0.3
    logs = episodes(logger, lambda s, a: 1 + a) | {"propensities": np.where(hidden, 1 / 2, 1 / 3)}
    bold, lawful = ivope.evaluate(logs, {"bold": always(2), "lawful": always(1)}, **FAST)
    assert bold.diagnostics["thin_share"] == pytest.approx(0.3, abs=0.05)
    assert (bold.grade, lawful.grade) == ("unsupported", "rough")


def test_thirty_actions_that_were_logged_evenly_are_supported():
    logs = episodes(lambda s, rng: rng.integers(30, size=len(s)), lambda s, a: a % 5)
    found = ivope.evaluate(logs, lambda s: np.where(s[:, 0] > 0, 3, 18), **FAST)
    assert (found.value, found.diagnostics["thin_share"]) == pytest.approx((30, 0), abs=0.3)


def test_every_regime_of_a_small_trial_in_two_stages_is_supported():
    rng, stage = np.random.default_rng(0), np.arange(1300) % 2
    arm, age = rng.integers(2, size=1300), rng.uniform(18, 60, 650).round().repeat(2)
    table = pd.DataFrame({"episode": np.arange(1300) // 2, "step": stage, "action": arm})
    table = table.assign(obs_0=age, obs_1=stage, obs_2=stage * np.roll(arm, 1), terminal=stage)
    table = table.assign(reward=3 + arm + rng.normal(size=1300), propensity=0.5)
    policies = {
        f"{a}{b}": lambda s, a=a, b=b: np.where(s[:, 1], b, a) for a in (0, 1) for b in (0, 1)
    }
    for found in ivope.evaluate(table, policies, horizon=2, method="dr"):
        assert found.grade == "solid"
        assert found.value == pytest.approx(6 + found.policy.count("1"), abs=0.3)


def table(chance, rows=3000, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 2)), columns=["x0", "x1"])
    frame["a"] = 1 * (rng.random(rows) < chance(frame))
    return frame.assign(y=frame.x0 + frame.a + rng.normal(size=rows))


def test_an_edge_across_the_columns_is_found_by_a_bandit_and_by_an_effect():
    frame = table(lambda t: 0.5 * (t.x0 + t.x1 < 1.2))
    truly = frame.x0 + frame.x1 > 1.2
    for found in (
        ivope.evaluate_bandit(frame, always(1), **ROLES),
        ivope.estimate_effect(frame, **ROLES),
    ):
        assert (found.grade, "no_overlap" in codes(found)) == ("unsupported", True)
        assert found.diagnostics["thin_share"] == pytest.approx(truly.mean(), abs=0.03)
        assert truly[frame.eval(found.log_next[0]["where"])].mean() > 0.8


@pytest.mark.parametrize(
    "chance", [lambda t: 0.05, lambda t: 1 / (1 + np.exp(-t.x0)), lambda t: 0.06 + 0.8 * (t.x0 > 0)]
)
def test_an_action_that_is_merely_rare_is_supported(chance):
    found = [ivope.evaluate_bandit(table(chance, seed=k), always(1), **ROLES) for k in range(4)]
    assert [each.log_next for each in found] == [[]] * 4


def test_a_small_region_widens_the_interval():
    whole, cut = (table(lambda t, k=k: 0.5 * (t.x0 < k), 8000) for k in (9, 1.9))
    whole, cut = (ivope.estimate_effect(each, **ROLES) for each in (whole, cut))
    assert (cut.grade, codes(cut), codes(whole)) == ("rough", {"no_overlap"}, set())
    assert np.ptp(cut.average_effect["interval"]) > 2 * np.ptp(whole.average_effect["interval"])


def test_amounts_that_were_never_logged_in_a_region_are_unsupported():
    frame = table(lambda t: 0)
    frame["a"] = np.random.default_rng(1).uniform(0, np.where(frame.x1 > 0.5, 4, 10))
    high, low = ivope.evaluate_bandit(frame, {"high": always(8.0), "low": always(2.5)}, **ROLES)
    assert (high.grade, high.log_next[0]["action"], low.log_next) == ("unsupported", 8.0, [])
    assert frame.eval(high.log_next[0]["where"]).eq(frame.x1 > 0.5).mean() > 0.97


def test_a_region_is_a_query_on_labels_gaps_and_odd_names():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"plan type": rng.choice(["a", "b", "c's"], 900), "age": rng.normal(size=900)}
    )
    frame.loc[rng.random(900) < 0.3, "age"] = np.nan
    for marked in (frame["plan type"] != "a", frame.age.isna() & (frame["plan type"] == "c's")):
        ((where, rows),) = regions(frame, marked.to_numpy(), np.ones(900))
        assert frame.eval(where).tolist() == rows.tolist() == marked.tolist()


def test_a_region_may_be_in_dates_large_numbers_or_a_few_of_many_labels():
    k = np.arange(1200)
    frame = pd.DataFrame({"day": pd.Timestamp("2024-01-01") + pd.to_timedelta(k % 97, "D")})
    frame = frame.assign(second=1_700_000_000 + k % 101, city=[f"c{x}" for x in k % 60])
    for marked in (frame.day > "2024-03-01", frame.second > 1_700_000_050, k % 60 < 12):
        ((where, _),) = regions(frame, np.array(marked), np.ones(1200))
        assert frame.eval(where).tolist() == marked.tolist()
    assert regions(frame[["day"]], k // 97 == 3, np.ones(1200))[0][0] == "scattered"


def test_columns_that_are_only_named_like_masks_stop_nothing():
    frame = table(lambda t: 0.5, 300).assign(action_mask_version="v2", tags=[None] + [["a"]] * 299)
    assert ivope.evaluate_bandit(frame, always(1), **ROLES).grade == "rough"
    roles = {"observation_columns": "x0", "action_columns": "a", "reward_column": "y"}
    for logs, options in (frame, roles), (forbidden() | {"action_masks": np.ones((7, 3))}, {}):
        found = ivope.load_logs(logs, one_step=True, **options)
        assert "masks_ignored" in [notice.code for notice in found.notices]


def masked():
    logs = forbidden()
    legal = np.ones((8000, 3), bool)
    legal[:, 2] = logs["observations"][:, 0] <= 0.8
    return logs | {"action_masks": legal}


@pytest.mark.parametrize("suffix", [".npz", ".parquet", ""])
def test_masks_are_saved_and_a_rare_breach_of_them_is_unsupported(suffix, tmp_path):
    ivope.save_logs(masked(), path := tmp_path / f"logs{suffix}")
    assert (ivope.load_logs(path).action_masks == masked()["action_masks"]).all()
    policies = {"rare": lambda s: 1 + (s[:, 0] > 2.5), "lawful": lambda s: 1 + (s[:, 0] <= 0.8)}
    rare, lawful = ivope.evaluate(path, policies, **FAST)
    assert ("illegal_action" in codes(rare), codes(lawful)) == (True, {"unchecked"})
    assert (rare.grade, rare.log_next[0]["where"][:11]) in [
        ("unsupported", f"obs_0 > 2.{k}") for k in "45"
    ]


def test_mask_columns_go_by_the_names_of_the_actions_in_both_commands(cli, tmp_path):
    frame = table(lambda t: 0.5 * (t.x0 < 1), 600).assign(id=np.arange(600), new="mail")
    frame = frame.assign(a=np.where(frame.a, "mail", "gift"), may_mail=frame.x0 < 1, may_gift=True)
    frame.to_csv(path := str(tmp_path / "t.csv"), index=False)
    steps = [
        "--observation-columns=x0,x1",
        "--action-columns=a",
        "--reward-column=y",
        "--horizon=1",
    ]
    calls = (
        ["bandit", path, *(f"--{k}={v}" for k, v in ROLES.items())],
        ["evaluate", path, *steps, "--episode-column=id", "--method=lstd", "--no-checks"],
    )
    for call in calls:
        found = cli.json(*call, "--policy=columns:new", "--mask-columns=may_*")["results"][0]
        assert "illegal_action" in [each["code"] for each in found["warnings"]]
        assert found["log_next"][0]["action"] == "mail"
        assert frame.eval(found["log_next"][0]["where"]).ne(frame.may_mail).mean() > 0.98
    frame.assign(may_gift=frame.x1 < 0).to_csv(path, index=False)
    for call in calls:
        assert "forbid the logged action" in cli.refusal(
            *call, "--policy=columns:new", "--mask-columns=may_*"
        )


PAYS = np.array([[0.0, 3], [5, 1], [2, 9]])
CHANCES = np.array([0.5, 0, 0.5]), np.array([0.25, 0.75])
OF_HEADS = {
    "choices": (lambda s: np.tile([2, 1], (len(s), 1)), 9),
    "joined": (lambda s: np.tile(np.concatenate(CHANCES), (len(s), 1)), 4.75),
    "listed": (lambda s: [np.tile(each, (len(s), 1)) for each in CHANCES], 4.75),
    "joint": (lambda s: np.tile(np.outer(*CHANCES).ravel(), (len(s), 1)), 4.75),
}


def headed():
    return episodes(
        lambda s, rng: rng.integers([3, 2], size=(len(s), 2)), lambda s, a: PAYS[*a.T], 50
    )


def test_several_columns_of_choices_are_discrete_heads(tmp_path):
    ivope.save_logs(headed(), path := tmp_path / "logs.npz")
    assert ivope.inspect_logs(path).actions["heads"] == [3, 2]
    result = ivope.evaluate(path, {name: each for name, (each, _) in OF_HEADS.items()}, **FAST)
    for found, (policy, value) in zip(result, OF_HEADS.values(), strict=True):
        assert (found.value, codes(found)) == (pytest.approx(10 * value, rel=0.02), {"unchecked"})
        q, states = found.function, np.zeros((1, 2))
        assert q(states, [[1, 0]]) - q(states, [[0, 1]]) == pytest.approx(2, abs=0.3)
        assert q.values(states, policy) == pytest.approx(10 * value, rel=0.03)
    assert "unlogged_action" in codes(
        ivope.evaluate(path, lambda s: np.full((len(s), 2), 2), **FAST)
    )
    with pytest.raises(ivope.InputError, match="heads of 3 and 2 choices"):
        ivope.evaluate(path, lambda s: np.ones((len(s), 4)), **FAST)


def test_whole_amounts_stay_continuous_if_the_policy_or_the_user_says_so():
    halves = ivope.evaluate(headed(), lambda s: np.full((len(s), 2), 0.5), **FAST)
    told = ivope.evaluate(headed(), OF_HEADS["choices"][0], action_type="continuous", **FAST)
    sparse = episodes(lambda s, rng: rng.integers(25, size=(len(s), 2)), lambda s, a: a.sum(1), 20)
    many = ivope.evaluate(sparse, OF_HEADS["choices"][0], **FAST)
    assert [("read_as_dose" in codes(x)) for x in (halves, told, many)] == [False, False, True]
    for found in halves, told, many:
        assert found.function(np.zeros((1, 2)), [[0.5, 0.5]]).shape == (1,)


def test_heads_in_a_table_serve_functions_and_columns():
    logs, names = headed(), ["m0", "m1", "m2", "f0", "f1"]
    frame = pd.DataFrame(logs["actions"], columns=["move", "fire"]).assign(y=logs["rewards"])
    frame = frame.assign(x=np.arange(2000) % 2, id=np.arange(2000), go=2, shoot=1)
    frame[names] = np.concatenate(CHANCES)
    policies = {"columns:go,shoot": 9, f"columns:{','.join(names)}": 4.75} | dict(OF_HEADS.values())
    named = {str(k): policy for k, policy in enumerate(policies)}
    steps = {"observation_columns": "x", "action_columns": "move,fire", "reward_column": "y"}
    for result in (
        ivope.evaluate_bandit(frame, named, outcome="y", treatment="move,fire", covariates="x"),
        ivope.evaluate(frame, named, horizon=1, episode_column="id", **steps),
    ):
        assert [found.value for found in result] == pytest.approx([*policies.values()], abs=0.02)
