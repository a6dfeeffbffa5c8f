"""Runs what an experiment still lacks, and writes its table and report."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ivope.experiments.clusters import Cluster, sharing_gpu
from ivope.experiments.jobs import DaskJob, Outcome
from ivope.experiments.planning import LaunchPlan, read_plan
from ivope.experiments.store import Store
from ivope.experiments.study import Study, load_study
from ivope.experiments.waiting import Waiting


def _missing(plan: LaunchPlan, store: Store, retry_failed: bool) -> list[DaskJob]:
    jobs = {job.key: job for run in plan.runs for job in (run.truth, run.job) if job}
    records = ((job, store.record(key)) for key, job in jobs.items())
    return [job for job, record in records if not record or (retry_failed and record["error"])]


def list_runs(
    experiment: str | os.PathLike[str], out: str | os.PathLike[str] | None = None
) -> list[dict[str, Any]]:
    r"""Checks an experiment, and lists its runs with whether `out` already has each.

    Examples:
        >>> import ivope
        >>> from pathlib import Path
        >>> lines = ["[[effect]]", 'generator = "ticket"', 'methods = ["2sls"]', "rows = 500"]
        >>> _ = Path("small.toml").write_text("\n".join(lines))
        >>> [(run["method"], run["done"]) for run in ivope.list_runs("small.toml")]
        [('2sls', False)]
    """
    rows = read_plan(Path(experiment).expanduser()).to_dict()["runs"]
    store = None if out is None else Store(Path(out).expanduser())
    return [row | {"done": bool(store and store.record(row["key"]))} for row in rows]


def launch(
    experiment: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    workers: int | None = None,
    scheduler: Any = None,
    slurm: str | os.PathLike[str] | None = None,
    retry_failed: bool = False,
    progress: Callable[[str, float], None] | None = None,
) -> Study:
    r"""Does the runs of an experiment that a folder doesn't hold yet.

    While it lacks workers, it says what it is waiting for through the logger `ivope.launch`.

    Args:
        experiment: A TOML file. docs/guides/experiments.md lists its keys.
        out: The folder for the runs, `results.csv` and the report.
        workers: How many processes to start. By default, one for each core.
        scheduler: The address of a running Dask scheduler, or a `distributed.Client`.
        slurm: A TOML file that describes Slurm jobs to start the workers in.
        retry_failed: Whether to do failed runs again.
        progress: Is called with what was done, and the share of the work that is.

    Raises:
        InputError: If the experiment has a mistake, or the cluster can't be reached.

    Examples:
        >>> import ivope
        >>> from pathlib import Path
        >>> lines = ["[[effect]]", 'generator = "ticket"', 'methods = ["2sls"]', "rows = 500"]
        >>> _ = Path("small.toml").write_text("\n".join(lines))
        >>> ivope.launch("small.toml", "runs", workers=1).headline()
        '1 runs: 1 finished, 0 failed, 0 to do'
    """
    cluster, store = Cluster.checked(workers, scheduler, slurm), Store(Path(out).expanduser())
    store.check()
    with sharing_gpu():  # This tries the policies, which may start JAX here too.
        plan = read_plan(Path(experiment).expanduser())
    jobs, done = _missing(plan, store, retry_failed), set[str]()
    store.save_plan(plan.to_dict())

    def finished(job: DaskJob, outcome: Outcome) -> None:
        if job.kind == "logs":
            return
        done.add(job.key)
        if progress:
            progress(f"{len(done):,} of {len(jobs):,} runs and truths", len(done) / len(jobs))

    try:
        if jobs:
            with cluster.attended(len(jobs)) as (client, attend):
                from ivope.experiments.runner import Dispatcher  # Needs Dask, which is optional.

                waiting = Waiting(attend, lambda: len(jobs) - len(done))
                Dispatcher(client, store, finished, waiting.look).run(jobs)
    finally:
        study = replace(load_study(out), ran=sum(key.startswith("run") for key in done))
        study.write_table()
    study.write_report()
    return study
