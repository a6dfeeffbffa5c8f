"""What a policy would earn, from logged episodes."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, cast

import numpy as np

from ivope.checks.agreement import check_agreement
from ivope.checks.convergence import check_convergence
from ivope.checks.coverage import check_coverage
from ivope.checks.dropout import check_dropout, design_effect
from ivope.checks.few_groups import check_episodes
from ivope.checks.findings import Findings, material_size
from ivope.checks.first_stage import check_first_stage
from ivope.checks.moments import check_weighted_moment
from ivope.checks.returns import check_range
from ivope.core.rows import Query, subsample
from ivope.data import trees
from ivope.data.logs import named
from ivope.data.logs.segments import Segments, starting_among, within
from ivope.data.trees import Tree
from ivope.errors import FitError, InputError
from ivope.estimands.base import Estimand, Estimation, Fitted, Segment
from ivope.estimands.q_function import QFunction
from ivope.estimands.weighted_episodes import WeightedEpisodes
from ivope.inference.answer import Answer
from ivope.inference.behaviour import behaviour_value
from ivope.inference.influence import ClosedForm, closed_form, equations
from ivope.inference.plain import plain_solve
from ivope.inference.sensitivity.benchmarks import benchmarks
from ivope.inference.sensitivity.episodes import POINTS, RobustBellman
from ivope.inference.sensitivity.shifts import Confounding, grid_with
from ivope.methods.parts.base import Fit, Method, NeuralMethod, Solved
from ivope.methods.parts.two_stage import Counted
from ivope.problems.bellman import Bellman
from ivope.problems.horizon import on_logs
from ivope.problems.occupancy import occupancy
from ivope.training.runner import Grid, Memo, Runner
from ivope.training.sweep import Sweep

if TYPE_CHECKING:
    import pandas as pd

_BENCHMARK_ROWS = 20_000  # A budget of time.
_FEW_VALUES = 30  # Whole numbers that take no more may be the names of states.


@dataclass(frozen=True, eq=False, kw_only=True)
class PolicyValue(Estimand):
    """A policy's value over a population: all episodes, or a segment, under any weights.

    Q is fitted once, to all episodes alike. For another population, the estimate is moved by the
    difference that the population makes to a solve on Q's residuals. That makes it right even for
    a group that Q can't tell from the others.

    Attributes:
        problem: Its Bellman equation on the population's logs, or on a sample of them.
        sweep: Reaches the rest of those, if there are more.
        given: What was found of the logs and the policy before any fit.
        in_columns: Gives states in the user's own columns.
        by: The segments to value too.
        everyone: The value over all episodes alike, unless it is that itself.
        plain_states: Whether the state is the observation, so that users can query Q.
        lower_is_better: Whether policies were tuned to earn little, as of a cost.
        memo: The work that its estimators share.
    """

    noise: ClassVar[str] = "sampling noise, clustered by episode"
    unit: ClassVar[str] = "episodes"

    problem: Bellman
    sweep: Sweep | None = None
    given: Findings = field(default_factory=Findings)
    in_columns: "Callable[[Tree], pd.DataFrame] | None" = None
    by: Segments | None = None
    everyone: "PolicyValue | None" = None
    plain_states: bool = True
    lower_is_better: bool = False
    memo: Memo = field(default_factory=Memo)

    @property
    def spread(self) -> float:
        return self.problem.spread

    @functools.cached_property
    def weighting(self) -> WeightedEpisodes:
        return WeightedEpisodes(self.problem, self.sweep)

    def population(self, problem: Bellman, **changes: Any) -> "PolicyValue":
        """The value over other episodes or under other weights, by the same fits of Q."""
        return replace(
            self, problem=problem, everyone=self.everyone or self, memo=Memo(), **changes
        )

    def check(self, runner: Runner) -> Findings:
        return self.given + self.coverage(runner)[0] + check_dropout(self.problem, self._occupancy)

    def widened(self, found: Estimation, given: Findings, runner: Runner) -> Estimation:
        answer = found.number.inflated(design_effect(self.problem, self._occupancy))
        return super().widened(replace(found, answer=answer), given, runner)

    def coverage(self, runner: Runner) -> tuple[Findings, dict[str, Any]]:
        """What the logs lack of the policy's steps, and points that show it."""
        return self.memo.once(
            check_coverage,
            lambda: check_coverage(self.problem, self._occupancy(), self.states_in, runner.seed),
        )

    def states_in(self, query: Query) -> "pd.DataFrame":
        """The states of a query, in the user's own columns."""
        domain = self.problem.domain
        in_columns = self.in_columns or functools.partial(named.in_columns, self.problem.logs)
        return in_columns(domain.states.decode(domain.state_of(query)))

    def _occupancy(self) -> np.ndarray:
        """Where states repeat, the solve knows just where the policy goes."""
        with contextlib.suppress(FitError):
            if self.problem.finite:
                return self.plain_solve().weights.clip(min=0) / len(self.problem)
        return occupancy(self.problem) * self.problem.row_weights

    def segments(self) -> Iterator[Segment]:
        for label, size in self.by.sizes.items() if self.by else ():
            yield Segment(
                label,
                size,
                functools.partial(
                    self.memo.once, ("segment", label), functools.partial(self._segment, label)
                ),
            )

    def _segment(self, label: str) -> "PolicyValue":
        """Where the observation tells the segment and states repeat, all steps inform it."""
        by, problem = cast(Segments, self.by), self.problem
        pooled = by.observed and problem.finite
        if not (
            logs := label in by.masks and starting_among(problem.as_logged, by.masks[label], pooled)
        ):
            raise InputError("None of its episodes has a usable step among those that were fitted.")
        own = on_logs(problem, logs, np.random.default_rng(0))
        own = own if pooled else replace(own, sample=f"episodes of {label}")
        step = functools.partial(within, column=by.column, label=label, pooled=pooled)
        given = self.given + check_episodes(by.sizes[label])
        return self.population(
            own, sweep=self.sweep and self.sweep.then(step), by=None, given=given
        )

    def plain_solve(self, base: Fit | None = None) -> ClosedForm:
        """A solve for this population: an exact one if states repeat, or else on Q's residuals."""
        problem = self.problem
        q = None if base is None or problem.finite else base.function

        def solve() -> ClosedForm:
            return closed_form(
                problem, plain_solve(equations(problem, q), q is None), self.sweep, q
            )

        return self.memo.once(("solve", None if q is None else base), solve)

    def moved(self, found: Estimation) -> Estimation:
        """Carries an estimation for `everyone` over to this population."""
        if self.everyone is None or found.fitted is None:
            return found
        own, usual = (each.plain_solve(found.fitted.fit) for each in (self, self.everyone))
        answer = found.number + own.answer - replace(usual.answer, unpaired={})
        answer = answer if found.number.has_errors else Answer(answer.value)
        return replace(found, answer=answer, fitted=found.fitted._replace(weights=own.weights))

    def bounded(self, found: Estimation, bounds: tuple[float, float] | None = None) -> Estimation:
        """Checks a fitted value against `bounds`, which hold a sum up to a horizon.

        By default they are those of the logged rewards.
        """
        problem = (self.everyone or self).problem
        bounds = bounds or problem.possible_returns()
        found = found.noting(check_range(found.number.value, bounds, problem.spread))
        if problem.finite_horizon is None:
            return found
        return replace(found, answer=found.number.within(*bounds))

    def solve(self, method: Method[Bellman], grid: Grid, runner: Runner) -> Estimation:
        root = self.everyone or self
        found = root.memo.once((method, repr(grid)), lambda: root._solve(method, grid, runner))
        return self.bounded(self.moved(found))

    def _solve(self, method: Method[Bellman], grid: Grid, runner: Runner) -> Estimation:
        method, fit = runner.search(method, self.problem, grid)
        answer = Answer(fit.value_on(self.problem))
        # A sandwich on features that were learned from the same rewards would be too narrow.
        learned = isinstance(method, NeuralMethod) and method.reads_rewards
        if isinstance(fit, Solved) and not learned:
            posed = self.problem if isinstance(fit, Counted) else method.pose(self.problem)
            fit, answer, _ = closed_form(posed, fit, self.sweep)
        return Estimation(
            answer=answer,
            covers=f"{self.noise}, and nothing else" if answer.has_errors else "",
            settings=method.settings(),
            findings=Findings(measured=dict(fit.diagnostics)),
            needs_check=True,
            fitted=Fitted(self.problem, fit),
            reported={"curve": tuple(map(float, fit.curve))},
        )

    def judge(self, found: Estimation, reference: Estimation | None) -> Findings:
        problem, fit = self.problem, found.fitted and found.fitted.fit
        findings, correction, best = Findings(), 0.0, (reference or found).number
        tolerance = material_size(best.value, problem.spread)
        if reference:
            if fit and reference.fitted and self.everyone is None:
                weights = reference.fitted.weights
                findings, correction = check_weighted_moment(problem, fit, weights, best.value)
            findings.measured["auto_value"] = best.value
            allowed = max(tolerance, 2 * best.bias + best.stderr)
            apart = check_agreement(found.number, best, reference.method, allowed)
            correction = correction or bool(apart.notices) * (best.value - found.number.value)
            findings += apart
        if not fit:
            return findings
        problem = (self.everyone or self).problem
        findings += check_first_stage(problem, fit, 0.0 if correction else 3 / problem.horizon)
        return findings + check_convergence(problem, fit, tolerance, correction)

    def behaviour_value(self, runner: Runner) -> Answer[float] | None:
        try:
            found = runner.once("behaviour", lambda: behaviour_value(self.problem))
        except FitError:
            return None
        return found.inflated(design_effect(self.problem))

    def confounding(self, strength: float, fitted: Fitted | None, runner: Runner) -> Confounding:
        problem, grid = self.problem, grid_with(strength, POINTS)
        fit = fitted.fit if fitted and not problem.finite else self.plain_solve().fit
        shift = RobustBellman(problem, fit.function, runner.seed).shift(strength, grid)
        scale = runner.once(benchmarks, lambda: self._benchmarks(runner))
        return Confounding(strength, grid, {"value": shift}, scale)

    def _benchmarks(self, runner: Runner) -> dict[str, float]:
        """What each of the user's columns is worth."""
        logs = self.problem.episodes
        rows = subsample(np.arange(len(logs)), _BENCHMARK_ROWS, np.random.default_rng(runner.seed))
        in_columns = self.in_columns or functools.partial(named.in_columns, logs)
        columns = {
            str(name): x.factorize()[0]
            if x.dtype.kind not in "biuf" or (x.dtype.kind != "f" and x.nunique() <= _FEW_VALUES)
            else x.to_numpy(float)
            for name, x in in_columns(trees.take(logs.observations, rows)).items()
        }
        weights = (
            logs.weights
            if self.problem.weighted and logs.weights is not None
            else np.ones(len(logs))
        )
        return benchmarks(columns, logs.actions[rows], weights[rows], runner.seed)

    def function(self, fitted: Fitted) -> QFunction | None:
        return QFunction.of(fitted) if self.plain_states else None
