"""All of a call of `evaluate` that is the same for every policy, and how it values one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ivope.api.arguments import Choice
from ivope.api.states import States
from ivope.auto.episodes import Auto
from ivope.auto.learning import shared_fits
from ivope.checks.findings import Findings
from ivope.checks.steps import check_steps
from ivope.data import Logs
from ivope.data.logs.archive import Archive
from ivope.data.logs.segments import Segments
from ivope.data.policies.policy import Policy
from ivope.data.trees import Tree
from ivope.errors import FitError
from ivope.estimators.assessment import Assessor
from ivope.estimators.episodes import PolicyValue
from ivope.estimators.segments import by_segment, within_reach
from ivope.inference.answer import Answer
from ivope.inference.logging_policy import logging_value
from ivope.problems.bellman import Bellman, bellman
from ivope.problems.horizon import up_to_horizon
from ivope.results.assembly import Valued, valued
from ivope.results.q_function import QFunction
from ivope.training.runner import Runner
from ivope.training.sweep import Sweep

Outcome = list[list[Valued]]  # What came of one policy, by metric and then by method.


class Metric(NamedTuple):
    """A reward column, or None for the only one, with its logs and what reaches beyond them."""

    name: str | None
    logs: Logs
    archive: Archive


class Posed(NamedTuple):
    """A policy's problem for each metric, and the number of earlier steps in its state."""

    problems: list[Bellman]
    history: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Job:
    """With a policy, it decides that policy's estimates. So its fields also name stored ones.

    Attributes:
        starts: Start states to use in place of those of `logs`.
        own_starts: Whether those are the logs' own all the same, as they are for a sample.
        referee: What checks the other methods, if anything does.
    """

    logs: Logs
    metrics: tuple[Metric, ...]
    discount: float
    horizon: int | None
    starts: Tree
    own_starts: bool
    states: States
    segments: Segments | None
    choices: list[Choice]
    referee: Auto | None
    seed: int

    def pose(self, policy: Policy) -> Posed:
        """Asks the policy at the logged states."""
        (seen, acting, starts), steps = self.states.situation(
            self.logs, policy, self.starts, self.seed
        )
        if self.horizon is None:
            first = bellman(seen, acting, self.discount, starts, self.seed)
        else:
            first = up_to_horizon(seen, acting, self.discount, self.horizon, starts, self.seed)
        others = (first.with_rewards(seen.of_metric(str(m.name))) for m in self.metrics[1:])
        return Posed([first, *others], steps)

    def value(self, name: str, posed: Posed, runners: list[Runner], client: Any = None) -> Outcome:
        """`runners` hold what policies share for each metric, and `client` sums over files."""
        return [
            self._value(name, problem, posed.history, metric, runner, client)
            for problem, metric, runner in zip(posed.problems, self.metrics, runners, strict=True)
        ]

    def _value(
        self, name: str, problem: Bellman, history: int, metric: Metric, runner: Runner, client: Any
    ) -> list[Valued]:
        # A policy with memory has states of its own, so it can share no fit with the others.
        runner = runner.afresh() if problem.policy.remembers else runner
        question = PolicyValue(problem, Sweep(metric.archive, self.seed, runner.progress, client))
        assess = Assessor(self.states.question(question, runner), runner, self.referee)
        given = check_steps(problem) + Findings([*metric.logs.notices, *problem.policy.notices])
        given.measured |= {"history": history} if history or self.states.given else {}
        # A Q of more than the observation is of no use without the encoding of that.
        wrap, found = None if history or problem.policy.remembers else QFunction.of, []
        for choice in self.choices:
            assessed = within_reach(problem, assess(self.states.serving(choice.estimator)))
            within = self.segments and by_segment(question, assessed, self.segments)
            lacking = Findings()
            if self.segments and not within:
                lacking.warn("no_segments", "This estimate couldn't be split. Try another method.")
            found.append(valued(name, assessed, given + lacking, within or {}, wrap))
        return found

    def shared_work(self, posed: Posed, runners: list[Runner]) -> list[Callable[[], object]]:
        """The long fits that `value` would leave in the runners, each of which stands apart."""
        configs = [self.referee, *(choice.config for choice in self.choices)]
        auto = next((config for config in configs if isinstance(config, Auto)), None)
        return [
            partial(fit, auto, problem, runner)
            for problem, runner in zip(posed.problems, runners, strict=True)
            if auto and not problem.policy.remembers
            for fit in shared_fits(auto, problem)
        ]

    def logging(self, problem: Bellman) -> tuple[Answer[float] | None, dict[str, Answer[float]]]:
        """The logging policy's value, and that within each segment, from any policy's problem."""
        if self.own_starts and not problem.countdown:  # In a sample too, their returns are known.
            starts = problem.domain.states(problem.logs.start_observations)
            problem = replace(problem, starts=starts, start_groups=problem.logs.start_episode)

        def value(among: np.ndarray | None) -> Answer[float] | None:
            try:
                return logging_value(problem, among)
            except FitError:
                return None

        masks = self.segments.masks if self.segments else {}
        return value(None), {label: x for label, mask in masks.items() if (x := value(mask))}
