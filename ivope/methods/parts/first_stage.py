"""What the instruments predict of the confounded columns, in any way, beyond the covariates."""

import numpy as np

from ivope.core.ridge import block_ridge
from ivope.methods.parts.bases import Variables, affordable, expanded, leading
from ivope.methods.parts.controls import Controls, LinearControls, terms_of
from ivope.methods.parts.partial import TARGETS
from ivope.nuisance.residuals import Residualiser
from ivope.problems.tables import TableProblem

_EXCLUDED = ("instruments", "treatment_proxies")
_FEATURES, _MODIFIERS = 60, 10  # Budgets of time: landmarks, and covariates that multiply Z.


def learned_first_stage(problem: TableProblem, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The confounded columns and their cross-fitted predictions, both free of what Z and X share.

    Every predictor is a function of the instruments less its own prediction from the shared
    columns, so it can gain nothing from a curve in those.
    """
    own, z = problem.own_columns().astype(float), terms_of(problem.instruments, _EXCLUDED)
    own, shared = leading(own, TARGETS), [b.role for b in problem.regressors[: problem.shared]]
    linear = LinearControls(problem, shared)
    controls = Controls.flexible(linear, np.hstack([own, leading(z, TARGETS)]), seed)
    targets, size = controls.residuals(own), affordable(len(own), _FEATURES)
    kernels = Variables(problem.instruments, _EXCLUDED, seed).kernels(targets, (1.0,), size)
    parts = [
        controls.residuals(x) for x in (z, *(expanded(k, problem.instruments) for k in kernels))
    ]
    context = Variables(problem.regressors, shared, seed)
    if len(context.columns):
        modifiers = leading(expanded(context.linear(), problem.regressors), _MODIFIERS)
        products = leading(parts[0], TARGETS)[:, :, None] * modifiers[:, None]
        parts.append(controls.residuals(products.reshape(len(own), -1) / linear.root))
    design = np.hstack(parts)
    blocks = np.repeat(np.arange(len(parts)), [part.shape[1] for part in parts])
    squares = float(np.sum(targets**2))
    fit = block_ridge((design.T @ design)[None], targets.T @ design, squares, targets.size, blocks)
    held_out = Residualiser(design, 0 * controls.fold, controls.fold)
    return targets, targets - held_out(targets, fit.penalties.clip(1e-9, 1e30))
