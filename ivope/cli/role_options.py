"""The flags that name a table's columns by role."""

import click

from ivope.cli.fit_options import Command

_HELP = {
    "outcome": "What the treatment may change. Each of several has its own result.",
    "treatment": "What would be set.",
    "covariates": "Observed causes that the treatment doesn't change.",
    "instruments": "What moves the treatment, and reaches the outcome in no other way.",
    "treatment-proxies": "Signs of the hidden cause that don't affect the outcome.",
    "outcome-proxies": "Signs of the hidden cause that are unrelated to the treatment otherwise.",
    "mediators": "What carries all of the treatment's effect.",
    "context": "What the policies read. [default: the covariates]",
    "cluster": "Marks rows that aren't independent of each other.",
    "weights": "Sampling weights: how many of the population each row stands for.",
    "counts": "How many equal rows each stands for.",
    "absorb": "Categories whose fixed effects are taken out.",
    "categorical": "Columns that hold categories, though they look like numbers.",
}


def role_options(required: str, optional: str) -> Command:
    """Adds a flag for each of the roles, which are separated by spaces."""

    def decorate(command: Command) -> Command:
        for role in reversed(f"{required} {optional}".split()):
            command = click.option(
                f"--{role}",
                required=role in required.split(),
                multiple=True,
                # A flag given twice adds to its columns, where it would otherwise lose some.
                callback=lambda _context, _parameter, given: ",".join(given) or None,
                metavar="COL" if role in ("cluster", "weights", "counts") else "COLS",
                help=_HELP[role],
            )(command)
        return command

    return decorate
