"""The main job: what policies would earn, from logs."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ivope.api import arguments
from ivope.api.arguments import METHODS, Choice, choose_methods
from ivope.api.compatibility import refuse_conflicts, refuse_unknown
from ivope.api.finished import Finished
from ivope.api.job import Job, Outcome
from ivope.api.states import States
from ivope.api.workers import spread, worth_spreading
from ivope.auto.episodes import Auto
from ivope.auto.settings import Effort
from ivope.data import Logs, load_starts
from ivope.data.logs import usable
from ivope.data.logs.archive import open_archive
from ivope.data.logs.loading import LOG_OPTIONS
from ivope.data.logs.proxies import Columns
from ivope.data.logs.segments import segments_of
from ivope.data.logs.sums import check_discount, check_horizon
from ivope.data.policies.joint import bind_with_heads
from ivope.data.policies.policy import Policy, is_columns
from ivope.estimands.policy_value import PolicyValue
from ivope.inference.answer import LEVEL
from ivope.results.assembly import Reporting
from ivope.results.comparisons import unique_names
from ivope.results.evaluation import Evaluation
from ivope.training.runner import Grid, Progress, Runner


def evaluate(
    logs: Any,
    policy: Any,
    *,
    discount: float | None = None,
    horizon: int | None = None,
    by: str | None = None,
    weights: str | None = None,
    counts: str | None = None,
    level: float = LEVEL,
    lower_is_better: bool = False,
    learner: Any = None,
    propensity_learner: Any = None,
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
        weights: A column of sampling weights, one for each episode.
        counts: A column that says how many equal episodes each stands for.
        level: That of every interval.
        lower_is_better: Turns verdicts, rankings and advice round. Values keep their sign. A
            policy that leaves the logs is taken to have been tuned in that direction.
        learner: A scikit-learn regressor for the Q of the doubly robust estimate, step by step.
        propensity_learner: A classifier for any propensities that it has to estimate.
        history: How many earlier steps join the state, or "auto". See docs/hidden.md.
        outcome_proxies: The parts of the observation, by name or by number from 0, that are noisy
            signs of a hidden state which the behaviour policy saw.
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
    refuse_unknown(evaluate, log_options, LOG_OPTIONS)
    auto, choices = _choose(method, effort, settings or {}, grid or {})
    runner = arguments.make_runner(seed, progress, checkpoints, learner, propensity_learner)
    reporting, named = Reporting(level, lower_is_better), arguments.named_policies(policy)
    discount = check_horizon(horizon, discount)
    states = States.checked(history, outcome_proxies, treatment_proxies)
    features = {"by": by, "starts": starts, "history": states.history != 0}
    features |= {"outcome_proxies": states.outcome, "learner": learner}
    features |= {"propensity_learner": propensity_learner}
    refuse_conflicts("evaluate", arguments.listed(method), features)

    options = log_options | states.log_options | ({"one_step": True} if horizon == 1 else {})
    options |= {k: v for k, v in (("weights", weights), ("counts", counts)) if v is not None}
    in_columns = any(is_columns(each) for _, each in named)
    tally = partial(_tally, discount=discount, horizon=horizon, by=by)
    archive = open_archive(logs, options, tally, runner.seed, in_columns, bool(checkpoints))
    logs = usable.for_horizon(archive.sample, horizon)
    if horizon is None:
        check_discount(discount, logs)
    data = archive.counts | ({} if archive.complete else {"sampled": logs.counts()["transitions"]})
    if logs.schema and (missing := logs.schema.missing(logs.observations)):
        data["missing_cells"] = sum(missing.values())

    starts = None if starts is None else load_starts(starts, logs, **log_options)
    declared = log_options.get("action_type") == "discrete"
    bound = [bind_with_heads(each, logs, name, starts, declared) for name, each in named]
    policies = dict(zip(unique_names(each.name for each in bound), bound, strict=True))
    features["a policy with memory"] = any(each.remembers for each in bound)
    refuse_conflicts("evaluate", arguments.listed(method), features)
    segments = None if by is None else segments_of(logs, by)
    if segments:  # The sample may lack some of the labels.
        sizes = {label: n for (kind, label), n in archive.totals.items() if kind == "segment"}
        segments = segments._replace(sizes=dict.fromkeys(segments.masks, 0) | sizes)
    job = Job(
        archive=archive,
        discount=discount,
        horizon=None if horizon is None else int(horizon),
        starts=starts,
        states=states.settled(logs),
        segments=segments,
        choices=choices,
        reference=auto if checks else None,
        level=level,
        lower_is_better=reporting.lower_is_better,
        seed=runner.seed,
        learners=runner.learners,
    )
    for each in bound:  # Any policy's fault shows before a fit.
        job.check(each)
    outcomes = _value_all(job, policies, runner, client)
    returns = [archive.totals.get(("return", metric)) for metric in job.metrics]
    return reporting.evaluation(
        {str(m): {name: outcomes[name][k] for name in policies} for k, m in enumerate(job.metrics)},
        PolicyValue.unit,
        data=data,
        logged_return=[None if x is None else float(x[0] / x[1]) for x in returns],
        discount=discount,
        horizon=job.horizon,
        by=segments and segments.column,
        seed=runner.seed,
    )


def _tally(piece: Logs, discount: float, horizon: int | None, by: str | None) -> dict[Any, Any]:
    """Each metric's sum of logged returns with their weight, and each segment's size."""
    each = np.ones(len(piece.start_episode)) if piece.start_weights is None else piece.start_weights
    weight, found = each[piece.start_episode >= 0].sum(), dict[Any, Any]()
    for metric in piece.metrics or [None] if weight else ():
        mean = (piece.of_metric(metric) if metric else piece).mean_return(discount, horizon)
        found["return", metric] = weight * np.array([mean, 1])
    sizes = segments_of(piece, by).sizes if by else {}
    return found | {("segment", label): size for label, size in sizes.items()}


def _value_all(
    job: Job, policies: dict[str, Policy], runner: Runner, client: Any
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
            outcomes[name] = job.value(policy, [_labelled(each, place) for each in runners], client)
            finished.save(name, outcomes[name])
    return outcomes


def _labelled(runner: Runner, place: str) -> Runner:
    return replace(runner, progress=lambda label, share: runner.progress(place + label, share))


def _choose(
    method: str | Sequence[str], effort: Effort, settings: Mapping[str, Any], grid: Grid
) -> tuple[Auto, list[Choice]]:
    """Gives the config of `auto`, which may only serve as the check, and those asked for."""
    names = arguments.listed(method)
    if "auto" not in names:
        own = {key: value for key, value in settings.items() if str(key).startswith("auto.")}
        auto = choose_methods(METHODS, "auto", {"effort": effort} | own)[0].config
        others = {key: value for key, value in settings.items() if key not in own}
        return auto, choose_methods(METHODS, names, others, grid)
    choices = choose_methods(METHODS, names, {"effort": effort, **settings}, grid)
    return choices[names.index("auto")].config, choices
