"""What a release stored opens whole, and gives what it gave."""

import json
import re
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ivope
from tests.promises.releases import each, each_release, lost_keys, recorded
from tests.stored import cases

pytestmark = pytest.mark.usefixtures("_inputs")
NUMBER = re.compile(r"\d[\d.]*\d")


def assert_holds(new, old, tolerance=0.0, where=""):
    """`new` equals `old`, but its dicts may have more keys."""
    if isinstance(old, dict):
        assert old.keys() - new.keys() == set(), where
        for key, item in old.items():
            assert_holds(new[key], item, tolerance, f"{where}.{key}")
    elif isinstance(old, list):
        assert len(new) == len(old), where
        for k, item in enumerate(old):
            assert_holds(new[k], item, tolerance, f"{where}[{k}]")
    elif isinstance(old, float):
        assert new == pytest.approx(old, rel=tolerance, abs=tolerance), where
    else:
        assert (new, type(new)) == (old, type(old)), where


def tags(folder):
    return cases.tags(json.loads(Path(folder, "result.json").read_bytes()))


@each("results")
def test_a_saved_result_reads_the_same_and_is_saved_again_under_its_tags(release, name, old):
    folder, wanted = release / "results" / name, dict(old["read"])
    ivope.load_result(folder, network=cases.network).save("again")
    assert tags(folder) - tags("again") == set()
    assert "ivope" not in " ".join(tags("again"))
    outputs = wanted.pop("outputs")
    # The advice is worded anew from the stored numbers, so only those must stay.
    advice = wanted["dict"].get("advice", "")
    wanted["dict"] = {key: item for key, item in wanted["dict"].items() if key != "advice"}
    for place in (folder, "again"):
        result = ivope.load_result(place, network=cases.network)
        found = cases.read_result(result, old["data"])
        assert_holds(found, wanted)
        assert NUMBER.findall(found["dict"].get("advice", ""))[: len(NUMBER.findall(advice))] == (
            NUMBER.findall(advice)
        )
        assert_holds(found["outputs"], outputs, tolerance=1e-4)  # Networks run in float32.
    assert all(each.method in result.summary() for each in result)


@each_release
@pytest.mark.parametrize("name", ["finite", "bandit", "instruments"])
def test_a_saved_result_makes_a_report(release, name):
    result = ivope.load_result(release / "results" / name)
    ivope.write_report(result, "report.html")
    page = Path("report.html").read_text(encoding="utf-8")
    assert all(each.method in page for each in result)


@each_release
def test_every_tag_of_the_release_is_among_its_saved_results(release):
    found = set().union(*(tags(path.parent) for path in release.rglob("result.json")))
    # No stored class has a field that could hold a `query`, and a `variance` goes only with
    # the answers on tables, which are never stored.
    assert set(recorded(release, "tags")) - found <= {"query", "variance"}


@each("checkpoints")
def test_a_checkpoint_is_resumed_and_not_trained_again(release, name, old):
    (data, method), heard = name.split("-"), []
    result = cases.fit(
        data,
        method,
        settings=cases.INTERRUPTED[name],
        checkpoints=shutil.copytree(release / "checkpoints" / name, "checkpoints"),
        progress=lambda label, share: heard.append((label, share)),
    )
    assert min(share for label, share in heard if label == method) == pytest.approx(old["share"])
    answer = result.value if data in cases.LOGS else result.effect
    np.testing.assert_allclose(answer, old["answer"], rtol=2e-3, atol=2e-3)


@each("auto_checkpoints")
def test_each_network_of_auto_is_resumed_and_not_trained_again(release, name, old):
    first = {}
    result = cases.fit(
        *name.split("-"),
        settings=cases.AUTO,
        checkpoints=shutil.copytree(release / "checkpoints" / name, "checkpoints"),
        progress=first.setdefault,
    )
    assert Counter(old["shares"]) <= Counter(first.values())
    np.testing.assert_allclose(cases.auto_answers(result), old["answers"], rtol=2e-3)
    assert lost_keys("cart", result[0]) == set()


@each("finished")
def test_the_policies_in_a_folder_of_checkpoints_open_and_the_call_goes_on(release, name, old):
    """A later release may value them again, with other folds."""
    folder = shutil.copytree(release / "checkpoints" / name, Path("checkpoints"))
    (policy,) = (folder / "policies-1").iterdir()
    ivope.load_result(policy)
    result = cases.fit(name, ["auto", "dr"], checkpoints=folder)
    assert [each.value for each in result] == pytest.approx(old, rel=0.03)


@each("logs")
def test_written_logs_read_the_same(release, name, old):
    assert_holds(cases.read_logs(release / "logs" / name), old)


@each_release
def test_a_launch_folder_reads_the_same(release):
    study = ivope.load_study(shutil.copytree(release / "launch", "launch"))
    assert_holds(study.to_dict(), recorded(release, "launch"))
    old = pd.read_csv("launch/results.csv")
    study.write_table()
    pd.testing.assert_frame_equal(pd.read_csv("launch/results.csv")[old.columns], old)
    (logs,) = Path("launch/logs").iterdir()
    assert ivope.load_logs(logs).num_episodes == 40


@each_release
def test_a_launch_folders_runs_count_as_done_until_the_version_changes(release):
    done = {run["done"] for run in ivope.list_runs("experiment.toml", release / "launch")}
    assert done == {ivope.__version__ == recorded(release, "version")}
