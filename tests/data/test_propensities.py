"""The logger's probabilities, from each format to `Logs` and back."""

import h5py
import numpy as np
import pandas as pd
import pytest

import ivope
from ivope.data.logs import pieces
from ivope.data.logs.archive import open_archive


def arrays(rows=12):
    steps = np.arange(rows)
    return {
        "observations": steps[:, None] * 1.0,
        "actions": steps % 2,
        "rewards": steps + 1.0,
        "terminals": steps % 4 == 3,
    }


def chances(rewards):
    return 1 / (1 + rewards)


@pytest.mark.parametrize("name", ["propensity", "pscore", "action_prob", "action_logp", "mu"])
def test_they_follow_the_rows_of_a_shuffled_table(name):
    frame = pd.DataFrame(arrays() | {"observations": np.arange(12.0)})
    logged = chances(frame["rewards"])
    frame[name] = np.log(logged) if name == "action_logp" else logged
    frame = frame.assign(episode=frame.index // 4, step=frame.index % 4).sample(12, random_state=0)
    logs = ivope.load_logs(frame, propensity_column="mu" if name == "mu" else None)
    assert logs.propensities == pytest.approx(chances(logs.rewards))
    assert ivope.inspect_logs(logs).propensities["max"] == pytest.approx(0.5)


@pytest.mark.parametrize("name", ["logs.npz", "logs.parquet", "rlds"])
def test_they_are_written(name, tmp_path):
    ivope.save_logs(arrays() | {"propensities": chances(arrays()["rewards"])}, tmp_path / name)
    logs = ivope.load_logs(tmp_path / name)
    assert logs.propensities.tolist() == chances(logs.rewards).tolist()
    assert ivope.load_logs(tmp_path / name, propensity_column="none").propensities is None


def test_d4rl_logarithms_are_streamed_and_sampled(tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_ROWS", 100)
    with h5py.File(tmp_path / "logs.h5", "w") as file:
        file.update(arrays(400))
        file["infos/action_log_probs"] = np.log(chances(arrays(400)["rewards"]))
        file["infos/qpos"] = np.zeros(3)
    archive = open_archive(tmp_path / "logs.h5", {}, lambda piece: {}, 0)
    assert not archive.complete
    assert archive.sample.propensities == pytest.approx(chances(archive.sample.rewards))


def test_record_logs_them():
    def policy(observations):
        right = np.where(observations[:, 2] > 0, 0.8, 0.3)
        return np.column_stack([1 - right, right])

    logs = ivope.record("CartPole-v1", policy, episodes=70, time_limit=12)
    expected = policy(logs.observations)[np.arange(len(logs)), logs.actions]
    assert logs.propensities == pytest.approx(expected)


@pytest.mark.parametrize(
    ("cell", "said"),
    [(0, "is 0"), (-0.7, "below 0.*logarithms"), (np.nan, "empty"), (50, "above 1.*percentages")],
)
def test_impossible_ones_are_refused_with_their_row(cell, said):
    logged = np.where(np.arange(12) == 5, cell, 0.5)
    with pytest.raises(ivope.InputError, match=said) as error:
        ivope.load_logs(arrays() | {"propensities": logged})
    assert "row 5" in str(error.value)


def test_a_density_may_pass_one():
    logged = arrays() | {"propensities": np.full(12, 3.0)}
    assert ivope.load_logs(logged, action_type="continuous").propensities.max() == 3
