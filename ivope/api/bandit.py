"""What a new policy would earn, from a table of actions that a hidden cause helped to choose."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from ivope.api.arguments import choose_table_methods, make_runner, named_policies
from ivope.auto.tables import referee
from ivope.checks import extrapolation
from ivope.checks.findings import Findings
from ivope.data.policies.policy import PolicyFunction
from ivope.data.tables.table import read_table
from ivope.errors import InputError
from ivope.estimators.assessment import Assessor
from ivope.estimators.tables import TableQuestion, identify
from ivope.inference.bandit import logged_mean, policy_value
from ivope.problems.bandit import act, read_context
from ivope.results.assembly import Valuations
from ivope.results.evaluation import Evaluation
from ivope.results.fitted_function import FittedFunction
from ivope.results.ranking import unique_names
from ivope.training.runner import Grid, Progress


def evaluate_bandit(
    table: Any,
    policy: Any,
    *,
    outcome: Any,
    treatment: Any,
    treatment_proxies: Any,
    outcome_proxies: Any,
    context: str | Sequence[str],
    covariates: Any = None,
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

    The arguments that aren't listed are those of `estimate_effect`.

    Args:
        policy: A function of the context, an (n, k) array, that gives treatments or the chance of
            each, or "FILE.py:NAME"; a list of policies; or a mapping from names to policies.
        context: The columns that the policies read: treatment proxies, covariates or the logged
            treatment.

    Raises:
        InputError: If the table, a role, a policy or a setting can't be used.
        FitError: If every fit fails. If only some do, their estimates have an `error`.
    """
    runner = make_runner(seed, progress, checkpoints)
    roles = {
        "outcome": outcome,
        "treatment": treatment,
        "covariates": covariates,
        "treatment_proxies": treatment_proxies,
        "outcome_proxies": outcome_proxies,
        "cluster": cluster,
    }
    data = read_table(table, roles, categorical, table_options)
    if data.design != "proxies":
        raise InputError("No proxies were given. Name --treatment-proxies and --outcome-proxies.")
    choices = choose_table_methods(data, method, settings, grid)
    contexts = read_context(data, context)
    functions = [PolicyFunction(each, name) for name, each in named_policies(policy)]
    names = unique_names(function.name for function in functions)
    actions = {
        n: act(data, f, contexts, runner.seed) for n, f in zip(names, functions, strict=True)
    }
    problem, valuations = identify(data), Valuations(FittedFunction.of)
    for name, acted in actions.items():
        covered, valuations.pictures[name] = extrapolation.of_actions(problem, acted)
        question = TableQuestion(data, problem, partial(policy_value, actions=acted))
        assess = Assessor(question, runner, referee(data))
        for choice in choices:
            valuations.add(name, assess(choice.estimator), Findings(list(data.notices)) + covered)
    logged = logged_mean(problem)
    return valuations.evaluation(
        logged, data=data.facts(), logged_return=logged.value, seed=runner.seed
    )
