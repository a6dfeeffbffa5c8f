"""Episodes with weights or counts, episodes of one step, and the keywords of `load_logs`."""

import numpy as np
import pandas as pd
import pytest

from ivope.data import Logs, bind_policy, counts, load_logs, save_logs
from ivope.data.logs import pieces
from ivope.errors import InputError

LENGTHS, COUNTS, WEIGHTS = np.array([3, 2, 4, 1, 3]), [2, 0, 1, 3, 4], [1.0, 2.0, 0.5, 4.0, 3.0]


def steps():
    """The first two episodes terminate, and the fourth has no transition."""
    rng, episode = np.random.default_rng(0), np.arange(5).repeat(LENGTHS)
    frame = pd.DataFrame(
        {"episode": episode, "obs": rng.normal(size=13), "reward": np.arange(13.0)}
    )
    return frame.assign(
        action=rng.integers(2, size=13),
        terminal=np.isin(np.arange(13), [2, 4]),
        n=np.repeat(COUNTS, LENGTHS),
        w=np.repeat(WEIGHTS, LENGTHS),
    )


def as_arrays(frame):
    return {name: column.to_numpy() for name, column in frame.items()}


@pytest.fixture(params=["frame", "mapping", "npz"])
def source(request, tmp_path):
    np.savez(tmp_path / "logs.npz", **as_arrays(steps()))
    return {"frame": steps(), "mapping": as_arrays(steps()), "npz": tmp_path / "logs.npz"}[
        request.param
    ]


def test_counts_give_the_logs_of_the_expanded_source(source):
    parts = [part for k, part in steps().groupby("episode") for _ in range(COUNTS[k])]
    frame = pd.concat([part.assign(episode=k) for k, part in enumerate(parts)])
    logs, expanded = load_logs(source, counts="n"), load_logs(frame)
    np.testing.assert_equal(logs.to_arrays(), expanded.to_arrays())
    np.testing.assert_equal(logs.last_steps, expanded.last_steps)
    np.testing.assert_equal(logs.start_episode, expanded.start_episode)
    assert logs.weights is logs.copies is logs.start_weights is None


def test_weights_are_read_only_if_named(source):
    assert load_logs(steps().rename(columns={"w": "weights", "n": "counts"})).weights is None
    logs = load_logs(source, weights="w")
    assert logs.start_weights.tolist() == WEIGHTS
    assert logs.copies is None
    assert logs.mean_return(1, 1) == pytest.approx(
        np.average([0, 3, 5, 10], weights=[1, 2, 0.5, 3])
    )


def test_cells_and_policies_in_columns_follow_the_counts():
    frame = steps().assign(obs=0.0, chosen=lambda f: 1 * (f.episode == 4))
    logs = load_logs(frame, counts="n")
    assert logs.start_cells.episode.tolist() == np.arange(5).repeat(COUNTS).tolist()
    chances = bind_policy("columns:chosen", logs).logged.outputs
    assert chances[0, 1] == pytest.approx(12 / (LENGTHS @ COUNTS))


def test_counts_past_the_budget_follow_the_episodes(monkeypatch):
    plain = load_logs(steps())
    monkeypatch.setattr(counts, "BUDGET", 100)
    logs = load_logs(steps().eval("n = 1000 * n"), counts="n", weights="w")
    assert 80 < len(logs) < 113
    totals = np.bincount(logs.start_cells.episode, logs.start_weights)
    np.testing.assert_allclose(totals, 1000 * np.multiply(COUNTS, WEIGHTS))
    own = dict(zip(steps().reward, steps().w, strict=True))
    derived = [
        logs.only(np.arange(logs.num_episodes) % 2 == 1),
        logs.without(logs.rewards == 11),
        logs.with_last_steps()[0],
        load_logs(logs, time_limit=50),
        Logs.from_arrays(**logs.to_arrays()),
    ]
    for each in derived:
        np.testing.assert_allclose(each.weights / each.copies, [own[r] for r in each.rewards])
        logged = each.start_episode >= 0
        first = np.searchsorted(each.episode, each.start_episode[logged])
        np.testing.assert_array_equal(each.start_weights[logged], each.weights[first])
    joined = Logs.joined([plain, logs])
    np.testing.assert_array_equal(joined.start_weights, np.r_[np.ones(5), logs.start_weights])
    assert (joined.with_last_steps()[0].copies[:12] == 1).all()


@pytest.mark.parametrize(
    ("role", "cell", "cause"),
    [
        ("weights", 9, "changes within an episode, first in row 6"),
        ("weights", np.nan, "is empty in row 6"),
        ("weights", -1, "is -1 in row 6"),
        ("counts", 1.5, "is 1.5 in row 6"),
    ],
)
def test_bad_weights_are_refused_by_row(role, cell, cause):
    frame = steps().astype({"n": float})
    frame.loc[6, "n"] = cell
    for source in (frame, as_arrays(frame)):
        with pytest.raises(InputError, match=cause):
            load_logs(source, **{role: "n"})
        with pytest.raises(InputError, match="`absent`"):
            load_logs(source, **{role: "absent"})


def test_weighted_logs_are_not_saved_without_their_weights(tmp_path):
    with pytest.raises(InputError, match="would lose"):
        save_logs(load_logs(steps(), weights="w"), tmp_path / "logs.npz")


@pytest.mark.parametrize("form", [pd.DataFrame, dict])
@pytest.mark.parametrize(
    "marks",
    [
        {},
        {"time": np.zeros(30)},
        {"episode": np.arange(30)},
        {"step": np.zeros(30)},
        {"timeout": np.ones(30), "next_obs": np.zeros(30)},
        {"episode": np.arange(30), "terminal": np.zeros(30)},
    ],
)
def test_episodes_of_one_step_are_kept(form, marks):
    source = form({"obs": np.arange(1.0, 31), "action": np.arange(30) % 2, "reward": np.ones(30)})
    for name, values in marks.items():
        source[name] = values
    logs = load_logs(source, one_step=True)
    assert logs.counts() == {"episodes": 30, "transitions": 30, "terminated": 30, "truncated": 0}
    assert logs.notices == ()
    with pytest.raises(InputError):
        load_logs(source)


def test_one_step_leaves_longer_episodes_alone():
    logs = load_logs(steps(), one_step=True)
    assert logs.rewards[logs.terminals].tolist() == [2, 4, 9]
    assert load_logs(logs, one_step=True) is logs


@pytest.mark.parametrize("marks", [{}, {"terminals": np.zeros(90), "timeouts": np.ones(90)}])
def test_weights_and_one_step_are_streamed(marks, tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_ROWS", 20)
    monkeypatch.setattr(pieces, "load_logs", None)
    rows = np.arange(90.0)
    np.savez(tmp_path / "a.npz", obs=rows, act=rows % 2, rew=rows, n=2 * (rows < 80), **marks)
    read = list(pieces.pieces(tmp_path / "a.npz", {"one_step": True, "counts": "n"}))
    assert len(read) > 1
    np.testing.assert_array_equal(Logs.joined(read).rewards, rows[:80].repeat(2))


def test_an_unknown_keyword_is_told_from_one_that_does_not_apply():
    with pytest.raises(InputError, match=r"no keyword `wieghts`.*`weights`"):
        load_logs(steps(), wieghts="w")
    with pytest.raises(InputError, match="does not apply to a dict"):
        load_logs(as_arrays(steps()), delimiter=";")
