"""`ivope bandit`."""

from pathlib import Path
from typing import Any

import click

from ivope.cli.fit_options import check_outputs, deliver, fit_options, progress_bar
from ivope.cli.log_options import table_options
from ivope.cli.role_options import role_options


@click.command("bandit")
@click.argument("table")
@click.option(
    "--policy", "policies", multiple=True, required=True, metavar="FILE.py:NAME",
    help="The policy; also module:NAME or FILE.onnx. Repeat it to rank several.",
)  # fmt: skip
@role_options(
    "outcome treatment treatment-proxies outcome-proxies context", "covariates cluster categorical"
)
@fit_options
@table_options
def command(
    table: str,
    policies: tuple[str, ...],
    methods: tuple[str, ...],
    as_json: bool,
    report: Path | None,
    save: Path | None,
    table_options: dict[str, Any],
    **options: Any,
) -> None:
    """Estimate what policies would earn, from a TABLE of actions with a hidden cause.

    COLS is comma-separated, and takes globs such as 'x_*'. The methods are auto, 2sls, kpv, pmmr,
    dfpv and nmmr, and the baselines cevae and naive.
    """
    from ivope.api.bandit import evaluate_bandit

    check_outputs(report, save)
    with progress_bar() as progress:
        result = evaluate_bandit(
            table, policies, method=methods, progress=progress, **options, **table_options
        )
    deliver(result, as_json, report, save)
