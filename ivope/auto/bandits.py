"""The default estimator for a bandit without proxies."""

from dataclasses import replace

import numpy as np

from ivope.checks.confounding import check_confounding
from ivope.checks.findings import Findings
from ivope.estimands.base import Estimation
from ivope.estimands.weighting import Weighting, Weights
from ivope.estimators.importance import DoublyRobust, WeightedValue
from ivope.inference.answer import Answer
from ivope.training.runner import Runner


class BanditAuto(DoublyRobust):
    """Doubly robust, with the noisy part of its correction shrunk towards the model.

    That part, g, comes from the weight above the weights' root mean square. If its mean is b and
    its variance v, the least squared error keeps b² / (b² + v) of it. Given g, b² is expected to
    be g² + v, so half is kept where g is noise, and all of it where g is far beyond that.
    """

    name: str = "auto"

    def answer(self, logs: Weighting, weights: Weights, runner: Runner) -> Answer[float]:
        units, (baseline, errors) = weights.sample.units, logs.residuals(runner)
        whole = super().answer(logs, weights, runner)
        ratios = weights.sample.weights / (weights.balance.mean or 1)
        excess = (ratios - np.sqrt(units.mean(ratios**2).value)).clip(min=0)
        part = units.mean(excess * errors)
        # The few rows with large weights may be fitted well by chance, so their noise is pooled.
        pooled = units.mean(excess**2).value * units.mean(errors**2).value / weights.balance.units
        noise = max(part.stderr**2, pooled)
        dropped = noise / (part.value**2 + 2 * noise) if noise else 0.0
        shrunk = units.mean(baseline + (ratios - dropped * excess) * errors)
        return shrunk.within(*whole.bounds).holding("dr", whole)

    def beside(self, own: Answer[float], weighted: Answer[float]) -> Answer[float]:
        """The weights are followed, as they are wherever a fit disagrees with them."""
        return weighted.holding("dr", own)

    def estimate(self, estimand: WeightedValue, runner: Runner) -> Estimation:
        """All that it finds is about the logs, so it holds for any method that it checks."""
        found = self._tested(estimand, runner)
        return replace(found, limits=found.findings)

    def _tested(self, estimand: WeightedValue, runner: Runner) -> Estimation:
        found, logs = super().estimate(estimand, runner), estimand.weighting
        weights = logs.weights(self.estimate_propensities, self.kernel_width, runner)
        residuals, units = logs.residuals(runner), weights.sample.units
        robust = units.mean(weights.sample.terms(residuals, True))
        modelled = units.mean(np.asarray(residuals.baseline))
        found = found.noting(Findings(measured={"model_value": modelled.value}))
        apart = check_confounding(robust, modelled, estimand.spread)
        if weights.estimated or not found.findings.supported or not apart.notices:
            return found
        # A poor model would disagree too. Weights that know only the covariates make up for that.
        blind = units.mean(
            logs.weights(True, self.kernel_width, runner).sample.terms(residuals, True)
        )
        return found.noting(check_confounding(robust, blind, estimand.spread))
