"""What a new policy would earn, from a table with a decision in each row."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from ivope.api import arguments
from ivope.api.compatibility import refuse_conflicts, refuse_unknown
from ivope.auto.bandits import BanditAuto
from ivope.auto.tables import reference_for
from ivope.data.logs.loading import CSV_OPTIONS
from ivope.data.policies.binding import is_columns
from ivope.data.policies.table import TablePolicy
from ivope.data.tables.reading import read_tables
from ivope.data.tables.table import Table
from ivope.errors import InputError
from ivope.estimands.bandit_value import BanditValue, ProxyValue
from ivope.estimands.base import Estimation
from ivope.estimators.run import estimate
from ivope.inference.answer import LEVEL
from ivope.inference.sensitivity.shifts import check_strength
from ivope.inference.units import Units
from ivope.methods.registry import TABLE_METHODS
from ivope.results.assembly import Reporting
from ivope.results.comparisons import unique_names
from ivope.results.evaluation import Evaluation
from ivope.results.rule import ShippingRule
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
    weights: Any = None,
    counts: Any = None,
    by: Any = None,
    level: float = LEVEL,
    lower_is_better: bool = False,
    learner: Any = None,
    propensity_learner: Any = None,
    categorical: str | Sequence[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    grid: Grid | None = None,
    seed: int = 0,
    checkpoints: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
    mask_columns: Any = None,
    margin: float | None = None,
    baseline: str | None = None,
    require: str | Sequence[str] | None = None,
    sensitivity: float | None = None,
    **table_options: Any,
) -> Evaluation:
    """Estimates the mean outcome if one or more policies chose the treatment.

    Propensities, covariates or proxies must account for the logged choices. The arguments that
    aren't listed are those of `estimate_effect`.

    Args:
        policy: A function of the context, an (n, k) array, that gives treatments or the chance of
            each, or "FILE.py:NAME"; "columns:COLS"; a list of policies; or a mapping from names to
            policies.
        context: The columns that the policies read, by default the covariates. With proxies, it
            may hold treatment proxies, covariates or the logged treatment.
        propensity_column: The behaviour policy's probability, or density, of each row's treatment,
            or "none". A column with a usual name, such as `propensity_score`, is found without it.
        action_type: "discrete" or "continuous", if the treatment's values would mislead.
        mask_columns: Which actions were legal in each row, in the order of the actions.
        margin: How much worse than the baseline a policy may be, and still ship. By default, 0.
        baseline: The name of the policy to beat, if that isn't the behaviour policy.
        require: What else a policy must be shown to meet, such as "cost<=5", or a list of those.

    Raises:
        InputError: If the table, a role, a policy or a setting can't be used.
        FitError: If every fit fails. If only some do, their estimates have an `error`.

    Examples:
        >>> import ivope
        >>> import numpy as np
        >>> rng = np.random.default_rng(0)
        >>> mobile, video = rng.integers(2, size=(2, 2000))
        >>> log = {"mobile": mobile, "video": video, "propensity": np.full(2000, 0.5)}
        >>> log["click"] = rng.random(2000) < np.where(video == mobile, 0.3, 0.1)
        >>> def matching(context):
        ...     return context[:, 0]
        >>> result = ivope.evaluate_bandit(
        ...     log, matching, outcome="click", treatment="video", covariates="mobile"
        ... )
        >>> round(result.value, 1), result.decision["verdict"]
        (0.3, 'ship')
    """
    refuse_unknown(evaluate_bandit, table_options, CSV_OPTIONS)
    runner = arguments.make_runner(seed, progress, checkpoints, learner, propensity_learner)
    reporting, named = Reporting(level, lower_is_better), arguments.named_policies(policy)
    methods, rule = arguments.listed(method), ShippingRule.checked(margin, baseline, require)
    roles = {
        "outcome": rule.with_required(outcome),
        "treatment": treatment,
        "covariates": covariates,
        "context": context,
        "treatment_proxies": treatment_proxies,
        "outcome_proxies": outcome_proxies,
        "propensity_column": propensity_column,
        "mask_columns": mask_columns,
        "cluster": cluster,
        "weights": weights,
        "counts": counts,
        "by": by,
    }
    features = roles | {"learner": learner, "propensity_learner": propensity_learner}
    features |= {
        "action_type": action_type,
        "sensitivity": (sensitivity := check_strength(sensitivity)),
    }
    features["a policy in columns"] = any(is_columns(each) for _, each in named)
    plain = not any(x is not None and len(x) for x in (treatment_proxies, outcome_proxies))
    if plain:
        _refuse_proxy_methods(methods)
        choices = arguments.choose_methods(arguments.BANDIT_METHODS, methods, settings, grid)
    refuse_conflicts("bandit", methods, features)
    tables = read_tables(
        table, roles, categorical, table_options, decisions=plain, action_type=action_type
    )
    if not plain:
        choices = arguments.choose_table_methods(tables[0], methods, settings, grid)
        refuse_conflicts("bandit", methods, features | arguments.table_features(tables[0]))
    if sensitivity is not None and not tables[0].labels:
        raise InputError(arguments.ODDS_NEED_CHOICES)
    bound = [TablePolicy.of(each, name, tables[0]) for name, each in named]
    policies = dict(zip(unique_names(each.name for each in bound), bound, strict=True))
    rule = rule.among([x.outcome.name for x in tables], (), tables[0].names).against(list(policies))

    def valued(data: Table, runner: Runner) -> dict[str, list[Estimation]]:
        estimators, own = [choice.estimator for choice in choices], policies.items()
        if plain:
            base = None if rule.baseline is None else policies[rule.baseline].on(data)
            bounds: dict[str, Any] = {"sensitivity": sensitivity, "baseline": base}
            values = {name: BanditValue(table=data, policy=x.on(data), **bounds) for name, x in own}
            auto = BanditAuto()
            return {name: estimate(each, estimators, auto, runner) for name, each in values.items()}
        bridged = {
            name: ProxyValue(table=data, policy=each.on(data), level=level, seed=runner.seed)
            for name, each in own
        }
        for each in bridged.values():  # Any policy's fault shows before a fit.
            each.check(runner)
        return {n: estimate(x, estimators, reference_for(x), runner) for n, x in bridged.items()}

    return reporting.evaluation(
        {data.outcome.name: valued(data, runner.afresh()) for data in tables},
        BanditValue.unit,
        rule,
        data=tables[0].facts(),
        logged_return=[Units.of(x.with_outcomes()).mean(x.outcomes).value for x in tables],
        by=tables[0].by,
        seed=runner.seed,
    )


def _refuse_proxy_methods(names: Sequence[str]) -> None:
    for name in names:
        if name in TABLE_METHODS["proxies"] and name not in arguments.BANDIT_METHODS:
            raise InputError(
                f"No proxies were given, and {name} needs them. Name --treatment-proxies and "
                f"--outcome-proxies, or choose from: {', '.join(arguments.BANDIT_METHODS)}."
            )
