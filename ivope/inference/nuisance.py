"""Cross-fitted models of the outcome and of the logger's choice, for doubly robust estimates.

Each row is predicted by a model that saw nothing of its group, not even to choose a penalty.
Only the two numbers of a logistic link, for outcomes that take two values, come from all folds.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage, sparse, special

from ivope.core.basis import Basis, Columns
from ivope.core.ridge import Ridge, block_ridge, softmax_regression

_FOLDS = 5
_LANDMARKS = 200
_TRAINING_CELLS = 30_000_000  # Rows times features. Past that, a model trains on a sample.
_SOFTMAX_CELLS = 3_000_000  # Rows times actions.
_SOLVE_COST = 2.5e8  # Regressions times the cube of their features.
_CHUNK_ROWS = 8192

Model = Callable[[Columns, np.ndarray], np.ndarray]  # From some rows to a number for each action.


@dataclass(frozen=True, eq=False)
class CrossFitted:
    """A model for each fold, which predicts a number for every action.

    Attributes:
        columns: The inputs.
        fold: Each row's fold.
        models: For each fold, the model that was fitted without it.
    """

    columns: Columns
    fold: np.ndarray
    models: tuple[Model, ...]

    def _chunks(self, columns: Columns) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for k, model in enumerate(self.models):
            held = np.flatnonzero(self.fold == k)
            for start in range(0, len(held), _CHUNK_ROWS):
                rows = held[start : start + _CHUNK_ROWS]
                yield rows, model(columns, rows)

    def reduce(
        self,
        function: Callable[[np.ndarray, np.ndarray], np.ndarray],
        columns: Columns | None = None,
    ) -> np.ndarray:
        """Gathers `function(rows, predictions)` over chunks, at other inputs if they are given."""
        chunks = self._chunks(self.columns if columns is None else columns)
        rows, parts = zip(*((rows, function(rows, some)) for rows, some in chunks), strict=True)
        return np.concatenate(parts)[np.argsort(np.concatenate(rows))]

    def table(self, columns: Columns | None = None) -> np.ndarray:
        """All predictions, shape (rows, actions)."""
        return self.reduce(lambda _, predictions: predictions, columns)

    def at(self, actions: np.ndarray) -> np.ndarray:
        """Each row's prediction for one action."""
        return self.reduce(lambda rows, some: some[np.arange(len(rows)), actions[rows]])


def outcome_model(
    columns: Columns,
    actions: np.ndarray,
    num_actions: int,
    outcomes: np.ndarray,
    groups: np.ndarray,
    seed: int,
) -> CrossFitted:
    """Predicts the outcome of every action: a curve that all share, and a shrunken one for each.

    A continuous action goes among the columns, with `actions` all 0 and `num_actions` 1.
    """

    def fit(rows: np.ndarray, rng: np.random.Generator) -> Model:
        return fit_outcome(columns, actions, num_actions, outcomes, rows, rng)

    model = cross_fit(columns, groups, seed, fit)
    low, high = outcomes.min(), outcomes.max()
    if low < high and np.isin(outcomes, (low, high)).all():
        return _linked(model, actions, outcomes == high, low, high)
    return model


def _linked(
    model: CrossFitted, actions: np.ndarray, events: np.ndarray, low: float, high: float
) -> CrossFitted:
    """Passes predictions through a logistic curve (Platt, 1999), if that plainly improves them."""
    held = [np.flatnonzero(model.fold == k) for k in range(len(model.models))]
    held = [rows[:: 1 + len(rows) // _CHUNK_ROWS] for rows in held]
    pairs = zip(model.models, held, strict=True)
    plain = np.concatenate([m(model.columns, r)[np.arange(len(r)), actions[r]] for m, r in pairs])
    seen, center, scale = events[np.concatenate(held)], plain.mean(), plain.std() or 1.0
    design = np.column_stack([np.ones(len(plain)), (plain - center) / scale]).astype(np.float32)
    theta = softmax_regression(design, seen.astype(int), np.zeros(2), np.full(2, 0.5))
    shift, slope = theta[:, 1] - theta[:, 0]

    def link(predictions: np.ndarray) -> np.ndarray:
        return low + (high - low) * special.expit(shift + slope * (predictions - center) / scale)

    def linked(inner: Model) -> Model:
        return lambda columns, rows: link(inner(columns, rows))

    before, after = (np.sum((x - np.where(seen, high, low)) ** 2) for x in (plain, link(plain)))
    # By Akaike's rule, its two numbers must each save twice the mean squared error.
    if slope <= 0 or after > before * (1 - 4 / len(plain)):
        return model
    return replace(model, models=tuple(map(linked, model.models)))


def propensity_model(
    columns: Columns, actions: np.ndarray, num_actions: int, groups: np.ndarray, seed: int
) -> CrossFitted:
    """Predicts the chance of every action, by softmax regression."""

    def fit(rows: np.ndarray, rng: np.random.Generator) -> Model:
        return _fit_propensity(columns, actions, num_actions, rows, rng)

    return cross_fit(columns, groups, seed, fit)


def cross_fit(
    columns: Columns,
    groups: np.ndarray,
    seed: int,
    fit: Callable[[np.ndarray, np.random.Generator], Model],
) -> CrossFitted:
    """Calls `fit` on the rows outside each fold, which it gets in random order."""
    rng = np.random.default_rng(seed)
    if groups.max() < 1:
        groups = np.arange(len(groups)) * _FOLDS // len(groups)
    # On large data, half of the rows already fill a model.
    count = _FOLDS if len(groups) < 50_000 else 2
    fold = (rng.permutation(groups.max() + 1) % count)[groups]
    outside = (rng.permutation(np.flatnonzero(fold != k)) for k in range(fold.max() + 1))
    return CrossFitted(columns, fold, tuple(fit(rows, rng) for rows in outside))


def _strongest(scores: np.ndarray, regressions: int) -> np.ndarray:
    """As many of the best features as can be afforded."""
    return np.sort(np.argsort(-scores, kind="stable")[: int(np.cbrt(_SOLVE_COST / regressions))])


def _one_design(
    features: np.ndarray, targets: np.ndarray, blocks: np.ndarray
) -> tuple[np.ndarray, Ridge]:
    """Regresses centred targets on centred features. Gives the features kept, and the fit."""
    crosses = (targets.T @ features).astype(np.float64)
    sizes = np.einsum("ij,ij->j", features, features) + 1e-9
    kept = _strongest((crosses**2).sum(0) / sizes, 1)
    some = features[:, kept].astype(np.float64)
    squares = float(np.square(targets).sum(dtype=np.float64))
    gram = (some.T @ some)[None]
    return kept, block_ridge(gram, crosses[:, kept], squares, targets.size, blocks[kept])


def _basis(
    columns: Columns,
    rows: np.ndarray,
    targets: Callable[[np.ndarray], np.ndarray],
    rng: np.random.Generator,
) -> tuple[Basis, np.ndarray]:
    """A basis whose kernel heeds what an additive fit finds, and the rows that it can afford."""
    basis, some = Basis.of(columns, rows, rng), rows[:10_000]
    sample, wanted = basis(columns, some), targets(some)
    centred = sample - sample.mean(0)
    kept, ridge = _one_design(centred, wanted - wanted.mean(0), basis.blocks)
    variables, relevance = basis.variables[kept], np.zeros(basis.variables.max(initial=-1) + 1)
    for variable in np.unique(variables):
        own = variables == variable
        effect = centred[:2000, kept[own]] @ ridge.coefficients[:, own].T
        relevance[variable] = np.sqrt(np.square(effect).mean())
    basis = basis.with_kernel(sample, relevance, min(_LANDMARKS, 1 + len(rows) // 4))
    return basis, rows[: _TRAINING_CELLS // max(len(basis.blocks), 1)]


def fit_outcome(
    columns: Columns,
    actions: np.ndarray,
    num_actions: int,
    outcomes: np.ndarray,
    rows: np.ndarray,
    rng: np.random.Generator,
) -> Model:
    """Fits the model of `outcome_model` on some rows, which are in random order."""
    low, high = outcomes[rows].min(), outcomes[rows].max()
    level, spread = outcomes[rows].mean(), outcomes[rows].std() or 1.0

    def target(some: np.ndarray) -> np.ndarray:
        return ((outcomes[some, None] - level) / spread).astype(np.float32)

    basis, rows = _basis(columns, rows, target, rng)
    rows = rows[np.argsort(actions[rows], kind="stable")]
    features, left, chosen = basis(columns, rows), target(rows), actions[rows]
    center = features.mean(0)
    features -= center
    counts = np.bincount(chosen, minlength=num_actions)
    by_action = sparse.csr_array(
        (np.ones(len(rows), np.float32), (chosen, np.arange(len(rows)))), (num_actions, len(rows))
    )

    def within(x: np.ndarray) -> np.ndarray:
        return x - (by_action @ x / counts.clip(1)[:, None].astype(np.float32))[chosen]

    # Rows are compared within an action, lest the shared curve take up the actions' own effects.
    theta = np.zeros((len(center), num_actions))
    kept, shared = _one_design(within(features), within(left), basis.blocks)
    theta[kept] = shared.coefficients.T
    left = left[:, 0] - features @ theta[:, 0]
    intercepts = np.zeros(num_actions)
    if num_actions > 1:
        kept, own = _by_action(features, left, counts, basis.blocks)
        intercepts = own[:, 0]
        theta[kept] += own[:, 1:].T
    intercepts, theta = intercepts - center @ theta, theta.astype(np.float32)
    return lambda columns, rows: np.clip(
        level + spread * (basis(columns, rows) @ theta + intercepts), low, high
    )


def _by_action(
    features: np.ndarray, targets: np.ndarray, counts: np.ndarray, blocks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """An intercept and slopes for each action, on rows sorted by action, and the features used."""
    cuts = np.cumsum(counts)[:-1]
    pairs = list(zip(np.split(features, cuts), np.split(targets, cuts), strict=True))
    scores = sum(((y - y.mean()) @ x) ** 2 for x, y in pairs if len(y))
    kept = _strongest(scores / (np.einsum("ij,ij->j", features, features) + 1e-9), len(counts))
    grams, crosses = [], []
    for x, y in pairs:
        design = np.column_stack([np.ones(len(x)), x[:, kept]])
        grams.append(design.T @ design)
        crosses.append(y @ design)
    labels = np.append(-1, blocks[kept])
    ridge = block_ridge(np.stack(grams), np.stack(crosses), targets @ targets, len(targets), labels)
    return kept, ridge.coefficients


def _fit_propensity(
    columns: Columns,
    actions: np.ndarray,
    num_actions: int,
    rows: np.ndarray,
    rng: np.random.Generator,
) -> Model:
    def shares_in(some: np.ndarray) -> np.ndarray:
        counts = np.bincount(actions[some], minlength=num_actions) + 0.5
        return counts / counts.sum()

    shares = shares_in(rows)

    def target(some: np.ndarray) -> np.ndarray:
        taken = actions[some, None] == np.arange(num_actions)
        return ((taken - shares) / np.sqrt(shares)).astype(np.float32)

    basis, rows = _basis(columns, rows[: _SOFTMAX_CELLS // num_actions], target, rng)
    features = basis(columns, rows)
    center = features.mean(0)
    features -= center
    # Near even odds a logit moves a chance by its share, which turns one penalty into the other.
    kept, ridge = _one_design(features, target(rows), basis.blocks)
    design = np.column_stack([np.ones(len(rows), np.float32), features[:, kept]])
    penalties = np.append(0.1, ridge.penalties / num_actions)
    # The slopes may come from a sample, but how common each action is comes from all the rows.
    theta = softmax_regression(design, actions[rows], np.log(shares_in(rows)), penalties)
    intercepts = np.log(shares) + theta[0] - center[kept] @ theta[1:]
    return lambda columns, rows: special.softmax(
        basis(columns, rows)[:, kept] @ theta[1:] + intercepts, axis=1
    )


def estimated_propensities(
    columns: Columns, actions: np.ndarray, num_actions: int, groups: np.ndarray, seed: int
) -> np.ndarray:
    """The logger's cross-fitted probability of each action, or density if `num_actions` is 0.

    A density is that of independent parts, each with a fitted mean and scale and one shape.
    """
    if num_actions:
        chances = propensity_model(columns, actions, num_actions, groups, seed).at(actions)
        return chances.clip(1 / len(actions))
    zeros, density = np.zeros(len(actions), int), np.ones(len(actions))
    for amounts in actions.T.astype(np.float64):
        errors = amounts - outcome_model(columns, zeros, 1, amounts, groups, seed).at(zeros)
        scale = outcome_model(columns, zeros, 1, abs(errors), groups, seed).at(zeros)
        scale = scale.clip(0.1 * abs(errors).mean() + 1e-12)
        errors /= scale
        heights, edges = np.histogram(errors, 2048, density=True)
        heights = ndimage.gaussian_filter1d(heights, len(errors) ** -0.25 / (edges[1] - edges[0]))
        density *= np.interp(errors, (edges[1:] + edges[:-1]) / 2, heights) / scale
    return density
