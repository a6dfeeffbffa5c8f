"""What `save_logs` writes reads back the same, here and in other libraries."""

import numpy as np
import pandas as pd
import pytest

from ivope.data import Logs, load_logs, save_logs, trees
from ivope.data.atomic import atomic_path
from ivope.errors import InputError
from tests.data.samples import flat, random_episodes, structure, table

NAMES = ["logs.npz", "logs.parquet", "rlds"]
OBSERVATIONS = {
    "vector": lambda x: x,
    "float64": lambda x: x.astype(float) / 3,
    "one column": lambda x: x[:, :1],
    "integer": lambda x: (100 * x[:, 0]).astype(np.int32),
    "grid": lambda x: (x[:, :, None] > [0, 1, 2]).astype(np.uint8),
    "dict": lambda x: {"a": x[:, 0] > 0, "b": {"c": x}},
    "tuple": lambda x: (x, {"a": x[:, 1]}),
}


def assert_same(found, expected):
    for name in [*expected.to_arrays().keys() - {"is_first"}, "start_observations"]:
        pair = getattr(found, name), getattr(expected, name)
        assert structure(pair[0]) == structure(pair[1]), name
        for leaves in zip(*map(trees.leaves, pair), strict=True):
            np.testing.assert_array_equal(*leaves, strict=True, err_msg=name)


def observing(change):
    episodes = random_episodes(0)
    return load_logs([each | {"observations": change(each["observations"])} for each in episodes])


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("kind", OBSERVATIONS)
def test_round_trip(kind, name, tmp_path):
    logs = observing(OBSERVATIONS[kind])
    save_logs(logs, tmp_path / name)
    assert_same(load_logs(tmp_path / name), logs)


@pytest.mark.parametrize("name", NAMES)
def test_whole_continuous_actions_and_late_starts_survive(name, tmp_path):
    logs = load_logs(table(random_episodes(1))[1:], action_type="continuous")
    save_logs(logs, tmp_path / name)
    assert_same(load_logs(tmp_path / name), logs)


def test_a_slash_in_a_name_is_kept_or_refused(tmp_path):
    logs = observing(lambda x: {"walker/joints": x})
    for name in NAMES[1:]:
        save_logs(logs, tmp_path / name)
        assert_same(load_logs(tmp_path / name), logs)
    with pytest.raises(InputError, match="Parquet or RLDS"):
        save_logs(logs, tmp_path / "logs.npz")


def test_rlds_does_not_bridge_a_missing_step(tmp_path):
    logs = Logs.from_arrays(
        observations=[0, 1, 5],
        actions=[0, 0, 0],
        rewards=[1, 1, 1],
        next_observations=[1, 2, 6],
        episode=[0, 0, 0],
    )
    save_logs(logs, tmp_path / "rlds")
    found = load_logs(tmp_path / "rlds")
    assert (found.next_observations.tolist(), found.start_observations.tolist()) == ([1, 2, 6], [0])


def test_numpy_and_pandas_open_the_files(tmp_path):
    arrays = flat(random_episodes(2))
    for name in NAMES[:2]:
        save_logs(arrays, tmp_path / name)
    with np.load(tmp_path / "logs.npz") as file:
        np.testing.assert_equal({key: file[key] for key in arrays}, arrays)
    frame = pd.read_parquet(tmp_path / "logs.parquet")
    np.testing.assert_array_equal(np.stack(frame.next_observation), arrays["next_observations"])
    np.testing.assert_array_equal(frame.truncated, arrays["timeouts"])


def test_a_changed_byte_in_saved_parquet_is_caught(tmp_path):
    logs, path = load_logs(random_episodes(0)), tmp_path / "logs.parquet"
    save_logs(logs, path)
    seen = logs.observations[4, 1]
    path.write_bytes(path.read_bytes().replace(seen.tobytes(), (seen + 1).tobytes(), 1))
    with pytest.raises(InputError, match="checksum"):
        load_logs(path)


def test_nothing_is_lost_to_a_failed_write(tmp_path):
    kept = tmp_path / "notes/today.txt"
    kept.parent.mkdir()
    kept.write_text("mine")
    for target in (kept.parent, kept):
        with pytest.raises(InputError, match="notes"):
            save_logs(random_episodes(0), target)
    with pytest.raises(ZeroDivisionError), atomic_path(kept) as temporary:
        temporary.write_text("half") / 0
    assert [*tmp_path.rglob("*")] == [kept.parent, kept]
    assert kept.read_text() == "mine"
