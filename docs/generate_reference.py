"""Writes the pages of docs/reference that are made from the code. `make docs` runs it."""

import importlib
import inspect
import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import click
import griffe

import ivope
from ivope.api import compatibility
from ivope.checks.findings import WARNINGS
from ivope.cli import COMMANDS

DOCS = Path(__file__).parent
FOLDER = DOCS / "reference"
KEYS = tomllib.loads((resources.files("ivope.results") / "keys.toml").read_text("utf-8"))

TOPICS = {
    "Asking a question": "evaluate evaluate_bandit estimate_effect Evaluator make_learner",
    "Results": "Evaluation Estimate Comparison QFunction Effect Curve Notice load_result "
    "write_report",
    "Logs and policies": "load_logs save_logs inspect_logs transitions steps_from_durations "
    "bind_policy haiku_policy Logs Inspection",
    "Simulators": "record record_loop true_value from_gymnasium with_action_noise make_env "
    "Recorder",
    "Data with known answers": "generate_table generate_customers generate_episodes Generated "
    "Customers Episodes",
    "Experiments": "collect launch list_runs load_study Study",
    "The process, and errors": "cache_compilations InputError FitError",
}
# The methods that are meant for users. The others serve the summary, the report and the fits.
_OF_RESULTS = "summary assumptions sensitivity_lines to_dict to_frame plot save"
METHODS = {
    "Evaluation": f"advice best shortlist ranking of_metric {_OF_RESULTS}",
    "Effect": f"conclusion of_outcome plot_balance {_OF_RESULTS}",
    "Evaluator": "__call__ result",
    "QFunction": "__call__ values",
    "Logs": "from_arrays to_arrays joined counts returns mean_return",
    "Inspection": "summary to_dict",
    "Recorder": "logs",
    "Study": "summary headline counts to_dict to_frame write_table write_report",
}


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        flat = (" ".join(cell.split()).replace("|", r"\|") for cell in cells)
        return f"| {' | '.join(flat)} |"

    return "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)])


def linked(text: str) -> str:
    """Makes a link of each path to a page of the manual, and lets links lead from this folder."""

    def path(page: str) -> str:
        return Path(os.path.relpath(DOCS / page, FOLDER)).as_posix()

    text = re.sub(r"\]\(docs/([\w/]+\.md)", lambda m: f"]({path(m[1])}", text)
    return re.sub(r"docs/([\w/]+\.md)", lambda m: f"[{m[1]}]({path(m[1])})", text)


def sections(thing: Any) -> list[griffe.DocstringSection]:
    return griffe.parse_google(griffe.Docstring(inspect.getdoc(thing) or ""), warnings=False)


def attributes(cls: type) -> dict[str, str]:
    """What its docstring and those of its bases say of each field."""
    own = (base for base in cls.__mro__ if base.__module__.startswith("ivope"))
    lists = (s.value for base in own for s in sections(base) if s.kind.value == "attributes")
    return {each.name: each.description for listed in lists for each in listed}


def signature(name: str, function: Any) -> str:
    """Without the types, which are mostly unions too wide to be of help."""
    whole = inspect.signature(function)
    bare = [x.replace(annotation=x.empty) for x in whole.parameters.values() if x.name != "self"]
    shown = str(whole.replace(parameters=bare, return_annotation=whole.empty))[1:-1]
    shown = re.sub(r"<function .*?(?= at 0x) at 0x\w+>", "...", shown)
    if len(name + shown) < 80:
        return f"{name}({shown})"
    return f"{name}(\n" + "".join(f"    {each},\n" for each in shown.split(", ")) + ")"


def described(thing: Any) -> Iterator[str]:
    for section in sections(thing):
        kind, value = section.kind.value, section.value
        if kind == "text":
            yield value
        elif kind == "parameters":
            yield table(["Argument", "Meaning"], ([f"`{x.name}`", x.description] for x in value))
        elif kind == "returns":
            yield "**Returns:** " + " ".join(x.description for x in value)
        elif kind == "raises":
            yield from (f"**Raises `{x.annotation}`:** {x.description}" for x in value)
        elif kind == "examples":
            yield from (f"```pycon\n{code}\n```" for _, code in value)


def python() -> Iterator[str]:
    yield "# Python"
    yield (
        "These names can all be imported from `ivope`, and [keep working](stability.md) in later "
        "releases. Each command is a thin layer over one of the functions, whose keywords are "
        "named after its flags."
    )
    yield table(
        ["Topic", "Names"],
        (
            [topic, ", ".join(f"[`{name}`](#{name.lower()})" for name in names.split())]
            for topic, names in TOPICS.items()
        ),
    )
    for topic, names in TOPICS.items():
        yield f"## {topic}"
        for name in names.split():
            thing = getattr(ivope, name)
            yield f"### {name}"
            if inspect.isfunction(thing) or name in ("Evaluator", "Recorder"):
                yield f"```text\n{signature(f'ivope.{name}', thing)}\n```"
            yield from described(thing)
            if inspect.isclass(thing) and (fields := attributes(thing)):
                yield table(["Attribute", "Meaning"], ([f"`{k}`", x] for k, x in fields.items()))
            for method in METHODS.get(name, "").split():
                call = " ".join(signature(method, getattr(thing, method)).split())
                yield f"**`{call.replace('( ', '(').replace(', )', ')')}`**"
                yield from described(getattr(thing, method))


def commands() -> Iterator[str]:
    yield "# Commands"
    yield (
        "`COLS` is a list of columns with commas between them, and takes globs such as `x_*`. "
        "A command exits with 2 on bad input, with 1 if every fit failed, and with 3 at a `--gate` "
        "that stays shut. `--json` prints [one object](json.md) on stdout and nothing else, while "
        "progress and warnings go to stderr."
    )
    for name in COMMANDS:
        command = importlib.import_module(f"ivope.cli.{name}").command
        context = click.Context(command, info_name=f"ivope {name}")
        options = (each for each in command.params if isinstance(each, click.Option))
        flags = filter(None, (each.get_help_record(context) for each in options))
        yield f"## {name}"
        yield f"    ivope {name} {' '.join(command.collect_usage_pieces(context))}"
        yield inspect.cleandoc(command.help).replace("\b\n", "")
        yield table(["Flag", "Meaning"], ([f"`{flag}`", text] for flag, text in flags))


def keys_of(entry: dict[str, Any]) -> dict[str, str]:
    """The keys of one object in keys.toml, and their meanings."""
    fields = attributes(getattr(ivope, entry["class"])) if "class" in entry else {}
    kept = {name: text for name, text in fields.items() if name not in entry.get("without", ())}
    return kept | entry.get("keys", {})


def json() -> Iterator[str]:
    yield "# JSON"
    yield (
        "This page lists the keys that `--json` prints, and that a result's `to_dict()` gives. "
        "Later releases may add keys, and never remove one. A path begins with the command, and "
        "`*` stands for any name. `ivope demo` prints an evaluation with a `truth` and its "
        "`truth_stderr`. The keys of `settings` are under "
        "[Methods](docs/explanation/methods.md#settings), and a result has only the diagnostics "
        "that its method and its checks measured."
    )
    for title, entry in KEYS.items():
        yield f"## {title}"
        yield "Found at " + ", ".join(f"`{path}`" for path in entry["at"]) + "."
        yield table(["Key", "Meaning"], ([f"`{k}`", x] for k, x in keys_of(entry).items()))


def warnings() -> Iterator[str]:
    yield "# Warnings"
    yield (
        "Each warning has a stable `code`, and a `message` that says what was seen and what to do. "
        "Warnings go to stderr, and into `warnings` in the result. Some limit the "
        "[grade](docs/explanation/auto.md#what-each-grade-promises), as the last column shows, "
        "though a slight lack of support leaves it `rough`. An error counts as material at 5% of "
        "the value, or near a value of 0 at 1% of the spread of outcomes."
    )
    yield (
        "A result without warnings can still be wrong, since no data can test the "
        "[assumptions](docs/index.md#what-each-one-assumes) behind it."
    )
    for group in dict.fromkeys(each["group"] for each in WARNINGS.values()):
        own = ((code, x) for code, x in WARNINGS.items() if x["group"] == group)
        rows = ([f"`{code}`", x["seen"], x["remedy"], x.get("grade", "")] for code, x in own)
        yield f"## {group}"
        yield table(["Code", "What was seen", "What to do", "Grade at best"], rows)


def combinations() -> Iterator[str]:
    yield "# Which features combine"
    yield "Features work together, except for these pairs, which are refused before any fit."
    yield compatibility.table()


def pages() -> dict[Path, str]:
    """The text of each page."""
    notice = "<!-- Made from the code by `make docs`. Edit the source, and not this page. -->"
    return {
        FOLDER / f"{page.__name__}.md": linked("\n\n".join([notice, *page()])) + "\n"
        for page in (python, commands, json, warnings, combinations)
    }


if __name__ == "__main__":
    for file, text in pages().items():
        file.write_text(text, "utf-8")
