"""The nuisance models, weighted means and checks that tables and episodes share."""

import numpy as np
import pytest
from scipy import special

from ivope.checks.weights import check_weights
from ivope.inference.nuisance.outcomes import outcome_model
from ivope.inference.nuisance.propensities import propensity_model
from ivope.inference.weighted import mean_answer, outcome_range, weighted_terms, within_range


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
    treated, control = (
        mean_answer(weighted_terms((a == k) / e[:, k], y - m[:, k], m[:, k]), rows) for k in (1, 0)
    )
    low, high = (treated - control).interval
    assert low < 1 < high < low + 0.4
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


def test_copies_within_a_cluster_add_no_precision():
    y = np.random.default_rng(0).normal(size=50)
    copied = mean_answer(np.repeat(y, 4), np.repeat(np.arange(50), 4))
    assert copied.stderr == pytest.approx(y.std(ddof=1) / 50**0.5)


def test_no_click_gives_the_exact_binomial_bound():
    clicks = np.zeros(1000)
    answer = within_range(mean_answer(clicks, np.arange(1000)), outcome_range(clicks), 1000)
    assert answer.interval == pytest.approx((0, 1 - 0.025 ** (1 / 1000)), rel=0.01)


@pytest.mark.parametrize(
    ("weights", "codes"),
    [
        (np.tile([0.0, 2.0], 500), []),
        (np.tile([0.0, 1.4], 500), ["mean_weight"]),
        (np.append(np.full(999, 0.9), 100), ["large_weight"]),
        (np.append(np.zeros(998), [500, 500]), ["low_effective_sample"]),
        (np.zeros(1000), ["low_effective_sample", "mean_weight"]),
    ],
)
def test_bad_weights_are_named(weights, codes):
    assert [n.code for n in check_weights(weights, np.arange(1000)).notices] == codes
