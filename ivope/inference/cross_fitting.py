"""Cross-fits a method whose features are learned, so that its errors come from unseen rows."""

from dataclasses import replace

import numpy as np
from scipy import linalg

from ivope.core.features import Joined, Linear
from ivope.core.rows import chunks, take
from ivope.methods.parts.base import Fit, Method
from ivope.methods.parts.evidence import Shrunk
from ivope.methods.parts.linearised import Linearised
from ivope.problems.tables import TableProblem
from ivope.training.runner import Runner

_FOLDS = 3  # The fewest whose fits show a spread, as each costs a network.


def cross_fitted(
    method: Method[TableProblem], problem: TableProblem, runner: Runner
) -> tuple[Fit, Fit]:
    """The mean of fits that each leave out a fold, and are corrected by its weighted residuals.

    The fits learn different features, so how far they differ shows the error of those. Gives the
    first of them too, whose stage 1 can be checked.
    """
    splits = problem.folds(_FOLDS, runner.seed)
    if len(splits) == 1:
        return (fit := runner.fit(method, problem)), fit
    fits = [runner.reseeded(k).fit(method, problem.only(s.train)) for k, s in enumerate(splits)]
    solved = [fit for fit in fits if isinstance(fit, Shrunk)]
    fold, count = np.zeros(len(problem), int), len(solved)
    loadings, thetas, biases = [], [], []
    for k, (fit, split) in enumerate(zip(solved, splits, strict=True)):
        fold[split.held], identity = k, np.eye(fit.x.size)
        loadings.append(fit.solution.dual(identity).T / len(split.held))
        moment = sum(_scores(problem, fit, index).sum(0) for index in chunks(split.held))
        thetas.append(fit.function.theta + loadings[-1] @ moment)
        biases.append(fit.bias(identity))
    features = Joined(tuple(fit.function.features for fit in solved))
    # Takes each fit's coefficients to those of the joined features, which share one constant.
    places = linalg.block_diag(*(np.eye(len(theta))[1:] for theta in thetas))
    constants = np.concatenate([np.arange(len(theta)) == 0 for theta in thetas])
    joining = np.vstack([constants, places])
    each = joining @ linalg.block_diag(*(theta[:, None] for theta in thetas))
    theta = each.mean(1)
    spread = (each.T - theta) / np.sqrt(count - 1)
    shrinkage = linalg.block_diag(*biases) @ joining.T / np.sqrt(count)

    def scores(index: np.ndarray) -> np.ndarray:
        blocks = [np.zeros((len(index), fit.z.size)) for fit in solved]
        for k in np.unique(fold[index]):
            own = fold[index] == k
            blocks[k][own] = _scores(problem, solved[k], index[own])
        return np.hstack(blocks)

    whole = Linearised(
        function=Linear(features, theta),
        scores=scores,
        loading=joining @ linalg.block_diag(*loadings) / count,
        bias=np.vstack([spread, shrinkage]),
        parameters=0,
    )
    first = solved[0]
    return replace(
        whole, steps=first.steps, diagnostics=first.diagnostics | {"folds": count}
    ), first


def _scores(problem: TableProblem, fit: Shrunk, index: np.ndarray) -> np.ndarray:
    rows = take(problem.rows, index)
    return fit.z.design(rows.instrument) * rows.residual(fit.function)[:, None]
