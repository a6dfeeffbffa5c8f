"""The main job: what policies would earn, from logs."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ivope.api.arguments import METHODS, Choice, choose_methods, make_runner, named_policies
from ivope.auto.episodes import Auto
from ivope.auto.settings import Effort
from ivope.checks.findings import Findings
from ivope.data import bind_policy, load_starts
from ivope.data.logs.archive import open_archive
from ivope.errors import FitError
from ivope.estimators.assessment import Assessor
from ivope.estimators.episodes import PolicyValue
from ivope.inference.answer import Answer
from ivope.inference.logging_policy import logging_value
from ivope.problems.bellman import Bellman, bellman, check_discount
from ivope.results.assembly import Valuations
from ivope.results.evaluation import Evaluation
from ivope.results.q_function import QFunction
from ivope.results.ranking import unique_names
from ivope.training.runner import Grid, Progress
from ivope.training.sweep import Sweep


def evaluate(
    logs: Any,
    policy: Any,
    *,
    discount: float,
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
    """Estimates the expected discounted return of one or more policies, from logs alone.

    Args:
        logs: A path, a mapping of arrays, `Logs`, or anything else that `load_logs` takes; or a
            list or glob of files, each of whole episodes.
        policy: A batched function or "FILE.py:NAME" (docs/policies.md has all forms), a list of
            policies, or a mapping from names to policies.
        discount: γ, from 0 to 1. It may be 1 only if episodes terminate.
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
        **log_options: How to read the logs, as in `load_logs`.

    Raises:
        InputError: If the logs, a policy or a setting can't be used.
        FitError: If every fit fails. If only some do, their estimates have an `error`.
    """
    auto, choices = _choose(method, effort, settings or {}, grid or {})
    runner = make_runner(seed, progress, checkpoints)
    check_discount(discount)
    archive = open_archive(logs, log_options, discount, runner.seed)
    logs, own_starts = archive.sample, starts is None
    check_discount(discount, logs)
    if not own_starts:
        starts = load_starts(starts, logs, **log_options)
    elif not archive.complete and len(logs.start_episode):
        starts = archive.starts
    policies = [bind_policy(each, logs, name, starts) for name, each in named_policies(policy)]
    names = unique_names(each.name for each in policies)
    sweep = Sweep(archive, runner.seed, runner.progress, client)
    valuations, logging = Valuations(QFunction.of), None
    for name, bound in zip(names, policies, strict=True):
        problem = bellman(logs, bound, float(discount), starts, runner.seed)
        assess = Assessor(PolicyValue(problem, sweep), runner, auto if checks else None)
        for choice in choices:
            valuations.add(
                name, assess(choice.estimator), Findings([*logs.notices, *bound.notices])
            )
        logging = logging or _logging(problem, own_starts)
    return valuations.evaluation(
        logging,
        data=archive.counts | ({} if archive.complete else {"sampled": len(logs)}),
        logged_return=archive.logged_return,
        discount=float(discount),
        seed=runner.seed,
    )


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


def _logging(problem: Bellman, own_starts: bool) -> Answer[float] | None:
    if own_starts:  # In a sample too, the logged returns of those are known.
        starts = problem.domain.states(problem.logs.start_observations)
        problem = replace(problem, starts=starts, start_groups=problem.logs.start_episode)
    try:
        return logging_value(problem)
    except FitError:
        return None
