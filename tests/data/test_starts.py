"""Start states that the user gives."""

import numpy as np
import pandas as pd
import pytest

from ivope.data import load_logs, load_starts
from ivope.errors import InputError
from tests.data.samples import episode, random_episodes, table

LOGS = load_logs(random_episodes(0))
STARTS = np.array([[1, 2], [3, 4.5]], np.float32)


def test_every_form_gives_the_logs_type(tmp_path):
    frame = pd.DataFrame(STARTS, columns=["x", "v"])
    np.save(tmp_path / "a.npy", STARTS)
    np.savez(tmp_path / "a.npz", starts=STARTS, other=[1])
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.to_parquet(tmp_path / "a.parquet")
    for source in [STARTS.tolist(), frame, *tmp_path.iterdir()]:
        np.testing.assert_array_equal(load_starts(source, LOGS), STARTS, strict=True)


def test_a_single_observation():
    assert load_starts([1, 2], LOGS).tolist() == [[1, 2]]
    nested = load_logs([episode({"x": [0, 1], "v": [[0, 0], [1, 1]]}, [1], True)])
    np.testing.assert_equal(load_starts({"x": 5, "v": [6, 7]}, nested), {"x": [5], "v": [[6, 7]]})


def test_columns_are_matched_to_a_step_table_by_name():
    frame = pd.DataFrame({"obs_1": STARTS[:, 1], "obs_0": STARTS[:, 0]})
    np.testing.assert_array_equal(load_starts(frame, load_logs(table(random_episodes(0)))), STARTS)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.ones((2, 3)), r"shape \(3,\), but a logged observation has \(2,\)"),
        (np.ones((0, 2)), "no start states"),
        ([[1, 2], [np.nan, 0]], "first in row 1"),
        ("absent.npy", "does not exist"),
    ],
)
def test_unusable_starts(source, message):
    with pytest.raises(InputError, match=message):
        load_starts(source, LOGS)


def test_a_table_without_a_header_does_not_lose_its_first_row(tmp_path):
    np.savetxt(tmp_path / "a.csv", STARTS, delimiter=",")
    with pytest.raises(InputError, match="header"):
        load_starts(tmp_path / "a.csv", LOGS)
