"""Features are drawn together, on worlds with known values, and put to all three commands."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import ivope

FEATURES = ("by", "weights", "counts", "outcomes", "level", "lower", "learner", "propensities")
REGIONS = ("north", "south")


class Shop:
    """The offer depends on a level and a region, which also move sales and returns.

    Those who buy are sampled more often, if there are weights. So weights can't be ignored, and
    nor is it enough to put them on the starts.
    """

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.offered = np.linspace(0.2, 0.8, 3)[:, None] + rng.uniform(-0.05, 0.05, (3, 2))
        base = np.linspace(0.1, 0.5, 3)[:, None, None] + rng.uniform(0, 0.1, (3, 2, 1))
        gains = np.array([[0, 0.3], [0, 0.08]])  # By region and action.
        self.chances = {"sold": base + gains, "returned": 0.9 - base - gains / 2}

    def value(self, outcome, action, region=None):
        regions = slice(None) if region is None else REGIONS.index(region)
        return self.chances[outcome][:, regions, action].mean()

    def table(self, weighted, counted, rows=12_000):
        rng = self.rng
        x, region = rng.integers(3, size=rows), rng.integers(2, size=rows)
        a = 1 * (rng.random(rows) < self.offered[x, region])
        table = pd.DataFrame({"x": x, "region": np.array(REGIONS)[region], "a": a})
        table["p"] = np.where(a, self.offered[x, region], 1 - self.offered[x, region])
        for name, chances in self.chances.items():
            table[name] = 1.0 * (rng.random(rows) < chances[x, region, a])
        table["w"] = np.where(table.sold, 1.0, 2.5)
        table = table[rng.random(rows) < 1 / table.w] if weighted else table
        table = table.value_counts().rename("n").reset_index() if counted else table
        return table.assign(id=np.arange(len(table)), never=0, always=1)


def ask(seed, drawn):
    world = Shop(seed)
    table = world.table("weights" in drawn, "counts" in drawn)
    outcomes = ["sold", "returned"][: 1 + ("outcomes" in drawn)]
    learners = {
        "learner": DecisionTreeRegressor(min_samples_leaf=20),
        "propensity_learner": DecisionTreeClassifier(min_samples_leaf=20),
    }
    given = {
        "by": {"by": "region"},
        "weights": {"weights": "w"},
        "counts": {"counts": "n"},
        "level": {"level": 0.8},
        "lower": {"lower_is_better": True},
        "learner": learners,
    }
    shared = {key: value for name in drawn for key, value in given.get(name, {}).items()}
    logged = {"propensity_column": "p" if "propensities" in drawn else "none"}
    policies = {"never": "columns:never", "always": "columns:always"}
    roles = {"outcome": outcomes, "treatment": "a", "covariates": "x,region"}
    steps = {"observation_columns": "x,region", "action_columns": "a", "episode_column": "id"}
    steps |= {"reward_column": ",".join(outcomes), "horizon": 1}
    bandit = ivope.evaluate_bandit(table, policies, **roles, **logged, **shared)
    episodes = ivope.evaluate(table, policies, **steps, **logged, **shared)
    return world, outcomes, bandit, episodes, ivope.estimate_effect(table, **roles, **shared)


def draw(seed):
    """Each feature alone, then all of them, and then random sets."""
    if seed <= len(FEATURES):
        return FEATURES[seed : seed + 1] or FEATURES
    return tuple(itertools.compress(FEATURES, np.random.default_rng(seed).random(8) < 0.5))


@pytest.mark.parametrize(
    "seed",
    [
        *range(8, 13),
        *(pytest.param(k, marks=pytest.mark.slow) for k in (*range(8), *range(13, 40))),
    ],
)
def test_a_bandit_an_episode_of_one_step_and_an_effect_agree(seed):
    drawn = draw(seed)
    world, outcomes, bandit, episodes, effect = ask(seed, drawn)
    quantile = stats.norm.ppf(0.9 if "level" in drawn else 0.975)
    for k, outcome in enumerate(outcomes):
        curve = effect[outcome]
        average, gain = curve.average_effect, world.value(outcome, 1) - world.value(outcome, 0)
        error = average["stderr"]
        assert abs(average["estimate"] - gain) < 4 * error < 0.07
        assert np.ptp(average["interval"]) == pytest.approx(2 * quantile * error, rel=0.01)
        winner = "always" if (gain > 0) != ("lower" in drawn) else "never"
        assert average["verdict"] == ("better" if winner == "always" else "worse")
        for result in (bandit.parts()[k], episodes.parts()[k]):
            assert result.ranking()[0] == result.best().policy == winner
            assert result.advice().count(f"Pick {winner}") == 1
            (pair,) = (c for c in result.comparisons if c.other)
            assert abs(pair.difference) == pytest.approx(abs(average["estimate"]), abs=0.6 * error)
            assert np.ptp(pair.interval) == pytest.approx(np.ptp(average["interval"]), rel=0.25)
            for action, estimate in enumerate(result):
                assert estimate.grade != "unsupported"
                assert abs(estimate.value - world.value(outcome, action)) < 4 * estimate.stderr
                assert estimate.value == pytest.approx(curve.effect[action], abs=0.6 * error)
            for region in REGIONS if "by" in drawn else ():
                own = curve.segments[region]
                off, on = (each.segments[region] for each in result)
                assert abs(on["value"] - world.value(outcome, 1, region)) < 4 * on["stderr"]
                gap = on["value"] - off["value"]
                assert gap == pytest.approx(own["value"], abs=0.6 * own["stderr"])
                assert "unsupported" not in (own["grade"], on["grade"], off["grade"])
            if "by" in drawn and outcome == "sold":
                assert result[1].segments_differ["p_value"] < 0.001
                assert curve.segments_differ["p_value"] < 0.001
        assert bool(curve.segments) == ("by" in drawn)


def test_every_feature_reaches_every_output(tmp_path):
    for k, result in enumerate(ask(8, FEATURES)[2:]):
        text = result.summary()
        assert "80% interval" in text
        assert "95%" not in text
        assert all(word in text for word in ("north", "returned", "segments are alike"))
        result.save(tmp_path / str(k))
        assert ivope.load_result(tmp_path / str(k)).to_dict() == result.to_dict()
        assert set(result.to_dict()["results"][-1]["segments"]["south"]) >= {"grade", "warnings"}
        assert len(result.to_frame()) >= 4
        ivope.write_report(result, tmp_path / "page.html")
        assert "south" in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("command", ["effect", "bandit", "evaluate"])
def test_every_feature_has_a_flag(cli, tmp_path, command):
    Shop(0).table(True, True).to_csv(path := tmp_path / "a.csv", index=False)
    roles = "--outcome sold,returned --treatment a --covariates x,region"
    own = {
        "effect": roles,
        "bandit": f"{roles} --policy columns:always",
        "evaluate": "--reward-column sold,returned --action-columns a --episode-column id "
        "--observation-columns x,region --horizon 1 --policy columns:always",
    }[command]
    flags = "--by region --weights w --counts n --level 0.9 --lower-is-better"
    found = cli.json(command, path, *own.split(), *flags.split())
    assert (found["level"], found["lower_is_better"], found["by"]) == (0.9, True, "region")
    key = "outcome" if command == "effect" else "reward"
    assert [each[key] for each in found["results"]] == ["sold", "returned"]
    assert 0 <= found["results"][0]["segments_differ"]["p_value"] < 0.01
