"""A program written against a release keeps working. Anything may be added."""

import builtins
import contextlib
import re
import shutil
from pathlib import Path

import pytest

import ivope
from tests.promises.releases import RELEASES, STORED, each, each_release, pooled, recorded
from tests.stored import cases

ROOT = Path(__file__).parents[2]


def test_every_recorded_release_is_checked():
    assert {path.parent for path in STORED.glob("*/interface.json")} == set(RELEASES)


def broken_arguments(old, new):
    """The arguments that are gone or changed, and those that are new and required."""
    broken = [name for name in new.keys() - old.keys() - {"*", "**"} if "default" not in new[name]]
    for name, facts in old.items():
        now = new.get(name, {})
        loosened = {"kind": facts["kind"]} if now.get("kind") == "positional_or_keyword" else {}
        if not facts.items() <= (now | loosened).items():
            broken.append(name)
    return broken


def broken_members(old, new):
    """A field may become a property, but neither may become a method."""
    return [
        name
        for name, arguments in old.items()
        if name not in new
        or (arguments is None) != (new[name] is None)
        or broken_arguments(arguments or {}, new[name] or {})
    ]


@pytest.mark.parametrize(
    ("function", "broken"),
    [
        (lambda a, b=1, *, c: 0, []),
        (lambda a=0, b=1, c=2, *, d=3, **more: 0, []),
        (lambda a, b=2, *, c: 0, ["b"]),
        (lambda a, *, b=1, c: 0, ["b"]),
        (lambda a, d=0, b=1, *, c: 0, ["b"]),
        (lambda a, b, *, c: 0, ["b"]),
        (lambda a, b=1, *, d: 0, ["d", "c"]),
    ],
)
def test_a_changed_signature_is_told_from_an_extended_one(function, broken):
    old = cases.arguments(lambda a, b=1, *, c: 0)
    assert broken_arguments(old, cases.arguments(function)) == broken


@each("calls")
def test_functions_and_classes_take_their_arguments(release, name, old):
    assert name in ivope.__all__
    assert broken_arguments(old, cases.arguments(getattr(ivope, name))) == []


@each("errors")
def test_errors_are_caught_as_before(release, name, old):
    assert name in ivope.__all__
    assert issubclass(getattr(ivope, name), getattr(builtins, old))


@each("members")
def test_classes_have_their_members(release, name, old):
    assert broken_members(old, cases.members(getattr(ivope, name))) == []


@each("returned")
@pytest.mark.usefixtures("_inputs")
def test_returned_objects_have_their_members(release, name, old):
    assert broken_members(old, cases.members(type(cases.unexported()[name]))) == []


@each("flags")
def test_commands_have_their_flags(release, name, old):
    new = cases.flags()[name]
    assert old.keys() - new.keys() == set()
    required = {flag for flag in new if new[flag]["required"]}
    assert required <= {flag for flag in old if old[flag]["required"]}
    for flag, was in old.items():
        now = new[flag]
        assert now["is_flag"] == was["is_flag"], flag
        assert now["multiple"] or not was["multiple"], flag
        assert was["required"] or now["default"] == was["default"], flag
        assert not now["choices"] or set(was["choices"] or [None]) <= set(now["choices"]), flag


@pooled("json_keys")
@pytest.mark.usefixtures("_inputs")
def test_commands_print_their_keys(cli, release, name, entries):
    if name == cases.LAUNCH:
        shutil.copytree(release / "launch", "launch")
    assert set().union(*entries) - cases.json_keys(cli.json(*name.split())) == set()


class Begun(Exception):
    """The settings were accepted, and the work has begun."""


@pooled("settings")
@pytest.mark.usefixtures("_inputs")
def test_methods_take_their_settings(release, name, entries):
    def stop(label, share):
        raise Begun

    old = {}
    for method, settings in (pair for entry in entries for pair in entry.items()):
        for key, values in settings.items():
            known = old.setdefault(method, {}).setdefault(key, [])
            known += [value for value in values if value not in known]
        old.setdefault(method, {})
    for method, settings in old.items():
        for k in range(max(map(len, settings.values()), default=1)):
            given = {f"{method}.{key}": values[k % len(values)] for key, values in settings.items()}
            with contextlib.suppress(Begun):  # Some closed forms end without reporting progress.
                cases.fit(name, method, settings=given, progress=stop)
        with pytest.raises(ivope.InputError, match="never_a_setting"):
            cases.fit(name, method, settings={f"{method}.never_a_setting": 1}, progress=stop)


@each("launch_keys")
@pytest.mark.usefixtures("_inputs")
def test_launch_files_take_their_keys(release, name, old):
    """No key takes a date, so each file is refused: for its value, or for its key."""

    def refusal(key):
        block = f"[[{name}]]\n" if name in ("evaluate", "effect", "bandit") else ""
        file = f"{name if name in ('task', 'recipe', 'slurm') else 'experiment'}.toml"
        Path(file).write_text(f"{block}{key} = 2000-01-01")
        slurm = file if name == "slurm" else None
        with pytest.raises(ivope.InputError) as caught:
            ivope.launch("experiment.toml", "out", slurm=slurm)
        return str(caught.value)

    assert "Unknown key `never_a_key`" in refusal("never_a_key")
    assert [key for key in old if "Unknown key" in refusal(key)] == []


@each_release
def test_logs_are_read_with_their_options(release, tmp_path):
    options = {f"{role}_column": role for role in ("episode", "step", "time", "start", "reward")}
    options |= {f"{role}_column": role for role in ("terminal", "timeout", "propensity")}
    options |= {f"{role}_columns": role for role in ("observation", "action", "next_observation")}
    rows = ["0;0;7;1;1.000,5;0;0;0,25;0,5;1;1,5;3", "0;1;8;0;2;1;0;0,5;1,5;0;2,5;4"]
    options["treatment_proxies"] = "pulse"
    text = "\n".join(["a title", ";".join(options.values()), *rows])
    (tmp_path / "a.csv").write_text(text, encoding="utf-16")
    options |= {"delimiter": ";", "decimal": ",", "thousands": ".", "encoding": "utf-16"}
    options |= {"skip_rows": 1, "action_type": "discrete", "endings_are_time_limits": False}
    options |= {"time_limit": 9, "layout": "transition", "after_termination": "restart"}
    options["categorical"] = "action"
    assert set(recorded(release, "log_options")) - options.keys() == set()
    logs = ivope.load_logs(tmp_path / "a.csv", **options)
    assert (list(logs.rewards), list(logs.propensities)) == ([1000.5, 2], [0.25, 0.5])


@each_release
def test_tables_are_generated_by_their_names(release):
    for name in recorded(release, "generators"):
        assert "outcome" in ivope.generate_table(name, 20).roles


@each_release
def test_episodes_are_generated_by_their_names(release):
    for name in recorded(release, "worlds"):
        assert ivope.generate_episodes(name, episodes=3, steps=2).logs.num_episodes == 3


@each_release
def test_warning_codes_are_still_given_and_explained(release):
    """tests/test_warnings.py gives the data that causes them."""
    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "ivope").rglob("*.py"))
    manual = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "docs").rglob("*.md"))
    kept = set(re.findall(r'"(\w+)"', source)) & set(re.findall(r"`(\w+)`", manual))
    assert set(recorded(release, "warnings")) - kept == set()
