"""Episodes that lose people or skip periods, against simulation and Kaplan–Meier's formula."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import ivope
from benchmarks.missing import STEPS, Cohort, treat
from ivope.problems.dropout import completed

WORLD = Cohort()


def codes(given):
    return {notice.code for notice in getattr(given, "notices", None) or given.warnings}


def valued(table, policy=treat, **options):
    return ivope.evaluate(table, policy, **{"horizon": 6} | STEPS | options)


@pytest.fixture(scope="module")
def risk():
    return WORLD.risk()


@pytest.mark.parametrize("lost", [{"leave": 0.5}, {"skip": 0.3}, {"leave": 0.3, "skip": 0.2}])
def test_a_risk_is_right_when_people_are_lost(lost, risk):
    table = WORLD.table(12_000, **lost)
    result = valued(table, method=["auto", "lstd"])
    for found in result:
        assert abs(found.value / risk - 1) < 0.04, found.method
        assert "drop_out" in codes(found)
        assert found.grade == "rough"
    assert result.interval[0] < risk < result.interval[1]
    whole = WORLD.table(200_000, seed=2)
    assert result.logging_value == pytest.approx(whole.r.sum() / 200_000, rel=0.04)
    # Without the rows that weren't followed up, events would seem far commoner.
    kept = ivope.load_logs(table, **STEPS)
    sick = (kept.observations[:, 0] == 1) & (kept.steps() < 4)
    assert kept.rewards[sick].mean() > 1.15 * whole.r[whole.x0 == 1].mean()


def test_weights_stop_at_a_gap_and_a_fit_goes_on():
    world = Cohort(visits=3)
    table = world.table(12_000, leave=0.4, skip=0.3)
    table["propensity"] = expit(0.8 * (2 * table.x0 - 1) * (2 * table.a - 1))
    for found in valued(table, horizon=3, method=["snips", "dr"]):
        assert abs(found.value - world.risk()) < 2.5 * found.stderr < 0.02


def test_nothing_is_said_or_drawn_if_no_one_is_lost():
    table = WORLD.table(2000)
    first, second = (valued(table, seed=seed) for seed in (0, 1))
    assert "drop_out" not in codes(first)
    assert first.value == pytest.approx(second.value, abs=1e-9)


def test_loaded_logs_and_files_give_what_the_table_does(tmp_path):
    table = WORLD.table(1500, leave=0.5, skip=0.1)
    table.to_csv(tmp_path / "visits.csv", index=False)
    logs, direct = ivope.load_logs(table, **STEPS), valued(table)
    assert ivope.evaluate(logs, treat, horizon=6).value == direct.value
    assert valued(tmp_path / "visits.csv").value == direct.value
    assert direct.data == logs.counts()
    assert direct.data["episodes"] == 1500
    for name in ("saved.npz", "saved.parquet"):
        ivope.save_logs(logs, tmp_path / name)
        assert ivope.evaluate(tmp_path / name, treat, horizon=6).value == direct.value


def test_weights_and_counts_may_depend_on_what_followed():
    """All who were ever sick are in the sample, and a fifth of the others."""
    table = Cohort(visits=3).table(30_000, leave=0.6).assign(r=lambda rows: rows.x0)
    sick = table.groupby("id").x0.transform("max") == 1
    sample = table.assign(w=np.where(sick, 1, 5))[sick | (table.id % 5 == 0)]
    whole = valued(table, horizon=3).value
    assert valued(sample, horizon=3, weights="w").value == pytest.approx(whole, rel=0.02)


def test_leaving_may_depend_on_the_reward():
    """Half of those who had a bad week leave. Each week is good with chance 0.6."""
    rng, ids, rows = np.random.default_rng(0), np.arange(6000), []
    for t in range(4):
        good = rng.random(len(ids)) < 0.6
        own = {"x": rng.integers(2, size=len(ids)), "a": rng.integers(2, size=len(ids))}
        rows.append(pd.DataFrame({"id": ids, "t": t, "r": 1.0 * good, "over": 0} | own))
        ids = ids[good | (rng.random(len(ids)) < 0.5)]
    assert valued(pd.concat(rows), horizon=None, discount=0.5).value == pytest.approx(1.2, abs=0.03)


def test_segments_borrow_from_their_own():
    """The observation doesn't tell the groups apart. One falls sick, and the other doesn't."""
    ids, t = np.divmod(np.arange(6000), 3)
    x = 1 * ((ids % 2 == 1) & (t > 0))
    table = pd.DataFrame({"id": ids, "t": t, "x": x, "a": 1, "r": 1.0 * x, "over": 0, "g": ids % 2})
    logs = ivope.load_logs(table[(t == 0) | (ids % 3 > 0)], **STEPS).with_every_step()
    whole = completed(logs, seed=0, by="g")
    first = whole.steps() == 0
    assert whole.next_observations[first].tolist() == (np.arange(2000) % 2).tolist()


@pytest.mark.parametrize("new_states", [True, False])
def test_borrowed_states_are_as_sick_as_the_true_ones(new_states):
    world = Cohort(columns=12)
    names = {"observation_columns": [f"x{k}" for k in range(12)]}
    logs = ivope.load_logs(world.table(4000, leave=0.5), **STEPS | names).with_every_step()
    whole = completed(logs, seed=0, new_states=new_states)
    lost = whole.timeouts & (whole.steps() < 4)
    now, borrowed = whole.observations[lost], whole.next_observations[lost]
    true = world._next(now, whole.actions[lost], np.random.default_rng(0))
    sick, truly, others = (
        expit(x @ world.mix).mean() for x in (borrowed, true, whole.next_observations[~lost])
    )
    assert abs(sick - truly) < 0.1 * (truly - others)
    assert np.array_equal(borrowed[:, 1::2], now[:, 1::2]) == new_states


@pytest.mark.parametrize(("stay", "supported"), [(0.02, False), (0.5, True)])
def test_a_state_after_which_nearly_all_are_lost_is_unsupported(stay, supported):
    table = WORLD.table(4000)
    leaves = (table.x0 == 1) & (np.random.default_rng(0).random(len(table)) > stay)
    gone = leaves.groupby(table.id).cumsum() - leaves > 0
    assert (valued(table[~gone]).grade != "unsupported") == supported


def test_the_interval_allows_for_borrowing():
    """The reward of the second step is the state that the first led to, and most are borrowed."""
    values, errors = [], []
    for seed in range(16):
        rng, (ids, t) = np.random.default_rng(seed), np.divmod(np.arange(1200), 2)
        x = t * rng.integers(1, 3, 1200)
        table = pd.DataFrame({"id": ids, "t": t, "x": x, "a": 1, "r": 1.0 * x, "over": t})
        found = valued(table[(t == 0) | (ids % 6 == 0)], horizon=2, method="lstd", checks=False)
        values.append(found.value)
        errors.append(found.stderr)
    assert np.mean(errors) == pytest.approx(0.5 / np.sqrt(100), rel=0.2)
    assert np.std(values) == pytest.approx(np.mean(errors), rel=0.4)


def gaps_in(times, **options):
    frame = pd.DataFrame({"time": list(times) * 4, "episode": np.arange(4).repeat(len(times))})
    frame = frame.assign(obs=np.arange(len(frame)), action=0, reward=1.0, terminal=0)
    logs = ivope.load_logs(frame, **options).with_every_step()
    own = logs.episode == 0
    after = [] if logs.after_gap is None else np.flatnonzero(logs.after_gap[own]).tolist()
    return after, "irregular_steps" in {notice.code for notice in logs.notices}


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2024-01-01", periods=12, freq="7D"),
        pd.date_range("2024-01-01", periods=12, freq="MS").astype(str),
        pd.date_range("2024-01-04", periods=12, freq="B"),
        pd.date_range("2024-03-25 09:00", periods=12, freq="D", tz="Europe/Berlin").astype(str),
        np.arange(12) / 30 + np.random.default_rng(0).normal(0, 0.001, 12),
        np.arange(12) * 10,
        pd.date_range("2023-08-01", periods=12, freq="MS").strftime("%Y%m").astype(int),
        pd.date_range("2023-11-20", periods=12, freq="7D").strftime("%G%V").astype(int),
        pd.date_range("2023-12-27", periods=12, freq="D").strftime("%Y%m%d").astype(int),
        pd.date_range("2024-01-04 08:00", periods=12, freq="B", tz="Asia/Tokyo").astype(str),
    ],
)
def test_regular_times_show_their_gaps_and_no_others(times):
    assert gaps_in(times) == ([], False)
    assert gaps_in([x for k, x in enumerate(times) if k not in (3, 7, 8)]) == ([3, 6], False)


def test_irregular_times_are_said_to_be():
    visits = np.random.default_rng(0).exponential(size=30).cumsum()
    assert gaps_in(visits) == ([], True)
    assert gaps_in((20 * visits).round() + np.arange(30)) == ([], True)


def test_times_with_and_without_a_zone_are_refused():
    with pytest.raises(ivope.InputError, match="time zone"):
        gaps_in(["2024-07-01 00:10:00", "2024-07-01 00:35:00+02:00"])
    assert gaps_in(["2024-07-01T00:10:00Z", "2024-07-01 02:35:00+02:00"]) == ([], False)


@pytest.mark.parametrize("first", [-2, 0, 1, 2015])
def test_steps_may_start_anywhere(first):
    table = WORLD.table(500)
    assert valued(table.assign(t=table.t + first)).value == valued(table).value


def kaplan_meier(time, event, until):
    deaths = np.unique(time[event & (time <= until)])
    return 1 - np.prod([1 - np.sum(event & (time == t)) / np.sum(time >= t) for t in deaths])


def test_a_risk_from_durations_is_that_of_kaplan_and_meier():
    rng = np.random.default_rng(0)
    arm, seen = rng.integers(2, size=3000), rng.uniform(0, 1500, 3000)
    due = rng.weibull(1.5, 3000) * np.where(arm, 2000, 1300)
    people = pd.DataFrame({"arm": arm, "days": np.minimum(due, seen), "died": due <= seen})
    steps = ivope.steps_from_durations(people, duration="days", event="died", period=100)
    found = ivope.evaluate(
        steps, treat, horizon=10, observation_columns="step", action_columns="arm"
    )
    own = people[arm == 1]
    expected = kaplan_meier(own.days.to_numpy(), own.died.to_numpy(), 1000)
    assert found.value == pytest.approx(expected, abs=0.005)
    known = own[own.died | (own.days > 1000)]
    assert (known.days <= 1000).mean() > expected + 0.08


def test_durations_become_periods():
    people = {"days": [0, 10, 11, 4, 5, 26], "died": [1, 1, 1, 0, 0, 0], "age": np.arange(6)}
    steps = ivope.steps_from_durations(people, duration="days", event="died", period=10)
    assert steps.episode.tolist() == steps.age.tolist() == [0, 1, 2, 2, 4, 5, 5, 5]
    assert steps.reward.tolist() == [1, 1, 0, 1, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("change", "period", "cause"),
    [
        ({"died": [1, 2]}, 1, "1 for an event"),
        ({"days": [-1, 2]}, 1, "from 0 up"),
        ({"days": [np.nan, 2]}, 1, "empty"),
        ({"Step": [1, 2]}, 1, "Rename"),
        ({}, 0, "above 0"),
        ({}, 1e-9, "steps"),
    ],
)
def test_impossible_durations_are_refused(change, period, cause):
    people = {"days": [1, 2], "died": [1, 0]} | change
    with pytest.raises(ivope.InputError, match=cause):
        ivope.steps_from_durations(people, duration="days", event="died", period=period)
