"""The features and the ridge regression that both kinds of model start from."""

from collections.abc import Callable

import numpy as np

from ivope.core.basis import Basis, Columns
from ivope.core.ridge import Ridge, block_ridge

_LANDMARKS = 200
_TRAINING_CELLS = 30_000_000  # Rows times features. Past that, a model trains on a sample.
_SOLVE_COST = 2.5e8  # Regressions times the cube of their features.


def strongest(scores: np.ndarray, regressions: int) -> np.ndarray:
    """As many of the best features as can be afforded."""
    return np.sort(np.argsort(-scores, kind="stable")[: int(np.cbrt(_SOLVE_COST / regressions))])


def regress(
    features: np.ndarray, targets: np.ndarray, blocks: np.ndarray
) -> tuple[np.ndarray, Ridge]:
    """Regresses centred targets on centred features. Gives the features kept, and the fit."""
    crosses = (targets.T @ features).astype(np.float64)
    sizes = np.einsum("ij,ij->j", features, features) + 1e-9
    kept = strongest((crosses**2).sum(0) / sizes, 1)
    some = features[:, kept].astype(np.float64)
    squares = float(np.square(targets).sum(dtype=np.float64))
    gram = (some.T @ some)[None]
    return kept, block_ridge(gram, crosses[:, kept], squares, targets.size, blocks[kept])


def fitted_basis(
    columns: Columns,
    rows: np.ndarray,
    targets: Callable[[np.ndarray], np.ndarray],
    rng: np.random.Generator,
) -> tuple[Basis, np.ndarray]:
    """A basis whose kernel heeds what an additive fit finds, and the rows that it can afford."""
    basis, some = Basis.of(columns, rows, rng), rows[:10_000]
    sample, wanted = basis(columns, some), targets(some)
    centred = sample - sample.mean(0)
    kept, ridge = regress(centred, wanted - wanted.mean(0), basis.blocks)
    variables, relevance = basis.variables[kept], np.zeros(basis.variables.max(initial=-1) + 1)
    for variable in np.unique(variables):
        own = variables == variable
        effect = centred[:2000, kept[own]] @ ridge.coefficients[:, own].T
        relevance[variable] = np.sqrt(np.square(effect).mean())
    basis = basis.with_kernel(sample, relevance, min(_LANDMARKS, 1 + len(rows) // 4))
    return basis, rows[: _TRAINING_CELLS // max(len(basis.blocks), 1)]
