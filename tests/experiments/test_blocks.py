"""What the blocks of a launch file ask for is what the public functions give."""

import logging
import threading
import time

import numpy as np
import pandas as pd
import pytest

import ivope

ROWS = 2000


@pytest.fixture
def launch(client, tmp_path):
    def launch(text, table=None):
        if table is not None:
            table.to_csv(tmp_path / "t.csv", index=False)
        (tmp_path / "e.toml").write_text(text)
        return ivope.launch(tmp_path / "e.toml", tmp_path / "out", scheduler=client)

    return launch


def offers():
    """Episodes of one step. Offer b earns 1 in profit and 3 in clicks, and offer a nothing."""
    rng = np.random.default_rng(0)
    b = rng.random(ROWS) < 0.5
    table = {"episode": np.arange(ROWS), "x": rng.integers(2, size=ROWS), "terminal": 1}
    table |= {"action": np.where(b, "b", "a"), "profit": 1.0 * b, "clicks": 3.0 * b}
    return pd.DataFrame(table).assign(p_a=0.2, p_b=0.8, chance=0.5)


STEPS = """
[[evaluate]]
logs = "t.csv"
read = { observation_columns = "x", reward_column = "profit,clicks" }
discount = 0.9
policies = "columns:p_*"
methods = "lstd"
checks = false
"""
BANDIT = """
[[bandit]]
table = "t.csv"
outcome = "clicks"
treatment = "action"
propensity_column = "chance"
policies = "columns:p_*"
truths = 2.4
methods = "ips"
"""


def test_columns_are_valued_by_each_metric_and_again_when_they_change(launch):
    runs = launch(STEPS, offers()).to_frame()
    assert list(runs.task) == ["t, profit", "t, clicks"]
    assert list(runs.value) == pytest.approx([0.8, 2.4], rel=0.02)
    assert launch(STEPS).ran == 0
    changed = launch(STEPS, offers().assign(p_a=0.6, p_b=0.4))
    assert list(changed.to_frame().value) == pytest.approx([0.4, 1.2], rel=0.02)


def test_a_bandit_needs_no_proxies(launch):
    (run,) = launch(BANDIT, table := offers()).to_frame().itertuples()
    assert run.value == pytest.approx((table.clicks * 0.8 / 0.5).mean())
    assert run.error == pytest.approx(run.value - 2.4)


def test_an_effect_takes_clusters_weights_and_absorbed_effects(launch, tmp_path):
    rng, firm = np.random.default_rng(0), np.arange(400) // 10
    x = firm / 10 + rng.normal(size=400)
    table = pd.DataFrame({"firm": firm, "x": x, "w": 1 + firm % 3, "kind": np.arange(400) % 3})
    table["y"] = 2 * x + firm + (table.kind == 1) + rng.normal(size=400)
    roles = {"outcome": "y", "treatment": "x", "covariates": "kind", "categorical": "kind"}
    roles |= {"cluster": "firm", "absorb": "firm", "weights": "w"}
    keys = "\n".join(f'{role} = "{name}"' for role, name in roles.items())
    study = launch(f'[[effect]]\ntable = "t.csv"\nmethods = "linear"\n{keys}', table)
    stored = pd.read_json(tmp_path / f"out/runs/{study.to_frame().key[0]}.json", typ="series")
    (direct,) = ivope.estimate_effect(table, method="linear", **roles).to_dict()["results"]
    for name in ("estimate", "stderr"):
        assert stored.result["average_effect"][name] == pytest.approx(
            direct["average_effect"][name]
        )


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        (STEPS + "truths = 1.0", "several reward columns"),
        (STEPS.replace("p_*", "q_*"), "q_"),
        (STEPS.replace(",clicks", "") + 'task = "task.toml"', "can't act in a simulator"),
        (BANDIT.replace("ips", "kpv"), "kpv"),
        (BANDIT.replace("p_*", "profit"), "profit"),
    ],
    ids=["truths", "no columns", "rollouts", "method", "no actions"],
)
def test_what_a_table_cant_give_is_refused_before_any_run(launch, tmp_path, text, hint):
    (tmp_path / "task.toml").write_text('simulator = "gymnasium:CartPole-v1"\nhorizon = 5')
    with pytest.raises(ivope.InputError, match=hint):
        launch(text, offers())
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_failed_run_is_recorded_and_tables_go_on(launch):
    runs = launch(
        '[[effect]]\ngenerator = "ticket"\nrows = 500\nmethods = ["agmm", "2sls"]\n'
        "settings = { agmm.learning_rate = 1e25, agmm.steps = 100 }\n"
        '[[bandit]]\ngenerator = "proxy_demand"\nrows = 500\nmethods = ["2sls"]\n'
        'policies = ["cost"]'
    ).to_frame()
    assert list(runs.status) == ["failed", "ok", "ok"]
    assert "diverged" in runs.failure[0]
    assert runs.mse[1] < 0.2
    assert runs.error[2] == runs.value[2] - runs.truth[2]


@pytest.mark.slow
def test_a_task_may_have_a_horizon_in_place_of_a_discount(launch, tmp_path):
    (tmp_path / "task.toml").write_text('simulator = "gymnasium:CartPole-v1"\nhorizon = 5')
    (tmp_path / "recipe.toml").write_text('task = "task.toml"\npolicy = "p.py:coin"\nepisodes = 20')
    (tmp_path / "p.py").write_text("def coin(x):\n    return 0 * x[:, :2] + 0.5")
    block = 'dataset = "recipe.toml"\npolicies = "p.py:coin"\nmethods = "lstd"\nchecks = false'
    (run,) = launch(f"[[evaluate]]\n{block}\ntruth_episodes = 4").to_frame().itertuples()
    assert (run.truth, run.value) == pytest.approx((5, 5), abs=0.2)


def test_a_scheduler_without_workers_is_waited_for_aloud(client, launch, caplog):
    def join(record):
        if record.getMessage().startswith("Waiting for a worker to join"):
            client.cluster.scale(1)
        return True

    client.cluster.scale(0)
    while client.nthreads():
        time.sleep(0.05)
    (log := logging.getLogger("ivope.launch")).addFilter(join)
    rescue = threading.Timer(60, client.cluster.scale, [1])  # So that silence fails, not hangs.
    rescue.start()
    try:
        assert launch(BANDIT, offers()).counts()["ok"] == 1
    finally:
        rescue.cancel()
        log.removeFilter(join)
    assert "Waiting for a worker to join" in caplog.text
