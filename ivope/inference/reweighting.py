"""What a fitted value misses if the logger read something that the state lacks.

Weighting each step by μ̂(a|s)/μ, the logger's chance of its action given the state alone over the
one that it really used, makes the action independent of what was hidden. No weights multiply along
an episode, so this serves any horizon. It is exact only if what was hidden is new at every step.
"""

import numpy as np

from ivope.core.features import Function
from ivope.core.rows import chunks
from ivope.inference.answer import Answer
from ivope.inference.influence import answer
from ivope.nuisance import estimated_propensities
from ivope.problems.bellman import Bellman
from ivope.training.runner import Runner


def deconfounded(
    problem: Bellman, q: Function, weights: np.ndarray, runner: Runner
) -> Answer[float]:
    """How far that moves the value, to first order, given each row's weight in it."""
    logs, rows = problem.logs, problem.rows

    def ratios() -> np.ndarray:
        states, count = problem.domain.state_of(rows.instrument), int(logs.actions.max()) + 1
        blind = estimated_propensities(states, logs.actions, count, problem.blocks, runner.seed)
        return np.asarray(blind / logs.propensities)

    residuals = np.concatenate([chunk.residual(q) for chunk in chunks(rows, 1 << 16)])
    terms = weights * (runner.once("blind over logged", ratios) - 1) * residuals
    shift = problem.spread * float(terms.mean())
    return answer(problem, shift, terms - terms.mean(), np.zeros(len(problem.start_groups)))
