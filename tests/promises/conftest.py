import shutil

import pytest


@pytest.fixture
def _inputs(release, tmp_path, monkeypatch):
    """Moves into a copy of the files that the release was recorded with."""
    monkeypatch.chdir(shutil.copytree(release / "inputs", tmp_path / "inputs"))
