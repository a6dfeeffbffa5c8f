"""The recipe for states that repeat: an exact solve, which errs only in cells without data."""

from dataclasses import replace

import numpy as np

from ivope.auto.found import Found
from ivope.checks.coverage import Unseen
from ivope.inference.influence import closed_form
from ivope.methods.parts.two_stage import Counted, cell_fit
from ivope.problems.bellman import Bellman
from ivope.training.sweep import Sweep


def count(problem: Bellman, sweep: Sweep) -> Found:
    """Solves with a coefficient for each logged state and action."""
    fit, answer, weights = closed_form(problem, cell_fit(problem), sweep)
    cells, starts = fit.z, len(problem.target.weights)
    steps = cells.unseen_cells(problem.rows.noisy, weights.clip(min=0) / len(weights))
    steps += cells.unseen_cells(problem.target, np.full(starts, 1 / starts))
    typical, total = _typical_gap(fit), float(steps.sum())
    error = problem.spread * min(total * typical, 2 + typical)
    # Two policies share this error only as far as they leave the logs at the same places.
    parts = error * np.sqrt(steps / (total or 1))
    biases = {f"unseen action {k}": part for k, part in enumerate(parts.T) if part.any()}
    recipe = f"an exact solve for {cells.size:,} pairs of a state and an action"
    return Found(
        fit=replace(fit, diagnostics={"recipe": recipe, **fit.diagnostics}),
        answer=replace(answer, biases=biases),
        covers="the states and actions without data",
        weights=weights,
        occupancy=weights.clip(min=0) / len(weights),
        unseen=Unseen(cells, min(1.0, total / float(np.abs(weights).mean() or 1)), error),
    )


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
