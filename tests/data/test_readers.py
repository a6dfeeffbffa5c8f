"""Every reader gives the same transitions."""

import io
import json
import zlib

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from ivope.data import load_logs, trees
from ivope.data.formats import tfrecords
from ivope.errors import InputError
from tests.data import samples
from tests.data.samples import LOSSY, SOURCES, assert_holds, codes, random_episodes


@pytest.mark.parametrize("form", [form for form in SOURCES if form not in LOSSY])
def test_lossless_forms_give_every_transition(form, tmp_path):
    episodes = random_episodes(0)
    logs = load_logs(SOURCES[form](episodes, tmp_path))
    assert_holds(logs, episodes)
    assert (logs.notices, logs.dropped) == ((), {})


@pytest.mark.parametrize("form", LOSSY)
def test_without_final_observations_only_cut_episodes_lose_a_row(form, tmp_path):
    episodes = random_episodes(1)
    logs = load_logs(SOURCES[form](episodes, tmp_path))
    full = samples.flat(episodes)
    kept = trees.take(full, ~full["timeouts"])
    assert logs.counts() == {"episodes": 7, "transitions": 19, "terminated": 4, "truncated": 3}
    assert list(logs.dropped.values()) == [3]
    for name in ("observations", "actions", "rewards", "terminals"):
        np.testing.assert_array_equal(getattr(logs, name), kept[name])
    going_on = ~logs.terminals
    assert (logs.next_observations[going_on] == kept["next_observations"][going_on]).all()


@pytest.mark.parametrize("form", SOURCES)
def test_both_flags_mean_termination(form, tmp_path):
    episodes = random_episodes(2)
    episodes[0]["truncations"][-1] = True
    logs = load_logs(SOURCES[form](episodes, tmp_path))
    assert (logs.terminals[2], logs.timeouts[2]) == (True, False)


def as_dict(states):
    return {"cart": states[:, 0], "pole": {"angle": states[:, 1:]}}


def as_tuple(states):
    return states[:, 1:], states[:, 0]


@pytest.mark.parametrize("nest", [as_dict, as_tuple])
@pytest.mark.parametrize("form", ["npz", "minari", "rlds", "arrays", "rlds iterable"])
def test_observations_keep_their_structure(form, nest, tmp_path):
    episodes = [each | {"observations": nest(each["observations"])} for each in random_episodes(3)]
    assert_holds(load_logs(SOURCES[form](episodes, tmp_path)), episodes)


@pytest.mark.parametrize(("form", "nest"), [("d4rl", as_dict), ("d3rlpy", as_tuple)])
def test_hdf5_observations_keep_their_structure(form, nest, tmp_path):
    each = random_episodes(3)[0]
    logs = load_logs(SOURCES[form]([each | {"observations": nest(each["observations"])}], tmp_path))
    np.testing.assert_equal(logs.observations, nest(each["observations"][:-1]))


def test_an_acme_transition_of_arrays():
    from acme.types import Transition

    episodes = random_episodes(4, lengths=(3, 2), terminated=(1, 0))
    seen, action, reward, following, terminal, _ = samples.flat(episodes).values()
    logs = load_logs(Transition(seen, action, reward, 1.0 - terminal, following))
    assert_holds(logs, episodes)
    assert codes(logs) == []
    logs = load_logs(Transition(seen, action, reward, 0.9 * ~terminal, following))
    assert codes(logs) == ["discounts_ignored"]
    with pytest.raises(InputError, match="varies from step to step"):
        load_logs(Transition(seen, action, reward, np.linspace(0, 1, 5), following))


def test_rlds_leaves_out_invalid_episodes_padding_and_text():
    episodes = random_episodes(5, lengths=(3, 2, 4), terminated=(1, 0, 0))
    held = [samples.rlds_steps(each) for each in episodes]
    held[0] = trees.take(held[0], [0, 1, 2, 3, 3, 3])
    for steps in held:
        text = np.full(len(steps["reward"]), "lift the cup")
        steps["observation"] = {"state": steps["observation"], "goal": text}
    logs = load_logs({"steps": steps, "invalid": i == 1} for i, steps in enumerate(held))
    assert_holds(logs, [e | {"observations": {"state": e["observations"]}} for e in episodes[::2]])
    assert sorted(logs.dropped.values()) == [2, 3]
    assert codes(logs) == ["parts_skipped"]


def test_rlds_with_a_reward_on_the_last_step_warns():
    steps = samples.rlds_steps(samples.one_two_three()[0]) | {"reward": np.arange(4.0)}
    assert codes(load_logs([{"steps": steps}])) == ["rewards_out_of_line"]
    assert load_logs([{"steps": steps}], layout="late-reward").returns(0.5) == [2.75]


def test_rlds_splits(tmp_path):
    folder = samples.as_rlds(random_episodes(0), tmp_path)
    assert len(load_logs(folder, split="train")) == 22
    with pytest.raises(InputError, match=r"no split `test`.*train"):
        load_logs(folder, split="test")


def png(frame):
    file = io.BytesIO()
    Image.fromarray(frame).save(file, "PNG")
    return file.getvalue()


@pytest.mark.parametrize(
    ("kind", "encode"), [("image", png), ("tensor", lambda frame: zlib.compress(frame.tobytes()))]
)
def test_rlds_encoded_frames(kind, encode, tmp_path):
    episodes = samples.one_two_three(2)
    folder = samples.as_rlds(episodes, tmp_path)
    frames = np.random.default_rng(0).integers(256, size=(4, 5, 6, 3), dtype=np.uint8)
    steps = samples.rlds_steps(episodes[0]) | {"observation": [encode(each) for each in frames]}
    for shard in folder.glob("*.tfrecord*"):
        tfrecords.write(shard, [dict(trees.named_leaves(steps, "steps"))])
    features = json.loads((folder / "features.json").read_text())
    fields = features["featuresDict"]["features"]["steps"]["sequence"]["feature"]["featuresDict"]
    spec = {"dtype": "uint8", "encoding": "zlib", "shape": {"dimensions": ["5", "6", "3"]}}
    fields["features"]["observation"] = {kind: spec}
    (folder / "features.json").write_text(json.dumps(features))
    np.testing.assert_array_equal(load_logs(folder).next_observations[:3], frames[1:], strict=True)


def test_minari_stored_as_parquet(tmp_path):
    episodes = random_episodes(6)
    data = samples.as_minari(episodes, tmp_path) / "task/random-v0/data"
    (data / "main_data.hdf5").unlink()
    about = json.loads((data / "metadata.json").read_text()) | {"data_format": "parquet"}
    (data / "metadata.json").write_text(json.dumps(about))
    for index, each in enumerate(episodes):
        padded = {k: np.pad(v, (0, 1)) for k, v in samples.without(each, "observations").items()}
        (data / str(index)).mkdir()
        table = pa.table(padded | {"observations": list(each["observations"])})
        pq.write_table(table, data / f"{index}/part-0.parquet")
    assert_holds(load_logs(data.parent), episodes)


def test_a_folder_of_several_datasets_is_not_guessed_at(tmp_path):
    for name in "ab":
        samples.as_minari(random_episodes(0), tmp_path / name)
    with pytest.raises(InputError, match="several datasets"):
        load_logs(tmp_path)


def test_large_unused_hdf5_arrays_are_not_read(tmp_path):
    path = samples.as_d4rl(random_episodes(0), tmp_path)
    with h5py.File(path, "a") as file:
        file.create_dataset("infos/frames", (22, 10**10), "f4", chunks=(1, 1000))
    assert len(load_logs(path)) == 19
