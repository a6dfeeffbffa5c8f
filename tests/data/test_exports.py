"""Tables as other programs export them. Each expected value is worked out from the design."""

import gzip
import shutil

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import ivope
from ivope import InputError
from ivope.data import load_starts
from ivope.data.logs.archive import open_archive
from ivope.data.logs.propensities import refuse_one_actions_chance
from ivope.data.policies.columns import column_actions, read_head_columns
from ivope.data.policies.table import TablePolicy
from ivope.data.tables import cells
from ivope.data.tables.frames import read_frame
from ivope.data.tables.matching import match_actions
from ivope.data.tables.points import read_points
from ivope.data.tables.reading import read_tables
from ivope.problems.bandit import act

ROW = np.arange(80)
COIN = ROW % 2
PAIR = ROW // 2 % 2  # Each of its values meets each of the coin's equally often.


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(table, name="table.csv", **options):
    pd.DataFrame(table).to_csv(name, index=False, **options)
    return name


def written(text, name="table.csv"):
    with (gzip.open if name.endswith(".gz") else open)(name, "wt", encoding="utf-8") as file:
        file.write(text)
    return name


def codes(notices):
    return {notice.code for notice in notices}


def bandit(table, policy, **options):
    return ivope.evaluate_bandit(table, policy, outcome="y", treatment="a", method="ips", **options)


def steps(**columns):
    """Episodes of two steps, in which each pair of actions is as common as any other."""
    action = np.tile([0, 0, 0, 1, 1, 0, 1, 1], 10)
    known = {"episode": ROW // 2, "step": COIN, "obs": COIN, "action": action, "propensity": 0.5}
    return pd.DataFrame(known | {"reward": 10.0 + 10 * action, "terminal": COIN} | columns)


def weighted(logs, policy, **options):
    return ivope.evaluate(logs, policy, horizon=2, method="ips", checks=False, **options)


# Policy columns


@pytest.mark.parametrize(
    ("names", "actions", "places"),
    [
        ("mail_prob gift_prob", "gift mail", [1, 0]),
        ("p_mail_v2 p_gift_v2", "gift mail", [1, 0]),
        ("ProbMail ProbGift", "gift mail", [1, 0]),
        ("mail_prob p(gift)", "gift mail", [1, 0]),
        ("mail_model_mail mail_model_gift", "gift mail", [1, 0]),
        ("p_gift_card p_mail p_gift", "gift mail", [2, 1, 0]),
        ("no_mail_p mail_p", "mail no_mail", [1, 0]),
        ("p_1_v1 p_0_v1", "0 1", [1, 0]),
        ("p_1.0 p_0.0", "0 1", [1, 0]),
        ("p_True p_False", "0 1", [1, 0]),
        ("p_1 p_0", "False True", [1, 0]),
        ("true_p false_p", "no yes", [1, 0]),
        ("p_2 p_1", "01 02", [1, 0]),
        ("p_1 p_01", "01 1", [1, 0]),
        ("p_A p_a", "a A", [1, 0]),
        ("alpha beta", "a b", [0, 1]),
        ("p_0 p_1", "gift mail", [0, 1]),
        ("first_v0 second_v0", "0 1", [0, 1]),
        ("p_mail p_no_mail", "mail none", [0, 1]),
    ],
)
def test_an_action_is_found_anywhere_in_a_name(names, actions, places):
    assert match_actions(names.split(), actions.split()) == places


@pytest.mark.parametrize(
    ("names", "actions"),
    [
        ("mail_prob other_prob", "gift mail"),
        ("p_mail p_no_mail", "control mail"),
        ("p_1 p_0", "gift mail"),
        ("p_5 p_10", "10% 5%"),
        ("p_treat p_ctrl", "control treatment"),
        ("p_B p_A", "arm_A arm_B"),
        ("p_yes p_no", "N Y"),
        ("p_freeShipping p_cashBack", "cash_back free_shipping"),
        ("p_5 p_10 p_20", "10 20 30"),
        ("mail_not_gift gift_not_mail", "gift mail"),
    ],
)
def test_order_is_not_used_against_a_name(names, actions):
    with pytest.raises(InputError, match="don't match the actions"):
        match_actions(names.split(), actions.split())


def test_a_bandit_shows_its_match():
    table = {"a": np.where(COIN, "mail", "gift"), "y": 10 + 10 * COIN, "propensity": [0.5] * 80}
    result = bandit(pd.DataFrame(table).assign(mail_prob=0.9, gift_prob=0.1), "columns:*_prob")
    assert result.value == pytest.approx(0.9 * 20 + 0.1 * 10)
    assert result.diagnostics["policy_columns"] == {"mail_prob": "mail", "gift_prob": "gift"}
    assert "`mail_prob` for mail, `gift_prob` for gift" in result.summary()


def test_columns_that_are_taken_in_order_warn_on_episodes():
    for names, warned in (("p_treated,p_control", True), ("p_no,p_yes", False)):
        table = steps(**dict.fromkeys(names.split(","), 0.5))
        assert ("columns_in_order" in codes(weighted(table, f"columns:{names}").warnings)) == warned


def test_true_and_false_are_matched_on_episodes():
    table = steps(p_True=0.9, p_False=0.1, pick=True).astype({"action": bool})
    chances, chosen = weighted(saved(table), ["columns:p_*", "columns:pick"])
    assert (chances.value, chosen.value) == pytest.approx((2 * 19, 2 * 20))
    assert chances.diagnostics["policy_columns"] == {"p_True": "1", "p_False": "0"}
    assert "policy_columns" not in chosen.diagnostics


@pytest.mark.parametrize(
    "chances",
    [
        {"p_mail": 0.9, "p_gift": 0.1, "p_small": 0.8, "p_big": 0.2},
        {"p_mail_small": 0.72, "p_mail_big": 0.18, "p_gift_small": 0.08, "p_gift_big": 0.02},
        {"p_0": 0.02, "p_1": 0.08, "p_2": 0.18, "p_3": 0.72},
    ],
)
def test_the_columns_of_heads_are_matched(chances):
    frame, levels = pd.DataFrame([chances]), (("gift", "mail"), ("big", "small"))
    assert read_head_columns(frame, "p_*", levels)[0] == pytest.approx([0.02, 0.08, 0.18, 0.72])
    assert all(
        word in action
        for name, action in column_actions(frame, "p_*", (), levels).items()
        for word in name.split("_")[1:]
        if word.isalpha()
    )


# Codes


def by_zip(first, second):
    """Action 1 earns 20 at the first code, and action 0 at the second. Otherwise they earn 10."""
    own = {"zip": np.where(PAIR, first, second), "a": COIN, "y": 10 + 10 * (COIN == PAIR)}
    return saved(own | {"propensity": 0.5})


@pytest.mark.parametrize(
    ("first", "second", "seen"),
    [("02134", "10001", "02134"), ("01", "1", "01"), ("1.10", "1.1", "1.10"), ("21", "7", 21)],
)
def test_a_policy_gets_a_code_as_it_is_written(first, second, seen):
    def of_frame(rows: pd.DataFrame):
        return 1 * (rows["zip"] == seen).to_numpy()

    def of_array(rows):
        return 1 * (rows.ravel() == seen)

    file, policies = by_zip(first, second), [of_frame, of_array]
    result = bandit(file, policies, covariates="zip", categorical="zip")
    assert [each.value for each in result] == pytest.approx([20, 20])
    assert "leading_zeros" not in codes(result.warnings)
    names = {"observation_columns": "zip", "action_columns": "a", "reward_column": "y"}
    logs = ivope.load_logs(file, categorical="zip", one_step=True, **names)
    for policy in policies:
        chosen = ivope.bind_policy(policy, logs).sample(logs.observations, np.random.default_rng(0))
        assert chosen.tolist() == PAIR.tolist()


@pytest.mark.parametrize("month", ["07", "7"])
def test_a_padded_number_stays_a_number_with_a_warning(month):
    def summer(rows: pd.DataFrame):
        return 1 * (rows["zip"] == 7).to_numpy()

    result = bandit(by_zip(month, "12"), summer, covariates="zip")
    logs = ivope.load_logs(saved(steps(obs=np.where(COIN, month, "12"), step=["00", "01"] * 40)))
    assert result.value == pytest.approx(20)
    assert logs.observations[:2].tolist() == [12, 7]
    for notices in (result.warnings, logs.notices):
        assert ("leading_zeros" in codes(notices)) == (month == "07")


@pytest.mark.parametrize("role", ["absorb", "cluster", "by"])
@pytest.mark.parametrize("stores", [["01", "1"], ["2.1", "2.10"]])
def test_stores_do_not_merge(role, stores):
    file = saved({"store": np.array(stores)[PAIR], "a": COIN, "y": ROW})
    (table,) = read_tables(file, {"outcome": "y", "treatment": "a", role: "store"})
    assert list(table.segments() or table.given[role][0].levels) == stores


def test_a_whole_number_is_one_label_with_or_without_its_point():
    file = saved({"store": ["1", "1.0", "2", "2.0"] * 20, "a": COIN, "y": ROW})
    (table,) = read_tables(file, {"outcome": "y", "treatment": "a", "absorb": "store"})
    assert table.absorbed[0].levels == ("1", "2")


def test_coded_actions_are_chosen_by_text_or_by_number():
    actions = np.array(["05", "20", "100"])[ROW[:60] % 3]
    table = {"a": actions, "y": actions.astype(int), "propensity": 1 / 3, "pick": "05", "n": 5}
    policies = ["columns:pick", "columns:n", lambda x: ["05"] * len(x), lambda x: [5] * len(x)]
    policies.append(lambda x: np.tile([0.0, 1, 0], (len(x), 1)))
    assert [x.value for x in bandit(saved(table), policies)] == pytest.approx([5, 5, 5, 5, 20])


def test_coded_actions_are_chosen_alike_with_proxies():
    hidden, z, w = np.random.default_rng(0).standard_normal((3, 80))
    table = {"a": np.where(COIN, "01", "02"), "y": 5 * COIN, "z": hidden + z, "w": hidden + w}
    roles = {"treatment_proxies": "z", "outcome_proxies": "w", "context": "z"}
    (read,) = read_tables(saved(table), roles | {"outcome": "y", "treatment": "a"}, "a")
    for answer in (1, "01"):
        policy = TablePolicy.of(lambda rows, answer=answer: [answer] * len(rows), None, read)
        assert set(act(read, policy, 0).choices[0]["a"].raw()) == {"01"}


def test_coded_arms_are_named_by_their_text():
    file = saved({"a": np.where(COIN, "01", "1"), "y": 3 * COIN + PAIR})
    roles = {"outcome": "y", "treatment": "a"}
    (table,) = read_tables(file, roles, "a")
    assert read_points(saved({"a": ["1", "01"]}, "at.csv"), table)[0]["a"].values.tolist() == [1, 0]
    effect = ivope.estimate_effect(file, categorical="a", control="1", method="linear", **roles)
    assert effect.average_effect["estimate"] == pytest.approx(3)


def test_long_codes_keep_their_digits():
    cards = ["0123456789012345678", "9123456789012345678"]
    logs = ivope.load_logs(saved(steps(obs=cards * 40)), categorical="obs")
    assert list(logs.schema.variables[0].levels) == cards
    ids = ["9007199254740992", "9007199254740993"]  # A blank would make them one float.
    file = saved({"store": [*ids * 39, "", ""], "a": PAIR, "y": ROW})
    (table,) = read_tables(file, {"outcome": "y", "treatment": "a", "absorb": "store"})
    assert list(table.absorbed[0].levels) == ids


def test_actions_are_sorted_by_their_labels():
    logs = ivope.load_logs(steps(action=np.where(COIN, "ｍail", "phone")))
    assert logs.action_names() == ["mail", "phone"]


def test_a_code_is_the_same_in_the_next_observation():
    table = steps(obs=np.where(COIN, "1.10", "1.1"), next_obs="1.10")
    logs = ivope.load_logs(saved(table), categorical="obs")
    assert set(logs.schema.decode(logs.next_observations)["obs"]) == {"1.10"}


# Several files

WEEKS = pd.DataFrame(
    {
        "user": np.tile(np.arange(10), 6),
        "day": pd.date_range("2024-01-15", periods=6, freq="7D").repeat(10),
        "week": np.arange(6).repeat(10),
        "obs": np.arange(6).repeat(10),
        "action": ROW[:60] % 2,
        "reward": ROW[:60] * 1.5,
    }
)
BY_DAY = {"episode_column": "user", "time_column": "day"}
BY_WEEK = {"episode_column": "user", "step_column": "week"}


def archived(parts, options):
    files = [saved(part, f"part_{k}.csv") for k, part in enumerate(parts)]
    return open_archive(files, options, lambda piece: {}, 0)


@pytest.mark.parametrize("options", [BY_DAY, BY_WEEK])
@pytest.mark.parametrize(("second", "repeated"), [(30, 0), (20, 10), (0, 30)])
def test_monthly_files_are_one_log(second, repeated, options):
    logs = archived([WEEKS[second:], WEEKS[:30]], options).sample
    assert (logs.num_episodes, logs.counts()["transitions"]) == (10, 50)
    assert logs.start_observations.tolist() == [0] * 10
    assert logs.rewards.sum() == WEEKS.reward.sum()
    assert logs.dropped.get("row that another file has too", 0) == repeated
    assert codes(logs.notices) - {"no_terminals"} == ({"overlapping_files"} if repeated else set())


def test_monthly_files_may_write_an_id_as_a_float():
    archive = archived([WEEKS[:30], WEEKS[30:].astype({"user": float})], BY_DAY)
    assert archive.counts["episodes"] == 10


def test_monthly_files_that_each_mark_a_cut_are_in_doubt():
    table = WEEKS.assign(truncated=WEEKS.week % 3 == 2)
    assert "shared_ids" in codes(archived([table[:30], table[30:]], BY_DAY).sample.notices)


def test_monthly_files_may_differ_in_format_and_in_their_codes():
    table = WEEKS.assign(obs=np.where(WEEKS.week < 2, "02134", "10001"))
    table[40:].astype({"obs": int}).to_parquet("last.parquet")
    files = [saved(table[:20], "first.csv"), saved(table[20:40], "second.csv"), "last.parquet"]
    logs = open_archive(files, BY_WEEK | {"categorical": "obs"}, lambda piece: {}, 0).sample
    assert (logs.num_episodes, logs.schema.variables[0].levels) == (10, ("02134", "10001"))


@pytest.mark.parametrize("options", [BY_DAY, BY_WEEK])
@pytest.mark.parametrize("second", [0, 20])
def test_files_that_disagree_about_a_step_are_refused(second, options):
    revised = WEEKS.assign(reward=WEEKS.reward.mask(WEEKS.index == 22, 0))
    with pytest.raises(InputError, match=rf"part_1.csv: line {24 - second} .* episode 2 "):
        archived([WEEKS[:30], revised[second:]], options)


def test_a_row_of_joined_files_can_be_found():
    with pytest.raises(InputError, match=r"line 34.* 32 for part_1.csv"):
        archived([WEEKS[:30], WEEKS[30:].assign(reward=[None, *range(29)])], BY_DAY)


@pytest.mark.parametrize(
    ("second", "options", "warned"),
    [
        (WEEKS[30:].assign(user=WEEKS.user + 10), BY_DAY, False),
        (WEEKS[30:].assign(week=WEEKS.week - 3), BY_WEEK, True),
        (WEEKS[30:], {"episode_column": "user"}, True),
        (WEEKS[30:].assign(user=WEEKS.user.map("{:03}".format)), BY_DAY, True),
    ],
)
def test_files_with_episodes_of_their_own_stay_apart(second, options, warned):
    archive = archived([WEEKS[:30], second], options)
    assert (len(archive.sources), archive.counts["episodes"]) == (2, 20)
    assert ("shared_ids" in codes(archive.sample.notices)) == warned


def test_shards_that_each_count_from_0_stay_apart_in_silence():
    archive = archived([steps(), steps(reward=ROW + 0.5)], {})
    assert (len(archive.sources), archive.counts["episodes"]) == (2, 80)
    assert archive.sample.notices == ()


@pytest.mark.parametrize("role", ["reward", "obs", "action"])
@pytest.mark.parametrize("cells", [["(0.7)", "0.5"], ["(0.7)", "(0.5)"], ["(1,200.5)", "3"]])
def test_a_negative_number_in_brackets_is_no_tuple(role, cells):
    with pytest.raises(InputError, match="minus sign"):
        ivope.load_logs(saved(steps(**{role: cells * 40})))


def test_a_tuple_of_one_number_is_read():
    logs = ivope.load_logs(saved(steps(obs=["(0.7,)", "(-0.5,)"] * 40)))
    assert logs.observations[:2].tolist() == [[0.7], [-0.5]]


def test_a_copy_of_a_file_is_refused():
    np.savez("first.npz", **steps())
    shutil.copy("first.npz", "second.npz")
    with pytest.raises(InputError, match=r"second\.npz is a copy of first\.npz"):
        open_archive("*.npz", {}, lambda piece: {}, 0)


# Propensity scores


def assigned(chances, rows=4000, seed=0):
    rng = np.random.default_rng(seed)
    chance = rng.choice(chances, rows)
    return chance, 1 * (rng.random(rows) < chance)


@pytest.mark.parametrize("chances", [[0.3], [0.2, 0.8], [0.45, 0.55], np.linspace(0.02, 0.4)])
def test_the_chance_of_one_action_is_told_from_that_of_the_logged_one(chances):
    chance, action = assigned(chances)
    for values, fixed in ((chance, "mail"), (1 - chance, "gift")):
        with pytest.raises(InputError, match=f"chance of action {fixed} in every row"):
            refuse_one_actions_chance(values, action, "p", ["gift", "mail"])
    for seed in range(50):
        chance, action = assigned(chances, 10 + 40 * seed, seed)
        right = np.where(action, chance, 1 - chance)
        assert refuse_one_actions_chance(right, action, "p", ["gift", "mail"]) is None


def test_rows_assigned_together_are_no_sign_of_a_wrong_propensity():
    for seed in range(100):
        chance, action = (x.repeat(100) for x in assigned([0.45, 0.55], 20, seed))
        right, cluster = np.where(action, chance, 1 - chance), np.arange(20).repeat(100)
        assert refuse_one_actions_chance(right, action, "p", "01", cluster=cluster) is None


def test_both_commands_refuse_a_propensity_score():
    chance, action = assigned([0.2, 0.8], 400)
    table = pd.DataFrame({"a": action, "y": 1.0 * action, "propensity": chance, "pick": 1})
    with pytest.raises(InputError, match="1 − `propensity` where the action is 0"):
        bandit(table, "columns:pick")
    arrays = {"obs": chance, "action": action, "reward": chance, "propensity": chance}
    with pytest.raises(InputError, match="1 − `propensity` where the action is 0"):
        ivope.evaluate(arrays, lambda x: np.ones(len(x)), horizon=1)
    right = table.assign(propensity=np.where(action, chance, 1 - chance))
    assert bandit(right, "columns:pick").value == pytest.approx((action / chance).mean())


# Text that pandas would misread


@pytest.mark.parametrize("cell", ["1559,77", "1,5", "0,123", "1234,567", "1,2345", "1.5,000"])
def test_thousands_must_part_groups_of_three(cell):
    frame = read_frame(written(f"y;z\n1,000;2,000\n{cell};3\n"), thousands=",")
    assert frame["z"].tolist() == [2000, 3]
    with pytest.raises(InputError, match=f"'{cell}' in line 3.*groups of three"):
        cells.numeric_column(frame, "y")


def test_grouped_digits_are_read_and_dates_are_left_alone():
    text = "y;day\n-1.234.567,5;01.02.2024\n12.34.567;02.02.2024\n12;03.02.2024\n"
    frame = read_frame(written(text), thousands=".", decimal=",")
    assert frame["y"].tolist() == [-1234567.5, 1234567, 12]
    assert frame["day"].iloc[0] == "01.02.2024"


LINES = "store,a,y\n" + "".join(f"north,{k % 2},{15000 + k}\n" for k in range(30))


@pytest.mark.parametrize("name", ["table.csv", "table.csv.gz"])
@pytest.mark.parametrize("lost", [2, 4, 7, 11])
def test_a_last_line_cut_short_is_refused(lost, name):
    with pytest.raises(InputError, match="seems cut short"):
        read_frame(written(LINES[:-lost], name))


@pytest.mark.parametrize("last", ["north,1,14000", "north,1,", "north,1,0", "north,1,15\n"])
def test_a_whole_last_line_is_read(last):
    assert len(read_frame(written(LINES + last))) == 31


@pytest.mark.parametrize("text", ["1,0.5,0.5\n0,0.2,0.8\n", "north,1,0.25\nsouth,0,3\n"])
def test_a_file_with_no_header_is_refused(text):
    with pytest.raises(InputError, match="has no header"):
        read_frame(written(text))


@pytest.mark.parametrize("header", ["0,1,2", "state,2019,2020", "y,0.5,0.25"])
def test_numbers_may_be_names(header):
    first = "north" if header.startswith("state") else "4"
    assert list(read_frame(written(f"{header}\n{first},1,2\n"))) == header.split(",")


def test_a_slash_in_a_name_makes_no_dict():
    names = {"obs": "km/h", "action": "mg/kg", "reward": "revenue/user", "terminal": "lost/left"}
    table = steps(**{"cost/user": 1.0}).rename(columns=names | {"propensity": "action/prob"})
    result = weighted(
        table,
        lambda rows: rows["km/h"].to_numpy(),
        observation_columns="km/h",
        action_columns="mg/kg",
        reward_column="revenue/user,cost/user",
        terminal_column="lost/left",
        propensity_column="action/prob",
    )
    assert [each.value for each in result] == pytest.approx([10 + 20, 2])
    assert list(ivope.load_logs(steps().rename(columns={"obs": "obs/x"})).observations) == ["x"]


@pytest.mark.parametrize("decisions", [True, False])
@pytest.mark.parametrize("name", ["x", "y"])
def test_numbers_past_the_limit_are_refused(name, decisions):
    table = pd.DataFrame({"a": COIN, "x": ROW**2 * 1.0, "y": ROW * 1.0})
    roles = {"outcome": "y", "treatment": "a", "covariates": "x"}
    table.loc[3, name] = -1e30
    assert len(read_tables(table, roles, decisions=decisions)[0]) == 80
    table.loc[3, name] = -1e31
    with pytest.raises(InputError, match=rf"`{name}` holds -1e\+31 in row 3"):
        read_tables(table, roles, decisions=decisions)


def test_more_arms_than_can_be_checked_are_said_to_be():
    x, noise = np.random.default_rng(0).standard_normal((2, 505))
    table = {"a": np.arange(505) % 101, "x": x, "y": x + noise}
    roles = {"outcome": "y", "treatment": "a", "covariates": "x", "categorical": "a"}
    with pytest.raises(InputError, match="101 arms, past dr's limit of 100"):
        ivope.estimate_effect(table, method="dr", **roles)
    assert "unchecked" in codes(ivope.estimate_effect(table, method="linear", **roles).warnings)
    few = ivope.estimate_effect(table | {"a": table["a"] % 5}, method="linear", **roles)
    assert "unchecked" not in codes(few.warnings)


# Other libraries and formats

MIXED = steps(zip=np.where(PAIR, "02134", "10001"), offer=np.where(COIN, "gift", "mail"))


def as_excel(table):
    table.to_excel("table.xlsx", index=False)
    return "table.xlsx"


def as_stata(table):
    table.to_stata("table.dta", write_index=False)
    return "table.dta"


def as_polars(table):
    return pl.from_pandas(table).with_columns(pl.col("offer").cast(pl.Categorical))


def as_stream(table):
    return pa.table(table).to_reader()


@pytest.mark.parametrize("convert", [as_excel, as_stata, as_polars, pa.table, as_stream])
def test_every_kind_of_table_is_read_alike(convert):
    logs = ivope.load_logs(convert(MIXED), observation_columns="zip", categorical="zip")
    assert logs.rewards.tolist() == MIXED.reward.tolist()
    assert logs.schema.decode(logs.observations)["zip"].tolist() == MIXED.zip.tolist()
    (table,) = read_tables(convert(MIXED), {"outcome": "reward", "treatment": "offer"})
    assert table.labels == ("gift", "mail")
    assert table.actions.tolist() == (1 - COIN).tolist()


def test_points_and_starts_may_be_polars_tables():
    (table,) = read_tables(MIXED, {"outcome": "reward", "treatment": "offer"})
    assert read_points(pl.DataFrame({"offer": ["mail"]}), table)[0]["offer"].values.tolist() == [1]
    assert read_points(pl.Series(["mail"]), table)[0]["offer"].values.tolist() == [1]
    starts = pl.DataFrame({"other": [5], "obs": [1]})
    assert load_starts(starts, ivope.load_logs(MIXED)).tolist() == [1]


def test_a_workbook_is_read_by_its_sheet_and_lines():
    table = pd.DataFrame({"y": [1.5, "NA", 2], "region": ["NA", "EU", None], "z": [1, 2, "x"]})
    with pd.ExcelWriter("book.xlsx") as book:
        pd.DataFrame({"about": ["Sales"]}).to_excel(book, sheet_name="Notes", index=False)
        table.to_excel(book, sheet_name="Data", index=False, startrow=2)
        book.sheets["Data"]["A1"] = "Sales in 2024"
    with pytest.raises(InputError, match=r"sheets Notes, Data\. Name one with --sheet"):
        read_frame("book.xlsx")
    with pytest.raises(InputError, match="If it is a title, pass --skip-rows"):
        read_frame("book.xlsx", sheet="Data")
    frame = read_frame("book.xlsx", sheet="Data", skip_rows=1)
    np.testing.assert_array_equal(frame["y"], [1.5, np.nan, 2])
    assert frame["region"].dropna().tolist() == ["NA", "EU"]
    with pytest.raises(InputError, match="'x' in line 6"):
        cells.numeric_column(frame, "z")


def test_a_number_with_a_few_labels_is_no_category():
    table = pd.DataFrame({"a": COIN, "y": ROW, "age": np.where(ROW == 5, 99, 20 + ROW % 7)})
    labels = {"a": {0: "placebo", 1: "drug"}, "age": {99: "refused"}}
    table.to_stata("table.dta", write_index=False, value_labels=labels)
    roles = {"outcome": "y", "treatment": "a"}
    assert read_tables("table.dta", roles)[0].labels == ("placebo", "drug")
    with pytest.raises(InputError, match="`age` holds 'refused' in row 5"):
        read_tables("table.dta", roles | {"covariates": "age"})


@pytest.mark.parametrize("name", ["table.xlsx", "table.dta"])
def test_a_damaged_file_is_named(name):
    with pytest.raises(InputError, match=f"{name} can't be read as a"):
        read_frame(written("a,y\n1,2\n", name))
