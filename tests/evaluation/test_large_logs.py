"""Logs in many files, and logs past the size of a piece, which is made small here."""

import h5py
import numpy as np
import pytest

import ivope
from ivope.data.logs import pieces
from tests.worlds import Cart, Finite

WORLD, CART = Finite(), Cart()
POLICY = """
def policy(observations, rng):
    return observations @ [[-0.6], [-0.9]] + 0.1 * rng.standard_normal((len(observations), 1))
"""


def write_hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


@pytest.mark.parametrize(
    ("name", "write"),
    [("a.npz", np.savez), ("a.npz", np.savez_compressed), ("a.hdf5", write_hdf5)],
)
def test_a_streamed_file_gives_what_memory_gives(tmp_path, monkeypatch, name, write):
    logs = WORLD.logs(1000)
    whole = ivope.evaluate(logs, WORLD.policy(), discount=0.9)
    write(tmp_path / name, **logs)
    monkeypatch.setattr(pieces, "PIECE_ROWS", 3000)
    monkeypatch.setattr(pieces, "load_logs", None)
    streamed = ivope.evaluate(tmp_path / name, WORLD.policy(), discount=0.9)
    assert streamed.data.pop("sampled") <= 3000
    assert streamed.data == whole.data
    assert streamed.value == pytest.approx(whole.value, rel=1e-6)
    assert streamed.logged_return == pytest.approx(whole.logged_return)
    assert streamed[0].stderr == pytest.approx(whole[0].stderr, rel=0.25)


@pytest.mark.slow
def test_auto_corrects_its_sample_by_all_rows(monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_ROWS", 10_000)
    result = ivope.evaluate(CART.logs(8000), CART.policy(), discount=0.9, settings={"model": False})
    assert result.value == pytest.approx(CART.value(), rel=0.03)
    assert result[0].stderr < 0.015 * abs(CART.value())  # The sample alone gives 0.05.


def test_a_bad_number_late_in_a_stream_is_named_by_its_row(tmp_path, monkeypatch):
    logs = WORLD.logs(1000)
    logs["rewards"][12_345] = np.nan
    np.savez(tmp_path / "a.npz", **logs)
    monkeypatch.setattr(pieces, "PIECE_ROWS", 3000)
    with pytest.raises(ivope.InputError, match=r"a\.npz.*12,?345"):
        ivope.evaluate(tmp_path / "a.npz", WORLD.policy(), discount=0.9)


@pytest.mark.slow
def test_workers_sum_what_one_process_sums(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p.py").write_text(POLICY)
    for seed in range(3):
        np.savez(f"part-{seed}.npz", **CART.logs(100, seed=seed))
    call = ("evaluate", "part-*.npz", "--policy", "p.py:policy", "--discount", 0.9)
    call += ("--method", "lstd", "--set", "size=100", "--no-checks")
    alone, shared = cli.json(*call), cli.json(*call, "--workers", 2)
    assert alone["data"]["transitions"] == 7500
    assert shared["results"][0]["value"] == pytest.approx(alone["results"][0]["value"], rel=1e-6)
    assert alone["results"][0]["value"] == pytest.approx(CART.value(), rel=0.15)


def test_files_of_different_tasks_and_repeated_files_are_refused(tmp_path):
    first, second = tmp_path / "a.npz", tmp_path / "b.npz"
    np.savez(first, **WORLD.logs())
    np.savez(second, **CART.logs())
    with pytest.raises(ivope.InputError, match=r"b\.npz has observations"):
        ivope.evaluate([first, second], WORLD.policy(), discount=0.9)
    with pytest.raises(ivope.InputError, match="2 times"):
        ivope.evaluate([first, first], WORLD.policy(), discount=0.9)
