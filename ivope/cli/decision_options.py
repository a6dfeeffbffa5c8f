"""The flags that ask whether a policy can ship."""

from typing import Any

import click

from ivope.cli.fit_options import Command

NOT_SHIPPED = 3  # The exit code of a gate that stays shut.

_OPTIONS = (
    click.option(
        "--margin", type=float, metavar="X",
        help="How much worse than the baseline a policy may be, and still ship. [default: 0]",
    ),
    click.option(
        "--baseline", metavar="NAME", help="The policy to beat. [default: the logging policy]"
    ),
    click.option(
        "--require", multiple=True, metavar="'NAME<=X'",
        help="A limit that a policy must be shown to keep, on a metric. It may be repeated.",
    ),
    click.option("--gate", is_flag=True, help=f"Exit with {NOT_SHIPPED} unless a policy ships."),
)  # fmt: skip


def decision_options(command: Command) -> Command:
    """Adds those flags. All but `gate` are keywords of the command's function."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def asking(options: dict[str, Any], gate: bool) -> dict[str, Any]:
    """A gate asks for the decision, so the summary opens with that."""
    return options | {"margin": options["margin"] or 0.0} if gate else options


def close_gate(result: Any, gate: bool) -> None:
    """Ends the command with the code that a pipeline stops at, unless a policy ships."""
    if gate and result.decision["verdict"] != "ship":
        raise click.exceptions.Exit(NOT_SHIPPED)
