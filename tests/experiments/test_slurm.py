"""Slurm launches with real workers on loopback, behind stand-ins for sbatch, squeue and scancel."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import ivope
from ivope.experiments.clusters import Cluster

# A job is a process group, numbered by its leader. jobs/N is its script, and N.ended marks its end.
COMMANDS = {
    "sbatch": """
[ -e "$JOBS/refuse" ] && { echo "sbatch: error: Invalid account" >&2; exit 1; }
setsid -f sh -c 'cp "$0" "$JOBS/$$"; echo "Submitted batch job $$"; exec >"$JOBS/$$.out" 2>&1
    bash "$JOBS/$$"; touch "$JOBS/$$.ended"' "$1"
""",
    "squeue": """
cd "$JOBS"; for n in *[0-9]; do [ -e "$n.ended" ] || echo "$n PENDING Priority"; done
""",
    "scancel": '[ -e "$JOBS/$1.ended" ] || kill -s KILL -- "-$1"; touch "$JOBS/$1.ended"',
}
# The second run to start meets its job's walltime, at which Slurm signals every process.
POLICY = """
import os, signal, time
from pathlib import Path

if "TEST_JOB" in os.environ:
    jobs = Path(os.environ["JOBS"])
    with open(jobs / "starts.txt", "a") as file:
        file.write("x")
    if (jobs / "starts.txt").read_text() == "xx":
        while not list(jobs.parent.glob("out/runs/*.json")):  # The first is on its way.
            time.sleep(0.05)
        (jobs / f"{os.getpgrp()}.ended").touch()
        os.killpg(0, signal.SIGTERM)

def coin(context):
    return 0 * context[:, [0, 0]] + 0.5
"""
EXPERIMENT = """
[[bandit]]
table = "t.csv"
outcome = "y"
treatment = "a"
covariates = "x"
propensity_column = "p"
policies = "p.py:coin"
methods = "ips"
seeds = 3
"""
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The stand-ins need setsid.")


class StandIn:
    def __init__(self, folder):
        self.folder, self.jobs = folder, folder / "jobs"

    def file(self, more=""):
        (self.folder / "slurm.toml").write_text(f'memory = "2GB"\nhost = "127.0.0.1"\n{more}')
        return self.folder / "slurm.toml"

    def launch(self, more=""):
        return ivope.launch("e.toml", "out", slurm=self.file(more))

    def scripts(self):
        return [path.read_text() for path in self.jobs.glob("*[0-9]")]

    def running(self):
        return [p.name for p in self.jobs.glob("*[0-9]") if not p.with_suffix(".ended").exists()]


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    stand_in = StandIn(tmp_path)
    stand_in.jobs.mkdir()
    for name, script in COMMANDS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "p.py").write_text(POLICY)
    (tmp_path / "t.csv").write_text("x,a,y,p\n" + "0,0,0,.5\n0,1,1,.5\n1,0,1,.5\n1,1,4,.5\n" * 50)
    (tmp_path / "e.toml").write_text(EXPERIMENT)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("JOBS", str(stand_in.jobs))
    monkeypatch.chdir(tmp_path)
    yield stand_in
    for number in stand_in.running():
        with suppress(ProcessLookupError):
            os.killpg(int(number), signal.SIGKILL)


@pytest.mark.slow
def test_a_job_at_its_walltime_is_replaced_and_no_run_is_done_twice(slurm, caplog):
    study = slurm.launch('job_script_prologue = "export TEST_JOB=1"')
    assert list(study.to_frame().value) == pytest.approx([1.5] * 3)
    assert (slurm.jobs / "starts.txt").read_text() == "x" * 4  # Only the one that was cut short.
    assert len(slurm.scripts()) == 2
    for script in slurm.scripts():
        assert "tls://127.0.0.1:" in script
        assert "--mem=2G" in script
        assert script.count("--memory-limit") == script.count("--memory-limit 0 ") == 1
    assert "Waiting for 1 of 1 Slurm job(s): 1 pending (Priority)" in caplog.text
    assert "ended. What it was doing starts again.\n" in caplog.text
    assert not slurm.running()
    assert not list(slurm.folder.glob(".ivope-*"))  # The key is gone.


@pytest.mark.slow
def test_without_security_workers_speak_tcp_and_listen_on_one_address(slurm):
    with Cluster.checked(None, None, slurm.file("security = false")).connect(1) as client:
        client.wait_for_workers(1, timeout=120)
        (listening,) = client.run(lambda dask_worker: dask_worker.listener.ip).items()
    assert listening[0].startswith("tcp://127.0.0.1:")
    assert listening[1] == "127.0.0.1"
    assert not slurm.running()


def test_by_default_the_scheduler_admits_only_those_with_its_key(slurm):
    import distributed

    with Cluster.checked(None, None, slurm.file('python = "false"')).connect(1) as client:
        (folder,) = slurm.folder.glob(".ivope-*")
        assert folder.stat().st_mode & 0o077 == 0
        other = distributed.Security.temporary()
        with pytest.raises(OSError, match=r"(?i)certificate|TLS"):
            distributed.Client(client.scheduler.address, security=other, timeout=2)


@pytest.mark.slow
def test_jobs_that_never_start_a_worker_end_the_launch(slurm):
    with pytest.raises(ivope.InputError, match=r"3 Slurm jobs in a row .* before a worker joined"):
        slurm.launch('python = "false"')
    assert len(slurm.scripts()) == 3
    assert ivope.load_study("out").counts()["missing"] == 3


def test_a_refused_job_and_a_missing_folder_are_named(slurm):
    with pytest.raises(ivope.InputError, match="shared_temp_directory"):
        slurm.launch('shared_temp_directory = "nowhere"')
    (slurm.jobs / "refuse").touch()
    with pytest.raises(ivope.InputError, match="Invalid account"):
        slurm.launch()
    assert not list(Path().glob(".ivope-*"))
