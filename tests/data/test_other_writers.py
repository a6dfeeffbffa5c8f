"""Files of Stable-Baselines, imitation, robomimic and LeRobot, laid out as they write them."""

import json
from collections.abc import Mapping
from types import SimpleNamespace

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ivope.data import load_logs, load_starts, trees
from ivope.errors import InputError
from tests.data.samples import assert_holds, codes, flat, random_episodes, without

EPISODES = random_episodes(0)
ARRAYS = flat(EPISODES)
PICKLED = np.array([{"lives": 3}] * 22)


def test_pickled_arrays_that_have_no_role_stay_unread(tmp_path):
    np.savez(tmp_path / "a.npz", **ARRAYS, infos=PICKLED, starts=np.ones((1, 2)))
    logs = load_logs(tmp_path / "a.npz")
    assert_holds(logs, EPISODES)
    assert load_starts(tmp_path / "a.npz", logs).tolist() == [[1, 1]]


def test_a_stable_baselines_expert_file(tmp_path):
    ends = ARRAYS["terminals"] | ARRAYS["timeouts"]
    np.savez(
        tmp_path / "a.npz",
        obs=ARRAYS["observations"],
        actions=ARRAYS["actions"][:, None],
        rewards=ARRAYS["rewards"],
        episode_returns=np.zeros(7),
        episode_starts=np.r_[True, ends[:-1]],
    )
    logs = load_logs(tmp_path / "a.npz")
    assert (logs.terminals.tolist(), codes(logs)) == (ends.tolist(), ["endings_assumed"])
    cut = load_logs(tmp_path / "a.npz", endings_are_time_limits=True)
    assert (cut.terminals.sum(), codes(cut)) == (6, [])


TRAJECTORIES = [
    {
        "obs": each["observations"],
        "acts": each["actions"],
        "infos": np.array(["{}"] * len(each["rewards"])),
        "terminal": bool(each["terminations"][-1]),
        "rews": each["rewards"],
    }
    for each in EPISODES
]


@pytest.mark.parametrize("form", ["npz", "arrow", "parquet", "objects"])
def test_imitation_trajectories(form, tmp_path):
    table = pa.Table.from_pylist(
        [trees.map_leaves(lambda x: np.asarray(x).tolist(), each) for each in TRAJECTORIES]
    )
    source = tmp_path / f"a.{form}"
    if form == "npz":
        joined = trees.concatenate([without(each, "terminal") for each in TRAJECTORIES])
        indices = np.cumsum([len(each["rews"]) for each in TRAJECTORIES[:-1]])
        flags = [each["terminal"] for each in TRAJECTORIES]
        np.savez(source, **joined | {"infos": PICKLED}, indices=indices, terminal=flags)
    elif form == "arrow":
        source, name = tmp_path, "data-00000-of-00001.arrow"
        with pa.ipc.new_stream(tmp_path / name, table.schema) as stream:
            stream.write(table)
        (tmp_path / "state.json").write_text(json.dumps({"_data_files": [{"filename": name}]}))
        (tmp_path / "dataset_info.json").write_text("{}")
    elif form == "parquet":
        pq.write_table(table, source)
    else:
        source = [SimpleNamespace(**each) for each in TRAJECTORIES]
    assert_holds(load_logs(source), EPISODES)


ENVIRONMENTS = [random_episodes(1, (3, 4, 5), (1, 0, 0)), random_episodes(2, (6, 6), (0, 1))]


def buffer(environments, capacity):
    """The attributes of a `ReplayBuffer` after twelve calls of `add`."""
    steps = trees.map_leaves(lambda *x: np.stack(x, axis=1), *map(flat, environments))
    steps["dones"] = steps.pop("terminals") | steps["timeouts"]
    steps["actions"] = steps["actions"][..., None]
    held = {k: np.zeros((capacity, *v.shape[1:]), np.float32) for k, v in steps.items()}
    for t in range(12):
        for key in held:
            held[key][t % capacity] = steps[key][t]
    return held | {"pos": 12 % capacity, "full": capacity <= 12, "n_envs": len(environments)}


@pytest.mark.parametrize("count", [1, 2])
def test_a_replay_buffer_that_is_not_full(count, tmp_path):
    held = buffer(ENVIRONMENTS[:count], 50)
    expected = [each for own in ENVIRONMENTS[:count] for each in own]
    logs = load_logs(SimpleNamespace(**held))
    assert_holds(logs, expected)
    assert codes(logs) == []
    np.savez(tmp_path / "a.npz", **without(held, "pos", "full"))
    logs = load_logs(tmp_path / "a.npz")
    assert_holds(logs, expected)
    assert (logs.dropped, codes(logs)) == ({"unfilled row": 38 * count}, ["unfilled_rows"])


@pytest.mark.parametrize("absent", [(), ("pos", "full")])
def test_a_replay_buffer_that_has_wrapped(absent):
    held = without(buffer(ENVIRONMENTS, 10), *absent)
    held["dones"][1] = held["timeouts"][1] = 0  # The newest episodes are still running.
    logs = load_logs(held)
    rewards = np.concatenate([flat(each)["rewards"][2:] for each in ENVIRONMENTS])
    assert sorted(logs.rewards) == sorted(rewards)
    starts = [each["observations"][0].tolist() for own in ENVIRONMENTS for each in own[1:]]
    assert sorted(logs.start_observations.tolist()) == sorted(starts)


def test_a_replay_buffer_with_one_array_of_observations():
    held = without(buffer(ENVIRONMENTS[1:], 10), "next_observations")
    held["observations"][2] = 99  # The newest next observation.
    logs, kept = load_logs(held), trees.take(flat(ENVIRONMENTS[1]), [3, 4, 6, 7, 8, 9, 10, 11])
    np.testing.assert_array_equal(logs.observations, kept["observations"])
    np.testing.assert_array_equal(logs.next_observations[:-1], kept["next_observations"][:-1])


def test_a_buffers_actions_return_to_the_scale_of_the_task():
    held = buffer(ENVIRONMENTS[:1], 50)
    held["actions"] -= 1
    logs = load_logs(SimpleNamespace(**held, action_space=SimpleNamespace(low=[0], high=[10])))
    assert logs.actions[:, 0].tolist() == (5 * flat(ENVIRONMENTS[0])["actions"]).tolist()
    assert codes(logs) == ["actions_rescaled"]


def test_a_buffers_arrays_need_the_bounds_to_be_given():
    held = buffer(ENVIRONMENTS[:1], 13)
    assert codes(load_logs(held)) == []
    quarters = flat(ENVIRONMENTS[0])["actions"] / 4
    held["actions"] = np.dstack([held["actions"] / 4] * 2)
    assert codes(load_logs(held)) == ["action_scale_unknown"]
    assert codes(load_logs(held | {"actions": held["actions"] + 1})) == []
    for told, expected in [
        ("none", [quarters] * 2),
        ([[0, 2], [-4, 4]], [quarters + 1, 4 * quarters]),
    ]:
        logs = load_logs(held, action_bounds=told)
        assert (logs.actions.T.tolist(), codes(logs)) == (np.array(expected).tolist(), [])
    for told in ("2", "2,-2", "a,b", "0,inf", "0,1,0,1,0,1"):
        with pytest.raises(InputError, match="pair"):
            load_logs(held, action_bounds=told)


def test_episodes_along_the_first_axis_are_not_taken_for_a_buffer():
    held = without(buffer(ENVIRONMENTS, 12), "pos", "full", "n_envs")
    with pytest.raises(InputError, match="don't follow each other"):
        load_logs({key: values.swapaxes(0, 1) for key, values in held.items()})


def test_a_flat_tail_of_zeros_is_unfilled_unless_the_steps_lead_there():
    padded = {key: np.concatenate([v, np.zeros_like(v)]) for key, v in ARRAYS.items()}
    assert_holds(load_logs(padded), EPISODES)
    padded["timeouts"][21] = padded["next_observations"][21] = 0
    assert len(load_logs(padded)) == 44


def robomimic(path, dones):
    """Eleven demonstrations of five steps, in which `demo_k` earns k on each."""
    with h5py.File(path, "w") as file:
        for k in range(11):
            demo, states = file.create_group(f"data/demo_{k}"), np.c_[np.arange(6), [k] * 6]
            demo.update({"obs/object": states[:-1], "next_obs/object": states[1:], "dones": dones})
            demo.update({"actions": np.full((5, 7), 0.5), "rewards": [k] * 5, "states": states})
        file["data"].attrs["total"] = 55
        file["mask/valid"] = np.array(["demo_10", "demo_2"], "S")
    return path


def test_robomimic_demonstrations_end_at_their_first_success(tmp_path):
    path = robomimic(tmp_path / "a.hdf5", [0, 0, 1, 1, 1])
    logs = load_logs(path)
    assert (logs.returns(1).tolist(), codes(logs)) == ([3 * k for k in range(11)], [])
    assert logs.observations["object"].shape == (33, 2)
    assert load_logs(path, split="valid").returns(1).tolist() == [6, 30]
    assert codes(load_logs(robomimic(path, [0, 0, 0, 0, 1]))) == ["endings_assumed"]
    assert load_logs(robomimic(path, [0] * 5)).counts()["truncated"] == 11


@pytest.mark.parametrize(
    ("lost", "message"),
    [("data/demo_3", "should hold 55 steps"), ("data/demo_3/obs", "dataset_states_to_obs")],
)
def test_an_incomplete_robomimic_file(lost, message, tmp_path):
    with h5py.File(robomimic(tmp_path / "a.hdf5", [0] * 5), "a") as file:
        del file[lost]
    with pytest.raises(InputError, match=rf"a\.hdf5.*{message}"):
        load_logs(tmp_path / "a.hdf5")


def test_lerobot(tmp_path):
    frame = pd.DataFrame(
        {
            "observation.state": list(ARRAYS["observations"]),
            "action": ARRAYS["actions"],
            "episode_index": load_logs(ARRAYS).episode,
            "next.reward": ARRAYS["rewards"],
            "next.done": ARRAYS["terminals"] | ARRAYS["timeouts"],
            "next.truncated": ARRAYS["timeouts"],
        }
    )
    types = dict.fromkeys(frame, "float32") | {"observation.images.top": "video"}
    about = {"total_frames": 22, "features": {k: {"dtype": v} for k, v in types.items()}}
    for folder in ("meta", "data/chunk-000"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "meta/info.json").write_text(json.dumps(about))
    frame[:9].to_parquet(tmp_path / "data/chunk-000/file-000.parquet")
    with pytest.raises(InputError, match="should hold 22 steps"):
        load_logs(tmp_path)
    frame[9:].to_parquet(tmp_path / "data/chunk-000/file-001.parquet")
    for logs in (load_logs(frame), load_logs(tmp_path)):
        assert logs.counts() == {"episodes": 7, "transitions": 19, "terminated": 4, "truncated": 3}
    assert codes(logs) == ["done_includes_time_limits", "parts_skipped"]


@pytest.mark.parametrize("as_limits", [False, True])
def test_pushts_last_frame_is_a_final_observation(as_limits):
    """Its converter moves rewards and flags up a row, and repeats the last of each."""
    frames = [
        {
            "observation.state": list(each["observations"]),
            "action": np.append(each["actions"], 0),
            "episode_index": index,
            "next.reward": np.append(each["rewards"], each["rewards"][-1]),
            "next.done": np.arange(len(each["observations"])) >= len(each["rewards"]) - 1,
        }
        for index, each in enumerate(EPISODES)
    ]
    frame = pd.concat(map(pd.DataFrame, frames), ignore_index=True)
    logs = load_logs(frame, endings_are_time_limits=as_limits)
    assert_holds(logs, random_episodes(0, terminated=[1] * 6 + [not as_limits]))
    assert codes(logs) == []


def test_a_d3rlpy_buffer_that_was_filled_online():
    class Active:
        def __init__(self, each):
            self._each = each

        observations = property(lambda self: self._each["observations"][:-1])
        actions = property(lambda self: self._each["actions"])
        rewards = property(lambda self: self._each["rewards"][:, None])
        terminated = property(lambda self: self._each["terminations"][-1])

    logs = load_logs(SimpleNamespace(episodes=[Active(each) for each in EPISODES]))
    assert logs.counts() == {"episodes": 7, "transitions": 19, "terminated": 4, "truncated": 3}
    assert logs.rewards.tolist() == ARRAYS["rewards"][~ARRAYS["timeouts"]].tolist()


class TensorDict(Mapping):
    """Unlike other mappings, it iterates over its rows."""

    def __init__(self, parts):
        self.to_dict = self.flatten_keys = lambda: parts

    def __getitem__(self, key):
        return self.to_dict()[key]

    def __iter__(self):
        return (trees.take(self.to_dict(), row) for row in range(len(self)))

    def __len__(self):
        return len(self["action"])


class TensorBuffer(dict):
    storage = sampler = append_transform = None

    def __getitem__(self, rows):
        return TensorDict(trees.take(dict(self.items()), rows))


def torchrl(episodes):
    """The flags at the root are those of the state before the step, and actions are one-hot."""
    steps = flat(episodes)
    flags = {"terminated": steps["terminals"][:, None], "truncated": steps["timeouts"][:, None]}
    flags["done"] = flags["terminated"] | flags["truncated"]
    return trees.map_leaves(np.zeros_like, flags) | {
        "observation": steps["observations"],
        "action": np.eye(3, dtype=int)[steps["actions"]],
        "collector": {"traj_ids": load_logs(steps).episode},
        "next": flags
        | {"observation": steps["next_observations"], "reward": steps["rewards"][:, None]},
    }


@pytest.mark.parametrize(
    "form", ["tensordict", "buffer", "batch", "episodes", "npz", "hdf5", "table"]
)
def test_torchrl_keeps_a_steps_outcome_under_next(form, tmp_path):
    held = torchrl(EPISODES)
    paths = dict(trees.named_leaves(held))
    dotted = {path.replace("/", "."): leaf for path, leaf in paths.items()}
    np.savez(tmp_path / "a.npz", **dotted)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(paths)
    sources = {
        "tensordict": TensorDict(held),
        "buffer": TensorBuffer(held),
        "batch": trees.map_leaves(lambda leaf: leaf.reshape(2, 11, *leaf.shape[1:]), held),
        "episodes": [TensorDict(torchrl([each])) for each in EPISODES],
        "npz": tmp_path / "a.npz",
        "hdf5": tmp_path / "a.h5",
        "table": pd.DataFrame({name: list(leaf.squeeze()) for name, leaf in dotted.items()}),
    }
    logs = load_logs(sources[form])
    assert_holds(logs, EPISODES)
    assert codes(logs) == []


def test_torchrls_binary_heads_are_not_taken_for_one_hot():
    held = torchrl(EPISODES)
    held["action"][0] = 1
    assert load_logs(held).heads == (2, 2, 2)
