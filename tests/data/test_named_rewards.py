"""Rewards that are named by their keys, in formats that are no tables."""

from types import SimpleNamespace

import h5py
import numpy as np
import pytest

from ivope.data import load_logs, trees
from ivope.errors import InputError
from tests.data import samples
from tests.data.samples import assert_holds, flat, random_episodes, without

EPISODES = [e | {"observations": {"x": e["observations"]}} for e in random_episodes(0)]
GAIN = flat(EPISODES)["rewards"]
ARRAYS = without(flat(EPISODES), "rewards") | {"gain": GAIN, "infos": {"cost": 2 * GAIN}}


def as_npz(folder):
    np.savez(folder / "a.npz", **dict(trees.named_leaves(ARRAYS)))
    return folder / "a.npz"


def as_hdf5(folder):
    with h5py.File(folder / "a.h5", "w") as file:
        file.update(dict(trees.named_leaves(ARRAYS)))
    return folder / "a.h5"


def with_infos():
    """Minari's infos have a first row for the reset."""
    return [e | {"infos": {"cost": np.r_[np.nan, 2 * e["rewards"]]}} for e in EPISODES]


SOURCES = {
    "dict": (lambda folder: ARRAYS, "gain"),
    "npz": (as_npz, "gain"),
    "hdf5": (as_hdf5, "gain"),
    "minari": (lambda folder: samples.as_minari(with_infos(), folder), "rewards"),
    "episodes": (lambda folder: [SimpleNamespace(**each) for each in with_infos()], "rewards"),
}


@pytest.mark.parametrize("form", SOURCES)
def test_one_reward_or_several(form, tmp_path):
    source, first = SOURCES[form][0](tmp_path), SOURCES[form][1]
    logs = load_logs(source, reward_column=f"{first},infos/c*")
    assert_holds(logs, EPISODES)
    assert {name: values.tolist() for name, values in logs.metrics.items()} == {
        first: GAIN.tolist(),
        "infos/cost": (2 * GAIN).tolist(),
    }
    alone = load_logs(source, reward_column=["infos/cost"])
    assert (alone.rewards.tolist(), alone.metrics) == ((2 * GAIN).tolist(), None)
    with pytest.raises(InputError, match=r"names `loss`.*infos/cost"):
        load_logs(source, reward_column=f"{first},loss")


def test_each_reward_follows_its_environment():
    both = trees.map_leaves(lambda leaf: np.stack([leaf, leaf], axis=1), ARRAYS)
    logs = load_logs(both, reward_column="gain,infos/cost")
    assert logs.metrics["infos/cost"].tolist() == 2 * (2 * GAIN).tolist()


def test_each_demonstration_of_robomimic_holds_its_own(tmp_path):
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        for k in range(2):
            steps = {"obs/x": [0.0, 1], "actions": [0, 1], "dones": [0, 1], "rewards": [k, 1]}
            file.create_group(f"data/demo_{k}").update(steps | {"shaped": [k, 5]})
    logs = load_logs(tmp_path / "a.hdf5", reward_column="shaped,rewards")
    assert [each.tolist() for each in logs.metrics.values()] == [[0, 5, 1, 5], [0, 1, 1, 1]]


def test_a_reward_of_another_length_is_refused():
    with pytest.raises(InputError, match="`cost` has 21 rows"):
        load_logs(ARRAYS | {"cost": GAIN[1:]}, reward_column="gain,cost")
