"""What a new policy would earn, from a table of actions that a hidden cause helped to choose."""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ivope.api.arguments import Choice, choose_table_methods, make_runner, named_policies
from ivope.checks.findings import Findings
from ivope.data.policies.policy import PolicyFunction
from ivope.data.tables.table import read_table
from ivope.errors import FitError, InputError, Notice
from ivope.estimators.tables import Fitted, Fitter
from ivope.inference import bandit as values
from ivope.inference.answer import Answer
from ivope.problems.bandit import Actions, act, read_context
from ivope.results.evaluation import Estimate, Evaluation, jsonable
from ivope.results.fitted_function import FittedFunction
from ivope.results.ranking import compare, unique_names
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
    fitter = Fitter(data, runner)
    logged = values.logged_mean(fitter.problem)
    covered = {name: values.coverage(fitter.problem, each) for name, each in actions.items()}
    shared = {name: Findings(list(data.notices)) + found for name, (found, _) in covered.items()}
    by_method = [_estimates(fitter, choice, actions, shared) for choice in choices]
    results = tuple(estimates[name] for name in names for estimates, _ in by_method)
    if all(estimate.error for estimate in results):
        raise FitError(" ".join(dict.fromkeys(f"{e.method}: {e.error}" for e in results)))
    pairs = zip(choices, by_method, strict=True)
    return Evaluation(
        data=data.facts(),
        results=results,
        comparisons=tuple(
            c for (m, _), (_, found) in pairs for c in compare(m.name, found, logged)
        ),
        logged_return=logged.value,
        logging_value=logged.value,
        logging_interval=logged.interval,
        seed=runner.seed,
        coverage={name: picture for name, (_, picture) in covered.items()},
    )


def _estimates(
    fitter: Fitter, choice: Choice, actions: Mapping[str, Actions], shared: Mapping[str, Findings]
) -> tuple[dict[str, Estimate], dict[str, Answer]]:
    """One fit serves every policy."""
    began, method, estimates = time.perf_counter(), choice.config.name, {}
    try:
        fitted = fitter(*choice)
        answers = {name: _answer(fitter, fitted, each) for name, each in actions.items()}
    except FitError as error:
        facts = (method, error, choice.config.settings(), time.perf_counter() - began)
        return {name: Estimate.failure(name, *facts) for name in actions}, {}
    for name, answer in answers.items():
        findings = shared[name] + fitted.findings
        estimates[name] = Estimate(
            policy=name,
            method=method,
            value=answer.value,
            interval=answer.interval,
            stderr=answer.stderr,
            covers=fitted.covers(fitter.kernel.name if answer.check else None),
            warnings=(*findings.notices, *_disagreement(answer, fitter)),
            diagnostics=jsonable(fitted.fit.diagnostics | findings.measured),
            settings=fitted.settings,
            seconds=fitted.seconds,
            function=FittedFunction.of(fitted),
        )
    return estimates, answers


def _answer(fitter: Fitter, fitted: Fitted, actions: Actions) -> Answer:
    answer = values.policy_value(fitted.problem, fitted.fit, actions)
    if answer.samples:
        rivals = [values.policy_value(fitter.problem, fit, actions) for _, fit in fitted.rivals]
        return values.doubting(answer, rivals)
    check = values.policy_value(*fitter(fitter.kernel)[:2], actions)
    return replace(answer, samples=check.samples, check=check)


def _disagreement(answer: Answer, fitter: Fitter) -> list[Notice]:
    check = answer.check
    if not check or abs(answer.value - check.value) < max(
        2 * check.half_width, 0.1 * fitter.problem.spread
    ):
        return []
    message = (
        f"The estimate {answer.value:.4g} is far from the {check.value:.4g} of "
        f"{fitter.kernel.name}. Its interval was widened to hold that one's. Prefer auto."
    )
    return [Notice("methods_disagree", message)]
