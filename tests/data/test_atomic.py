"""What killed and refused writes leave behind."""

import os
import subprocess
import sys

import pytest

from ivope.data.atomic import atomic_path, check_writable
from ivope.errors import InputError

DIES = """
import os, sys
from ivope.data.atomic import atomic_path
with atomic_path(sys.argv[1]) as temporary:
    temporary.write_text("half")
    os._exit(0)
"""


def test_the_next_write_removes_what_a_killed_one_left(tmp_path):
    subprocess.run([sys.executable, "-c", DIES, tmp_path / "a"], check=True)
    (killed,) = tmp_path.iterdir()
    old, recent, own = (tmp_path / f".ivope-{name}" for name in ("a1b2c3d4", "e5f6g7h8", "notes"))
    for folder in (old, recent, own):
        folder.mkdir()
    for folder in (old, own):
        os.utime(folder, (0, 0))
    with atomic_path(tmp_path / "a") as unfinished:
        unfinished.write_text("whole")
        with atomic_path(tmp_path / "b") as other:
            other.write_text("whole")
    assert killed.name.startswith(".ivope-")
    assert set(tmp_path.iterdir()) == {recent, own, tmp_path / "a", tmp_path / "b"}


def test_checking_a_folder_makes_nothing(tmp_path):
    check_writable(tmp_path / "new/deeper")
    assert list(tmp_path.iterdir()) == []
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Can't write in"):
        check_writable(tmp_path / "file/new")
