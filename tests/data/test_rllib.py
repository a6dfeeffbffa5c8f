"""RLlib's offline data, laid out as its writers do."""

import base64
import io
import json
import zlib

import msgpack
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ivope.data import load_logs, trees
from ivope.errors import InputError
from tests.data.samples import assert_holds, codes, flat, random_episodes

EPISODES = [e | {"observations": e["observations"][:, None]} for e in random_episodes(0)]
LENGTHS = [len(each["rewards"]) for each in EPISODES]
NAMES = ["obs", "actions", "rewards", "new_obs", "terminateds", "truncateds"]
STEPS = dict(zip(NAMES, flat(EPISODES).values(), strict=True))
STEPS["eps_id"] = np.repeat([f"{9 - k}a" for k in range(7)], LENGTHS)


def listed(tree):
    return trees.map_leaves(lambda leaf: leaf.tolist(), tree)


def runs(folder, suffix):
    """Two files whose order is by number, each with a part of the rows."""
    for number, rows in ((2, slice(6)), (10, slice(6, None))):
        (run := folder / f"task/run-000001-{number}").mkdir(parents=True)
        yield run / f"0_000000{suffix}", trees.take(STEPS, rows)


def tensor_table(steps, shape=b"[1, 2]"):
    about = {"ARROW:extension:name": "ray.data.arrow_tensor_v2", "ARROW:extension:metadata": shape}
    table = pa.table({k: list(v[:, 0]) if "obs" in k else v for k, v in steps.items()})
    fields = [f.with_metadata(about) if "obs" in f.name else f for f in table.schema]
    return pa.table(table.columns, schema=pa.schema(fields))


@pytest.mark.parametrize("form", ["parquet", "json steps", "json batches", "json of one agent"])
def test_a_folder_of_steps_or_batches(form, tmp_path):
    for path, steps in runs(tmp_path, f".{form.split()[0]}"):
        lines = [listed(steps) | {"type": "SampleBatch"}]
        if form == "json steps":
            lines = [listed(trees.take(steps, row)) for row in range(len(steps["obs"]))]
        elif form == "json of one agent":
            lines = [{"type": "MultiAgentBatch", "policy_batches": {"own": listed(steps)}}]
        path.write_text("\n".join(map(json.dumps, lines)))
        if form == "parquet":
            pq.write_table(tensor_table(steps), path)
    logs = load_logs(tmp_path)
    assert_holds(logs, EPISODES)
    assert codes(logs) == []
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match=r"run-000001-10.0_000000\.\w+ can't be read"):
        load_logs(tmp_path)


def packed(value):
    """As msgpack-numpy encodes an array or a NumPy number."""
    found = {b"nd": value.ndim > 0, b"type": value.dtype.str, b"data": value.tobytes()}
    return found | ({b"kind": b"", b"shape": value.shape} if value.ndim else {})


def chunk(index, start, stop, **more):
    each, back = EPISODES[index], min(start, 1)
    state = {
        key: {"data": list(each[key][start - back : stop + extra]), "lookback": back}
        for key, extra in (("observations", 1), ("actions", 0), ("rewards", 0))
    }
    state |= {"id_": str(index), "t_started": start, "infos": {b"nd": True, b"kind": b"O"}}
    state["is_terminated"] = bool(each["terminations"][stop - 1])
    state["is_truncated"] = bool(each["truncations"][stop - 1])
    return msgpack.packb(state | more, default=packed)


def test_episodes_packed_in_chunks(tmp_path):
    items = [chunk(k, 0, min(n, 2)) for k, n in enumerate(LENGTHS)]
    items += [chunk(k, 2, n) for k, n in enumerate(LENGTHS) if n > 2]
    pq.write_table(pa.table({"item": items}), tmp_path / "a.parquet")
    logs = load_logs(tmp_path / "a.parquet")
    assert_holds(logs, EPISODES)
    assert codes(logs) == []


@pytest.mark.parametrize("form", ["episodes", "steps"])
def test_run_folders_that_repeat_the_earlier_ones(form, tmp_path):
    """Worker 1 has the first four episodes, and worker 2 the others."""
    offsets = np.cumsum([0, *LENGTHS])
    for worker, number, first, stop in [(1, 1, 0, 1), (1, 2, 0, 3), (1, 10, 0, 4), (2, 1, 4, 7)]:
        (run := tmp_path / f"task/run-{worker:06}-{number:05}").mkdir(parents=True)
        table = tensor_table(trees.take(STEPS, slice(offsets[first], offsets[stop])))
        if form == "episodes":
            table = pa.table({"item": [chunk(k, 0, LENGTHS[k]) for k in range(first, stop)]})
        pq.write_table(table[:2], run / "0_000000.parquet")
        pq.write_table(table[2:], run / "0_000001.parquet")
    logs = load_logs(tmp_path)
    assert_holds(logs, EPISODES)
    assert (logs.dropped, codes(logs)) == ({"repeat of an earlier run folder": 3 + 9}, [])


def bound(value):
    np.save(file := io.BytesIO(), np.array([value], np.float32))
    return base64.b64encode(zlib.compress(file.getvalue())).decode()


def continuous(path, actions, space):
    """One episode of three steps, each with a density of 0.5."""
    more = {
        "actions": {"data": list(np.float32(actions)[:, None]), "lookback": 0},
        "extra_model_outputs": {"action_logp": {"data": [np.log(0.5)] * 3, "lookback": 0}},
        "_action_space": space
        and {"space": "box", "dtype": "<f4", "low": bound(space[0]), "high": bound(space[1])},
    }
    pq.write_table(pa.table({"item": [chunk(0, 0, 3, **more)]}), path / "a.parquet")
    return path / "a.parquet"


@pytest.mark.parametrize(
    ("stored", "space", "told", "taken", "density", "said"),
    [
        ([-1, 0, 0.5], (0, 10), None, [0, 5, 7.5], 0.1, ["actions_rescaled"]),
        (
            [-3, 0, 0.5],
            (-1, 1),
            None,
            [-1, 0, 0.5],
            0,
            ["propensities_ignored", "actions_rescaled"],
        ),
        ([-1, 0, 0.5], (-1, 1), None, [-1, 0, 0.5], 0.5, []),
        ([-3, 0, 0.5], (0, np.inf), None, [-3, 0, 0.5], 0.5, []),
        ([-3, 0, 0.5], (-5, 5), "none", [-3, 0, 0.5], 0.5, []),
        ([-3, 0, 0.5], None, None, [-3, 0, 0.5], 0.5, ["action_scale_unknown"]),
        ([-1, 0, 0.5], None, "0,10", [0, 5, 7.5], 0.1, []),
    ],
)
def test_normalised_actions(stored, space, told, taken, density, said, tmp_path):
    logs = load_logs(continuous(tmp_path, stored, space), action_bounds=told)
    assert (logs.actions[:, 0].tolist(), codes(logs)) == (taken, said)
    assert (0 if logs.propensities is None else logs.propensities[0]) == pytest.approx(density)


def test_pickled_observations_are_refused_with_the_setting_that_avoids_them(tmp_path):
    text = {"obs": "BCJNGGhA", "new_obs": "BCJNGGhA"}
    (tmp_path / "a.json").write_text(json.dumps(listed(STEPS) | text | {"type": "SampleBatch"}))
    pq.write_table(pa.table(STEPS | {k: [v] * 22 for k, v in text.items()}), tmp_path / "a.parquet")
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=r"pickled.*output_compress_columns=\[\]"):
            load_logs(path)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (listed(STEPS) | {"agent_index": [0, 1] * 11}, "several agents"),
        ({"type": "MultiAgentBatch", "policy_batches": {"a": {}, "b": {}}}, "several agents"),
        ({"name": "something else"}, "not a step or a batch"),
    ],
)
def test_json_that_is_not_one_agents_steps(line, message, tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(line))
    with pytest.raises(InputError, match=message):
        load_logs(tmp_path / "a.json")
