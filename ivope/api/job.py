"""All of a call of `evaluate` that is the same for every policy, and how it values one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ivope.api.arguments import Choice
from ivope.api.states import States
from ivope.auto.episodes import Auto
from ivope.auto.learning import shared_fits
from ivope.auto.returns.statistics import ReturnsAuto
from ivope.checks import empty_covariates
from ivope.checks.findings import Findings
from ivope.checks.steps import check_steps
from ivope.data import Logs
from ivope.data.logs import usable
from ivope.data.logs.archive import Archive
from ivope.data.logs.named import in_columns
from ivope.data.logs.segments import Segments
from ivope.data.policies.policy import Policy
from ivope.data.tables.matching import check_match
from ivope.data.trees import Tree
from ivope.estimands.base import Estimation
from ivope.estimands.policy_value import PolicyValue
from ivope.estimands.return_statistic import ReturnStatistic
from ivope.estimators.run import estimate
from ivope.inference.returns import Statistic
from ivope.nuisance import Learners
from ivope.problems.bellman import bellman
from ivope.problems.dropout import completed
from ivope.problems.horizon import up_to_horizon
from ivope.training.runner import Runner
from ivope.training.sweep import Sweep

Outcome = list[list[Estimation]]  # What came of one policy, by metric and then by method.


@dataclass(frozen=True, eq=False, kw_only=True)
class Job:
    """With a policy, it decides that policy's estimates, whichever others are in the call.

    Attributes:
        starts: Start states to use in place of those of the logs.
        reference: What checks the other methods, if anything does.
        statistics: What is asked of the returns beside their mean, which `auto` gives.
        costs: For each metric, whether its worst returns are the highest.
    """

    archive: Archive
    discount: float
    horizon: int | None
    starts: Tree
    states: States
    segments: Segments | None
    choices: list[Choice]
    reference: Auto | None
    auto: Auto
    statistics: tuple[Statistic, ...]
    costs: tuple[bool, ...]
    sensitivity: float | None
    level: float
    lower_is_better: bool
    seed: int
    learners: Learners

    @property
    def metrics(self) -> list[str | None]:
        """The reward columns, or None for the only one."""
        return [*(self.archive.sample.metrics or [None])]

    def _steps(self, policy: Policy) -> tuple[Callable[[Logs], Logs], ...]:
        """What makes the sample, or any other piece of the logs, fit to value a policy on."""
        weights = self.archive.sample.weights
        # Workers get these, so none may hold the job.
        donors: dict[str, Any] = {"by": self.segments and self.segments.column, "seed": self.seed}
        donors |= {"lags": self.states.lags(policy), "new_states": not policy.logged}
        return (
            partial(usable.for_horizon, horizon=self.horizon),
            partial(usable.with_weights_over, mean=1.0 if weights is None else weights.mean()),
            partial(usable.for_policy, policy=policy),
            partial(completed, **donors, said=self.horizon != 1),
        )

    def logs_for(self, policy: Policy) -> Logs:
        """The sample as a policy can use it."""
        logs = self.archive.sample
        for step in self._steps(policy):
            logs = step(logs)
        return self.states.usable(logs, policy)

    def check(self, policy: Policy) -> None:
        """Refuses a policy that these logs can't value."""
        if policy.logged or not self.states.are_plain(policy):
            self.logs_for(policy)

    def _posed(
        self, policy: Policy, runners: list[Runner], client: Any = None
    ) -> Iterator[tuple[PolicyValue, Runner]]:
        """The policy's value by each metric, with the runner that holds what it can share."""
        archive, logs = self.archive, self.logs_for(policy)
        (seen, acting, starts), history = self.states.situation(
            logs, policy, self.starts, self.seed
        )
        if self.horizon is None:
            first = bellman(seen, acting, self.discount, starts, self.seed)
        else:
            first = up_to_horizon(seen, acting, self.discount, self.horizon, starts, self.seed)
        for k, (metric, runner) in enumerate(zip(self.metrics, runners, strict=True)):
            problem, sweep = first.with_rewards(seen.of_metric(str(metric))) if k else first, None
            if not archive.complete and self.states.are_plain(policy):
                facts = archive.sources, archive.options, archive.counts["transitions"], self.seed
                sweep = Sweep(*facts, runner.progress, client, self._steps(policy))
                sweep = sweep.then(partial(Logs.of_metric, name=str(metric))) if k else sweep
            given = check_steps(problem) + Findings.of([*logs.notices, *problem.policy.notices])
            if self.states.are_plain(policy):
                sums = self.discount, self.horizon
                given += empty_covariates.check_episodes(problem.episodes, acting, *sums)
            given.measured |= {"history": history} if history or self.states.given else {}
            if policy.logged and policy.logged.columns:
                given.measured["policy_columns"] = policy.logged.columns
                given += Findings.of(() if logs.heads else check_match(policy.logged.columns))
            value = PolicyValue(
                problem=problem,
                sweep=sweep,
                given=given,
                in_columns=partial(in_columns, logs),
                by=self.segments,
                plain_states=not (history or policy.remembers),
                level=self.level,
                sensitivity=self.sensitivity,
                lower_is_better=self.lower_is_better,
            )
            if logs.weights is not None:
                value = value.population(replace(problem, weighted=True))
            # Policies share fits only if they have the same states and the same rows.
            if policy.remembers:
                runner = runner.afresh()
            elif policy.logged or policy.heads:
                runner = runner.within(("rows", len(logs), policy.heads))
            yield value, runner

    def value(self, policy: Policy, runners: list[Runner], client: Any = None) -> Outcome:
        """`runners` hold what policies share for each metric, and `client` sums over files."""
        estimators, outcome = [choice.estimator for choice in self.choices], Outcome()
        for k, (value, runner) in enumerate(self._posed(policy, runners, client)):
            found = estimate(self.states.estimand(value), estimators, self.reference, runner)
            more = self._beyond_the_mean(value, self.costs[k], runner) if self.statistics else {}
            outcome.append([replace(each, reported=each.reported | more) for each in found])
        return outcome

    def _beyond_the_mean(self, value: PolicyValue, cost: bool, runner: Runner) -> dict[str, Any]:
        estimator = ReturnsAuto(self.auto)
        statistics = (replace(each, sign=-1 if cost else 1) for each in self.statistics)
        asked = {x.name: ReturnStatistic(value=value, statistic=x) for x in statistics}
        found = {name: estimate(x, [estimator], None, runner)[0] for name, x in asked.items()}
        failed = any(each.error for each in found.values())
        drawn = None if failed else estimator.distribution(value, runner)
        return {"statistics": found, "distribution": drawn}

    def shared_work(self, policy: Policy, runners: list[Runner]) -> list[Callable[[], object]]:
        """The long fits that `value` would leave in the runners, each of which stands apart."""
        configs = [self.reference, *(choice.config for choice in self.choices)]
        auto = next((config for config in configs if isinstance(config, Auto)), None)
        return [
            partial(fit, auto, (value.everyone or value).problem, runner)
            for value, runner in (self._posed(policy, runners) if auto and policy.anywhere else ())
            if auto
            for fit in shared_fits(auto, value.problem)
        ]
