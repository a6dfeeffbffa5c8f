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
from ivope.experiments.clusters import Cluster

ROOT = Path(__file__).parents[2]
# With a flag file in place, the first worker to evaluate the policy dies, or hangs after a run.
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

def hang():
    if list(Path(os.environ["FLAGS"]).parent.glob("launcher/runs/*.json")) and claim("hang"):
        time.sleep(300)

def careless(boards):
    hang()
    return chase(boards, 0.3)

def careful(boards):
    if len(boards) > 2100 and claim("die"):
        os.kill(os.getpid(), signal.SIGKILL)
    hang()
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
checks = false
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
def undisturbed(folder, client):
    return ivope.launch(folder / "e.toml", folder / "first", scheduler=client).to_frame()


@pytest.mark.slow
def test_a_second_launch_redoes_nothing_and_leaves_the_same_table(cli, folder, undisturbed):
    assert list(undisturbed.status) == ["ok"] * 4
    assert undisturbed.error.abs().max() < 0.15
    before = (folder / "first/results.csv").read_bytes()
    assert cli.json("launch", folder / "e.toml", "--out", folder / "first")["ran"] == 0
    assert (folder / "first/results.csv").read_bytes() == before
    assert set(pd.read_csv(folder / "first/results.csv").task) == {"'=catch"}
    assert "rank correlation" in (folder / "first/report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_a_killed_worker_changes_nothing(folder, undisturbed):
    (folder / "out-flags/die").touch()
    study = ivope.launch(folder / "e.toml", folder / "worker", workers=2)
    assert not (folder / "out-flags/die").exists()
    pd.testing.assert_frame_equal(study.to_frame()[SAME], undisturbed[SAME])


@pytest.mark.slow
def test_a_killed_launcher_loses_no_finished_run(folder, client, undisturbed):
    (folder / "out-flags/hang").touch()
    out = folder / "launcher"
    command = [sys.executable, "-m", "ivope", "launch", folder / "e.toml", "--out", out]
    with subprocess.Popen([*command, "--workers", "1"], start_new_session=True) as launcher:
        while launcher.poll() is None and not list(out.glob("runs/*.json")):
            time.sleep(0.2)
        os.killpg(launcher.pid, signal.SIGKILL)
    (folder / "out-flags/hang").unlink(missing_ok=True)
    finished = ivope.load_study(out).counts()["ok"]
    assert 0 < finished < 4
    study = ivope.launch(folder / "e.toml", out, scheduler=client)
    assert study.ran == 4 - finished
    pd.testing.assert_frame_equal(study.to_frame()[SAME], undisturbed[SAME])


@pytest.mark.parametrize(
    ("old", "new", "hint"),
    [("seeds", "sedes", "seeds"), ("lstd", "lsdt", "lstd"), ("careful", "carful", "careful")],
)
def test_a_mistake_is_refused_before_anything_starts(cli, folder, old, new, hint):
    (folder / "bad.toml").write_text(EXPERIMENT.replace(old, new))
    assert hint in cli.refusal("launch", folder / "bad.toml", "--out", folder / "never")
    assert not (folder / "never").exists()


@pytest.mark.slow
def test_local_workers_are_quiet_and_leave_a_gpu_to_each_other(monkeypatch, caplog):
    name = "XLA_PYTHON_CLIENT_PREALLOCATE"
    monkeypatch.delenv(name, raising=False)
    with Cluster.checked(1, None, None).connect(1) as client:
        assert client.submit(os.getenv, name).result() == "false"
    assert name not in os.environ
    assert not [record for record in caplog.records if record.name.startswith("distributed")]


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
