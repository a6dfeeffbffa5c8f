"""Tables with text and gaps, policies as people hold them, metrics and segments."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import ivope
from ivope.cli import main
from tests.worlds import Finite

WORLD = Finite(states=6)
WORLD.discount, WORLD.ends = 1.0, 0 * WORLD.ends
PLANS, AGES = np.array(["NA", "plus", "pro"]), np.array([30, np.nan])
OFFERS = np.array(["None", "discount", "gift"])
COLUMNS = {"observation_columns": "plan,age", "action_columns": "offer", "episode_column": "id"}
ASKED = COLUMNS | {"horizon": 5, "method": "lstd", "checks": False, "reward_column": "revenue"}


def table(episodes=1500):
    logs = WORLD.logs(episodes, length=5)
    state, episode = logs["observations"], np.repeat(np.arange(episodes), 5)
    frame = pd.DataFrame(
        {
            "id": [f"C{number}" for number in episode],
            "step": np.tile(range(5), episodes),
            "plan": PLANS[state % 3],
            "age": AGES[state // 3],
            "shop": np.where(episode % 2, "web", "store"),
            "offer": OFFERS[logs["actions"]],
            "revenue": logs["rewards"],
            "cost": 1.0 + 2 * (episode % 2),
        }
    )
    chances = {f"p_{OFFERS[k]}": WORLD.table()[state, k] for k in (2, 0, 1)}
    return frame.assign(**chances, pick=OFFERS[WORLD.best.argmax(1)[state]]).sample(
        frac=1, random_state=0
    )


TABLE = table()


def states(plan, age):
    return pd.Index(PLANS).get_indexer(plan) + 3 * pd.isna(np.asarray(age))


def of_frame(rows):
    return pd.DataFrame(WORLD.table()[states(rows["plan"], rows["age"])], columns=OFFERS).iloc[
        :, ::-1
    ]


def of_array(rows):
    return WORLD.table()[states(rows[:, 0], rows[:, 1])]


class Pipeline:
    """Has the attributes of a fitted scikit-learn classifier."""

    feature_names_in_, classes_ = np.array(["age", "plan"]), OFFERS

    def fit(self): ...

    def predict(self, rows):
        return OFFERS[self.predict_proba(rows).argmax(1)]

    def predict_proba(self, rows):
        return of_array(rows.to_numpy()[:, ::-1])


def test_every_form_of_a_policy_gives_one_value(tmp_path):
    TABLE.to_csv(tmp_path / "steps.csv", index=False)
    forms = ["columns:p_*", of_frame, of_array, Pipeline()]
    result = ivope.evaluate(
        tmp_path / "steps.csv", [*forms, "columns:pick", Pipeline().predict], **ASKED
    )
    values = [estimate.value for estimate in result]
    assert values == pytest.approx([values[0]] * 4 + [values[4]] * 2)
    assert values[0] == pytest.approx(WORLD.value_over(5, WORLD.table()), rel=0.02)
    assert values[4] == pytest.approx(WORLD.value_over(5, WORLD.best), rel=0.02)


def test_inspect_shows_names_and_gaps(tmp_path):
    TABLE.to_csv(tmp_path / "steps.csv", index=False)
    seen = ivope.inspect_logs(tmp_path / "steps.csv", **COLUMNS, reward_column="revenue")
    assert seen.missing == {"age": TABLE["age"].isna().sum()}
    assert (seen.categories["plan"], seen.actions["names"]) == (list(PLANS), list(OFFERS))


@pytest.mark.slow
def test_files_with_other_categories_and_saved_logs_agree(tmp_path):
    whole = ivope.evaluate(TABLE, of_frame, **ASKED)
    apart = ~TABLE["id"].isin(TABLE["id"][TABLE["plan"] == "NA"])
    TABLE[apart].to_csv(tmp_path / "a.csv", index=False)
    TABLE[~apart].to_csv(tmp_path / "b.csv", index=False)
    assert ivope.evaluate(tmp_path / "*.csv", "columns:p_*", **ASKED).value == pytest.approx(
        whole.value
    )
    logs = ivope.load_logs(TABLE, **COLUMNS, reward_column="revenue")
    ivope.save_logs(logs, tmp_path / "logs.npz")
    assert ivope.load_logs(tmp_path / "logs.npz").schema == logs.schema
    whole.save(tmp_path / "result")
    q, starts = ivope.load_result(tmp_path / "result").function, TABLE[TABLE["step"] == 0]
    assert q.values(starts, of_frame).mean() == pytest.approx(whole.value)
    assert ivope.evaluate(TABLE, of_frame, starts=starts, **ASKED).value == pytest.approx(
        whole.value
    )


def test_metrics_and_segments_reach_every_output(tmp_path):
    asked = ASKED | {"reward_column": "revenue,cost", "by": "plan"}
    result = ivope.evaluate(TABLE, ["columns:p_*", "columns:pick"], **asked)
    assert [e.reward for e in result] == ["revenue"] * 2 + ["cost"] * 2
    assert result["cost"].value == pytest.approx(10, rel=0.03)
    for k, plan in enumerate(PLANS):
        starts = WORLD.starts * (np.arange(6) % 3 == k)
        truth, logged = (
            WORLD.value_over(5, t, starts / starts.sum()) for t in (WORLD.table(), WORLD.uniform)
        )
        segment = result[0].segments[plan]
        assert abs(segment["value"] - truth) < 3.5 * segment["stderr"] < 0.1 * truth
        assert abs(segment["lead"] - (truth - logged)) < np.ptp(segment["lead_interval"])
    result.save(tmp_path / "saved")
    assert ivope.load_result(tmp_path / "saved").summary() == result.summary()
    assert "plus" in result.summary()
    assert len(result.to_frame().query("reward == 'cost' and segment == 'pro'")) == 2
    ivope.write_report(result, tmp_path / "page.html")
    assert "Segments: cost" in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("settings", [{}, {"size": 16}])
def test_a_segment_that_the_observation_lacks_gets_its_own_value(settings):
    asked = ASKED | {"reward_column": "cost", "by": "shop", "settings": settings}
    segments = ivope.evaluate(TABLE, "columns:p_*", **asked).segments
    assert [segments[shop]["value"] for shop in ("store", "web")] == pytest.approx([5, 15], rel=0.1)


def test_columns_say_what_they_could_not_be_used_for():
    frame = pd.DataFrame(
        {"episode": np.repeat(range(50), 4), "obs": np.arange(200.0), "reward": 1.0}
    )
    frame = frame.assign(
        next_obs=frame["obs"] + 1 - 0.5 * (frame["obs"] % 4 == 3), action=0, terminal=0
    )
    options = {"discount": 0.5, "method": ["lstd", "deepiv"], "checks": False}
    solved, drawn = ivope.evaluate(frame, "columns:action", **options)
    assert solved.value == pytest.approx(2)
    assert solved.warnings[0].message.startswith("50 of 200 steps")
    assert "only at the logged ones" in drawn.error


def test_one_command_does_it(tmp_path):
    TABLE.to_csv(tmp_path / "steps.csv", index=False)
    flags = "--episode-column id --observation-columns plan,age --action-columns offer --horizon 5"
    flags += " --reward-column revenue,cost --policy columns:p_* --by plan --json"
    run = CliRunner().invoke(main, ["evaluate", str(tmp_path / "steps.csv"), *flags.split()])
    revenue, cost = json.loads(run.stdout)["results"]
    assert (revenue["reward"], cost["reward"], list(cost["segments"])) == (
        "revenue",
        "cost",
        list(PLANS),
    )
    assert revenue["warnings"] == []


def refusal(frame, tmp_path, **options):
    frame.to_csv(tmp_path / "steps.csv", index=False)
    with pytest.raises(ivope.InputError) as error:
        ivope.load_logs(tmp_path / "steps.csv", **COLUMNS | {"reward_column": "revenue"} | options)
    return str(error.value)


def test_all_problems_are_reported_at_once(tmp_path):
    frame = TABLE.astype(object).reset_index(drop=True)
    frame.loc[3, "age"], frame.loc[5, "revenue"], frame.loc[7, "offer"] = "3O", "oops", None
    said = refusal(frame, tmp_path)
    assert all(f"line {line}" in said for line in (5, 7, 9))
    said = refusal(frame, tmp_path, reward_column="revnue", action_columns="ofer")
    assert "`revenue`?" in said
    assert "`offer`?" in said


def test_errors_blame_the_right_rows(tmp_path):
    frame = TABLE.sort_index()[:10].assign(day=lambda rows: "2024-01-1" + rows["step"].astype(str))
    for stray in ("Total", "n.d."):
        ended = pd.concat([frame, frame[:1].assign(day=stray)])
        assert f"{stray!r} in line 12" in refusal(ended, tmp_path, time_column="day")
    assert "remove" not in refusal(TABLE.assign(revenue="$5"), tmp_path)


@pytest.mark.parametrize(
    ("logged", "chosen", "said"),
    [
        ([0, 10], 2.5, 'action_type="continuous"'),
        ([0, 1], 5000, "4,096"),
        ([0, 5000], [1, 0], "4,095"),
    ],
)
def test_odd_actions_lead_to_the_flag_or_the_limit(logged, chosen, said):
    logs = ivope.load_logs(pd.DataFrame({"obs": 0, "action": logged, "reward": 1, "terminal": 1}))
    with pytest.raises(ivope.InputError, match=said):
        ivope.bind_policy(lambda rows: np.array([chosen] * len(rows)), logs)


def test_numbers_can_be_named_as_categories():
    frame = pd.DataFrame({"obs": [7, 9], "action": [5000, 20], "reward": [1, 2], "terminal": 1})
    options = {"categorical": "obs,action", "discount": 1, "method": "lstd", "checks": False}
    result = ivope.evaluate(frame, lambda rows: np.where(rows == 7, 5000, 20), **options)
    assert result.value == pytest.approx(1.5)


def test_labels_that_are_nearly_alike_are_named():
    frame = pd.DataFrame({"obs": 0, "action": ["gift", "Gift"], "reward": 1, "terminal": 1})
    assert [notice.code for notice in ivope.load_logs(frame).notices] == ["similar_labels"]
