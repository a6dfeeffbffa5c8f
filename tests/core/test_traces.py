"""Traces against their definition, and what they do for features that can't hold Q."""

import jax.numpy as jnp
import numpy as np
import pytest

import ivope
from ivope.core import moments, traces
from ivope.core.features import Fourier, Joined, Polynomial
from ivope.core.networks import Network, Neural
from ivope.core.rows import Part, Query, Rows, Space
from ivope.core.widened import Widened
from tests.worlds import first_action, steps


@pytest.mark.parametrize("shared", [True, False])
def test_moments_are_those_of_the_traced_instrument(shared, monkeypatch):
    monkeypatch.setattr(moments, "_CHUNK_NUMBERS", 1)
    rng, n, space = np.random.default_rng(0), 1300, Space((Part("s", "vector", (2,)),), 2)
    known = Query((rng.normal(size=(n, 1, 2)),), np.eye(2)[rng.integers(2, size=(n, 1))])
    noisy = Query((rng.normal(size=(n, 1, 2)),), -rng.random((n, 1, 2)) / 2)
    ties = traces.Traces(rng.random(n), rng.random(n), np.ones(n), np.zeros(n, bool))
    rows, x = Rows(rng.normal(size=n), known, noisy, known, ties), Polynomial(space, 1)
    z, index = x if shared else Polynomial(space, 2), np.delete(np.arange(n), [40, 41, 700])
    phi, instrument = z.design(known), np.zeros((n, z.size))
    for row in index:
        instrument[row] = ties.weight[row] * phi[row] + ties.carry[row] * instrument[row - 1]
    found = moments.sum_moments(rows, index, x, z)
    assert found.zx == pytest.approx(instrument.T @ rows.transform(x.design))
    assert found.zy == pytest.approx(instrument.T @ rows.outcome)


@pytest.mark.parametrize(("heads", "draws"), [(3, 1), (1, 4)])
def test_features_that_are_kept_or_not_give_the_same_sums(heads, draws, monkeypatch):
    monkeypatch.setattr(moments, "_CHUNK_NUMBERS", 1)
    monkeypatch.setattr(moments, "_KEPT_NUMBERS", 2 * 512 * 25)  # Only the first chunk.
    rng, n, space = np.random.default_rng(0), 1300, Space((Part("s", "vector", (2,)),), heads)
    known = Query((rng.normal(size=(n, 1, 2)),), np.eye(heads)[rng.integers(heads, size=(n, 1))])
    noisy = Query((rng.normal(size=(n, draws, 2)),), -rng.random((n, draws, heads)) / 4)
    ties = traces.Traces(rng.random(n), rng.random(n), np.ones(n), np.zeros(n, bool))
    rows, network = Rows(rng.normal(size=n), known, noisy, known, ties), Network(space, (8,))
    parts = Neural(network, network.init(rng)), Fourier.sample(space, 16, 0.1, rng)
    plain, theta = Joined(parts), rng.normal(size=(25 * heads, 2))
    expanded = moments.Expanded(rows, Widened(*parts))
    found, wanted = expanded.moments(), moments.sum_moments(rows, np.arange(n), plain, plain)
    for name in ("zz", "zx", "zy"):
        assert getattr(found, name) == pytest.approx(getattr(wanted, name), abs=2e-3)
    for terms, query in zip(expanded.predict(theta), (known, noisy), strict=True):
        assert terms == pytest.approx(plain.predict(query, theta), abs=1e-4)


def test_a_window_sums_what_follows_within_it():
    summed = traces.within_windows(jnp.array([9, 0.5, 1, 9, 0, 0.5]), jnp.arange(1.0, 7), 3)
    assert summed.tolist() == [3.5, 5, 3, 4, 8, 6]


def test_on_a_policys_own_logs_traces_regress_on_its_returns():
    """A line can't hold this Q. With traces LSTD is least squares on the returns to go."""
    states = np.tile(np.arange(21.0)[:, None], (12, 1, 1)) + np.arange(12)[:, None, None] / 1000
    ends, earned = np.tile(np.arange(20) == 19, (12, 1)), 1.0 * (np.arange(20) > 15)
    logs = steps(states[:, :-1], 0 * ends, np.tile(earned, (12, 1)), states[:, 1:], ends, ends)
    returns = [earned[t:] @ 0.9 ** np.arange(20 - t) for t in range(20)]
    settings = {"features": "polynomial", "degree": 1, "stage2_ridge": 0}
    traced, plain = (
        ivope.evaluate(
            logs, first_action, discount=0.9, method="lstd", checks=False, settings=settings | own
        ).value
        for own in ({}, {"traces": False})
    )
    assert traced == pytest.approx(np.polyfit(np.arange(20), returns, 1)[1], rel=0.01)
    assert plain != pytest.approx(traced, rel=0.04)
