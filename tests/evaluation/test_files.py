"""Damaged checkpoints and results, writes that fail, and names in other scripts."""

import base64
import errno
import os
import re
import shutil
import tempfile
import warnings

import pytest

import ivope
from ivope.cli.fit_options import check_outputs
from ivope.results.report import write_report
from tests.worlds import Finite

WORLD = Finite()
LOGS = WORLD.logs()


def evaluate(**options):
    options = {"method": "fqe", "settings": {"steps": 100}, "checks": False} | options
    return ivope.evaluate(LOGS, WORLD.policy(), discount=0.9, **options)


def failing(code):
    def fail(*args, **kwargs):
        raise OSError(code, os.strerror(code))

    return fail


def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


def test_a_damaged_checkpoint_is_refused(tmp_path):
    evaluate(checkpoints=tmp_path)
    shutil.rmtree(tmp_path / "policies-2")  # As if it had been stopped at the last moment.
    (path,) = tmp_path.iterdir()
    whole = path.read_bytes()
    for at in (len(whole) - 9, whole.index(b"checksum"), re.search(rb"stage\D+", whole).end()):
        path.write_bytes(flipped(whole, at))
        with pytest.raises(ivope.InputError, match=rf"{path.name}.*damaged"):
            evaluate(checkpoints=tmp_path)


@pytest.mark.parametrize("name", ["weights-*", "result.json"])
def test_a_damaged_result_is_refused(name, tmp_path):
    result = evaluate(method="lstd", settings={})
    result.save(tmp_path)
    (path,) = tmp_path.glob(name)
    content = path.read_bytes()
    at = content.index(str(result.value).encode()) if name == "result.json" else len(content) - 9
    path.write_bytes(flipped(content, at + 3))
    with pytest.raises(ivope.InputError, match=r"damaged.*checksum"):
        ivope.load_result(tmp_path)


def test_a_fit_outlives_a_full_disk(tmp_path, monkeypatch):
    expected = evaluate().value
    monkeypatch.setattr(type(tmp_path), "write_bytes", failing(errno.ENOSPC))
    with pytest.warns(RuntimeWarning, match="Can't write.*No space left") as caught:
        assert evaluate(checkpoints=tmp_path).value == expected
    assert "a checkpoint" in str(caught[0].message)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_a_read_only_folder_is_refused_before_the_fit(tmp_path, monkeypatch):
    make = tempfile.TemporaryFile

    def unless_read_only(dir):  # Modes don't bind root, as which tests may run.
        return failing(errno.EACCES)() if dir == tmp_path else make(dir=dir)

    monkeypatch.setattr(tempfile, "TemporaryFile", unless_read_only)
    with pytest.raises(ivope.InputError, match="Permission denied"):
        check_outputs(None, tmp_path)
    with pytest.raises(ivope.InputError, match="Permission denied"):
        evaluate(checkpoints=tmp_path)


def test_a_report_draws_names_in_japanese(tmp_path):
    result = ivope.evaluate(LOGS, {"新しい<方策>": WORLD.policy()}, discount=0.9, method="lstd")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        write_report(result, tmp_path / "a.html")
    assert [each for each in caught if each.category is UserWarning] == []
    page = (tmp_path / "a.html").read_text(encoding="utf-8")
    drawn = base64.b64decode(re.search(r'svg\+xml;base64,([^"]+)', page)[1]).decode()
    assert "新しい&lt;方策&gt; · lstd</text>" in drawn
