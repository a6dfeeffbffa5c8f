"""Failure, low returns and tails, against closed forms and simulation."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ivope
from benchmarks import tails
from ivope.auto.returns.weighing import mean_of, tilted
from ivope.inference.returns import Paths, Statistic
from tests.marks import slow

STEPS = {"horizon": 5, "observation_columns": "obs"}


def always(action):
    return lambda x: np.full(len(x), action)


def gambles(episodes=1500, seed=0):
    """Both actions earn 1. Action 1 has four times the noise, and ends ten times as often."""
    rng, (episode, step) = np.random.default_rng(seed), np.divmod(np.arange(5 * episodes), 5)
    action, south = rng.integers(2, size=len(step)), episode % 2
    ended = rng.random(len(step)) < np.where(action, 0.04, 0.004) * (1 + south)
    table = pd.DataFrame({"episode": episode, "step": step, "obs": 0, "action": action})
    table = table.assign(
        reward=rng.normal(1, np.where(action, 2, 0.5)), terminated=ended, south=south
    )
    return table[table.groupby("episode").terminated.cumsum() - ended == 0]


def holds(found, truth, most):
    low, high = found["interval"]
    return low <= truth <= high and high - low < 2 * most and found["grade"] != "unsupported"


@pytest.fixture(scope="module")
def result():
    policies = {"safe": always(0), "bold": always(1)}
    asked = {"below": 3, "tail": 0.1, "by": "south", "require": "failure<=10%", "margin": 1}
    return ivope.evaluate(gambles(), policies, **STEPS, **asked)


def test_a_rare_failure_is_told_from_a_common_one_in_each_segment(result):
    for found, hazard in zip(result, (0.004, 0.04), strict=True):
        truths = [1 - (1 - hazard * k) ** 5 for k in (1, 2)]
        assert holds(found.failure, np.mean(truths), 0.05)
        assert all(holds(found.segments[str(k)]["failure"], truths[k], 0.08) for k in (0, 1))
    assert result["safe"].failure["interval"][1] < result["bold"].failure["interval"][0]
    assert result.decision["policy"] == "safe"


def test_a_tail_shows_the_noise_of_rewards(result):
    rng = np.random.default_rng(1)
    for found, (hazard, noise) in zip(result, [(0.004, 0.5), (0.04, 2)], strict=True):
        lengths = rng.geometric(hazard * rng.integers(1, 3, 100_000)).clip(max=5)
        returns = np.sort(rng.normal(lengths, noise * np.sqrt(lengths)))
        assert holds(found.below, np.mean(returns < 3), 0.06)
        assert holds(found.quantile, returns[10_000], 0.3 * returns.std())
        assert holds(found.cvar, returns[:10_000].mean(), 0.4 * returns.std())


def test_a_tail_of_one_episode_allows_for_a_worse_one():
    rewards = np.random.default_rng(0).permutation([[0, 1]] * 14 + [[1, 1]] * 86).ravel()
    episode, step = np.divmod(np.arange(200), 2)
    table = {"episode": episode, "obs": step, "action": 0, "reward": rewards, "terminated": step}
    found = ivope.evaluate(pd.DataFrame(table), always(0), horizon=2, tail=0.01).cvar
    assert (found["value"], found["grade"]) == (1, "rough")
    assert found["interval"][0] < 0.1


def test_a_return_that_equals_the_threshold_is_not_below_it():
    returns = np.float32(0.7).astype(float) * np.array([2, 3, 4])
    assert Statistic("below", 2.1).of(Paths.alike(returns, returns < 0)) == pytest.approx(1 / 3)


def test_a_chance_is_limited_from_0_to_1():
    with pytest.raises(ivope.InputError, match="write 5%"):
        ivope.evaluate(gambles(50), always(0), require="failure<=5", **STEPS)


def test_statistics_are_shown_stored_and_drawn(result, tmp_path):
    whole = result.to_dict()["results"][0]
    assert {"value", "interval", "grade"} <= whole["cvar"].keys() & whole["segments"]["0"][
        "below"
    ].keys()
    assert result.to_frame().failure_high.notna().all()
    assert "mean of the lowest 10% (CVaR)" in result.summary()
    logged = gambles().groupby("episode").reward.sum()
    assert np.median(result.distribution["logged"]) == pytest.approx(logged.median(), abs=0.05)
    result.save(tmp_path / "kept")
    again = ivope.load_result(tmp_path / "kept")
    assert (again.to_dict(), again.failure) == (result.to_dict(), result.failure)
    ivope.write_report(again, tmp_path / "page.html")
    assert "as it was logged" in (tmp_path / "page.html").read_text()


def test_nothing_is_added_unless_it_is_asked_for():
    found = ivope.evaluate(gambles(100), always(0), **STEPS)
    assert found.failure is found.cvar is None
    assert not {"failure", "distribution"} & found.to_dict()["results"][0].keys()


def test_the_worst_costs_are_the_highest():
    table = gambles(seed=1).groupby("episode").filter(lambda x: not x.terminated.any())
    found = ivope.evaluate(table, always(1), tail=0.1, lower_is_better=True, **STEPS)
    spread, edge = 2 * np.sqrt(5), stats.norm.ppf(0.9)
    assert holds(found.cvar, 5 + spread * stats.norm.pdf(edge) / 0.1, 1.5)


def test_what_lasts_through_an_episode_widens_the_tails():
    """Each customer spends a little more or less at all ten steps. The actions are random."""
    rng, (episode, step) = np.random.default_rng(0), np.divmod(np.arange(15_000), 10)
    table = pd.DataFrame({"episode": episode, "step": step, "obs": 0})
    table["action"] = rng.integers(2, size=15_000)
    table["reward"] = table.action + rng.normal(0, 0.4, 1500)[episode] + rng.normal(size=15_000)
    found = ivope.evaluate(table, always(1), horizon=10, tail=0.1).cvar
    truth = 10 - np.sqrt(10 + 16) * stats.norm.pdf(stats.norm.ppf(0.1)) / 0.1
    assert (found["value"], found["grade"]) == (pytest.approx(truth, abs=0.6), "rough")


def test_only_marked_terminations_are_failures():
    table = gambles(300)
    with pytest.raises(ivope.InputError, match="terminals"):
        ivope.evaluate(table.drop(columns="terminated"), always(1), failure=True, **STEPS)
    done = table.assign(terminated=table.terminated | (table.step == 4))  # At the time limit too.
    assert ivope.evaluate(done, always(1), failure=True, **STEPS).failure["value"] < 0.35


def test_a_requirement_brings_its_column_and_says_which_tail_is_bad():
    table = gambles(300).assign(cost=lambda t: t.reward, failure=1.0)
    found = ivope.evaluate(table, always(1), require="cost<=9", tail=0.1, **STEPS)
    assert found["reward"].cvar["value"] < found.value < found["cost"].cvar["value"]
    asked = STEPS | {"require": "failure<=1", "margin": 9}
    with pytest.raises(ivope.InputError, match="both a column and a statistic"):
        ivope.evaluate(table, always(1), **asked)
    listed = ivope.evaluate(table, always(1), reward_column="reward,failure", **asked)
    assert (listed.decision["verdict"], listed.failure) == ("keep", None)


def test_propensities_undo_what_was_hidden():
    """A lasting trait drives the action and the reward. Half of all episodes earn 0."""
    rng, (episode, step) = np.random.default_rng(0), np.divmod(np.arange(8000), 2)
    keen = episode % 2
    chance = np.where(keen, 0.8, 0.3)
    action = 1 * (rng.random(8000) < chance)
    table = pd.DataFrame({"episode": episode, "step": step, "obs": 0, "action": action})
    table = table.assign(reward=keen * 1.0, propensity=np.where(action, chance, 1 - chance))
    asked = {"horizon": 2, "observation_columns": "obs", "below": 0.5}
    assert holds(ivope.evaluate(table, always(1), **asked).below, 0.5, 0.08)
    blind = ivope.evaluate(table.drop(columns="propensity"), always(1), **asked).below
    assert (blind["value"] < 0.2, blind["grade"]) == (True, "unsupported")


def test_an_action_that_was_never_logged_has_no_supported_tail():
    table = gambles(300).assign(obs=lambda t: t.step % 2).query("obs == 0 or action == 0")
    table = table[table.groupby("episode").cumcount() == table.step]
    found = ivope.evaluate(table, always(1), require="failure<=1", margin=100, **STEPS)
    assert (found.failure["grade"], found.decision["verdict"]) == ("unsupported", "undecided")


@pytest.mark.parametrize("world", [tails.corridor, slow(tails.ledge), slow(tails.patients)])
def test_continuous_states(world):
    rows = pd.DataFrame(tails.run(world, 0))
    chances = rows.statistic.isin(["failure", "below"])
    assert rows.holds.mean() > 0.8
    assert rows.error[chances].median() < 0.03
    assert set(rows.grade) == {"rough"}


@pytest.mark.parametrize("seed", range(5))
def test_statistics_and_tilts_keep_their_properties(seed):
    rng = np.random.default_rng(seed)
    returns = rng.gamma(2, 3, 1000).round(seed)
    paths = Paths.alike(returns, returns > 5, 4)
    quantile, cvar = (Statistic(name, 0.1).of(paths) for name in ("quantile", "cvar"))
    assert (quantile, cvar) == pytest.approx((np.sort(returns)[99], np.sort(returns)[:100].mean()))
    moved = tilted(paths, 8.0)
    assert mean_of(moved) == pytest.approx(8.0, abs=0.01)
    assert Statistic("cvar", 0.1).of(moved) >= cvar


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"failure": True, "horizon": None, "discount": 0.9}, "horizon"),
        ({"tail": 10}, "such as 0.1"),
        ({"below": np.nan}, "Give a number"),
        ({"require": "cvar>=1"}, "tail"),
        ({"tail": 0.1, "outcome_proxies": "obs"}, "Can't combine"),
    ],
)
def test_a_bad_question_is_refused(options, cause):
    with pytest.raises(ivope.InputError, match=cause):
        ivope.evaluate(gambles(20), always(0), **STEPS | options)
