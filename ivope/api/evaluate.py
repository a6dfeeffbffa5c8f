"""The main job: what policies would earn, from logs."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ivope.api.arguments import METHODS, Choice, choose_methods, make_runner, named_policies
from ivope.api.states import States
from ivope.auto.episodes import Auto
from ivope.auto.settings import Effort
from ivope.checks.findings import Findings
from ivope.checks.steps import check_steps
from ivope.data import Logs, bind_policy, load_starts
from ivope.data.logs import usable
from ivope.data.logs.archive import open_archive
from ivope.data.logs.proxies import Columns
from ivope.data.logs.segments import Segments, segments_of
from ivope.data.logs.sums import check_discount, check_horizon
from ivope.data.policies.policy import is_columns
from ivope.errors import FitError, InputError
from ivope.estimators.assessment import Assessor
from ivope.estimators.episodes import PolicyValue
from ivope.estimators.segments import by_segment, within_reach
from ivope.inference.answer import Answer
from ivope.inference.logging_policy import logging_value
from ivope.problems.bellman import Bellman, bellman
from ivope.problems.horizon import up_to_horizon
from ivope.results.assembly import Valuations, of_metrics
from ivope.results.evaluation import Evaluation
from ivope.results.q_function import QFunction
from ivope.results.ranking import unique_names
from ivope.training.runner import Grid, Progress, Runner
from ivope.training.sweep import Sweep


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
        policy: A batched function or "FILE.py:NAME" (docs/policies.md has all forms), a list of
            policies, or a mapping from names to policies.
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
        checkpoints: A folder in which training is saved as it goes, and resumed from.
        progress: Is called with what is being done, and the share of it that is.
        client: A Dask client, whose workers sum over the files. They must see those and the policy.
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
    archive = open_archive(
        logs, log_options | states.log_options, discount, runner.seed, tables=in_columns
    )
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

    metrics: dict[str | None, Logs] = {name: logs.of_metric(name) for name in logs.metrics or ()}
    runs = {}
    for metric, own in (metrics or {None: logs}).items():
        reached = archive if is_plain and own is archive.sample else archive.in_memory(own)
        sweep = Sweep(reached, runner.seed, runner.progress, client)
        runs[metric] = _Metric(own, sweep, runner.afresh(), segments, states)
    for name, bound in zip(names, policies, strict=True):
        (seen, acting, begins), steps = states.situation(logs, bound, starts, runner.seed)
        if horizon is None:
            problem = bellman(seen, acting, discount, begins, runner.seed)
        else:
            problem = up_to_horizon(seen, acting, discount, int(horizon), begins, runner.seed)
        for k, (metric, run) in enumerate(runs.items()):
            problem = problem.with_rewards(seen.of_metric(metric)) if k and metric else problem
            run.value(name, problem, choices, auto if checks else None, own_starts, steps)
    return of_metrics(
        {
            metric: run.valuations.evaluation(
                run.logging,
                run.logging_within,
                data=data,
                logged_return=(
                    archive.logged_return if is_plain else run.logs.mean_return(discount, horizon)
                ),
                discount=discount,
                horizon=None if horizon is None else int(horizon),
                by=segments and segments.column,
                seed=runner.seed,
            )
            for metric, run in runs.items()
        }
    )


@dataclass(eq=False)
class _Metric:
    """Values policies by one reward column."""

    logs: Logs
    sweep: Sweep
    runner: Runner
    segments: Segments | None
    states: States
    valuations: Valuations = field(default_factory=lambda: Valuations(QFunction.of))
    logging: Answer[float] | None = None
    logging_within: dict[str, Answer[float]] = field(default_factory=dict)

    def value(
        self,
        name: str,
        problem: Bellman,
        choices: list[Choice],
        referee: Auto | None,
        own_starts: bool,
        history: int,
    ) -> None:
        # A policy with memory has states of its own, so it can share no fit with the others.
        runner = self.runner.afresh() if problem.policy.remembers else self.runner
        question = PolicyValue(problem, self.sweep)
        assess = Assessor(self.states.question(question, runner), runner, referee)
        given = check_steps(problem) + Findings([*self.logs.notices, *problem.policy.notices])
        given.measured |= {"history": history} if history or self.states.given else {}
        # A Q of more than the observation is of no use without the encoding of that.
        plain = not (history or problem.policy.remembers)
        for choice in choices:
            assessed = within_reach(problem, assess(self.states.serving(choice.estimator)))
            within = self.segments and by_segment(question, assessed, self.segments)
            lacking = Findings()
            if self.segments and not within:
                lacking.warn("no_segments", "This estimate couldn't be split. Try another method.")
            self.valuations.add(name, assessed, given + lacking, within or {}, plain)
        if self.logging is None:
            self.logging = _logging(problem, own_starts)
            for label, mask in self.segments.masks.items() if self.segments else ():
                if found := _logging(problem, own_starts, mask):
                    self.logging_within[label] = found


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


def _logging(
    problem: Bellman, own_starts: bool, among: np.ndarray | None = None
) -> Answer[float] | None:
    if own_starts and not problem.countdown:  # In a sample too, their logged returns are known.
        starts = problem.domain.states(problem.logs.start_observations)
        problem = replace(problem, starts=starts, start_groups=problem.logs.start_episode)
    try:
        return logging_value(problem, among)
    except FitError:
        return None
