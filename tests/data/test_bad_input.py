"""Bad logs get an error that names the cause, and the file if there is one."""

import json
import pickle
import re
import sys
import zipfile

import h5py
import numpy as np
import pytest

from ivope.data import limits, load_logs
from ivope.errors import InputError
from tests.data import samples
from tests.data.samples import FILES, flat, random_episodes, without

EPISODES = random_episodes(0)
ARRAYS = flat(EPISODES)


def largest_file(path):
    files = [path] if path.is_file() else [each for each in path.rglob("*") if each.is_file()]
    return max((each for each in files if each.suffix != ".json"), key=lambda f: f.stat().st_size)


def spoiled(key, value):
    array = ARRAYS[key].astype(float)
    array[[7, 9]] = value
    return ARRAYS | {key: array}


@pytest.mark.parametrize("key", ["observations", "actions", "rewards", "terminals"])
def test_a_missing_key(key):
    with pytest.raises(InputError, match=f"no `{key}` among the keys"):
        load_logs(without(without(ARRAYS, key), "timeouts"))


@pytest.mark.parametrize("key", ARRAYS)
def test_arrays_of_different_lengths(key):
    with pytest.raises(InputError, match=rf"(?=.*`{key}` has 21).*same length"):
        load_logs(ARRAYS | {key: ARRAYS[key][:-1]})


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("key", ARRAYS)
def test_nan_or_infinity_with_its_first_row(key, value):
    with pytest.raises(InputError, match=rf"`{key}`.* 2 row\(s\), first in row 7"):
        load_logs(spoiled(key, value))


@pytest.mark.parametrize("key", ["observations", "actions", "rewards", "next_observations"])
def test_absurd_numbers(key):
    with pytest.raises(InputError, match=rf"`{key}` is past.*first in row 7"):
        load_logs(spoiled(key, np.finfo(np.float32).min))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({key: value[:0] for key, value in ARRAYS.items()}, "empty"),
        ([], "empty"),
        (ARRAYS | {"rewards": np.ones((22, 2))}, "one number a step"),
        (ARRAYS | {"observations": np.full(22, "left")}, "not real numbers"),
        (ARRAYS | {"observations": [[1], [1, 2]] * 11}, "differ in shape"),
        (ARRAYS | {"next_observations": np.ones((22, 3))}, r"shape \(3,\)"),
        (spoiled("terminals", 0.5), "Use 0 or 1"),
        ([EPISODES[0], EPISODES[2] | {"actions": [0]}], "episode 1, `actions`"),
        ([{"steps": [{"observation": 1, "action": 0}]}], "no `reward`"),
        ([1, 2], "not an episode"),
        (3, "not logs"),
    ],
)
def test_unusable_data(source, message):
    with pytest.raises(InputError, match=message):
        load_logs(source)


@pytest.mark.parametrize(
    "options",
    [{"splitt": "a"}, {"decimal": ","}, {"layout": "x"}, {"action_type": "x"}, {"time_limit": 0}],
)
def test_bad_options(options):
    with pytest.raises(InputError, match=next(iter(options)).replace("_", ".")):
        load_logs(ARRAYS, **options)


@pytest.mark.parametrize("damage", ["missing", "empty", "truncated", "noise"])
@pytest.mark.parametrize("form", FILES)
def test_a_damaged_file(form, damage, tmp_path):
    path = FILES[form](EPISODES, tmp_path)
    file = largest_file(path)
    content = file.read_bytes()
    file.unlink()
    if damage != "missing":
        noise = np.random.default_rng(0).bytes(len(content))
        file.write_bytes({"truncated": content[:-40], "noise": noise}.get(damage, b""))
    with pytest.raises(InputError, match=re.escape(str(path))):
        load_logs(path)


@pytest.mark.parametrize("form", ["npz", "rlds"])
def test_checksums_catch_one_changed_reward(form, tmp_path):
    path = FILES[form](samples.one_two_three(), tmp_path)
    file = largest_file(path)
    file.write_bytes(file.read_bytes().replace(np.float32(3).tobytes(), np.float32(4).tobytes(), 1))
    with pytest.raises(InputError, match="corrupt"):
        load_logs(path)


@pytest.mark.parametrize("form", FILES)
@pytest.mark.parametrize(("limit", "value"), [("MAX_ROWS", 10), ("MAX_BYTES", 200)])
def test_every_format_keeps_to_the_limits(form, limit, value, tmp_path, monkeypatch):
    path = FILES[form](EPISODES, tmp_path)
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(InputError, match=rf"{re.escape(str(path))}.*past the limit of {value}\b"):
        load_logs(path)


def test_declared_sizes_are_refused_before_reading(tmp_path):
    np.savez(tmp_path / "a.npz", **without(ARRAYS, "observations"))
    with zipfile.ZipFile(tmp_path / "a.npz", "a") as zipped, zipped.open("obs.npy", "w") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}
        np.lib.format.write_array_header_1_0(file, header)
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        for key in ARRAYS:
            file.create_dataset(key, (10**12,), "f4", chunks=(1000,))
    (tmp_path / "a.csv").write_text(",".join(f"obs_{i}" for i in range(20_001)))
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="past the limit"):
            load_logs(path)


def test_pickles_are_refused(tmp_path):
    np.savez(tmp_path / "a.npz", **ARRAYS | {"observations": np.array([{"x": 1}] * 22)})
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(ARRAYS))
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=r"[Pp]ickled.*refused"):
            load_logs(path)
    (tmp_path / "a.npz").write_bytes(pickle.dumps(ARRAYS))
    with pytest.raises(InputError, match="can't be read as NPZ"):
        load_logs(tmp_path / "a.npz")


def test_a_file_from_a_later_release(tmp_path):
    np.savez(tmp_path / "a.npz", **ARRAYS, ivope=json.dumps({"version": 2}))
    with pytest.raises(InputError, match="Upgrade ivope"):
        load_logs(tmp_path / "a.npz")


@pytest.mark.parametrize(
    ("form", "module"), [("d4rl", "h5py"), ("minari", "h5py"), ("rlds", "crc32c")]
)
def test_a_missing_extra_says_what_to_install(form, module, tmp_path, monkeypatch):
    path = FILES[form](EPISODES, tmp_path)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=f"pip install {module}"):
        load_logs(path)
