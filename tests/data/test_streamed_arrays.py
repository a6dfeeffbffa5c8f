"""What a streamed file must carry from one piece to the next."""

import numpy as np
import pytest

from ivope.data import load_logs
from ivope.data.logs import pieces
from ivope.data.logs.logs import Logs
from tests.data.test_named_rewards import GAIN, as_hdf5, as_npz
from tests.data.test_resets import assert_same, one_environment


@pytest.mark.parametrize("write", [as_npz, as_hdf5])
def test_several_rewards(write, tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_ROWS", 8)
    monkeypatch.delattr(pieces, "load_logs")  # So that the file can't be read whole.
    found = list(pieces.pieces(write(tmp_path), {"reward_column": "gain,infos/cost"}))
    assert len(found) == 3
    assert Logs.joined(found).metrics["infos/cost"].tolist() == (2 * GAIN).tolist()


def test_a_piece_that_begins_with_a_reset(tmp_path, monkeypatch):
    arrays, spent = one_environment("one start and sparse rewards")
    np.savez(tmp_path / "a.npz", **arrays)
    monkeypatch.setattr(pieces, "PIECE_ROWS", 200)
    first, second = pieces.pieces(tmp_path / "a.npz", {})
    clean = load_logs({key: values[~spent] for key, values in arrays.items()})
    assert_same(Logs.joined([first, second]), clean)


def test_resets_are_found_where_endings_are_time_limits():
    arrays, spent = one_environment("dense rewards")
    assert len(load_logs(arrays, endings_are_time_limits=True)) == np.sum(~spent)
