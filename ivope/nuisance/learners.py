"""A user's scikit-learn estimators as nuisance models.

scikit-learn is slow to import, so that waits until a learner is given.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ivope.errors import FitError, InputError
from ivope.nuisance.basis import Columns, Model, common_levels, one_hot

_ROWS_EACH = 10  # For each coefficient of a regression: the usual rule of thumb.


@dataclass(frozen=True)
class Learners:
    """A regressor for outcomes and a classifier for actions. None stands for the built-in model."""

    outcome: Any = None
    propensity: Any = None

    def __bool__(self) -> bool:
        return self.outcome is not None or self.propensity is not None

    @classmethod
    def checked(cls, learner: Any = None, propensity_learner: Any = None) -> "Learners":
        """Raises an `InputError` unless each is None, or can be cloned and is of its kind."""
        _check(learner, "learner", "regressor", "predict")
        _check(propensity_learner, "propensity_learner", "classifier", "predict_proba")
        return cls(learner, propensity_learner)


def _check(learner: Any, name: str, kind: str, method: str) -> None:
    if learner is None:
        return
    from sklearn import base, utils

    remedy = (
        f"Give a scikit-learn {kind} with `fit` and `{method}`, such as "
        f"HistGradientBoosting{kind.title()}()."
    )
    try:
        copy = base.clone(learner)
        found = utils.get_tags(copy).estimator_type if hasattr(copy, "__sklearn_tags__") else None
    except Exception as error:
        raise InputError(f"`{name}` is {learner!r:.80}, which can't be cloned. {remedy}") from error
    if found not in (None, kind):
        raise InputError(f"`{name}` is {type(learner).__name__}, a {found}. {remedy}")
    if missing := [each for each in ("fit", method) if not hasattr(copy, each)]:
        raise InputError(f"`{name}` is {type(learner).__name__}, with no `{missing[0]}`. {remedy}")


@contextlib.contextmanager
def _blaming(learner: Any) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise FitError(
            f"The learner {type(learner).__name__} failed with {type(error).__name__}: {error}. It "
            "gets a matrix of numbers, with categories one-hot. Change it, or leave it out."
        ) from error


def _weight_keyword(learner: Any) -> str | None:
    """What its `fit` calls the rows' weights, if it takes them."""
    from sklearn import pipeline, utils

    if not isinstance(learner, pipeline.Pipeline):
        takes = utils.validation.has_fit_parameter(learner, "sample_weight")
        return "sample_weight" if takes else None
    name, last = learner.steps[-1]
    return (inner := _weight_keyword(last)) and f"{name}__{inner}"


def _fitted(
    learner: Any, x: np.ndarray, y: np.ndarray, weights: np.ndarray | None, rng: np.random.Generator
) -> Any:
    """A clone, seeded wherever the user gave no seed, and fitted."""
    from sklearn import base

    with _blaming(learner):
        clone, keywords = base.clone(learner), {}
        # Splitters, as in a grid search, have a `random_state` but no parameters to set it by.
        for part in (clone, *clone.get_params().values()):
            if getattr(part, "random_state", 0) is None:
                part.random_state = int(rng.integers(2**31))
        if weights is not None and np.ptp(weights):
            if keyword := _weight_keyword(clone):
                keywords[keyword] = weights / weights.mean()
            else:
                # Systematic resampling keeps each row as near to its due as whole copies can.
                due = (np.arange(len(y)) + rng.random()) * weights.mean()
                drawn = rng.permutation(np.searchsorted(weights.cumsum()[:-1], due))
                x, y = x[drawn], y[drawn]
        clone.fit(x, y, **keywords)
    return clone


def fit_regressor(
    learner: Any,
    columns: Columns,
    actions: np.ndarray,
    num_actions: int,
    outcomes: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray | None,
    rng: np.random.Generator,
) -> Model:
    """A clone for each action with rows enough, and for the others one that reads the action."""
    levels, chosen, y = common_levels(columns, rows), actions[rows], outcomes[rows].astype(float)
    x, dummies = one_hot(columns, rows, levels), np.eye(num_actions)

    def fit(x: np.ndarray, kept: np.ndarray | slice) -> Any:
        return _fitted(
            learner, x[kept], y[kept], None if weights is None else weights[rows][kept], rng
        )

    enough = (np.bincount(chosen) >= _ROWS_EACH * (1 + x.shape[1])) | (num_actions == 1)
    own = {int(k): fit(x, chosen == k) for k in np.flatnonzero(enough)}
    pooled: Any = None
    if len(own) < num_actions:
        pooled = fit(np.hstack([x, dummies[chosen]]), slice(None))

    def model(columns: Columns, rows: np.ndarray) -> np.ndarray:
        x, found = one_hot(columns, rows, levels), np.empty((len(rows), num_actions))
        with _blaming(learner):
            for k in range(num_actions):
                inputs = x if k in own else np.hstack([x, np.tile(dummies[k], (len(x), 1))])
                found[:, k] = np.ravel(own.get(k, pooled).predict(inputs))
            return np.asarray_chkfinite(found)

    return model


def fit_classifier(
    learner: Any,
    columns: Columns,
    actions: np.ndarray,
    num_actions: int,
    rows: np.ndarray,
    weights: np.ndarray | None,
    rng: np.random.Generator,
) -> Model:
    """A clone's probabilities, with half a row added to each action so that none is 0."""
    levels, some = common_levels(columns, rows), None if weights is None else weights[rows]
    clone = _fitted(learner, one_hot(columns, rows, levels), actions[rows], some, rng)
    count = len(rows)

    def model(columns: Columns, rows: np.ndarray) -> np.ndarray:
        counts = np.full((len(rows), num_actions), 0.5)
        with _blaming(learner):
            chances = np.asarray_chkfinite(clone.predict_proba(one_hot(columns, rows, levels)))
            counts[:, clone.classes_] += count * chances
        return counts / counts.sum(1, keepdims=True)

    return model
