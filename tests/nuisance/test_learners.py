"""A user's scikit-learn estimators as nuisance models, and what they share with the built-in."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import stats
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, PredefinedSplit, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from ivope.errors import FitError, InputError
from ivope.nuisance import Learners, estimated_propensities, outcome_model, propensity_model

BUILT_IN = Learners()
LINEAR = Learners(make_pipeline(StandardScaler(), LinearRegression()), LogisticRegression())
UNWEIGHTED = Learners(KNeighborsRegressor(300), KNeighborsClassifier(300))


def test_predictions_are_scikit_learns_own_on_the_same_folds():
    rng, rows = np.random.default_rng(0), np.arange(400)
    x, shop, a = rng.normal(size=(400, 2)), rng.integers(3, size=400), rng.integers(2, size=400)
    y, matrix = a * x[:, 0] + shop + rng.normal(size=400), np.hstack([x, np.eye(3)[shop]])
    model = outcome_model([x, shop], a, 2, y, rows, 0, learner=LinearRegression())
    own = a == 1
    folds = PredefinedSplit(model.fold[own])
    wanted = cross_val_predict(LinearRegression(), matrix[own], y[own], cv=folds)
    np.testing.assert_allclose(model.table()[own, 1], wanted, atol=1e-8)

    model = propensity_model([x, shop], a, 2, rows, 0, learner=LogisticRegression())
    folds = PredefinedSplit(model.fold)
    wanted = cross_val_predict(LogisticRegression(), matrix, a, cv=folds, method="predict_proba")
    np.testing.assert_allclose(model.table(), wanted, atol=1e-3)


@pytest.mark.parametrize("learners", [BUILT_IN, LINEAR, UNWEIGHTED])
def test_weights_give_the_populations_models(learners):
    rng, rows = np.random.default_rng(0), np.arange(2000)
    x, rare = rng.normal(size=2000), rng.random(2000) < 0.2
    weights, a = np.where(rare, 4.0, 1.0) / 1.6, rng.integers(2, size=2000)
    y = 2 * rare + a + rng.normal(size=2000) / 4
    m = outcome_model([x], a, 2, y, rows, 0, weights=weights, learner=learners.outcome)
    e = propensity_model([x], 1 * rare, 2, rows, 0, weights=weights, learner=learners.propensity)
    assert m.table().mean(0) == pytest.approx([1, 2], abs=0.1)
    assert e.table().mean(0) == pytest.approx([0.5, 0.5], abs=0.04)


@pytest.mark.parametrize("learners", [BUILT_IN, LINEAR])
@pytest.mark.parametrize("columns", [[], [np.linspace(0, 1, 10), np.arange(10) % 4]])
@pytest.mark.parametrize("a", [np.full(10, 2), np.array([0] + [2] * 9), np.arange(10) % 2 * 2])
def test_ten_rows_will_do_though_some_actions_never_occur(learners, columns, a):
    rows, given = np.arange(10), {"weights": np.linspace(0.5, 1.5, 10)}
    m = outcome_model(columns, a, 4, rows % 2.0, rows, 0, learner=learners.outcome, **given).table()
    e = propensity_model(columns, a, 4, rows, 0, learner=learners.propensity, **given).table()
    assert m.shape == e.shape == (10, 4)
    assert np.isfinite(m).all()
    assert e.sum(1) == pytest.approx(1)
    assert 0 < e[:, [1, 3]].min() <= e[:, [1, 3]].max() < 0.12


def test_a_learner_gives_the_mean_of_a_continuous_action():
    x, noise = np.random.default_rng(0).normal(size=(2, 3000))
    a = (2 * x + noise)[:, None]
    density = estimated_propensities([x], a, 0, np.arange(3000), 0, learners=LINEAR)
    assert np.median(abs(np.log(density) - stats.norm.logpdf(noise))) < 0.06


def test_a_seed_repeats_and_the_learner_is_left_as_it_was():
    x, y = np.random.default_rng(0).normal(size=(2, 60))
    forest, splitter = RandomForestRegressor(2), KFold(2, shuffle=True)
    search = GridSearchCV(make_pipeline(forest), {"randomforestregressor__max_depth": [1, 4]})
    search.cv, zeros = splitter, np.zeros(60, int)
    first, second = (
        outcome_model([x], zeros, 1, y, np.arange(60), 0, learner=search).table() for _ in range(2)
    )
    np.testing.assert_array_equal(first, second)
    assert forest.random_state is splitter.random_state is None
    assert not hasattr(search, "best_params_")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (("forest", None), "`learner` is 'forest', which can't be cloned"),
        ((LinearRegression, None), "can't be cloned"),
        ((LogisticRegression(), None), "LogisticRegression, a classifier"),
        ((StandardScaler(), None), "no `predict`"),
        ((None, LinearRegression()), "`propensity_learner` is LinearRegression, a regressor"),
        ((None, LinearSVC()), "no `predict_proba`"),
    ],
)
def test_what_is_no_learner_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        Learners.checked(*given)


def test_learners_are_true_if_either_is_given():
    assert Learners.checked(RandomForestRegressor(), None)
    assert Learners.checked(None, make_pipeline(StandardScaler(), LogisticRegression()))
    assert not Learners.checked(None, None)


@pytest.mark.parametrize("learner", [KNeighborsRegressor(-1), KNeighborsRegressor(99)])
def test_a_failure_in_fit_or_predict_names_the_learner(learner):
    x = np.arange(20.0)
    with pytest.raises(FitError, match="The learner KNeighborsRegressor failed"):
        outcome_model([x], np.zeros(20, int), 1, x, np.arange(20), 0, learner=learner).table()


def test_scikit_learn_is_not_imported_without_a_learner():
    script = """
import sys, ivope.api.evaluate, ivope.nuisance
ivope.nuisance.Learners.checked(None, None)
assert "sklearn" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
