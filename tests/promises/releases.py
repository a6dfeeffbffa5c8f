"""The releases that tests/stored/record.py has recorded."""

import functools
import json
from pathlib import Path

import pytest

from tests.stored import cases

STORED = Path(__file__).parents[1] / "stored"
# From the oldest to the latest. Each one's inputs serve the commands of those before it.
RELEASES = [STORED / name for name in ("4c6178e", "09d8449")]


@functools.cache
def _sections(release):
    files = (release / name for name in ("interface.json", "expected.json"))
    return {k: v for file in files for k, v in json.loads(file.read_bytes()).items()}


def recorded(release, section):
    """A section, which is empty in the releases from before there was one."""
    assert section in _sections(RELEASES[-1])
    return _sections(release).get(section, {})


def each(section):
    """Runs a test for every entry of a section, in every release."""
    entries = [
        pytest.param(release, name, entry, id=f"{release.name}-{name}")
        for release in RELEASES
        for name, entry in recorded(release, section).items()
    ]
    return pytest.mark.parametrize(("release", "name", "old"), entries)


def pooled(section):
    """Runs a test once for each name in a section, with its entry in every release."""
    names = {name: release for release in RELEASES for name in recorded(release, section)}
    entries = [
        pytest.param(release, name, _entries(section, name), id=name)
        for name, release in names.items()
    ]
    return pytest.mark.parametrize(("release", "name", "entries"), entries)


def _entries(section, name):
    sections = (recorded(release, section) for release in RELEASES)
    return [each[name] for each in sections if name in each]


each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)


def lost_keys(data, result):
    """The keys, settings and diagnostics that a release gave for this method, and `result` lacks.

    Tests that fit a method anyway call it, which saves fitting each one again here.
    """
    fits = (fit for each in _entries("results", data) for fit in each["read"]["dict"]["results"])
    old = [cases.fit_keys(fit) for fit in fits if fit["method"] == result.method]
    old += [set(each[result.method]) for each in _entries("fit_keys", data)]
    return set.union(*old) - cases.fit_keys(result.to_dict())
