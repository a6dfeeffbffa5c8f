"""One reader for tables: outcomes, counts, weights and segments, and policies at their rows."""

import numpy as np
import pandas as pd
import pytest

from ivope.data import counts
from ivope.data.policies.table import TablePolicy
from ivope.data.tables.reading import read_tables
from ivope.data.tables.segments import segment_masks
from ivope.errors import InputError
from ivope.problems.bandit import act

ROLES = {"outcome": "y", "treatment": "a", "covariates": "x,region"}
PROXIES = ROLES | {"treatment_proxies": "z", "outcome_proxies": "w"}
either_kind = pytest.mark.parametrize("decisions", [False, True])


def draw(rows=120):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {name: rng.normal(size=rows) for name in ("y", "cost", "x", "z", "w")}
        | {"a": 3 + 2 * rng.integers(2, size=rows), "n": rng.integers(4, size=rows)}
        | {"region": rng.choice(["west", "east"], rows), "offer": rng.choice([*"pqr"], rows)}
        | {"weight": rng.uniform(1, 3, rows), "shop": rng.integers(20, size=rows)}
    )


def read(frame, roles=ROLES, decisions=False, **more):
    (table,) = read_tables(frame, roles | more, decisions=decisions)
    return table


def described(table):
    columns = [table.outcome, *table.context, *(c for role in table.roles.values() for c in role)]
    weights = table.weights and table.weights.values.round(12).tolist()
    cells = [(c.name, c.values.tolist(), c.levels, c.dummies) for c in columns]
    return cells, table.groups.tolist(), table.labels, weights, table.copies


def test_each_outcome_gets_the_table_of_a_separate_call():
    frame = draw()
    frame.loc[:6, "cost"] = np.nan
    tables = read_tables(frame, ROLES | {"outcome": "y,cost"})
    assert [len(table.frame) for table in tables] == [120, 113]
    for table in tables:
        alone = read(frame, outcome=table.outcome.name)
        assert (described(table), table.notices) == (described(alone), alone.notices)


@either_kind
def test_a_treatment_with_arms_has_labels_and_actions(decisions):
    frame = draw()
    table = read(frame, decisions=decisions)
    assert table.labels == ("3", "5")
    np.testing.assert_array_equal(table.actions, frame.a == 5)
    assert read(frame, decisions=decisions, treatment="offer").labels == ("p", "q", "r")
    dose = read(frame, decisions=decisions, treatment="z")
    assert (dose.labels, dose.actions.shape) == ((), (120, 1))


def test_a_bandit_keeps_rows_with_missing_covariates_in_its_segments_too():
    frame = draw()
    frame.loc[:9, ["x", "region"]] = None
    table = read(frame, decisions=True, by="offer")
    assert (len(table), len(table.inputs())) == (120, 3)
    mask = table.segments()["p"]
    np.testing.assert_array_equal(table.within(mask).inputs()[2] < 0, frame.region[mask].isna())


@either_kind
@pytest.mark.parametrize("more", [{}, {"weights": "weight"}, {"cluster": "shop"}])
def test_counts_give_the_table_of_the_expanded_file(decisions, more):
    frame = draw()
    frame.loc[frame.n == 0, "y"] = np.nan
    counted = read(frame, decisions=decisions, counts="n", **more)
    expanded = read(frame.loc[frame.index.repeat(frame.n)], decisions=decisions, **more)
    assert described(counted) == described(expanded)
    assert counted.facts() == expanded.facts() | {"counts": "n"}


def test_counts_come_before_the_checks_on_size():
    cells = {"y": [0, 1, 0, 1], "a": [0, 0, 1, 1], "n": [30, 10, 20, 20]}
    assert len(read(cells, covariates=None, counts="n")) == 80


@either_kind
def test_counts_past_the_budget_become_weights_and_copies(decisions, monkeypatch):
    monkeypatch.setattr(counts, "BUDGET", 500)
    frame = draw().eval("n = 1 + 1000 * n")
    table = read(frame, decisions=decisions, counts="n", weights="weight", by="region")
    assert 500 <= len(table) <= 500 + len(frame)
    np.testing.assert_allclose(np.bincount(table.frame.index, table.copies), frame.n)
    mean = np.average(frame.y, weights=frame.n * frame.weight)
    assert np.mean(table.weights.values * table.outcome.values) == pytest.approx(mean)
    assert table.facts()["rows"] == frame.n.sum()
    east = table.within(table.segments()["east"])
    assert east.facts()["rows"] == frame.n[frame.region == "east"].sum()
    clustered = read(frame, decisions=decisions, counts="n", cluster="shop")
    assert clustered.copies is None
    assert clustered.weights is not None
    assert "weights" not in clustered.facts()


@pytest.mark.parametrize(("cell", "found"), [(-1, "-1"), (2.5, "2.5"), (np.nan, "empty")])
def test_bad_counts_are_refused_by_row(cell, found):
    frame = draw().astype({"n": float})
    frame.loc[7, "n"] = cell
    with pytest.raises(InputError, match=f"--counts. is {found} in row 7"):
        read(frame, counts="n")


@pytest.mark.parametrize(
    "more", [{"counts": "x"}, {"counts": "n", "weights": "n"}, {"by": "a"}, {"by": "y"}]
)
def test_roles_that_cannot_share_a_column(more):
    with pytest.raises(InputError, match="two roles"):
        read(draw(), **more)


def test_segments_are_sorted_with_the_empty_cells_last():
    frame = draw()
    frame.loc[:4, "offer"] = None
    table = read(frame, by="OFFER")
    assert (table.by, len(table)) == ("offer", 120)
    assert list(table.segments()) == ["p", "q", "r", "(missing)"]
    assert list(segment_masks(pd.DataFrame({"k": [10, 9.0]}), "k")[1]) == ["9", "10"]
    with pytest.raises(InputError, match="limit of 100 segments"):
        read(frame, by="cost")


def test_a_segment_is_read_as_if_alone():
    frame = draw().assign(twice=lambda f: 2 * f.x, local=lambda f: f.z * (f.region == "west"))
    more = {"cluster": "shop", "weights": "weight"}
    table = read(frame, covariates="x,twice,region,local", by="region", **more)
    mask = table.segments()["west"]
    west, alone = table.within(mask), read(frame[mask], covariates="x,twice,local", **more)
    assert [c.name for c in west["covariates"]] == ["x", "local"]
    assert described(west)[1:] == described(alone)[1:]
    assert west.notices == ()
    assert west["context"][1].levels == ("east", "west")
    np.testing.assert_array_equal(west.unit_ids[west.groups], table.groups[mask])
    (notice,) = table.within(~mask).notices
    assert "`local`" in notice.message


def test_an_arm_that_a_segment_lacks_stops_only_an_effect():
    frame = draw()
    mask = (frame.offer != "p").to_numpy()
    segment = read(frame, decisions=True, treatment="offer").within(mask)
    assert (segment.labels, set(segment.actions)) == (("p", "q", "r"), {1, 2})
    with pytest.raises(InputError, match="`offer` = p"):
        read(frame, treatment="offer").within(mask)
    with pytest.raises(InputError, match="constant"):
        read(frame).within((frame.a == 3).to_numpy())
    with pytest.raises(InputError, match="has 5 rows"):
        read(frame).within(np.arange(120) < 5)


def by_array(context):
    return np.where(context[:, 1] == "east", 5, 3)


def by_frame(context: pd.DataFrame):
    return np.where(context.region == "east", 5, 3)


@pytest.mark.parametrize("policy", [by_array, by_frame, "columns:chosen"])
@either_kind
def test_a_policy_follows_a_table_into_its_segments(policy, decisions):
    frame = draw().assign(chosen=by_frame)
    table, rng = read(frame, decisions=decisions, by="region"), np.random.default_rng(0)
    whole = TablePolicy.of(policy, "mine", table)
    np.testing.assert_array_equal(whole.chances(np.arange(120), rng)[:, 1], frame.chosen == 5)
    east = table.within(table.segments()["east"])
    assert (whole.on(east).chances(np.arange(len(east)), rng) == [0, 1, 0]).all()


def test_with_proxies_the_context_is_checked():
    frame = draw()
    table = read(frame, PROXIES, context="z")
    policy = TablePolicy.of(lambda context: np.where(context[:, 0] > 0, 5, 3), None, table)
    (choice,) = act(table, policy, 0).choices
    np.testing.assert_array_equal(choice["a"].values == 5, frame.z > 0)
    for name, why in {"w": "outcome proxy", "y": "is the outcome", "cost": "no role"}.items():
        with pytest.raises(InputError, match=why):
            read(frame, PROXIES, context=name)
    with pytest.raises(InputError, match="names no column"):
        TablePolicy.of(by_array, None, read(frame, PROXIES, covariates=None))


def test_probabilities_of_amounts_keep_their_meaning_in_a_segment():
    frame = draw()
    table = read(frame, PROXIES, treatment="n")
    policy = TablePolicy.of(lambda context: np.full((len(context), 4), 0.25), None, table)
    segment = table.within((frame.n > 1).to_numpy())
    actions = act(segment, policy.on(segment), 0)
    assert [choice["n"].values[0] for choice in actions.choices] == [0, 1, 2, 3]
