"""States that are large integers, such as hashed ids."""

import numpy as np
import pandas as pd
import pytest

import ivope
from ivope.data import load_logs, load_starts, trees
from ivope.problems.encoding import Encoder
from tests.data.samples import codes


def jumping(ids):
    """Random jumps among ten states. An action earns 1 if it is the state's last bit."""
    rng = np.random.default_rng(0)
    states, actions = ids[rng.integers(10, size=(40, 21))], rng.integers(2, size=800)
    return {
        "observations": states[:, :-1].ravel(),
        "actions": actions,
        "rewards": 1.0 * (actions == states[:, :-1].ravel() % 2),
        "next_observations": states[:, 1:].ravel(),
        "terminals": np.zeros(800, bool),
        "timeouts": np.arange(800) % 20 == 19,
    }


IDS = {
    "near 1e9": 10**9 + np.arange(10),
    "floats near 1e9": 1e9 + np.arange(10),
    "two clusters": np.arange(10) + 10**12 * (np.arange(10) > 4),
    "past 2^53": 2**60 + np.arange(10),
    "unsigned": np.uint64(2**63) + np.arange(10, dtype=np.uint64),
}


@pytest.mark.parametrize("beside", [False, True])
@pytest.mark.parametrize("kind", IDS)
def test_large_ids_stay_different_states(kind, beside, tmp_path):
    logs = jumping(IDS[kind])
    if beside:
        for key in ("observations", "next_observations"):
            logs[key] = np.stack([logs[key], np.ones_like(logs[key])], axis=1)

    def policy(states):
        return states.reshape(len(states), -1)[:, 0] % 2

    assert codes(load_logs(logs)) == []
    result = ivope.evaluate(logs, policy, discount=0.9, method="lstd", checks=False)
    assert result.value == pytest.approx(10, rel=1e-3)
    result.save(tmp_path)
    q = ivope.load_result(tmp_path)[0].function(logs["observations"])
    assert (q.argmax(axis=1) == policy(logs["observations"])).all()


@pytest.mark.parametrize("kind", IDS)
def test_a_policy_gets_ids_back_exactly(kind):
    seen = {"id": np.tile(IDS[kind], 3), "hour": np.repeat([0.5, 1.5, 2.5], 10)}
    for tree in (seen, seen["id"]):
        encoder = Encoder.of(tree, finite=True)
        decoded = encoder.decode(encoder(tree))
        np.testing.assert_array_equal(trees.leaves(decoded)[-1], seen["id"], strict=True)


@pytest.mark.parametrize("kind", ["past 2^53", "unsigned"])
@pytest.mark.parametrize("form", ["frame", "csv", "parquet"])
def test_tables_keep_them_exact(kind, form, tmp_path):
    arrays = jumping(IDS[kind])
    frame = pd.DataFrame(arrays).rename(columns=lambda n: n.replace("observations", "obs_0"))
    frame = frame.assign(obs_1=3, next_obs_1=3)
    path = tmp_path / f"steps.{form}"
    if form == "csv":  # A blank row, and no next observation after a termination.
        frame = frame.astype(str)
        frame.loc[799, ["terminals", "next_obs_0"]] = "True", ""
        path.write_text(frame.to_csv(index=False).replace("\n", "\n\n", 2))
    elif form == "parquet":
        frame.to_parquet(path)
    logs = load_logs(frame if form == "frame" else path)
    assert logs.observations.tolist() == [[x, 3] for x in arrays["observations"].tolist()]
    assert logs.next_observations[:-1, 0].tolist() == arrays["next_observations"][:-1].tolist()
    assert codes(logs) == []
    (tmp_path / "starts.csv").write_text(f"obs_0,obs_1\n{IDS[kind][3]},3\n")
    assert load_starts(tmp_path / "starts.csv", logs).tolist() == [[IDS[kind][3].item(), 3]]


def test_ids_that_share_an_array_with_floats_warn():
    frame = pd.DataFrame({"obs_0": IDS["past 2^53"], "obs_1": 0.5, "action": 0, "reward": 1})
    frame["done"] = True
    assert codes(load_logs(frame)) == ["large_integers_rounded"]
    logs = load_logs(frame.rename(columns={"obs_0": "obs/id", "obs_1": "obs/x"}))
    assert (logs.observations["id"].tolist(), codes(logs)) == (IDS["past 2^53"].tolist(), [])
