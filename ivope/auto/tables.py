"""The default method on tables: what suits the roles, and claims no more than they can show."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ivope.auto.blend import Candidate, blend
from ivope.auto.partially_linear import PartiallyLinear
from ivope.checks.categories import has_sparse_confounder
from ivope.checks.findings import Findings
from ivope.errors import FitError, InputError
from ivope.estimands.base import Estimation
from ivope.estimands.effect import TreatmentEffect
from ivope.estimands.tables import FittedAverage, can_drift
from ivope.estimators import back_door
from ivope.estimators.fitted import Searched
from ivope.inference.response import respondents
from ivope.methods.parts.base import Fit, Method
from ivope.methods.parts.criterion import Criterion, Score
from ivope.methods.parts.partial import Partial
from ivope.methods.parts.settings import Config, Count, Flag
from ivope.methods.registry import TABLE_METHODS
from ivope.methods.two_sls import obstacle
from ivope.problems.tables import TableProblem
from ivope.training.runner import Runner

_SEARCH_ROWS = 20_000  # A budget of time.
_FEWEST_FOR_NETWORKS = 500  # Empirical: with fewer rows, the kernel wins.
# Scripts may read these diagnostics whatever was chosen, so they are null unless a kernel was.
_KERNEL_FACTS = ("size", "bandwidth", "stage1_ridge", "stage2_ridge", "stage1_missed")


# The kernel and the network that are tried.
_KERNEL_AND_NETWORK = {
    "instruments": ("kiv", "dfiv"),
    "proxies": ("kpv", "dfpv"),
    "covariates": ("kernel", "neural"),
    "mediators": ("kernel", "neural"),
}


def reference_for(estimand: FittedAverage) -> "Searched | TableAuto":
    """The estimator that checks those whose own errors are incomplete."""
    if can_drift(estimand.problem):
        return TableAuto()
    design = estimand.table.design
    return Searched(TABLE_METHODS[design][_KERNEL_AND_NETWORK[design][0]])


class TableAuto(Config):
    """A partially linear fit or, for arms and a back door, the doubly robust estimate.

    Where no line is identified, as with mediators or images, it chooses a kernel or a network.

    Attributes:
        networks: Whether a network is among the candidates there.
        steps: Its number of updates.
    """

    name: str = "auto"
    networks: Flag = True
    steps: Count | None = None

    def estimate(self, estimand: FittedAverage, runner: Runner) -> Estimation:
        proposals = {name: partial(f, self, estimand, runner) for name, f in CANDIDATES.items()}
        found = blend(proposals, estimand.spread).found
        scores = dict.fromkeys(("2sls", *_KERNEL_AND_NETWORK[estimand.table.design]))
        findings = Findings(measured=dict.fromkeys(_KERNEL_FACTS)) + found.findings
        findings.measured["scores"] = scores | findings.measured.get("scores", {})
        return replace(found, settings=self.settings(), findings=findings)


def _offer(found: Estimation, chosen: str, recipe: str) -> Candidate:
    return Candidate(found.noting(Findings(measured={"recipe": recipe, "chosen": chosen})))


def doubly_robust(
    config: TableAuto, estimand: FittedAverage, runner: Runner, so_far: Candidate | None
) -> Candidate | None:
    """For arms and a back door, unless only a comparison within each level would do."""
    if not isinstance(estimand, TreatmentEffect) or estimand.table.design != "covariates":
        return None
    if so_far or back_door.obstacle(estimand) or has_sparse_confounder(estimand.table):
        return None
    found = back_door.BackDoorDR().estimate(estimand, runner)
    return _offer(found, "dr", "dr, on cross-fitted outcomes and propensities")


def partially_linear(
    config: TableAuto, estimand: FittedAverage, runner: Runner, so_far: Candidate | None
) -> Candidate | None:
    """Wherever a line is identified."""
    table, problem = estimand.table, estimand.problem
    if so_far or problem.mediated or obstacle(problem):
        return None
    at = estimand.at if isinstance(estimand, TreatmentEffect) else None
    given = tuple(at.covariates if at else ())
    # An instrument with two levels shows one effect, the compliers', unless more is asked.
    varying = bool(given) or not table.has_two_levels("instruments")
    line = PartiallyLinear(varying=varying, modifiers=given, learner=runner.learners.outcome)
    found = _on_respondents(line, estimand, runner)
    # With nothing to take out, a kernel or a network suits a curved bridge better.
    bare, fit = (
        table.design == "proxies"
        and problem.plain
        and table.seen.all()
        and not table["covariates"],
        found.solved.fit,
    )
    if bare and isinstance(fit, Partial) and not fit.straight:
        return None
    return _offer(found, line.name, "a partially linear fit, cross-fitted")


def _on_respondents(line: PartiallyLinear, estimand: FittedAverage, runner: Runner) -> Estimation:
    """Where outcomes are missing, the rows that have one are weighted to stand for all."""
    table = estimand.table
    if table.seen.all():
        return estimand.solve(line, {}, runner)
    some = respondents(table, runner)
    found = replace(estimand, table=some).solve(line, {}, runner.within("respondents"))
    scores = dict(found.number.scores)
    if "rows" in scores:
        scores["rows"] = np.bincount(some.unit_ids, scores["rows"], table.groups.max() + 1)
    answer = replace(found.number, scores=scores)
    return replace(found, answer=answer, others=found.others | {next(iter(found.others)): answer})


def kernel_or_network(
    config: TableAuto, estimand: FittedAverage, runner: Runner, so_far: Candidate | None
) -> Candidate | None:
    """Whichever fits held-out rows better."""
    design, problem = estimand.table.design, estimand.problem
    if so_far:
        return None
    if not problem.plain or runner.learners.outcome is not None:
        raise InputError(
            "--weights, --absorb and a learner need a design in which a line is identified: a term "
            "among the instruments or treatment proxies for each confounded one, and covariates "
            "for the learner to take out. Leave them out, or change the roles."
        )
    kernel, network = (TABLE_METHODS[design][name] for name in _KERNEL_AND_NETWORK[design])
    method, scores, rivals = runner.once(
        config, lambda: _choose(config, problem, kernel, network, runner)
    )
    why = f", the simplest of {', '.join(scores)} that fits held-out rows" * bool(scores)
    found = estimand.solve(method, {}, runner, rivals).noting(Findings(measured={"scores": scores}))
    if not estimand.table.seen.all():
        found.findings.warn(
            "dropped_rows",
            f"{method.name} can't weight rows, so those without an outcome were left out after "
            "all. The answer holds for rows like the others.",
        )
    return _offer(found, method.name, method.name + why)


# In order of preference. Each stands aside if one before it has answered.
CANDIDATES = {
    "dr": doubly_robust,
    "partially linear": partially_linear,
    "kernel or network": kernel_or_network,
}


class Chosen(NamedTuple):
    """The method to fit on all rows, the scores, and the trial fits that did about as well."""

    method: Method[TableProblem]
    scores: dict[str, float | None]
    rivals: list[tuple[TableProblem, Fit]]


def _choose(
    config: TableAuto,
    problem: TableProblem,
    kernel: Method[TableProblem],
    network: Method[TableProblem],
    runner: Runner,
) -> Chosen:
    """Fits each candidate on most of the rows, and scores it on the rest."""
    if config.steps:
        network = network.changed(steps=config.steps)
    if problem.has_images and config.networks:
        return Chosen(network, {}, [])
    candidates = [kernel]
    if config.networks and len(problem) >= _FEWEST_FOR_NETWORKS:
        candidates.append(network)
    if len(candidates) == 1:
        return Chosen(kernel, {}, [])
    sample = problem.sample(_SEARCH_ROWS, runner.seed)
    split = sample.folds(4, runner.seed)[0]
    training, criterion = sample.only(split.train), Criterion(sample, split.held)
    trials = {}
    for method in candidates:
        try:
            fit = runner.fit(method, training)
        except FitError:
            continue
        trials[method] = fit, criterion.rows.residual(fit.function)
    if not trials:
        raise FitError("Every candidate of auto failed. Check the table for extreme values.")

    def lead(first: Method, second: Method) -> Score:
        """How much worse the first does."""
        a, b = trials[first][1], trials[second][1]
        if problem.regression:
            gaps = a**2 - b**2
            return Score(float(gaps.mean()), float(gaps.std() / np.sqrt(len(gaps))))
        return criterion.of_residuals(a, less=b)

    def beaten(method: Method, margin: float) -> bool:
        leads = (lead(method, other) for other in trials if other is not method)
        return any(gap > margin * stderr for gap, stderr in leads)

    best = next((m for m in trials if not beaten(m, 1.0)), list(trials)[-1])
    scores = {
        m.name: criterion.of_residuals(residuals).violation for m, (_, residuals) in trials.items()
    }
    rivals = [(training, trials[m][0]) for m in trials if m is not best and not beaten(m, 2.0)]
    return Chosen(best, {m.name: scores.get(m.name) for m in candidates}, rivals)
