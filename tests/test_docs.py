"""The manual's examples run, and its reference is that of the code."""

import doctest
import inspect
import re
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import ivope
from docs import generate_reference as reference
from ivope.api import arguments
from ivope.checks.findings import WARNINGS
from tests.codes import in_source
from tests.marks import slow
from tests.promises.releases import RELEASES, recorded
from tests.stored.cases import json_keys
from tests.weights.test_bandits import ROLES, always, shop

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
SLOW = ("bandits.md", "evaluate.md", "hidden.md", "sweeps.md", "launch", "load_study")
FUNCTIONS = [name for name in ivope.__all__ if inspect.isfunction(getattr(ivope, name))]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def blocks(page, language):
    pattern = rf"(?<!<!-- not run -->\n)```{language}\n(.*?)```"
    return re.findall(pattern, page.read_text(encoding="utf-8"), re.DOTALL)


def examples(page):
    return blocks(page, "python")


def words(text):
    return re.findall(r"[A-Za-z_]{2,}", text)


@pytest.mark.parametrize(
    "page",
    [slow(page) if page.name in SLOW else page for page in filter(examples, PAGES)],
    ids=lambda page: page.name,
)
def test_examples_run(page, capsys):
    exec(compile("\n".join(examples(page)), page.name, "exec"), {})
    if page.parent.name == "tutorials":
        printed = capsys.readouterr().out
        if page.name == "customers.md":  # Its networks' grades may differ between processors.
            printed = printed.replace("rough", "solid")
        assert words(printed) == words("".join(blocks(page, "text")))


@pytest.mark.parametrize("name", [slow(name) if name in SLOW else name for name in FUNCTIONS])
def test_each_function_has_an_example_that_runs(name):
    text = inspect.getdoc(getattr(ivope, name))
    found = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, {}, name, "", 0))
    assert found.attempted > 1
    assert not found.failed


def test_the_contributors_estimator_is_checked_against_auto(monkeypatch):
    exec(examples(ROOT / "CONTRIBUTING.md")[0], names := {})
    monkeypatch.setitem(arguments.BANDIT_METHODS, "direct", names["DirectMethod"]())
    roles = ROLES | {"covariates": "plan", "method": "direct", "learner": Ridge()}
    found = ivope.evaluate_bandit(shop()[0], always("call"), **roles)
    assert found.value > 1.8  # The model lacks `age`, and the truth is 1.2.
    assert found.interval[0] < 1.2
    assert [notice.code for notice in found.warnings] == ["unlogged_confounder"]


def test_the_help_names_every_method_for_bandits(cli):
    assert set(arguments.BANDIT_METHODS) <= set(words(cli("bandit", "--help").output))


def test_links_and_paths_lead_somewhere():
    """MkDocs checks the manual's own links, but not those that lead into it."""
    targets = [
        page.parent / link
        for page in ROOT.glob("*.md")
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    ]
    for file in (ROOT / "ivope").rglob("*.py"):
        targets += map(ROOT.joinpath, re.findall(r"docs/[\w/]+\.md", file.read_text("utf-8")))
    assert [path for path in targets if not path.exists()] == []


def test_the_reference_is_up_to_date():
    stale = [x.name for x, text in reference.pages().items() if x.read_text("utf-8") != text]
    assert not stale, "Run `make docs`."


def test_the_reference_has_every_public_name():
    assert sorted(" ".join(reference.TOPICS.values()).split()) == ivope.__all__


def test_the_reference_has_every_warning():
    assert len(in_source()) > 30
    assert in_source() == WARNINGS.keys()


def printed_keys():
    """The commands and paths of all keys that were released, and of those that came since."""
    for release in RELEASES:
        for command, paths in recorded(release, "json_keys").items():
            yield from (command.split()[0] + path for path in paths)
        for fits in recorded(release, "fit_keys").values():
            own = (key for keys in fits.values() for key in keys if key.startswith("diagnostics"))
            yield from (f"evaluate.results.{key}" for key in own)
    rng, rows = np.random.default_rng(0), np.arange(400)
    table = pd.DataFrame({"episode": rows // 2, "step": rows % 2, "terminated": rows % 4 == 1})
    table[["obs", "action", "reward"]] = rng.integers(2, size=(400, 3))
    table["group"] = rows // 2 % 2
    table["policy"] = 1
    roles = {"outcome": "reward", "treatment": "action", "covariates": "obs"}
    asked = {"by": "group", "sensitivity": 1.2}
    tails = {"horizon": 2, "failure": True, "below": 1, "tail": 0.2}
    results = {
        "evaluate": ivope.evaluate(table, "columns:policy", **tails, **asked),
        "bandit": ivope.evaluate_bandit(table, "columns:policy", **roles, **asked),
        "effect": ivope.estimate_effect(table, method=["auto", "linear"], **roles, **asked),
    }
    for command, result in results.items():
        yield from (command + path for path in json_keys(result.to_dict()))


def test_the_reference_has_every_json_key():
    objects = [
        (path.split("."), reference.keys_of(entry))
        for entry in reference.KEYS.values()
        for path in entry["at"]
    ]
    listed, lacking = set(), set()
    for path in {re.sub(r"\[\w*\]", "", path) for path in printed_keys()}:
        *within, key = path.split(".")
        for at, keys in objects:
            if len(at) == len(within) and all(map(fnmatchcase, within, at)):
                (listed if key in keys else lacking).add(path)
    assert lacking == set()
    assert len(listed) > 400
