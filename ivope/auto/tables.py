"""The default method on tables: the simplest candidate that held-out rows don't speak against."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ivope.checks.findings import Findings
from ivope.data.tables.table import Table
from ivope.errors import FitError
from ivope.estimators.protocol import Estimation, Fitted
from ivope.estimators.searched import Searched
from ivope.estimators.tables import TableQuestion
from ivope.inference.answer import Value
from ivope.methods.parts.base import Method
from ivope.methods.parts.criterion import Criterion, Score
from ivope.methods.parts.settings import Config, Count, Flag
from ivope.methods.registry import TABLE_METHODS
from ivope.methods.two_sls import TwoSLS, obstacle
from ivope.problems.tables import TableProblem
from ivope.training.runner import Runner

_SEARCH_ROWS = 20_000
_FEWEST_FOR_NETWORKS = 500


# The kernel and the network that are tried. The kernel also checks methods that give no errors.
_FAMILIES = {
    "instruments": ("kiv", "dfiv"),
    "proxies": ("kpv", "dfpv"),
    "covariates": ("kernel", "neural"),
    "mediators": ("kernel", "neural"),
}


def referee(table: Table) -> Searched[TableProblem]:
    """The estimator that checks those which give no errors of their own."""
    return Searched(TABLE_METHODS[table.design][_FAMILIES[table.design][0]])


class TableAuto(Config):
    """Chooses among a line, a kernel and a network.

    Attributes:
        networks: Whether a network is among the candidates.
        steps: Its number of updates.
    """

    name: str = "auto"
    networks: Flag = True
    steps: Count | None = None

    def estimate(
        self, question: TableQuestion[Value], runner: Runner
    ) -> Estimation[TableProblem, Value]:
        design = question.table.design
        kernel, network = (TABLE_METHODS[design][name] for name in _FAMILIES[design])
        method, scores, rivals = runner.once(
            self, lambda: _choose(self, question.problem, kernel, network, runner)
        )
        others = [question.read(*rival) for rival in rivals]
        found = question.answer_with(method, {}, runner, others)
        recipe = f"{method.name}, the simplest of {', '.join(scores)} that held-out rows bear out"
        facts = {
            "recipe": recipe if scores else method.name,
            "chosen": method.name,
            "scores": scores,
        }
        findings = Findings(measured=facts) + found.findings
        return replace(found, settings=self.settings(), findings=findings)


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
    candidates = [kernel] if problem.regression or obstacle(problem) else [TwoSLS(), kernel]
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

    def crooked(method: Method) -> bool:
        """A line can hardly overfit, so all rows can test it, and they see a gentler bend."""
        if not isinstance(method, TwoSLS):
            return False
        score = Criterion(sample, np.arange(len(sample)))(trials[method][0].function)
        return score.violation > score.stderr

    best = next((m for m in trials if not (beaten(m, 1.0) or crooked(m))), list(trials)[-1])
    scores = {
        m.name: criterion.of_residuals(residuals).violation for m, (_, residuals) in trials.items()
    }
    rivals = [
        Fitted(training, trials[m][0]) for m in trials if m is not best and not beaten(m, 2.0)
    ]
    return Chosen(best, {m.name: scores.get(m.name) for m in candidates}, rivals)
