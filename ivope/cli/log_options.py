"""The flags that say how to read logs and tables, for every command that takes them."""

import functools
from collections.abc import Callable
from typing import Any

import click

Command = Callable[..., Any]

_TABLE_FLAGS: dict[str, dict[str, Any]] = {
    "delimiter": {"metavar": "CHAR", "help": "CSV: what separates cells. [default: as the header]"},
    "decimal": {"metavar": "CHAR", "help": "CSV: the decimal mark. [default: .]"},
    "thousands": {"metavar": "CHAR", "help": "CSV: the mark that groups digits."},
    "encoding": {"metavar": "NAME", "help": "CSV: the text encoding. [default: UTF-8]"},
    "skip_rows": {
        "type": click.IntRange(min=0),
        "metavar": "N",
        "help": "CSV or Excel: how many lines stand above the header.",
    },
    "sheet": {"metavar": "NAME", "help": "Excel: the sheet to read, if there are several."},
}

_COLUMN_HELP = {
    "observation_columns": "what was seen before acting",
    "action_columns": "what was done",
    "reward_column": "what the action earned; or several, as A,B. In arrays, their keys",
    "next_observation_columns": "what was seen after acting",
    "terminal_column": "whether the task ended",
    "timeout_column": "whether the episode was cut",
    "episode_column": "the episode's id",
    "step_column": "the step's number in its episode",
    "time_column": "a time or date that orders the rows",
    "start_column": "whether the row is a true start",
    "propensity_column": "the behaviour policy's probability, or density; or `none`",
    "mask_columns": "which actions were legal, in the order of the actions",
}

_LOG_FLAGS: dict[str, dict[str, Any]] = {
    "action_type": {
        "type": click.Choice(["discrete", "continuous"]),
        "help": "[default: discrete if the actions are whole numbers from 0 up]",
    },
    "endings_are_time_limits": {
        "is_flag": True,
        "help": "Treat the terminations of the longest episodes as time limits.",
    },
    "time_limit": {
        "type": click.IntRange(min=1),
        "metavar": "N",
        "help": "Episodes were cut after N steps, though the logs don't mark it.",
    },
    "layout": {
        "type": click.Choice(["transition", "final-row", "late-reward", "late-action"]),
        "help": "Whether each episode has a last row for its final observation, and whether the "
        "reward, or the action too, stands one row late.",
    },
    "after_termination": {
        "type": click.Choice(["restart", "ignore", "skip"]),
        "help": "Whether the row after a termination begins a new episode, or the rows up to the "
        "time limit are left out, or the row after any ending is a vector environment's reset. "
        "[default: as the rows show]",
    },
    "action_bounds": {
        "metavar": "LOW,HIGH",
        "help": "Arrays and RLlib: the task's bounds, for actions stored in [-1, 1]; or `none`.",
    },
    "split": {"metavar": "NAME", "help": "RLDS or robomimic: the split to read."},
    **{
        name: {"metavar": "COLS" if name.endswith("s") else "COL", "help": f"Step tables: {role}."}
        for name, role in _COLUMN_HELP.items()
    },
    "weights": {"metavar": "COL", "help": "Each episode's sampling weight, on all its rows."},
    "counts": {"metavar": "COL", "help": "How many equal episodes each stands for, likewise."},
    "categorical": {"metavar": "COLS", "help": "Step tables: numbers that are categories."},
    **_TABLE_FLAGS,
}


def log_options(command: Command) -> Command:
    """Adds the flags about logs. `command` gets `log_options`, the keywords for `load_logs`."""
    return _gather(command, "log_options", _LOG_FLAGS)


def table_options(command: Command) -> Command:
    """Adds the flags about CSV. `command` gets `table_options`, the keywords for `read_frame`."""
    return _gather(command, "table_options", _TABLE_FLAGS)


def _gather(command: Command, keyword: str, flags: dict[str, dict[str, Any]]) -> Command:
    @functools.wraps(command)
    def gathered(*args: Any, **kwargs: Any) -> Any:
        values = {name: kwargs.pop(name) for name in flags}
        kwargs[keyword] = {name: value for name, value in values.items() if value}
        return command(*args, **kwargs)

    decorated: Command = gathered
    for name, settings in reversed(flags.items()):
        decorated = click.option(f"--{name.replace('_', '-')}", **settings)(decorated)
    return decorated
