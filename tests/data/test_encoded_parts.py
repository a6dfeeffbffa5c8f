"""The ways in which TFDS and Minari store the parts of an observation."""

import io
import json
import zlib

import numpy as np
import png
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from ivope.data import load_logs, trees
from ivope.data.formats import tfrecords
from ivope.errors import InputError
from tests.data import samples
from tests.data.samples import assert_holds, codes, random_episodes

VALUES = np.arange(24).reshape(4, 2, 3)
DEEP = (VALUES[..., None] * [1000, 2001, 3]).astype(np.uint16)


def tensor(*shape, encoding="none", kind="tensor", dtype="int64"):
    sizes = {"dimensions": [str(size) for size in shape]}
    return {kind: {"dtype": dtype, "shape": sizes, "encoding": encoding}}


def sequence(feature):
    return {"sequence": {"feature": feature, "length": "-1"}}


def packed(rows):
    return [zlib.compress(row.tobytes()) for row in rows]


def pngs(frames):
    files = [io.BytesIO() for _ in frames]
    for file, frame in zip(files, frames, strict=True):
        height, width, channels = frame.shape
        writer = png.Writer(width, height, greyscale=channels == 1, bitdepth=8 * frame.itemsize)
        writer.write(file, frame.reshape(height, -1).tolist())
    return [file.getvalue() for file in files]


def with_part(folder, feature, *stored):
    """Two episodes of four steps, whose observations have the parts `plain` and `part`."""
    folder = samples.as_rlds(samples.one_two_three(2), folder)
    steps = samples.rlds_steps(samples.one_two_three()[0]) | {"observation": {"plain": VALUES}}
    for shard, own in zip(sorted(folder.glob("*.tfrecord*")), stored * 2, strict=False):
        part = {f"steps/observation/part{suffix}": values for suffix, values in own.items()}
        tfrecords.write(shard, [dict(trees.named_leaves(steps, "steps")) | part])
    features = json.loads((folder / "features.json").read_text())
    fields = features["featuresDict"]["features"]["steps"]["sequence"]["feature"]["featuresDict"]
    parts = {"plain": tensor(2, 3), "part": feature}
    fields["features"]["observation"] = {"featuresDict": {"features": parts}}
    (folder / "features.json").write_text(json.dumps(features))
    return folder


def ragged(values, *lengths):
    rows = {f"/ragged_row_lengths_{k}": np.array(each) for k, each in enumerate(lengths)}
    return rows | {"/ragged_flat_values": values}


GREY = DEEP[..., :1]
SHALLOW = (DEEP >> 8).astype(np.uint8)
FEATURES = {
    "one unknown size": (tensor(-1, 3), {"": VALUES}, VALUES),
    "zlib of unknown size": (tensor(2, -1, encoding="zlib"), {"": packed(VALUES)}, VALUES),
    "two unknown sizes": (
        tensor(-1, -1, encoding="zlib"),
        {"/value": packed(VALUES), "/shape": np.tile([2, 3], 4)},
        VALUES,
    ),
    "sequence": (sequence(tensor(3)), ragged(VALUES, [2] * 4), VALUES),
    "nested sequences": (sequence(sequence(tensor())), ragged(VALUES, [2] * 4, [3] * 8), VALUES),
    "16-bit colour": (tensor(2, 3, 3, kind="image", dtype="uint16"), {"": pngs(DEEP)}, DEEP),
    "16-bit depth": (tensor(2, 3, 1, kind="image", dtype="uint16"), {"": pngs(GREY)}, GREY),
    "8 bits declared as 16": (
        tensor(2, 3, 3, kind="image", dtype="uint16"),
        {"": pngs(SHALLOW)},
        SHALLOW.astype(np.uint16) * 257,
    ),
    "video": (
        tensor(1, 2, 3, 3, kind="video", dtype="uint8"),
        ragged(pngs(SHALLOW), [1] * 4),
        SHALLOW[:, None],
    ),
}


@pytest.mark.parametrize("kind", FEATURES)
def test_tfds_features(kind, tmp_path):
    feature, stored, expected = FEATURES[kind]
    logs = load_logs(with_part(tmp_path, feature, stored))
    np.testing.assert_array_equal(logs.next_observations["part"][:3], expected[1:], strict=True)
    assert codes(logs) == []


@pytest.mark.parametrize(
    ("feature", "stored"),
    [
        (sequence(tensor()), [ragged(np.arange(8), [1, 3, 2, 2])]),
        (tensor(-1, encoding="zlib"), [{"": packed(np.arange(n) for n in (1, 3, 2, 2))}]),
        (tensor(-1), [{"": np.arange(8)}, {"": np.arange(12)}]),
    ],
)
def test_tfds_parts_whose_shape_changes_are_left_out(feature, stored, tmp_path):
    logs = load_logs(with_part(tmp_path, feature, *stored))
    assert (list(logs.observations), codes(logs)) == (["plain"], ["parts_skipped"])


def test_a_cut_zlib_stream_is_an_error(tmp_path):
    stored = {"": [row[:-6] for row in packed(VALUES)]}
    with pytest.raises(InputError, match="rlds can't be read"):
        load_logs(with_part(tmp_path, tensor(-1, encoding="zlib"), stored))


def minari(episodes, folder, **changes):
    data = samples.as_minari(episodes, folder) / "task/random-v0/data"
    about = json.loads((data / "metadata.json").read_text()) | changes
    (data / "metadata.json").write_text(json.dumps({k: v for k, v in about.items() if v}))
    return data


def minari_parquet(folder, rows, space):
    each = samples.one_two_three()[0]
    data = minari([each], folder, data_format="parquet", observation_space=space)
    (data / "main_data.hdf5").unlink()
    (data / "0").mkdir()
    padded = {k: np.pad(v, (0, 1)) for k, v in samples.without(each, "observations").items()}
    pq.write_table(pa.table(padded | {"observations": rows}), data / "0/part-0.parquet")
    return data.parent


@pytest.mark.parametrize(
    "space",
    [{"type": "MultiDiscrete", "nvec": [[2] * 3] * 2}, {"type": "MultiBinary", "n": [2, 3]}],
)
def test_minari_parts_of_two_dimensions(space, tmp_path):
    folder = minari_parquet(tmp_path, list(VALUES.reshape(4, 6) % 2), json.dumps(space))
    np.testing.assert_array_equal(load_logs(folder).observations, VALUES[:3] % 2, strict=True)


def test_minari_metadata_with_only_an_env_spec(tmp_path):
    episodes = [
        each | {"observations": {"x": (each["observations"], each["observations"][:, 0])}}
        for each in random_episodes(0)
    ]
    spec = json.dumps({"id": "Own-v0", "entry_point": "never_imported:Env"})
    data = minari(episodes, tmp_path, observation_space=None, action_space=None, env_spec=spec)
    assert_holds(load_logs(data.parent), episodes)


def test_minari_parquet_without_spaces(tmp_path):
    flat = load_logs(minari_parquet(tmp_path / "a", list(VALUES.reshape(4, 6)), None))
    assert (flat.observations.shape, codes(flat)) == ((3, 6), ["shapes_unknown"])
    Image.new("L", (40, 32), 128).save(file := io.BytesIO(), "JPEG")
    frames = load_logs(minari_parquet(tmp_path / "b", [file.getvalue()] * 4, None)).observations
    np.testing.assert_array_equal(frames, np.full((3, 32, 40), 128, np.uint8), strict=True)


@pytest.mark.parametrize("start", [-1, 2, 10_000])
def test_minari_actions_that_start_elsewhere(start, tmp_path):
    plain = random_episodes(0)
    episodes = [each | {"actions": each["actions"] + start} for each in plain]
    space = json.dumps({"type": "Discrete", "dtype": "int64", "start": start, "n": 3})
    logs = load_logs(minari(episodes, tmp_path, action_space=space).parent)
    assert (logs.discrete, logs.choices) == (True, range(start, start + 3))
    assert (logs.to_arrays()["actions"] == samples.flat(episodes)["actions"]).all()
