"""`ivope bandit`."""

from pathlib import Path
from typing import Any

import click

from ivope.cli.decision_options import asking, close_gate, decision_options
from ivope.cli.fit_options import check_outputs, deliver, fit_options, progress_bar
from ivope.cli.log_options import table_options
from ivope.cli.role_options import role_options


@click.command("bandit")
@click.argument("table")
@click.option(
    "--policy", "policies", multiple=True, required=True, metavar="FILE.py:NAME",
    help="The policy; also module:NAME, FILE.onnx or columns:COLS. Repeat it to rank several.",
)  # fmt: skip
@role_options(
    "outcome treatment",
    "covariates context treatment-proxies outcome-proxies cluster weights counts categorical",
)
@click.option(
    "--propensity-column", metavar="COL",
    help="The behaviour policy's probability, or density, of its action; or `none`.",
)  # fmt: skip
@click.option(
    "--mask-columns", metavar="COLS", help="Which actions were legal, in the order of the actions.",
)  # fmt: skip
@click.option(
    "--action-type", type=click.Choice(["discrete", "continuous"]),
    help="[default: discrete for labels, whole numbers, or up to 50 values]",
)  # fmt: skip
@decision_options
@fit_options
@table_options
def command(
    table: str,
    policies: tuple[str, ...],
    methods: tuple[str, ...],
    as_json: bool,
    gate: bool,
    report: Path | None,
    save: Path | None,
    table_options: dict[str, Any],
    **options: Any,
) -> None:
    """Estimate what policies would earn, from a TABLE with a decision in each row.

    Propensities, covariates or proxies must account for the logged choices. COLS is
    comma-separated, and takes globs such as 'x_*'. The methods are auto, ips, snips and dr. With
    proxies they are auto, 2sls, kpv, pmmr, dfpv and nmmr, and the baselines cevae and naive.
    """
    from ivope.api.bandit import evaluate_bandit

    check_outputs(report, save)
    with progress_bar() as progress:
        result = evaluate_bandit(
            table,
            policies,
            method=methods,
            progress=progress,
            **asking(options, gate),
            **table_options,
        )
    deliver(result, as_json, report, save)
    close_gate(result, gate)
