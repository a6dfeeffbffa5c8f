import json
import os
import tempfile
from importlib import metadata

import pytest
from click.testing import CliRunner

from ivope.cli import main

# The tests run in a process for each core, so more threads would only wait for each other.
THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "PJRT_NPROC")


def pytest_configure(config):
    """Sets what NumPy and JAX read on import. Workers and subprocesses inherit it.

    They share one cache of compiled code, for this run only unless you name a folder for it.
    """
    for name in THREADS:
        os.environ.setdefault(name, "1")
    # This takes a third off compiling. XLA aborts on a flag that it doesn't know, hence the check.
    if metadata.version("jaxlib").startswith("0.10."):
        os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="ivope-compiled-", ignore_cleanup_errors=True)
        config.add_cleanup(folder.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder.name


class Command:
    """Runs `ivope` in this process."""

    def __call__(self, *arguments):
        return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)

    def json(self, *arguments):
        result = self(*arguments, "--json")
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    def refusal(self, *arguments):
        result = self(*arguments)
        assert (result.exit_code, result.stdout) == (2, ""), result.output
        return result.stderr


@pytest.fixture
def cli():
    return Command()
