"""The releases that tests/stored/record.py has recorded."""

import json
from pathlib import Path

import pytest

STORED = Path(__file__).parents[1] / "stored"
RELEASES = sorted(path.parent for path in STORED.glob("*/interface.json"))


def recorded(release, section):
    files = (release / name for name in ("interface.json", "expected.json"))
    return {k: v for file in files for k, v in json.loads(file.read_bytes()).items()}[section]


def each(section):
    """Runs a test for every entry of a section, in every release."""
    entries = [
        pytest.param(release, name, entry, id=f"{release.name}-{name}")
        for release in RELEASES
        for name, entry in recorded(release, section).items()
    ]
    return pytest.mark.parametrize(("release", "name", "old"), entries)


each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)


def lost_keys(data, result):
    """The keys, settings and diagnostics that a release gave for this method, and `result` lacks.

    Tests that fit a method anyway call it, which saves fitting each one again here.
    """

    def keys(fit):
        inner = (f"{part}.{key}" for part in ("settings", "diagnostics") for key in fit[part])
        return {*fit, *inner}

    fits = (recorded(release, "results")[data]["read"]["dict"]["results"] for release in RELEASES)
    old = [keys(fit) for each in fits for fit in each if fit["method"] == result.method]
    return set.union(*old) - keys(result.to_dict())
