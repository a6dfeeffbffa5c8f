"""Seeded properties of the moments and solves, against the textbook formulas."""

import numpy as np
import pytest

from ivope.core.features import Fourier, Polynomial, gaussian_kernel
from ivope.core.moments import sum_moments
from ivope.core.rows import Part, Rows, Space, point_query
from ivope.core.solve import TwoStage

pytestmark = pytest.mark.parametrize("seed", range(4))


def confounded(seed, n=3000):
    rng = np.random.default_rng(seed)
    z, hidden = rng.normal(size=(n, 3)), rng.normal(size=(n, 1))
    x = z @ rng.normal(size=(3, 2)) + hidden
    y = 1 + x @ [2, -1] + 3 * hidden[:, 0]
    x, z = x.astype(np.float32), z.astype(np.float32)
    features = [Polynomial(Space((Part("v", "vector", (k,)),)), 1) for k in (2, 3)]
    return Rows(y, None, point_query(x), point_query(z)), features, (x, y, z)


def test_two_stages_are_the_textbook_estimator(seed):
    rows, features, (x, y, z) = confounded(seed)
    d, g = (np.column_stack([np.ones(len(y)), v]) for v in (x, z))
    fitted = g @ np.linalg.lstsq(g, d)[0]
    theta = TwoStage(sum_moments(rows, np.arange(len(y)), *features), 0).solve(0).theta
    np.testing.assert_allclose(theta, np.linalg.lstsq(fitted, y)[0], rtol=1e-8)


def test_moments_of_parts_add_up_to_those_of_the_whole(seed):
    rows, features, _ = confounded(seed)
    first, second = np.split(np.random.default_rng(seed).permutation(3000), [1 + 700 * seed])
    whole = sum_moments(rows, np.arange(3000), *features)
    parts = sum_moments(rows, first, *features) + sum_moments(rows, second, *features)
    for name in ("count", "zz", "zx", "zy"):
        np.testing.assert_allclose(getattr(parts, name), getattr(whole, name), rtol=1e-10)


def test_an_estimate_is_the_mean_of_the_outcomes_under_its_implied_weights(seed):
    rows, features, (_, y, _) = confounded(seed)
    solution = TwoStage(sum_moments(rows, np.arange(3000), *features), 1e-3).solve(1e-2)
    nu = np.random.default_rng(seed).normal(size=3)
    weights = features[1].design(rows.instrument) @ solution.dual(nu)
    assert np.mean(weights * y) == pytest.approx(nu @ solution.theta, rel=1e-9)


def test_fourier_features_approach_their_kernel(seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(20, 3)).astype(np.float32)
    basis = Fourier.sample(Space((Part("v", "vector", (3,)),)), 20_000, 4.0, rng).expand((points,))
    np.testing.assert_allclose(basis @ basis.T, gaussian_kernel(points, points, 4.0), atol=0.04)
