"""`ivope evaluate`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from ivope.cli.decision_options import asking, close_gate, decision_options
from ivope.cli.fit_options import check_outputs, deliver, fit_options, progress_bar
from ivope.cli.log_options import log_options


@click.command("evaluate")
@click.argument("logs", nargs=-1, required=True)
@click.option(
    "--policy", "policies", multiple=True, required=True, metavar="FILE.py:NAME",
    help="The policy; also module:NAME, FILE.onnx, or columns:COLS if it is in the table. To rank "
    "several, repeat it or give a folder or quoted glob of checkpoints.",
)  # fmt: skip
@click.option("--horizon", type=int, metavar="H", help="The sum stops after H steps.")
@click.option(
    "--discount", type=float, metavar="G", help="γ, from 0 to 1. [default: 1, with --horizon]"
)
@click.option("--history", metavar="K", help="The K steps before join the state; or auto.")
@click.option(
    "--outcome-proxies", metavar="COLS",
    help="Parts of the observation that are noisy signs of a hidden state which the behaviour "
    "policy saw: names, or numbers from 0.",
)  # fmt: skip
@click.option("--treatment-proxies", metavar="COLS", help="Further instruments, beside the past.")
@click.option(
    "--failure", is_flag=True, help="Also the chance of a termination within the horizon."
)
@click.option("--below", type=float, metavar="X", help="Also the chance of a return under X.")
@click.option(
    "--tail", type=float, metavar="SHARE",
    help="Also the quantile and the mean (CVaR) of the worst returns, such as 0.1 of them.",
)  # fmt: skip
@click.option(
    "--loader", metavar="FILE.py:NAME",
    help="A function that makes a policy of a checkpoint's path, for files of any format.",
)  # fmt: skip
@click.option("--starts", metavar="FILE", help="Start states other than the logs' own.")
@click.option(
    "--effort", type=click.Choice(["quick", "normal", "thorough"]), default="normal",
    show_default=True, help="Trades time for accuracy.",
)  # fmt: skip
@click.option(
    "--checks/--no-checks", default=True, help="Whether to check other methods against auto."
)
@click.option("--workers", type=int, metavar="N", help="Local Dask workers to share the work.")
@click.option("--scheduler", metavar="ADDRESS", help="A running Dask cluster for that.")
@decision_options
@fit_options
@log_options
def command(
    logs: tuple[str, ...],
    workers: int | None,
    scheduler: str | None,
    policies: tuple[str, ...],
    methods: tuple[str, ...],
    as_json: bool,
    gate: bool,
    report: Path | None,
    save: Path | None,
    log_options: dict[str, Any],
    **options: Any,
) -> None:
    """Estimate what policies would earn, from LOGS alone: one file or folder, or several.

    The methods are auto, lstd, kiv, dfiv, deepiv, deepgmm, agmm, asem and mwl; with propensities,
    ips, snips and dr; and the baselines fqe, dfqe and dbrm.
    """
    from ivope.api.evaluate import evaluate
    from ivope.data.policies.series import checkpoints_in

    check_outputs(report, save)
    # A report sets a few estimates beside FQE's. The JSON holds only what was asked for.
    few = not options["loader"] and not any(map(checkpoints_in, policies))
    beside = ["fqe"] if report and few and methods == ("auto",) and not as_json else []
    with ExitStack() as stack:
        if workers is not None or scheduler is not None:
            from ivope.experiments.clusters import Cluster

            cluster = Cluster.checked(workers, scheduler, None)
            options["client"] = stack.enter_context(cluster.connect(workers or 1))
        progress = stack.enter_context(progress_bar())
        result = evaluate(
            logs,
            policies,
            method=[*methods, *beside],
            progress=progress,
            **asking(options, gate),
            **log_options,
        )
    deliver(result, as_json, report, save)
    close_gate(result, gate)
