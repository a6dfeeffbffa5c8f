"""Episodes, and the same episodes in every form that people hold them.

The files are laid out here from each format's description, without ivope's writers.
"""

import json
import struct
from types import SimpleNamespace

import crc32c
import h5py
import numpy as np
import pandas as pd

from ivope.data import trees


def episode(states, rewards, terminated, actions=None):
    """T + 1 states and T rewards."""
    last = np.arange(len(rewards)) == len(rewards) - 1
    return {
        "observations": trees.map_leaves(lambda leaf: np.asarray(leaf, np.float32), states),
        "actions": np.zeros(len(rewards), int) if actions is None else np.asarray(actions),
        "rewards": np.asarray(rewards, np.float32),
        "terminations": last & terminated,
        "truncations": last & (not terminated),
    }


def random_episodes(seed, lengths=(3, 1, 5, 2, 4, 1, 6), terminated=(1, 1, 0, 0, 1, 1, 0)):
    rng = np.random.default_rng(seed)
    return [
        episode(rng.normal(size=(n + 1, 2)), rng.normal(size=n), bool(t), rng.integers(3, size=n))
        for n, t in zip(lengths, terminated, strict=True)
    ]


def one_two_three(count=4):
    """Rewards 1, 2, 3 and then termination, in one-hot states: 2.75 at a discount of 0.5."""
    return [episode(np.eye(4), [1, 2, 3], True)] * count


def flat(episodes):
    """D4RL's keys, with next observations."""
    return trees.concatenate(
        [
            {
                "observations": trees.take(each["observations"], slice(-1)),
                "actions": each["actions"],
                "rewards": each["rewards"],
                "next_observations": trees.take(each["observations"], slice(1, None)),
                "terminals": each["terminations"],
                "timeouts": each["truncations"],
            }
            for each in episodes
        ]
    )


def without(arrays, *keys):
    return {key: value for key, value in arrays.items() if key not in keys}


def table(episodes):
    rows = [
        {"episode": index, "step": t}
        | {f"obs_{i}": value for i, value in enumerate(each["observations"][t])}
        | {"action": each["actions"][t], "reward": each["rewards"][t]}
        | {f"next_obs_{i}": value for i, value in enumerate(each["observations"][t + 1])}
        | {"terminated": each["terminations"][t], "truncated": each["truncations"][t]}
        for index, each in enumerate(episodes)
        for t in range(len(each["rewards"]))
    ]
    return pd.DataFrame(rows)


def rlds_steps(each):
    position = np.arange(len(each["rewards"]) + 1)
    return {
        "observation": each["observations"],
        "action": np.append(each["actions"], 0),
        "reward": np.append(each["rewards"], np.float32(0)),
        "discount": np.append(~each["terminations"], False).astype(np.float32),
        "is_first": position == 0,
        "is_last": position == position[-1],
        "is_terminal": np.append(False, each["terminations"]),
    }


def as_npz(episodes, folder):
    np.savez(folder / "logs.npz", **dict(trees.named_leaves(flat(episodes))))
    return folder / "logs.npz"


def as_d4rl(episodes, folder):
    with h5py.File(folder / "d4rl.hdf5", "w") as file:
        for name, leaf in trees.named_leaves(without(flat(episodes), "next_observations")):
            file[name] = leaf
        file["metadata/algorithm"] = "random"
    return folder / "d4rl.hdf5"


def as_d3rlpy(episodes, folder):
    with h5py.File(folder / "d3rlpy.h5", "w") as file:
        file["columns"] = ["observations", "actions", "rewards", "terminated"]
        file["num_episodes"] = len(episodes)
        for index, each in enumerate(episodes):
            for name, leaf in trees.named_leaves(each["observations"], f"observations_{index}"):
                file[name.replace("/", "_")] = leaf[:-1]
            file[f"actions_{index}"] = each["actions"][:, None]
            file[f"rewards_{index}"] = each["rewards"][:, None]
            file[f"terminated_{index}"] = each["terminations"][-1]
    return folder / "d3rlpy.h5"


def _space(tree):
    if isinstance(tree, dict):
        return {"type": "Dict", "subspaces": {key: _space(part) for key, part in tree.items()}}
    if isinstance(tree, tuple):
        return {"type": "Tuple", "subspaces": [_space(part) for part in tree]}
    return {"type": "Box", "dtype": tree.dtype.name, "shape": tree.shape[1:]}


def as_minari(episodes, folder):
    data = folder / "minari/task/random-v0/data"
    data.mkdir(parents=True)
    about = {
        "total_episodes": len(episodes),
        "total_steps": sum(len(each["rewards"]) for each in episodes),
        "data_format": "hdf5",
        "observation_space": json.dumps(_space(episodes[0]["observations"])),
        "action_space": json.dumps({"type": "Discrete", "dtype": "int64", "start": 0, "n": 3}),
    }
    (data / "metadata.json").write_text(json.dumps(about))
    with h5py.File(data / "main_data.hdf5", "w") as file:
        for index, each in enumerate(episodes):
            for name, leaf in trees.named_leaves(each, f"episode_{index}"):
                file["/".join(f"_index_{p}" if p.isdigit() else p for p in name.split("/"))] = leaf
    return folder / "minari"


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number, content):
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _record(features):
    """A `tf.train.Example` in protobuf's wire format, framed as a TFRecord."""
    entries = b""
    for name, leaf in trees.named_leaves(features):
        if leaf.dtype.kind == "f":
            feature = _field(2, _field(1, leaf.astype("<f4").tobytes()))
        else:
            feature = _field(3, _field(1, b"".join(_varint(int(n)) for n in leaf.ravel())))
        entries += _field(1, _field(1, name.encode()) + _field(2, feature))
    example = _field(1, entries)
    framed = b""
    for part in (struct.pack("<Q", len(example)), example):
        crc = crc32c.crc32c(part)
        framed += part + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)
    return framed


def _features(tree):
    if isinstance(tree, np.ndarray):
        shape = {"dimensions": [str(size) for size in tree.shape[1:]]}
        return {"tensor": {"dtype": tree.dtype.name, "encoding": "none", "shape": shape}}
    parts = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return {"featuresDict": {"features": {str(key): _features(part) for key, part in parts}}}


def as_rlds(episodes, folder):
    """Two shards, with the episodes out of order, as TFDS leaves them."""
    data = folder / "rlds"
    data.mkdir()
    records = [
        _record({"episode_id": np.array(index), "steps": rlds_steps(each)})
        for index, each in enumerate(episodes)
    ]
    shards = [records[1::2], records[::2]]
    for index, shard in enumerate(shards):
        (data / f"task-train.tfrecord-0000{index}-of-00002").write_bytes(b"".join(shard))
    steps = {"sequence": {"feature": _features(rlds_steps(episodes[0])), "length": "-1"}}
    split = {"name": "train", "shardLengths": [str(len(shard)) for shard in shards]}
    features = {"featuresDict": {"features": {"steps": steps}}}
    (data / "features.json").write_text(json.dumps(features))
    (data / "dataset_info.json").write_text(json.dumps({"name": "task", "splits": [split]}))
    return data


def as_csv(episodes, folder):
    table(episodes).to_csv(folder / "steps.csv", index=False)
    return folder / "steps.csv"


def as_parquet(episodes, folder):
    table(episodes).to_parquet(folder / "steps.parquet")
    return folder / "steps.parquet"


def as_rlds_iterable(episodes, folder):
    def steps(columns):
        return (trees.take(columns, row) for row in range(len(columns["reward"])))

    return ({"steps": steps(rlds_steps(each))} for each in episodes)


def as_d3rlpy_buffer(episodes, folder):
    held = [
        SimpleNamespace(
            observations=each["observations"][:-1],
            actions=each["actions"][:, None],
            rewards=each["rewards"][:, None],
            terminated=each["terminations"][-1],
        )
        for each in episodes
    ]
    return SimpleNamespace(episodes=held)


FILES = {
    "npz": as_npz,
    "d4rl": as_d4rl,
    "d3rlpy": as_d3rlpy,
    "minari": as_minari,
    "rlds": as_rlds,
    "csv": as_csv,
    "parquet": as_parquet,
}
SOURCES = FILES | {
    "arrays": lambda episodes, folder: flat(episodes),
    "frame": lambda episodes, folder: table(episodes),
    "rlds iterable": as_rlds_iterable,
    "rlds columns": lambda episodes, folder: [{"steps": rlds_steps(each)} for each in episodes],
    "minari episodes": lambda episodes, folder: [SimpleNamespace(**each) for each in episodes],
    "d3rlpy buffer": as_d3rlpy_buffer,
}
# These keep no episode's final observation.
LOSSY = ("d4rl", "d3rlpy", "d3rlpy buffer")


def structure(tree):
    return trees.map_leaves(lambda leaf: leaf.shape, tree)


def assert_holds(logs, episodes):
    """Checks every column of `logs`, and its start states."""
    starts = trees.stack([trees.take(each["observations"], 0) for each in episodes])
    for name, expected in (flat(episodes) | {"start_observations": starts}).items():
        found = getattr(logs, name)
        assert structure(found) == structure(expected), name
        np.testing.assert_allclose(
            trees.as_matrix(found), trees.as_matrix(expected), rtol=1e-6, err_msg=name
        )
    assert np.bincount(logs.episode).tolist() == [len(each["rewards"]) for each in episodes]


def codes(holder):
    return [notice.code for notice in holder.notices]
