"""Launches on a real scheduler and worker processes, all on loopback."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

import ivope

ROOT = Path(__file__).parents[2]
# With a flag file in place, the first worker to evaluate the policy dies, or hangs.
POLICIES = """
import os, signal, time
from pathlib import Path
import numpy as np

def chase(boards, greed):
    gap = boards[:, :-1].sum(1).argmax(1) - boards[:, -1].argmax(1)
    return greed * np.eye(3)[np.sign(gap) + 1] + (1 - greed) / 3

def claim(flag):
    try:
        Path(os.environ["FLAGS"], flag).unlink()
    except FileNotFoundError:
        return False
    return True

def careless(boards):
    return chase(boards, 0.3)

def careful(boards):
    if len(boards) > 2100 and claim("die"):
        os.kill(os.getpid(), signal.SIGKILL)
    if len(boards) > 2100 and claim("hang"):
        time.sleep(300)
    return chase(boards, 0.9)
"""
EXPERIMENT = """
seeds = 2
truth_episodes = 500

[[evaluate]]
name = "=catch"
dataset = "recipe.toml"
policies = ["p.py:careless", "p.py:careful"]
methods = ["lstd"]
"""
SAME = ["key", "status", "value", "low", "high", "truth"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workbench")
    (folder / "out-flags").mkdir()
    (folder / "p.py").write_text(POLICIES)
    (folder / "task.toml").write_text('simulator = "bsuite:catch"\ndiscount = 0.99\nnoise = 0.1')
    (folder / "recipe.toml").write_text(
        'task = "task.toml"\npolicy = "p.py:careless"\nepisodes = 1500'
    )
    (folder / "e.toml").write_text(EXPERIMENT)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FLAGS", str(folder / "out-flags"))
        yield folder


@pytest.fixture(scope="module")
def undisturbed(folder):
    return ivope.launch(folder / "e.toml", folder / "first", workers=1).to_frame()


def test_a_second_launch_redoes_nothing_and_leaves_the_same_table(cli, folder, undisturbed):
    assert list(undisturbed.status) == ["ok"] * 4
    assert undisturbed.error.abs().max() < 0.15
    before = (folder / "first/results.csv").read_bytes()
    assert cli.json("launch", folder / "e.toml", "--out", folder / "first")["ran"] == 0
    assert (folder / "first/results.csv").read_bytes() == before
    assert set(pd.read_csv(folder / "first/results.csv").task) == {"'=catch"}
    assert "rank correlation" in (folder / "first/report.html").read_text(encoding="utf-8")


def test_a_killed_worker_changes_nothing(folder, undisturbed):
    (folder / "out-flags/die").touch()
    study = ivope.launch(folder / "e.toml", folder / "worker", workers=2)
    assert not (folder / "out-flags/die").exists()
    pd.testing.assert_frame_equal(study.to_frame()[SAME], undisturbed[SAME])


def test_a_killed_launcher_loses_no_finished_run(folder, undisturbed):
    (folder / "out-flags/hang").touch()
    out = folder / "launcher"
    command = [sys.executable, "-m", "ivope", "launch", folder / "e.toml", "--out", out]
    with subprocess.Popen([*command, "--workers", "2"], start_new_session=True) as launcher:
        while launcher.poll() is None and not list(out.glob("runs/*.json")):
            time.sleep(0.2)
        os.killpg(launcher.pid, signal.SIGKILL)
    (folder / "out-flags/hang").unlink(missing_ok=True)
    finished = ivope.load_study(out).counts()["ok"]
    assert 0 < finished < 4
    study = ivope.launch(folder / "e.toml", out, workers=1)
    assert study.ran == 4 - finished
    pd.testing.assert_frame_equal(study.to_frame()[SAME], undisturbed[SAME])


def test_a_failed_run_is_recorded_and_tables_go_on(tmp_path, caplog):
    (tmp_path / "e.toml").write_text(
        '[[effect]]\ngenerator = "ticket"\nrows = 500\nmethods = ["agmm", "2sls"]\n'
        "settings = { agmm.learning_rate = 1e25, agmm.steps = 100 }\n"
        '[[bandit]]\ngenerator = "proxy_demand"\nrows = 500\nmethods = ["2sls"]\n'
        'policies = ["cost"]'
    )
    runs = ivope.launch(tmp_path / "e.toml", tmp_path / "out", workers=1).to_frame()
    assert list(runs.status) == ["failed", "ok", "ok"]
    assert "diverged" in runs.failure[0]
    assert runs.mse[1] < 0.2
    assert runs.error[2] == runs.value[2] - runs.truth[2]
    assert not [record for record in caplog.records if record.name.startswith("distributed")]


@pytest.mark.parametrize(
    ("old", "new", "hint"),
    [("seeds", "sedes", "seeds"), ("lstd", "lsdt", "lstd"), ("careful", "carful", "careful")],
)
def test_a_mistake_is_refused_before_anything_starts(cli, folder, old, new, hint):
    (folder / "bad.toml").write_text(EXPERIMENT.replace(old, new))
    assert hint in cli.refusal("launch", folder / "bad.toml", "--out", folder / "never")
    assert not (folder / "never").exists()


def test_a_task_may_have_a_horizon_in_place_of_a_discount(tmp_path):
    (tmp_path / "task.toml").write_text('simulator = "gymnasium:CartPole-v1"\nhorizon = 5')
    (tmp_path / "recipe.toml").write_text('task = "task.toml"\npolicy = "p.py:coin"\nepisodes = 20')
    (tmp_path / "p.py").write_text("def coin(x):\n    return 0 * x[:, :2] + 0.5")
    block = 'dataset = "recipe.toml"\npolicies = "p.py:coin"\nmethods = "lstd"\nchecks = false'
    (tmp_path / "run.toml").write_text(f"[[evaluate]]\n{block}\ntruth_episodes = 4")
    (run,) = (
        ivope.launch(tmp_path / "run.toml", tmp_path / "out", workers=1).to_frame().itertuples()
    )
    assert (run.truth, run.value) == pytest.approx((5, 5), abs=0.2)


def test_the_smoke_file_lists_its_runs(cli):
    assert len(cli.json("launch", ROOT / "launch/smoke.toml", "--dry-run")["runs"]) >= 8


def test_collect_repeats(cli, tmp_path):
    for name in ("a.npz", "b.parquet"):
        cli.json(
            "collect", ROOT / "datasets/catch_near.toml", "--episodes", 30, "--out", tmp_path / name
        )
    first, second = (ivope.load_logs(tmp_path / name) for name in ("a.npz", "b.parquet"))
    assert len(first) == 270
    assert (first.actions == second.actions).all()
