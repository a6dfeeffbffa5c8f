"""The default estimator on episodes: a fitted value, and what any propensities say of it."""

from dataclasses import replace
from functools import partial

import numpy as np

from ivope.auto import counting, learning, weights
from ivope.auto.blend import Candidate, blend
from ivope.auto.bridged import bridged
from ivope.auto.settings import AutoSettings
from ivope.checks.few_groups import check_episodes
from ivope.checks.findings import Findings
from ivope.checks.history import check_past
from ivope.checks.tails import check_tails
from ivope.errors import FitError
from ivope.estimands.base import Estimation
from ivope.estimands.bridged_value import BridgedValue
from ivope.estimands.policy_value import PolicyValue
from ivope.inference.past_shift import PastShift
from ivope.methods.parts.two_stage import Counted
from ivope.training.runner import Runner


def fitted_value(
    config: AutoSettings, estimand: PolicyValue, runner: Runner, _: Candidate | None
) -> Candidate:
    """Counts exactly where states repeat, and otherwise blends estimates by their backtests."""
    root, problem = estimand.everyone or estimand, estimand.problem
    counts = counting.suffices(config, root)
    recipe = counting.count if counts else learning.learn
    whole, found = recipe(config, root, runner), recipe(config, estimand, runner)
    # A model may show a policy earning more in a step than was ever logged.
    bounds = root.problem.possible_returns() if counts else whole.number.bounds
    found, implied = estimand.bounded(found, bounds), found.solved.weights
    tails = check_tails(problem, implied)
    if np.ptp(problem.episodes.rewards) or not any(tails.unseen):
        found = replace(found, answer=replace(found.number, bounds=bounds))
    limits = found.limits + tails + check_episodes(int(problem.groups.max()) + 1)
    effective = np.abs(implied).sum() ** 2 / max(np.sum(implied**2), 1e-300)
    limits.measured["effective_rows"] = float(effective)
    # A segment may be too small to show a hidden state, and in the whole two may cancel.
    hidden = root.memo.once("hidden", lambda: _hidden(root, whole, runner))
    if problem.sample != root.problem.sample and hidden.supported:
        hidden += _hidden(estimand, found, runner)
    found = found.noting(estimand.memo.once("hidden", lambda: hidden))
    found = replace(found, answer=tails.added_to(found.number), limits=limits)
    found = replace(found, picture=estimand.coverage(runner)[1])
    return Candidate(found.noting(Findings(measured={"approximation_error": found.number.bias})))


def _hidden(estimand: PolicyValue, fitted: Estimation, runner: Runner) -> Findings:
    problem, fit, found = estimand.problem, fitted.solved.fit, Findings()
    try:
        past = runner.once("past", lambda: PastShift.of(problem))
        return check_past(problem, past, fit.function, fitted.number, isinstance(fit, Counted))
    except FitError:
        found.warn("unchecked", "The logs were not checked for hidden state, as its solve failed.")
        return found


# Each gets the settings, the estimand, the runner, and the blend of those before it.
CANDIDATES = {
    "fitted Q": fitted_value,
    "dr": weights.doubly_robust,
    "reweighted steps": weights.reweighted_steps,
}


class Auto(AutoSettings):
    """Blends `CANDIDATES`. With proxies, it sets a bridge beside that."""

    def estimate(self, estimand: PolicyValue | BridgedValue, runner: Runner) -> Estimation:
        plain = estimand.plain if isinstance(estimand, BridgedValue) else estimand
        proposals = {name: partial(each, self, plain, runner) for name, each in CANDIDATES.items()}
        found = blend(proposals, plain.spread).found
        if isinstance(estimand, BridgedValue):
            return bridged(estimand, found, runner)
        # Weights can make up for a hidden state, but no other fit of Q can.
        hidden = plain.memo.get("hidden", Findings())
        return replace(
            found,
            covers=f"{estimand.noise}, and {found.covers}",
            findings=found.limits + found.findings,
            limits=found.limits + hidden,
        )
