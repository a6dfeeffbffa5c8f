"""`ivope effect`."""

from pathlib import Path
from typing import Any

import click

from ivope.cli.fit_options import check_outputs, deliver, fit_options, progress_bar
from ivope.cli.log_options import table_options
from ivope.cli.role_options import role_options


@click.command("effect")
@click.argument("table")
@role_options(
    "outcome treatment",
    "covariates instruments treatment-proxies outcome-proxies mediators cluster weights counts "
    "absorb categorical",
)
@click.option(
    "--at", metavar="TABLE|VALUES",
    help="The treatments, and any covariates, to estimate at, or a list such as 12,16. "
    "[default: a grid]",
)  # fmt: skip
@click.option(
    "--control", metavar="ARM",
    help="The arm that the others are set against. [default: the first in sorted order]",
)  # fmt: skip
@click.option(
    "--treated", multiple=True, metavar="VALUE",
    help="Estimate for the rows that got this treatment. Give it once for each treatment column.",
)  # fmt: skip
@fit_options
@table_options
def command(
    table: str,
    treated: tuple[str, ...],
    methods: tuple[str, ...],
    as_json: bool,
    report: Path | None,
    save: Path | None,
    table_options: dict[str, Any],
    **options: Any,
) -> None:
    """Estimate what a treatment would do to an outcome, from a TABLE.

    TABLE is a CSV, Parquet, Excel or Stata file.
    COLS is comma-separated, and takes globs such as 'x_*'. Besides auto and the baseline naive,
    the methods are, with instruments: 2sls, kiv, dfiv, deepiv, deepgmm, agmm and asem; with
    proxies: 2sls, kpv, pmmr, dfpv, nmmr and the baseline cevae; with covariates alone:
    linear, dr, kernel and neural; with mediators: kernel and neural.
    """
    from ivope.api.effect import estimate_effect

    check_outputs(report, save)
    options |= {"method": methods, "treated": list(treated) or None, **table_options}
    with progress_bar() as progress:
        result = estimate_effect(table, progress=progress, **options)
    deliver(result, as_json, report, save)
