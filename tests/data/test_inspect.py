"""`ivope inspect`."""

import json
import subprocess
import sys

from click.testing import CliRunner

from ivope.cli import main
from tests.data import samples

EPISODES = [
    samples.episode([[0], [1], [2], [3]], [1, 2, 3], True, actions=[0, 2, 2]),
    samples.episode([[-4], [5], [6]], [10, 20], False),
]


def inspect(*arguments):
    return CliRunner().invoke(main, ["inspect", *map(str, arguments)])


def test_json(tmp_path):
    found = json.loads(inspect(samples.as_d4rl(EPISODES, tmp_path), "--json").stdout)
    assert found["data"] == {"episodes": 2, "transitions": 4, "terminated": 1, "truncated": 1}
    assert found["lengths"] == {"min": 1, "median": 2, "mean": 2, "max": 3}
    assert found["returns"] == {"min": 6, "median": 8, "mean": 8, "max": 10}
    assert found["actions"] == {"type": "discrete", "counts": [2, 0, 2]}
    assert found["observations"] == [
        {"name": "", "shape": [1], "dtype": "float32", "min": -4, "max": 2}
    ]
    assert found["dropped"] == {"last row of a cut episode, with no next observation": 1}
    assert (found["origin"]["format"], found["warnings"]) == ("D4RL", [])


def test_the_summary_of_a_table_read_with_flags(tmp_path):
    frame = samples.table(EPISODES).rename(columns={"reward": "profit"}).assign(note="fine")
    frame.to_csv(tmp_path / "a.csv", sep=";", decimal=",", index=False)
    flags = ["--decimal", ",", "--reward-column", "profit", "--action-type", "continuous"]
    shown = " ".join(inspect(tmp_path / "a.csv", *flags).stdout.split())
    for line in (
        "Episodes 2 (1 terminated, 1 truncated)",
        "Actions continuous: [0, 2]",
        "Read as rewards profit",
        "Unused columns note",
    ):
        assert line in shown


def test_a_warning_goes_to_stderr_and_its_flag_ends_it(tmp_path):
    path = samples.as_npz(samples.random_episodes(0, [5] * 9, [1] * 9), tmp_path)
    result = inspect(path, "--json")
    assert json.loads(result.stdout)["warnings"][0]["code"] == "time_limit_as_termination"
    assert "--endings-are-time-limits" in result.stderr
    result = inspect(path, "--json", "--endings-are-time-limits")
    assert (json.loads(result.stdout)["data"]["truncated"], result.stderr) == (9, "")


def test_bad_input_exits_with_2(tmp_path):
    result = inspect(tmp_path / "absent.npz", "--json")
    assert (result.exit_code, result.stdout) == (2, "")
    assert "absent.npz does not exist" in result.stderr


def test_reading_rlds_imports_neither_jax_nor_tensorflow(tmp_path):
    script = (
        "import sys; from ivope.cli import main; main(sys.argv[1:], standalone_mode=False); "
        "assert not {'jax', 'tensorflow'} & sys.modules.keys()"
    )
    command = [sys.executable, "-c", script, "inspect", samples.as_rlds(EPISODES, tmp_path)]
    assert b"RLDS" in subprocess.run(command, check=True, capture_output=True).stdout
