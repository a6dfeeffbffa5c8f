"""The default method on tables: what suits the roles, and claims no more than they can show."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ivope.auto.partially_linear import PartiallyLinear
from ivope.checks.findings import Findings
from ivope.data.tables.table import Table
from ivope.errors import FitError, InputError
from ivope.estimators import back_door
from ivope.estimators.protocol import Estimation, Fitted
from ivope.estimators.searched import Searched
from ivope.estimators.tables import EffectQuestion, TableQuestion, can_drift
from ivope.inference.answer import Value
from ivope.methods.parts.base import Method
from ivope.methods.parts.criterion import Criterion, Score
from ivope.methods.parts.partial import Partial
from ivope.methods.parts.settings import Config, Count, Flag
from ivope.methods.registry import TABLE_METHODS
from ivope.methods.two_sls import obstacle
from ivope.problems.tables import TableProblem, identified
from ivope.training.runner import Runner

_SEARCH_ROWS = 20_000
_FEWEST_FOR_NETWORKS = 500
# Scripts may read these diagnostics whatever was chosen, so they are null unless a kernel was.
_KERNEL_FACTS = ("size", "bandwidth", "stage1_ridge", "stage2_ridge", "stage1_missed")


# The kernel and the network that are tried.
_KERNEL_AND_NETWORK = {
    "instruments": ("kiv", "dfiv"),
    "proxies": ("kpv", "dfpv"),
    "covariates": ("kernel", "neural"),
    "mediators": ("kernel", "neural"),
}


def referee(table: Table) -> "Searched[TableProblem] | TableAuto":
    """The estimator that checks those whose own errors are incomplete."""
    if can_drift(identified(table)):
        return TableAuto()
    return Searched(TABLE_METHODS[table.design][_KERNEL_AND_NETWORK[table.design][0]])


class _Made(NamedTuple):
    """An estimate, the name of what made it, that in words, and the scores of any contest."""

    found: Estimation[TableProblem, Any]
    chosen: str
    recipe: str
    scores: dict[str, float | None]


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

    def estimate(
        self, question: TableQuestion[Value], runner: Runner
    ) -> Estimation[TableProblem, Value]:
        found, chosen, recipe, scores = self._estimate(question, runner)
        unscored = dict.fromkeys(("2sls", *_KERNEL_AND_NETWORK[question.table.design]))
        facts = {"recipe": recipe, "chosen": chosen, "scores": unscored | scores}
        findings = Findings(measured=dict.fromkeys(_KERNEL_FACTS) | facts)
        return replace(found, settings=self.settings(), findings=findings + found.findings)

    def _estimate(self, question: TableQuestion[Any], runner: Runner) -> _Made:
        table, problem, conditional = question.table, question.problem, False
        if isinstance(question, EffectQuestion):
            conditional = bool(question.wanted.at.covariates)
            if table.design == "covariates" and back_door.suits(table, question.wanted):
                found = back_door.BackDoorDR().estimate(question, runner)
                return _Made(found, "dr", "dr, on cross-fitted outcomes and propensities", {})
        if not (problem.mediated or obstacle(problem)):
            # An instrument with two levels shows one effect, the compliers', unless more is asked.
            line = PartiallyLinear(varying=conditional or not table.has_two_levels("instruments"))
            found = question.answer_with(line, {}, runner)
            fit = found.fitted.fit if found.fitted else None
            # With nothing to take out, a kernel or a network suits a curved bridge better.
            bare = table.design == "proxies" and problem.plain and not table["covariates"]
            if not (bare and isinstance(fit, Partial) and not fit.straight):
                return _Made(found, line.name, "a partially linear fit, cross-fitted", {})
        if not problem.plain:
            raise InputError(
                "--weights and --absorb need a design in which a line is identified: no mediators, "
                "no images, and a term among the instruments or treatment proxies for each "
                "confounded one. Leave them out, or change the roles."
            )
        kernel, network = (
            TABLE_METHODS[table.design][name] for name in _KERNEL_AND_NETWORK[table.design]
        )
        method, scores, rivals = runner.once(
            self, lambda: _choose(self, problem, kernel, network, runner)
        )
        why = f", the simplest of {', '.join(scores)} that fits held-out rows" * bool(scores)
        found = question.answer_with(method, {}, runner, rivals)
        return _Made(found, method.name, method.name + why, scores)


class Chosen(NamedTuple):
    """The method to fit on all rows, the scores, and the trial fits that did about as well."""

    method: Method[TableProblem]
    scores: dict[str, float | None]
    rivals: list[Fitted[TableProblem]]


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
    rivals = [
        Fitted(training, trials[m][0]) for m in trials if m is not best and not beaten(m, 2.0)
    ]
    return Chosen(best, {m.name: scores.get(m.name) for m in candidates}, rivals)
