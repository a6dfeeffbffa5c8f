"""What a policy would earn in a bandit's table: by propensities, or by a bridge on proxies."""

import functools
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from ivope.checks import empty_covariates, extrapolation
from ivope.checks.categories import check_categories, left_by_categories, surely
from ivope.checks.findings import MATERIAL, Findings
from ivope.checks.table_support import check_policy
from ivope.data.policies.table import OTHER, TablePolicy
from ivope.data.tables.table import Table
from ivope.errors import InputError
from ivope.estimands.base import Estimation, Fitted
from ivope.estimands.tables import FittedAverage, TableEstimand
from ivope.estimands.weighting import Weighting, Weights
from ivope.inference.answer import Answer
from ivope.inference.arms import Arms
from ivope.inference.bandit import policy_value
from ivope.inference.importance import ImportanceSample, Residuals
from ivope.inference.response import response_weights
from ivope.inference.sampling import Errors
from ivope.inference.sensitivity.shifts import Confounding
from ivope.inference.sensitivity.tables import TableBounds
from ivope.inference.units import Units, outcome_range, within_range
from ivope.methods.parts.base import Fit
from ivope.nuisance import estimated_propensities, pooled_share
from ivope.problems import ratios
from ivope.problems.bandit import Actions, act
from ivope.problems.tables import TableProblem
from ivope.training.runner import Memo, Runner

_MODEL_DRAWS = 8  # Of a policy's actions. The noise that they leave is in the scores.


@dataclass(frozen=True, eq=False, kw_only=True)
class _TableValue(TableEstimand):
    policy: TablePolicy

    def on(self, table: Table) -> Self:
        return replace(super().on(table), policy=self.policy.on(table))

    def behaviour_value(self, runner: Runner) -> Answer[float]:
        table, units, weights = (
            self.table,
            Units.of(self.table),
            response_weights(self.table, runner),
        )
        if table.seen.all():
            mean = units.mean(table.outcomes)
        else:
            model, errors = (arms := Arms.of(table, runner)).outcomes
            mean = units.mean(model.at(arms.heads)) + units.mean(errors, weights)
        return within_range(mean, outcome_range(table.outcomes), units.effective_size(weights))


@dataclass(frozen=True, eq=False, kw_only=True)
class ProxyValue(_TableValue, FittedAverage):
    """The mean of the bridge at the policy's actions."""

    seed: int

    @functools.cached_property
    def actions(self) -> Actions:
        return act(self.table, self.policy, self.seed)

    @functools.cached_property
    def _coverage(self) -> tuple[Findings, dict[str, Any]]:
        return extrapolation.check_actions(self.problem, self.actions)

    def check(self, runner: Runner) -> Findings:
        return super().check(runner) + self._coverage[0]

    def read(self, problem: TableProblem, fit: Fit, errors: Errors) -> Estimation:
        answer = policy_value(problem, fit, errors, self.actions)
        return Estimation(answer=answer, picture=self._coverage[1])


@dataclass(frozen=True, eq=False, kw_only=True)
class BanditValue(_TableValue):
    """The value where propensities or covariates account for the logged choices.

    Attributes:
        baseline: A policy to bound the gain over. Where the two agree, nothing can confound it.
    """

    baseline: TablePolicy | None = None

    def on(self, table: Table) -> Self:
        return replace(super().on(table), baseline=self.baseline and self.baseline.on(table))

    def confounding(self, strength: float, fitted: Fitted | None, runner: Runner) -> Confounding:
        bounds = runner.once(
            TableBounds, lambda: TableBounds(Arms.of(self.table, runner), strength)
        )

        def chances(policy: TablePolicy) -> np.ndarray:
            rng, draws = (
                np.random.default_rng([runner.seed, 1]),
                _MODEL_DRAWS if policy.draws else 1,
            )
            return policy.chances(np.arange(len(self.table)), rng, draws)[:, :-1]

        shifts = {"value": bounds.shift(own := chances(self.policy))}
        shifts |= {"gain": bounds.shift(own - chances(self.baseline))} if self.baseline else {}
        return bounds.confounding(shifts)

    def check(self, runner: Runner) -> Findings:
        return super().check(runner) + check_policy(self.table, self.policy, runner.seed)

    @functools.cached_property
    def weighting(self) -> Weighting:
        return _WeightedRows(self.table, self.policy)


@dataclass(frozen=True, eq=False)
class _WeightedRows(Weighting):
    """Episodes of one step. Policies share the models, through the runner."""

    table: Table
    policy: TablePolicy
    memo: Memo = field(default_factory=Memo)

    def weights(self, estimated: bool, width: float | None, runner: Runner) -> Weights:
        table, units, slack = self.table, Units.of(self.table), None
        if table.propensity and not estimated:
            propensities = table.propensity.values
        elif table["covariates"] or estimated:
            propensities, slack = self._estimated(runner), 2 * len(table.labels) / len(table)
        else:
            raise InputError(
                "Nothing accounts for the behaviour policy's choice of action. Name its "
                "--propensity-column, the --covariates that it read, or --treatment-proxies and "
                "--outcome-proxies. If it chose at random, pass --set estimate_propensities=true."
            )
        likely = self.memo.once(width, lambda: self._likelihood(width, runner))
        recorded = response_weights(table, runner)
        sample = ImportanceSample(
            ratios=recorded * likely.values / propensities,
            coarse=None if likely.coarse is None else recorded * likely.coarse / propensities,
            rewards=self.rewards(runner).errors,
            step=np.zeros(len(table), int),
            units=units,
        )
        unlogged = units.mean(likely.unsupported(propensities)).value
        found = Weights.checked(sample, "rows", unlogged, likely.example, slack)
        if slack is None:
            return found
        scaled, errors = sample.weights * units.row_weights, self.residuals(runner).errors
        scaled = scaled / (scaled.mean() or 1)
        left = left_by_categories(table, scaled - units.row_weights, scaled * errors)
        doubts = _check_labels(table) + check_categories(left) + Findings(biases=surely(left))
        doubts += empty_covariates.check_bandit(table, sample.ratios)
        return found._replace(findings=found.findings + doubts)

    def _estimated(self, runner: Runner) -> np.ndarray:
        table, arms = self.table, Arms.of(self.table, runner)
        if table.labels:
            return arms.taken
        facts = table.inputs(), table.actions, 0, table.groups, runner.seed
        given: dict[str, Any] = {"weights": arms.units.weights, "learners": runner.learners}
        return runner.once("densities", lambda: estimated_propensities(*facts, **given))

    def _likelihood(self, width: float | None, runner: Runner) -> ratios.Likelihood:
        policy, actions, labels = self.policy, self.table.actions, (*self.table.labels, OTHER)
        draws = ratios.draws_for(len(actions)) if policy.draws else 1
        rng = np.random.default_rng(runner.seed)
        if self.table.labels:
            logged = np.bincount(actions, minlength=len(labels)) > 0
            chances = functools.partial(policy.chances, draws=draws)
            return ratios.of_choices(chances, actions, logged, labels, rng)
        return ratios.of_amounts(policy.sample, draws, actions, actions, width, rng, policy.density)

    def rewards(self, runner: Runner) -> Residuals:
        # A row without an outcome has no weight, so any that was earned can stand in.
        return Residuals(0.0, np.nan_to_num(self.table.outcome.values, nan=self.table.outcomes[0]))

    def residuals(self, runner: Runner) -> Residuals:
        return self.memo.once("residuals", lambda: self._residuals(runner))

    def _residuals(self, runner: Runner) -> Residuals:
        (model, errors), policy = Arms.of(self.table, runner).outcomes, self.policy
        rng, draws = np.random.default_rng([runner.seed, 1]), _MODEL_DRAWS if policy.draws else 1

        def expected(rows: np.ndarray, predictions: np.ndarray) -> np.ndarray:
            chances = policy.chances(rows, rng, draws)
            # An action that was never logged counts as an average one.
            return (chances[:, :-1] * predictions).sum(1) + chances[:, -1] * predictions.mean(1)

        if self.table.labels:
            return Residuals(model.reduce(expected), errors)
        drawn = (policy.sample(np.arange(len(errors)), rng) for _ in range(draws))
        tables = [model.table([*model.columns[:-1], amounts])[:, 0] for amounts in drawn]
        return Residuals(np.mean(tables, axis=0), errors)


def _check_labels(table: Table) -> Findings:
    found = Findings()
    for column in table["covariates"]:
        if column.levels and (share := pooled_share(column.values)) > MATERIAL:
            found.warn(
                "pooled_labels",
                f"Column `{column.name}` has {len(column.levels):,} labels. The rarer ones, in "
                f"{share:.0%} of the rows, were taken as one. If the behaviour policy read "
                "them, the value is confounded. Log the propensities, or group the labels.",
            )
    return found
