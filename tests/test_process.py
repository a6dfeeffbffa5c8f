"""The cache of compiled code, and what workers take of a machine."""

import os
import subprocess
import sys
from pathlib import Path

import onnxruntime
import pytest

from ivope.api import workers
from ivope.data.policies.onnx import load_onnx
from ivope.errors import InputError


@pytest.mark.skipif(sys.platform != "linux", reason="Only there can the cache's folder be named.")
def test_python_gets_a_cache_that_an_interrupted_write_does_not_spoil(tmp_path):
    folder = tmp_path / "ivope/compiled"
    folder.mkdir(parents=True)
    (folder / "half-cache").write_bytes(b"half")
    script = (
        "import jax, ivope; jax.jit(abs)(1.0); ivope.cache_compilations(); "
        "jax.jit(lambda x: 2 * x)(1.0)"
    )
    clean = {name: x for name, x in os.environ.items() if not name.startswith("JAX_")}
    command = [sys.executable, "-W", "error::UserWarning", "-c", script]
    subprocess.run(command, env=clean | {"XDG_CACHE_HOME": str(tmp_path)}, check=True)
    assert [entry.name.startswith("jit__lambda") for entry in folder.glob("*-cache")] == [True]


@pytest.mark.parametrize(("limit", "threads"), [("1", 1), ("", 0)])
def test_an_onnx_policy_keeps_to_the_limit_on_threads(limit, threads, monkeypatch):
    heard = []

    def session(path, options, providers):
        heard.append(options.intra_op_num_threads)
        raise InputError("That is all.")

    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    with pytest.raises(InputError, match="That is all"):
        load_onnx(Path(__file__), None)
    assert heard == [threads]


class Policy:
    def __reduce__(self):
        return os.getenv, ("XLA_PYTHON_CLIENT_PREALLOCATE",)


@pytest.mark.parametrize(
    ("own", "seen"), [({}, "false"), ({"XLA_PYTHON_CLIENT_PREALLOCATE": "1"}, "1")]
)
def test_a_worker_shares_its_gpu_before_it_opens_a_policy(own, seen, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(own))
    assert workers._unpacked(workers._packed(Policy())) == seen
