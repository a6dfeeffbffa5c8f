"""The default estimator for a bandit without proxies."""

from dataclasses import replace

import numpy as np

from ivope.checks.confounding import check_confounding
from ivope.checks.grades import UNSUPPORTED
from ivope.estimators.protocol import Estimation
from ivope.estimators.weighted import DoublyRobust, HasWeights, Weighable, Weighed, Weighted
from ivope.inference.answer import Answer
from ivope.problems.problem import Problem
from ivope.training.runner import Runner


class BanditAuto(Weighted):
    """Doubly robust, with the noisy part of its correction shrunk towards the model.

    That part, g, comes from the weight above the weights' root mean square. If its mean is b and
    its variance v, the least squared error keeps b² / (b² + v) of it. Given g, b² is expected to
    be g² + v, so half is kept where g is noise, and all of it where g is far beyond that.
    """

    name: str = "auto"

    def answer(self, question: Weighable, weighed: Weighed, runner: Runner) -> Answer[float]:
        weighing, (baseline, errors) = weighed.weighing, question.residuals(runner)
        whole = DoublyRobust().answer(question, weighed, runner)
        weights = weighing.weights / (weighing.weights.mean() or 1)
        excess = (weights - np.sqrt(np.mean(weights**2))).clip(min=0)
        part = weighing.mean(excess * errors)
        # The few rows with large weights may be fitted well by luck, so their noise is also pooled.
        noise = max(part.stderr**2, np.mean(excess**2) * np.mean(errors**2) / len(errors))
        dropped = noise / (part.value**2 + 2 * noise) if noise else 0.0
        shrunk = weighing.mean(baseline + (weights - dropped * excess) * errors)
        value = float(np.clip(shrunk.value, *whole.bounds))
        return Answer(value, shrunk.samples, bounds=whole.bounds).checked_by(whole)

    def estimate(self, question: HasWeights, runner: Runner) -> Estimation[Problem, float]:
        logs = question.weighable
        weighed, residuals = logs.weigh(self, runner), logs.residuals(runner)
        found = self.estimation(logs, weighed, self.answer(logs, weighed, runner))
        weighing, spread = weighed.weighing, float(weighed.weighing.rewards.std())
        robust = weighing.mean(weighing.terms(residuals, True))
        modelled = weighing.mean(np.asarray(residuals.baseline))
        found.findings.measured["model_value"] = modelled.value
        sound = not any(notice.code in UNSUPPORTED for notice in found.findings.notices)
        if (
            weighed.estimated
            or not sound
            or not check_confounding(robust, modelled, spread).notices
        ):
            return found
        # A poor model would disagree too. Weights that know only the covariates make up for that.
        blind = logs.weigh(self.changed(estimate_propensities=True), runner).weighing
        apart = check_confounding(robust, blind.mean(blind.terms(residuals, True)), spread)
        return replace(found, findings=found.findings + apart)
