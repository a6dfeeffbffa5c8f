"""The recipe for states that repeat: an exact solve, which errs only in cells without data."""

from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from ivope.auto.settings import AutoSettings
from ivope.checks.coverage import avoids_cells
from ivope.checks.findings import Findings, material_size
from ivope.checks.log_next import percent
from ivope.core.tabular import Tabular
from ivope.estimands.base import Estimation, Fitted
from ivope.estimands.policy_value import PolicyValue
from ivope.methods.parts.two_stage import Counted
from ivope.training.runner import Runner

_UNSEEN_TO_GENERALISE = 0.02  # Of the policy's steps. Past that a network does better, empirically.


class Unseen(NamedTuple):
    """A table's cells, the share of the policy's steps in none, and the error that may bring."""

    cells: Tabular
    share: float
    error: float


def suffices(config: AutoSettings, estimand: PolicyValue) -> bool:
    """Whether states repeat, and the policy hardly leaves the cells that have data."""
    problem = estimand.problem
    if not problem.finite or config.network is not None:
        return False
    # States that are mere names give a network nothing to generalise from.
    named = problem.domain.states.categories is not None
    return (
        named
        or estimand.memo.once(Unseen, lambda: _unseen(estimand))[0].share <= _UNSEEN_TO_GENERALISE
    )


def count(config: AutoSettings, estimand: PolicyValue, runner: Runner) -> Estimation:
    """Solves with a coefficient for each logged state and action."""
    return estimand.memo.once(count, lambda: _count(estimand, runner))


def _count(estimand: PolicyValue, runner: Runner) -> Estimation:
    problem, (fit, answer, weights) = estimand.problem, estimand.plain_solve()
    unseen, steps = estimand.memo.once(Unseen, lambda: _unseen(estimand))
    # Two policies share this error only as far as they leave the logs at the same places.
    parts = unseen.error * np.sqrt(steps / (steps.sum() or 1))
    biases = {f"unseen action {k}": part for k, part in enumerate(parts.T) if part.any()}
    recipe = f"an exact solve for {unseen.cells.size:,} pairs of a state and an action"
    covered, share = Findings(), percent(unseen.share)
    # Steps into such cells may be rare, and still add up over an episode.
    matters = unseen.error > material_size(answer.value, problem.spread)
    if matters and estimand.coverage(runner)[0].supported:
        covered.warn(
            "low_coverage",
            f"Some of the policy's steps ({share}) take an action that was never logged in their "
            "state, and together they matter. The interval allows for that. Log more episodes, in "
            "which the behaviour policy tries every action.",
            None if avoids_cells(unseen.cells) else "rough",
        )
    return Estimation(
        answer=replace(answer, biases=biases),
        covers="the states and actions without data",
        findings=Findings(measured={"recipe": recipe, **fit.diagnostics}),
        limits=covered,
        fitted=Fitted(problem, fit, weights),
    )


def _unseen(estimand: PolicyValue) -> tuple[Unseen, np.ndarray]:
    """Where the policy leaves the cells, and its steps by state and action when it does."""
    problem, (solved, _, weights) = estimand.problem, estimand.plain_solve()
    fit = cast(Counted, solved)
    steps = fit.z.unseen_cells(problem.rows.noisy, weights.clip(min=0) / len(weights))
    steps += fit.z.unseen_cells(problem.target, problem.start_weights / len(problem.start_groups))
    typical, total = _typical_gap(fit), float(steps.sum())
    error = problem.spread * min(total * typical, 2 + typical)
    return Unseen(fit.z, min(1.0, total / float(np.abs(weights).mean() or 1)), error), steps


def _typical_gap(fit: Counted) -> float:
    """An unseen cell stands for its state's average. The rarest cells show how far off that is."""
    values, counts = np.zeros(fit.z.counts.shape), fit.z.counts
    values[counts > 0] = fit.solution.theta
    gaps = values - (values * counts).sum(1, keepdims=True) / counts.sum(1, keepdims=True)
    comparable = (counts > 0) & (counts <= counts.sum(1, keepdims=True) / 2)
    if not comparable.any():
        return 1.0
    rare = comparable & (counts <= np.quantile(counts[comparable], 0.25))
    return float(np.sqrt(np.mean(gaps[rare] ** 2)))
