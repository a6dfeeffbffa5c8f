"""The built-in nuisance models, and the folds and regressions that all cross-fitting shares."""

import numpy as np
from scipy import special
from sklearn.linear_model import Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from ivope.nuisance import assign_folds, outcome_model, propensity_model
from ivope.nuisance.residuals import Residualiser, few_columns


def confounded(n=2000):
    rng = np.random.default_rng(0)
    x, shop = rng.normal(size=(n, 6)), rng.integers(8, size=n)
    chance = special.expit(x[:, 0] + 0.7 * (abs(x[:, 1]) - 0.8) + 0.8 * (shop % 2) - 0.4)
    means = (2 * x[:, 0] + np.sin(2 * x[:, 1]) + x[:, 0] * x[:, 2] + shop % 3)[:, None]
    means = means + np.outer(1 + x[:, 3], [0, 1])
    a = (rng.random(n) < chance).astype(int)
    return [x, shop], a, means[np.arange(n), a] + rng.normal(size=n), chance, means


def test_the_models_find_curves_and_undo_confounding():
    columns, a, y, chance, means = confounded()
    rows = np.arange(len(a))
    m = outcome_model(columns, a, 2, y, rows, 0).table()
    e = propensity_model(columns, a, 2, rows, 0).table()
    assert np.mean((m - means) ** 2) < 0.05 * means.var()
    assert np.mean((e[:, 1] - chance) ** 2) < 0.1 * chance.var()
    treated, control = (m[:, k] + (a == k) / e[:, k] * (y - m[:, k]) for k in (1, 0))
    stderr = np.std(treated - control) / len(a) ** 0.5
    assert abs(np.mean(treated - control) - 1) < 2 * stderr < 0.2
    assert y[a == 1].mean() - y[a == 0].mean() > 2


def test_no_row_is_predicted_from_its_own_group():
    columns, a, y, *_ = confounded(200)
    groups = np.arange(200) // 10
    before = outcome_model(columns, a, 2, y, groups, 0).table()
    after = outcome_model(columns, a, 2, y + 50 * (groups == 3), groups, 0).table()
    np.testing.assert_array_equal(before[groups == 3], after[groups == 3])
    assert not np.allclose(before, after)


def test_models_without_columns_are_the_means():
    a = np.arange(600) % 3
    np.testing.assert_allclose(
        outcome_model([], a, 3, 2.0 * a, np.arange(600), 0).at(a), 2 * a, atol=0.01
    )
    np.testing.assert_allclose(
        propensity_model([], a, 3, np.arange(600), 0).table(), 1 / 3, atol=0.04
    )


def test_noise_columns_add_no_noise_to_the_propensities_of_many_actions():
    rng, rows = np.random.default_rng(0), np.arange(2000)
    a = rng.integers(50, size=2000)
    plain, noisy = (
        propensity_model(columns, a, 50, rows, 0).at(a) for columns in ([], [rng.normal(size=2000)])
    )
    assert np.log(noisy / plain).std() < 0.05


def test_folds_are_those_that_stored_checkpoints_were_named_after():
    assert assign_folds(np.repeat(np.arange(7), 2), 3, 0)[::2].tolist() == [2, 1, 0, 0, 2, 0, 1]


def test_groups_may_have_any_numbers():
    groups = np.repeat([3, 50, 51, 900, 901], 4)
    fold = outcome_model([], 0 * groups, 1, 1.0 * groups, groups, 0).fold
    assert sorted(fold[::4]) == [0, 1, 2, 3, 4]


def test_residuals_are_those_of_a_cross_validated_ridge_for_each_head():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(300, 5)), rng.normal(size=(300, 2))
    heads, fold = rng.integers(2, size=300), rng.integers(3, size=300)
    crossed, plain = (Residualiser(x, heads, each)(y, 7.0) for each in (fold, None))
    ridge = Ridge(7.0, fit_intercept=False)
    for own in (heads == 0, heads == 1):
        held_out = cross_val_predict(ridge, x[own], y[own], cv=PredefinedSplit(fold[own]))
        np.testing.assert_allclose(crossed[own], y[own] - held_out)
        np.testing.assert_allclose(plain[own], y[own] - ridge.fit(x[own], y[own]).predict(x[own]))


def test_the_principal_components_of_a_clock_have_unit_variance():
    """Every third or fourth row shows only some of the twelve steps, and the columns repeat."""
    step = np.tile(np.arange(12), 5100)
    lags = np.hstack([np.eye(12)[(step - lag) % 12] for lag in range(5)], dtype=np.float32)
    lags += 1e-1 * step[:, None].astype(np.float32)
    components = few_columns(lags, 48)
    assert components.shape[1] == 11
    np.testing.assert_allclose(np.cov(components.T), np.eye(11), atol=0.1)
