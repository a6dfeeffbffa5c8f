"""What a new policy would earn, from a table with a decision in each row."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ivope.api.arguments import (
    BANDIT_METHODS,
    Choice,
    choose_methods,
    choose_table_methods,
    make_runner,
    named_policies,
)
from ivope.auto.tables import referee
from ivope.checks import extrapolation
from ivope.checks.findings import Findings
from ivope.data.policies.table import TablePolicy
from ivope.data.tables.table import Table, read_tables
from ivope.errors import InputError
from ivope.estimators.assessment import Assessor
from ivope.estimators.bandits import BanditValue
from ivope.estimators.tables import TableQuestion, identify
from ivope.inference.bandit import logged_mean, policy_value
from ivope.inference.weighted import mean_answer, outcome_range, within_range
from ivope.methods.registry import TABLE_METHODS
from ivope.problems.bandit import act
from ivope.results.assembly import Valuations, valued
from ivope.results.evaluation import Evaluation
from ivope.results.fitted_function import FittedFunction
from ivope.results.ranking import unique_names
from ivope.training.runner import Grid, Progress, Runner


def evaluate_bandit(
    table: Any,
    policy: Any,
    *,
    outcome: Any,
    treatment: Any,
    treatment_proxies: Any = None,
    outcome_proxies: Any = None,
    context: str | Sequence[str] | None = None,
    covariates: Any = None,
    propensity_column: Any = None,
    action_type: str | None = None,
    method: str | Sequence[str] = "auto",
    cluster: Any = None,
    categorical: str | Sequence[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    grid: Grid | None = None,
    seed: int = 0,
    checkpoints: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
    **table_options: Any,
) -> Evaluation:
    """Estimates the mean outcome if one or more policies chose the treatment.

    Propensities, covariates or proxies must account for the logger's choice. The arguments that
    aren't listed are those of `estimate_effect`.

    Args:
        policy: A function of the context, an (n, k) array, that gives treatments or the chance of
            each, or "FILE.py:NAME"; "columns:COLS"; a list of policies; or a mapping from names to
            policies.
        context: The columns that the policies read, by default the covariates. With proxies, it
            may hold treatment proxies, covariates or the logged treatment.
        propensity_column: The logger's probability, or density, of each row's treatment, or
            "none". A column with a usual name, such as `propensity_score`, is found without it.
        action_type: "discrete" or "continuous", if the treatment's values would mislead.

    Raises:
        InputError: If the table, a role, a policy or a setting can't be used.
        FitError: If every fit fails. If only some do, their estimates have an `error`.
    """
    runner = make_runner(seed, progress, checkpoints)
    roles = {
        "outcome": outcome,
        "treatment": treatment,
        "covariates": covariates,
        "cluster": cluster,
    }
    proxies = {"treatment_proxies": treatment_proxies, "outcome_proxies": outcome_proxies}
    if not any(spec is not None and len(spec) for spec in proxies.values()):
        choices = choose_methods(BANDIT_METHODS, _without_proxies(method), settings, grid)
        roles |= {"context": context, "propensity_column": propensity_column}
        (decisions,) = read_tables(
            table, roles, categorical, table_options, decisions=True, action_type=action_type
        )
        return _by_weights(decisions, policy, choices, runner)
    if propensity_column is not None or action_type:
        raise InputError(
            "--propensity-column and --action-type are for tables without proxies. If the "
            "propensities are the logger's own, they suffice: leave out the proxies."
        )
    (data,) = read_tables(table, roles | proxies | {"context": context}, categorical, table_options)
    choices = choose_table_methods(data, method, settings, grid)
    return _by_proxies(data, policy, choices, runner)


def _without_proxies(method: str | Sequence[str]) -> list[str]:
    names = [method] if isinstance(method, str) else list(method)
    for name in names:
        if name in TABLE_METHODS["proxies"] and name not in BANDIT_METHODS:
            raise InputError(
                f"No proxies were given, and {name} needs them. Name --treatment-proxies and "
                f"--outcome-proxies, or choose from: {', '.join(BANDIT_METHODS)}."
            )
    return names


def _by_weights(data: Table, policy: Any, choices: list[Choice], runner: Runner) -> Evaluation:
    policies = [TablePolicy.of(each, name, data) for name, each in named_policies(policy)]
    values = []
    for name, acting in zip(unique_names(each.name for each in policies), policies, strict=True):
        assess = Assessor(BanditValue(data, acting), runner, None)
        for choice in choices:
            given = Findings(list(data.notices))
            values.append(valued(name, assess(choice.estimator), given, {}, FittedFunction.of))
    outcomes = data.outcome.values
    logged = within_range(mean_answer(outcomes, data.groups), outcome_range(outcomes), len(data))
    return Valuations(values).evaluation(
        logged, data=data.facts(), logged_return=logged.value, seed=runner.seed
    )


def _by_proxies(data: Table, policy: Any, choices: list[Choice], runner: Runner) -> Evaluation:
    functions = [TablePolicy.of(each, name, data) for name, each in named_policies(policy)]
    names = unique_names(function.name for function in functions)
    actions = {n: act(data, f, runner.seed) for n, f in zip(names, functions, strict=True)}
    problem, values = identify(data), []
    for name, acted in actions.items():
        covered, picture = extrapolation.of_actions(problem, acted)
        question = TableQuestion(data, problem, partial(policy_value, actions=acted))
        assess = Assessor(question, runner, referee(data))
        for choice in choices:
            given = Findings(list(data.notices)) + covered
            found = valued(name, assess(choice.estimator), given, {}, FittedFunction.of)
            values.append(replace(found, picture=found.picture or picture))
    logged = logged_mean(problem)
    return Valuations(values).evaluation(
        logged, data=data.facts(), logged_return=logged.value, seed=runner.seed
    )
