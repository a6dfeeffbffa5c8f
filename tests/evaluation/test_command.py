"""`ivope evaluate`, as a user runs it."""

import numpy as np
import pytest

import ivope
from tests.worlds import Finite, chain

WORLD = Finite()
POLICIES = f"""
import numpy as np
TABLE = np.array({WORLD.table().tolist()})
def good(states): return TABLE[states]
def worse(states): return np.roll(TABLE, 1, axis=1)[states]
def raises(states): raise KeyError("oops")
def short(states): return TABLE[states][:1]
def heavy(states): return 2 * TABLE[states]
"""
CALL = ("evaluate", "logs.npz", "--policy", "p.py:good", "--discount", 0.9)


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("logs.npz", **WORLD.logs())
    (tmp_path / "p.py").write_text(POLICIES)


def test_json_has_a_result_for_each_policy_and_method_in_order(cli):
    found = cli.json(*CALL, "--policy", "p.py:worse", "--method", "lstd", "--method", "auto")
    assert found["data"]["episodes"] == found["data"]["terminated"] + found["data"]["truncated"]
    assert [(each["policy"], each["method"]) for each in found["results"]] == [
        (policy, method) for policy in ("p.py:good", "p.py:worse") for method in ("lstd", "auto")
    ]
    first = found["results"][0]
    assert first["interval"][0] < WORLD.value() < first["interval"][1]
    # That interval is widened to hold auto's, so it would cover whatever lstd found.
    assert abs(first["value"] - WORLD.value()) < 1.96 * first["stderr"] < 0.05 * WORLD.value()
    assert {"value", "warnings", "diagnostics", "seconds"} <= first.keys()


def test_it_prints_a_table_and_writes_what_was_asked_for(cli, tmp_path):
    result = cli(*CALL, "--report", "out/r.html", "--save", "out/saved", "--set", "steps=2000")
    assert result.exit_code == 0
    assert all(word in result.stdout for word in ("auto", "fqe", "logged return"))
    assert "fqe" in (tmp_path / "out/r.html").read_text(encoding="utf-8")
    assert ivope.load_result("out/saved").value == pytest.approx(WORLD.value(), rel=0.03)


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        (["--discount", 1.5], "from 0 to 1"),
        (["--discount", "nan"], "from 0 to 1"),
        (["--policy", "missing.py:good"], "missing.py"),
        (["--policy", "p.py:god"], "god"),
        (["--policy", "p.py:raises"], "oops"),
        (["--policy", "p.py:short"], "shape"),
        (["--policy", "p.py:heavy"], "sum to"),
        (["--method", "lsdt"], "lstd"),
        (["--set", "stpes=3"], "steps"),
        (["--set", "steps=-3"], "steps"),
        (["--set", "steps"], "="),
        (["--seed", -1], "seed"),
        (["--starts", "none.npy"], "none.npy"),
        (["--report", "logs.npz"], "replace"),
    ],
)
def test_bad_input_names_its_cause(cli, extra, cause):
    assert cause in cli.refusal(*CALL, *extra)


def test_a_discount_of_one_needs_terminations(cli):
    np.savez("logs.npz", **chain([1, 1], terminates=False))
    assert "no logged episode terminates" in cli.refusal(*CALL, "--discount", 1)


@pytest.mark.slow
def test_a_diverged_fit_is_an_error_and_not_a_nan(cli):
    result = cli(*CALL, "--method", "agmm", "--set", "learning_rate=1e25", "--set", "steps=100")
    assert result.exit_code == 1
    assert "diverged" in result.stderr
    assert "nan" not in result.stdout.lower()
