"""Tables as people and spreadsheets save them."""

import gzip

import numpy as np
import pandas as pd
import pytest

from ivope.data import limits, load_logs
from ivope.data.tables import cells, frames
from ivope.errors import InputError
from tests.data.samples import assert_holds, random_episodes, table

EPISODES = random_episodes(0)
FRAME = table(EPISODES)
CLEAN = FRAME.to_csv(index=False)
EUROPEAN = FRAME.to_csv(index=False, sep=";", decimal=",")


def saved(content, folder, name="steps.csv"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


SAME = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "upper case": CLEAN.upper(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n", 3) + ",,,,,,,,,\n",
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "quoted": FRAME.to_csv(index=False, quoting=1),
    "index column": FRAME.to_csv(),
    "yes and no": CLEAN.replace("True", "Yes").replace("False", "no"),
    "columns reversed": FRAME[FRAME.columns[::-1]].to_csv(index=False),
    "a stray no-break space in an id": FRAME.assign(episode="run " + FRAME.episode.astype(str))
    .to_csv(index=False)
    .replace("run 0", "run\xa00", 1),
    "ids that look like numbers": FRAME.assign(
        episode=np.array(["1", "01", "1.0", "+1", "True", "1e0", "é"])[FRAME.episode]
    ).to_csv(index=False),
}


@pytest.mark.parametrize("form", SAME)
def test_forms_that_need_no_flag(form, tmp_path):
    assert_holds(load_logs(saved(SAME[form], tmp_path)), EPISODES)


FLAGGED = {
    "decimal commas": (EUROPEAN, "--decimal", {"decimal": ","}),
    "title": ("Steps of March\n\n" + CLEAN, "--skip-rows", {"skip_rows": 1}),
    "padded title": ("Steps,,,,,,,,,\n" + CLEAN, "--skip-rows", {"skip_rows": 1}),
    "all at once": (
        "\ufeffSteps, March\r\n" + EUROPEAN.upper().replace("\n", "\r\n;;;\r\n"),
        "--skip-rows",
        {"skip_rows": 1, "decimal": ","},
    ),
    "utf-16": (CLEAN.encode("utf-16"), "--encoding", {"encoding": "utf-16"}),
}


@pytest.mark.parametrize("form", FLAGGED)
def test_forms_whose_error_names_the_flag_that_reads_them(form, tmp_path):
    content, flag, options = FLAGGED[form]
    path = saved(content, tmp_path)
    with pytest.raises(InputError, match=rf"steps\.csv.*{flag}"):
        load_logs(path)
    assert_holds(load_logs(path, **options), EPISODES)


def test_compressed_csv(tmp_path):
    assert_holds(load_logs(saved(gzip.compress(CLEAN.encode()), tmp_path, "a.csv.gz")), EPISODES)


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("reward", "", "`rewards` is NaN or empty.*line 7"),
        ("reward", "#DIV/0!", "`reward` holds '#DIV/0!' in line 7"),
        ("reward", "inf", "`reward` is infinite in line 7"),
        ("obs_1", "?", "`obs_1` holds '.' in line 7"),
        ("action", "", "`actions` is NaN or empty.*line 7"),
        ("episode", "", "`episode` is empty or NA in line 7"),
        ("terminated", "2", "`terminals` is 2 in line 7"),
    ],
)
def test_a_bad_cell_is_named_by_its_line(column, cell, message, tmp_path):
    frame = FRAME.astype(str)
    frame.loc[5, column] = cell
    with pytest.raises(InputError, match=message):
        load_logs(saved(frame.to_csv(index=False), tmp_path))


@pytest.mark.parametrize("extra", [",1", ",1,2"])
@pytest.mark.parametrize("line", [2, 4])
def test_a_row_with_too_many_cells(line, extra, tmp_path):
    lines = CLEAN.splitlines()
    lines[line - 1] += extra
    with pytest.raises(InputError, match=f"Line {line} has more cells"):
        load_logs(saved("\n".join(lines), tmp_path))


def test_columns_named_by_options():
    names = ["user", "day", "x", "v", "offer", "profit", "x_after", "v_after", "left", "cut"]
    frame = FRAME.set_axis(names, axis=1).sample(frac=1, random_state=0).sort_values("user")
    frame["day"] = (pd.Timestamp("2024-01-30") + pd.to_timedelta(frame.day, "D")).astype(str)
    options = {
        "episode_column": "USER",
        "time_column": "day",
        "observation_columns": "x,v",
        "action_columns": "offer",
        "reward_column": "profit",
        "next_observation_columns": "*_after",
        "terminal_column": "left",
        "timeout_column": "cut",
    }
    assert_holds(load_logs(frame, **options), EPISODES)
    with pytest.raises(InputError, match="--observation-columns"):
        load_logs(frame)
    with pytest.raises(InputError, match="Did you mean `profit`"):
        load_logs(frame, **options | {"reward_column": "proft"})


def test_other_columns_play_no_part():
    logs = load_logs(FRAME.assign(action_prob=0.5, note="fine"))
    assert_holds(logs, EPISODES)
    assert logs.origin["unused"] == ["note"]


def test_numbered_columns_go_in_numerical_order():
    seen = {f"obs_{i}": [float(i)] for i in sorted(range(12), key=str)}
    logs = load_logs(pd.DataFrame(seen | {"action": [0], "reward": [1], "done": [1]}))
    assert logs.observations.tolist() == [list(range(12))]


def test_a_next_observation_column_is_missing():
    with pytest.raises(InputError, match="don't match the observations"):
        load_logs(FRAME.drop(columns="next_obs_1"))


def test_episode_and_step_in_the_index():
    frame = FRAME.sort_values("step", kind="stable").set_index(["episode", "step"])
    assert_holds(load_logs(frame), EPISODES)


@pytest.mark.parametrize("form", ["frame", "csv", "parquet"])
def test_cells_that_hold_lists(form, tmp_path):
    frame = FRAME.drop(columns=FRAME.filter(like="obs_").columns)
    for name in ("obs", "next_obs"):
        frame[name] = FRAME[[f"{name}_0", f"{name}_1"]].to_numpy().tolist()
    path = tmp_path / f"steps.{form}"
    if form != "frame":
        getattr(frame, f"to_{form}")(path)
    assert_holds(load_logs(frame if form == "frame" else path), EPISODES)


def test_column_names_with_a_slash_make_a_dict():
    frame = FRAME.rename(columns=lambda n: n.replace("_0", "/cart").replace("_1", "/pole"))
    nested = [
        each | {"observations": dict(zip(["cart", "pole"], each["observations"].T, strict=True))}
        for each in EPISODES
    ]
    assert_holds(load_logs(frame), nested)


def test_a_parquet_folder_partitioned_by_episode(tmp_path):
    episodes = random_episodes(1, [2, 3] * 6, [0] * 12)
    frame = table(episodes).drop(columns=["step", "truncated"])
    frame.to_parquet(tmp_path / "steps.parquet", partition_cols=["episode"])
    logs = load_logs(tmp_path / "steps.parquet")
    assert_holds(logs, episodes)
    assert logs.notices == ()


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_chunks_join_up(form, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CHUNK_CELLS", 35)
    getattr(FRAME, f"to_{form}")(tmp_path / f"steps.{form}", index=False)
    assert_holds(load_logs(tmp_path / f"steps.{form}"), EPISODES)


def test_grouped_digits_are_never_guessed(tmp_path):
    path = saved("wage;educ\n1.234,5;12\n987,25;9\n2.000;16\n", tmp_path)
    with pytest.raises(InputError, match=r"'1\.234,5' in line 2.*--thousands"):
        cells.numeric_column(frames.read_frame(path, decimal=","), "wage")
    frame = frames.read_frame(path, decimal=",", thousands=".")
    assert cells.numeric_column(frame, "wage").tolist() == [1234.5, 987.25, 2000]


def test_resolving_columns():
    frame = frames.read_frame({"x": np.zeros((3, 2)), "Wage": np.ones(3), "WAGE": np.ones(3)})
    assert cells.resolve_columns(frame, "WAGE, X_*,x_0") == ["WAGE", "x_0", "x_1"]
    with pytest.raises(InputError, match="could be any of Wage, WAGE"):
        cells.resolve_columns(frame, "wage")


@pytest.mark.parametrize(
    ("content", "message"),
    [("", "is empty"), ("a,b\n", "is empty"), ("a,b,a\n1,2,3\n", "Two columns are named `a`")],
)
def test_unusable_tables(content, message, tmp_path):
    with pytest.raises(InputError, match=message):
        frames.read_frame(saved(content, tmp_path))
