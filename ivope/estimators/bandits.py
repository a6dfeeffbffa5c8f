"""The question of what a policy would earn, put to a bandit's table without proxies."""

from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar

import numpy as np

from ivope.checks.few_groups import check_cluster_count
from ivope.checks.findings import Findings
from ivope.core.basis import pooled_share
from ivope.data.policies.table import OTHER, TablePolicy
from ivope.data.tables.table import Table
from ivope.errors import InputError
from ivope.estimators.protocol import Estimation
from ivope.estimators.weighted import Weighable, Weighed, Weighted
from ivope.inference.importance import Residuals, Weighing
from ivope.inference.nuisance.folds import CrossFitted
from ivope.inference.nuisance.outcomes import outcome_model
from ivope.inference.nuisance.propensities import estimated_propensities
from ivope.problems import ratios
from ivope.problems.problem import Problem
from ivope.training.runner import Runner

_MODEL_DRAWS = 8
_POOLED_SHARE = 0.05


@dataclass(frozen=True, eq=False)
class BanditValue(Weighable):
    """A bandit policy's value. Models are shared among policies, through the runner."""

    noise: ClassVar[str] = "sampling noise"
    unit: ClassVar[str] = "rows"
    data: Table
    policy: TablePolicy
    _likelihoods: dict[float | None, ratios.Likelihood] = field(default_factory=dict)
    _fitted: list[Residuals] = field(default_factory=list)

    @property
    def weighable(self) -> Weighable:
        return self

    def judge(
        self, found: Estimation[Problem, float], check: Estimation[Problem, float] | None, name: str
    ) -> Findings:
        """A weighted estimate has all its own errors, so none is ever checked."""
        return Findings()

    def weigh(self, method: Weighted, runner: Runner) -> Weighed:
        data, slack, width = self.data, None, method.kernel_width
        if data.propensity and not method.estimate_propensities:
            propensities = data.propensity.values
        else:
            propensities = self._estimated(method, runner)
            slack = 2 * len(data.labels) / len(data)
        if width not in self._likelihoods:
            self._likelihoods[width] = self._likelihood(width, np.random.default_rng(runner.seed))
        likely = self._likelihoods[width]
        weighing = Weighing(
            ratios=likely.values / propensities,
            coarse=None if likely.coarse is None else likely.coarse / propensities,
            rewards=data.outcome.values,
            step=np.zeros(len(data), int),
            groups=data.groups,
            source="rows",
        )
        unlogged = float(likely.unsupported(propensities).mean())
        weighed = self.checked(weighing, unlogged, likely.example, slack)
        found = weighed.findings + check_cluster_count(int(data.groups.max()) + 1, len(data))
        for column in data["covariates"] if weighed.estimated else ():
            if column.levels and (share := pooled_share(column.values)) > _POOLED_SHARE:
                found.warn(
                    "pooled_labels",
                    f"Column `{column.name}` has {len(column.levels):,} labels. The rarer ones, in "
                    f"{share:.0%} of the rows, were taken as one. If the logger read them, the "
                    "value is confounded. Log the propensities, or group the labels.",
                )
        return weighed._replace(findings=found)

    def _estimated(self, method: Weighted, runner: Runner) -> np.ndarray:
        data = self.data
        if not data["covariates"] and not method.estimate_propensities:
            raise InputError(
                "Nothing accounts for the logger's choice of action. Name its --propensity-column, "
                "the --covariates that it read, or --treatment-proxies and --outcome-proxies. If "
                "it chose at random, pass --set estimate_propensities=true."
            )
        facts = (data.actions, len(data.labels), data.groups, runner.seed)
        return runner.once("propensities", lambda: estimated_propensities(data.inputs(), *facts))

    def _likelihood(self, width: float | None, rng: np.random.Generator) -> ratios.Likelihood:
        policy, actions, labels = self.policy, self.data.actions, (*self.data.labels, OTHER)
        draws = ratios.draws_for(len(actions)) if policy.draws else 1
        if self.data.labels:
            logged = np.arange(len(labels)) < len(labels) - 1
            chances = partial(policy.chances, draws=draws)
            return ratios.of_choices(chances, actions, logged, labels, rng)
        return ratios.of_amounts(policy.sample, draws, actions, actions, width, rng, policy.density)

    def rewards(self, runner: Runner) -> Residuals:
        return Residuals(0.0, self.data.outcome.values)

    def residuals(self, runner: Runner) -> Residuals:
        if not self._fitted:
            self._fitted.append(self._residuals(runner))
        return self._fitted[0]

    def _residuals(self, runner: Runner) -> Residuals:
        model, errors = runner.once("outcomes", partial(_outcomes, self.data, runner))
        policy, rng = self.policy, np.random.default_rng([runner.seed, 1])
        draws = _MODEL_DRAWS if policy.draws else 1

        def expected(rows: np.ndarray, predictions: np.ndarray) -> np.ndarray:
            chances = policy.chances(rows, rng, draws)
            # An action that was never logged counts as an average one.
            return (chances[:, :-1] * predictions).sum(1) + chances[:, -1] * predictions.mean(1)

        if self.data.labels:
            return Residuals(model.reduce(expected), errors)
        drawn = (policy.sample(np.arange(len(errors)), rng) for _ in range(draws))
        tables = [model.table([*model.columns[:-1], amounts])[:, 0] for amounts in drawn]
        return Residuals(np.mean(tables, axis=0), errors)


def _outcomes(data: Table, runner: Runner) -> tuple[CrossFitted, np.ndarray]:
    """The outcome model, and its residuals."""
    runner.progress("modelling the outcome", 0.0)
    columns, actions, outcomes = data.inputs(), data.actions, data.outcome.values
    if not data.labels:
        columns, actions = [*columns, actions], np.zeros(len(data), int)
    count = len(data.labels) or 1
    model = outcome_model(columns, actions, count, outcomes, data.groups, runner.seed)
    return model, outcomes - model.at(actions)
