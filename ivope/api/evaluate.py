"""The main job: what policies would earn, from logs."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ivope.api.arguments import METHODS, Choice, choose_methods, make_runner, named_policies
from ivope.api.finished import Finished
from ivope.api.job import Job, Metric, Outcome, Posed
from ivope.api.states import States
from ivope.api.workers import spread, worth_spreading
from ivope.auto.episodes import Auto
from ivope.auto.settings import Effort
from ivope.data import Logs, bind_policy, load_starts
from ivope.data.logs import usable
from ivope.data.logs.archive import open_archive
from ivope.data.logs.proxies import Columns
from ivope.data.logs.segments import segments_of
from ivope.data.logs.sums import check_discount, check_horizon
from ivope.data.policies.policy import Policy, is_columns
from ivope.errors import InputError
from ivope.results.assembly import Valuations, of_metrics
from ivope.results.evaluation import Evaluation
from ivope.results.ranking import unique_names
from ivope.training.runner import Grid, Progress, Runner


def evaluate(
    logs: Any,
    policy: Any,
    *,
    discount: float | None = None,
    horizon: int | None = None,
    by: str | None = None,
    history: int | str | None = None,
    outcome_proxies: Columns | None = None,
    treatment_proxies: Columns | None = None,
    method: str | Sequence[str] = "auto",
    starts: Any = None,
    effort: Effort = "normal",
    settings: Mapping[str, Any] | None = None,
    grid: Grid | None = None,
    checks: bool = True,
    seed: int = 0,
    checkpoints: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
    client: Any = None,
    **log_options: Any,
) -> Evaluation:
    """Estimates the expected return of one or more policies, from logs alone.

    Args:
        logs: A path, a mapping of arrays, `Logs`, or anything else that `load_logs` takes; or a
            list or glob of files, each of whole episodes.
        policy: A batched function or "FILE.py:NAME" (docs/policies.md has all forms), a folder or
            glob of checkpoints, a list of policies, or a mapping from names to policies.
        discount: γ, from 0 to 1. It may be 1 if episodes terminate, and is 1 by default if there
            is a horizon.
        horizon: The number of steps after which the sum stops.
        by: A column of a step table, by whose value at their start episodes form segments.
        history: How many earlier steps join the state, or "auto". See docs/hidden.md.
        outcome_proxies: The parts of the observation, by name or by number from 0, that are noisy
            signs of a hidden state which the logger saw.
        treatment_proxies: Further logged columns, to use as instruments beside the past.
        method: A method's name, or several.
        starts: Start states other than the logs' own: observations, or a file of them.
        effort: How much work `auto` does: "quick", "normal" or "thorough".
        settings: Settings of the methods, as {"steps": 5000} or {"dfiv.steps": 5000}.
        grid: Lists of values for settings, to choose from on held-out episodes.
        checks: Whether other methods are checked against `auto`, which then always runs. Without
            it, only closed-form methods have an interval, and it covers sampling noise alone.
        seed: Seeds every draw.
        checkpoints: A folder in which training is saved as it goes, and resumed from. Policies
            that are done are skipped.
        progress: Is called with what is being done, and the share of it that is.
        client: A Dask client, whose workers share the policies or, for one policy, the files. They
            must see the files of both.
        **log_options: How to read the logs, as in `load_logs`. With several columns as
            `reward_column`, each has its own estimates.

    Raises:
        InputError: If the logs, a policy or a setting can't be used.
        FitError: If every fit fails. If only some do, their estimates have an `error`.
    """
    auto, choices = _choose(method, effort, settings or {}, grid or {})
    runner = make_runner(seed, progress, checkpoints)
    discount, named = check_horizon(horizon, discount), named_policies(policy)
    if by is not None and starts is not None:
        raise InputError("--by groups the logs' own starts, so it can't go with --starts.")
    states = States.checked(history, outcome_proxies, treatment_proxies, by)
    in_columns = any(is_columns(each) for _, each in named)
    options = log_options | states.log_options
    archive = open_archive(logs, options, discount, runner.seed, in_columns, bool(checkpoints))
    logs, own_starts = usable.for_horizon(archive.sample, horizon), starts is None
    if horizon is None:
        check_discount(discount, logs)
    data = archive.counts | ({} if archive.complete else {"sampled": len(archive.sample)})
    if logs.schema and (missing := logs.schema.missing(logs.with_last_steps()[0].observations)):
        data["missing_cells"] = sum(missing.values())
    # Only the plain question can be put to the rows outside the sample.
    is_plain = horizon is None and by is None and not (in_columns or logs.metrics)
    if not own_starts:
        starts = load_starts(starts, logs, **log_options)
    elif is_plain and not archive.complete and len(logs.start_episode):
        starts = archive.starts
    policies = [bind_policy(each, logs, name, starts) for name, each in named]
    if not all(map(states.are_plain, policies)):
        is_plain, starts = False, None if own_starts else starts
    names = unique_names(each.name for each in policies)
    logs = usable.for_policies(logs, policies)
    if archive.complete or not is_plain:
        logs = usable.with_fair_endings(logs, runner.seed)
    states, logs = states.usable(logs, policies)
    segments = None if by is None else segments_of(logs, by)

    by_metric: dict[str | None, Logs] = {name: logs.of_metric(name) for name in logs.metrics or ()}
    metrics = tuple(
        Metric(name, own, archive if is_plain and own is archive.sample else archive.in_memory(own))
        for name, own in (by_metric or {None: logs}).items()
    )
    job = Job(
        logs=logs,
        metrics=metrics,
        discount=discount,
        horizon=None if horizon is None else int(horizon),
        starts=starts,
        own_starts=own_starts,
        states=states,
        segments=segments,
        choices=choices,
        referee=auto if checks else None,
        seed=runner.seed,
    )
    first = job.pose(policies[0])
    outcomes = _value_all(job, dict(zip(names, policies, strict=True)), first, runner, client)
    evaluations = {}
    for k, (metric, own, _) in enumerate(metrics):
        valuations = Valuations(each for name in names for each in outcomes[name][k])
        evaluations[metric] = valuations.evaluation(
            *job.logging(first.problems[k]),
            data=data,
            logged_return=archive.logged_return if is_plain else own.mean_return(discount, horizon),
            discount=discount,
            horizon=job.horizon,
            by=segments and segments.column,
            seed=runner.seed,
        )
    return of_metrics(evaluations)


def _value_all(
    job: Job, policies: dict[str, Policy], first: Posed, runner: Runner, client: Any
) -> dict[str, Outcome]:
    """Takes each policy from the checkpoints if it is done, or else from a worker, or values it."""
    finished = Finished(runner.checkpoints, job)
    outcomes = {name: x for name, each in policies.items() if (x := finished.load(name, each))}
    left = {name: each for name, each in policies.items() if name not in outcomes}
    if worth_spreading(client, job, len(left)):
        for name, outcomes[name] in spread(client, job, left, runner):
            finished.save(name, outcomes[name])
    runners = [runner.afresh() for _ in job.metrics]
    for k, (name, policy) in enumerate(policies.items()):
        if name not in outcomes:
            place = f"policy {k + 1} of {len(policies)}, " * (len(policies) > 1)
            own = [_labelled(each, place) for each in runners]
            outcomes[name] = job.value(name, job.pose(policy) if k else first, own, client)
            finished.save(name, outcomes[name])
    return outcomes


def _labelled(runner: Runner, place: str) -> Runner:
    return replace(runner, progress=lambda label, share: runner.progress(place + label, share))


def _choose(
    method: str | Sequence[str], effort: Effort, settings: Mapping[str, Any], grid: Grid
) -> tuple[Auto, list[Choice]]:
    """Gives the config of `auto`, which may only serve as the check, and those asked for."""
    names = [method] if isinstance(method, str) else list(method)
    if "auto" not in names:
        own = {key: value for key, value in settings.items() if str(key).startswith("auto.")}
        auto = choose_methods(METHODS, "auto", {"effort": effort} | own)[0].config
        others = {key: value for key, value in settings.items() if key not in own}
        return auto, choose_methods(METHODS, names, others, grid)
    choices = choose_methods(METHODS, names, {"effort": effort, **settings}, grid)
    return choices[names.index("auto")].config, choices
