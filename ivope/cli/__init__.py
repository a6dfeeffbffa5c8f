"""The `ivope` command. Each subcommand is a module here, imported only when it runs."""

import importlib
from typing import Any

import click

from ivope.errors import FitError, InputError
from ivope.process import cache_compilations

# The help is listed here so that `ivope --help` imports no numerical library.
COMMANDS = {
    "demo": "Evaluate a policy on noisy mountain car, beside the truth.",
    "evaluate": "Estimate what policies would earn, from logs.",
    "inspect": "Show what was understood of some logs.",
    "effect": "Estimate what a treatment would do, from a table.",
    "bandit": "Estimate what policies would earn, from a confounded table.",
    "collect": "Make logs from a recipe.",
    "launch": "Run an experiment on Dask, and report on it.",
}


class _Refusal(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return importlib.import_module(f"ivope.cli.{cmd_name}").command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise _Refusal(str(error)) from error
        except FitError as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="ivope")
def main() -> None:
    """What a policy or treatment would earn, from logged data alone, and how far to trust it."""
    cache_compilations()
