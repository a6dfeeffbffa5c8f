"""The partially linear fit with a user's learner, and at covariates that are set."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import ivope
from ivope.auto.partially_linear import PartiallyLinear

PLAN = PartiallyLinear.plan
AT = {"a": [0, 1, 0, 1], "group": ["x", "x", "y", "y"]}


@pytest.fixture
def estimate(monkeypatch):
    """`estimate_effect`, with some fields of the partially linear fit set."""

    def run(table, fields, **roles):
        monkeypatch.setattr(
            PartiallyLinear, "plan", lambda self, *given: PLAN(self.changed(**fields), *given)
        )
        return ivope.estimate_effect(table, outcome="y", treatment="a", **roles)

    return run


@pytest.mark.parametrize("roles", [{}, {"instruments": "z"}])
def test_a_learner_takes_out_what_no_smooth_curve_can(estimate, roles):
    def ripples(x):
        return np.sin(30 * x[:, :1]) * np.sin(30 * x[:, 1:])

    x1, x2, *noise = np.random.default_rng(0).standard_normal((5, 600))
    x = np.column_stack([x1, x2])
    hidden = 2 * ripples((x - x.mean(0)) / x.std(0))[:, 0]
    z = hidden + noise[0]
    a = z + noise[1] / 2
    table = pd.DataFrame({"y": a + 2 * hidden + noise[2], "a": a, "z": z, "x1": x1, "x2": x2})
    learner = make_pipeline(FunctionTransformer(ripples), LinearRegression())
    found = estimate(table, {"learner": learner}, covariates="x*", **roles)
    built_in = estimate(table, {}, covariates="x*", **roles)

    # The regression that is told the hidden term.
    regressors = np.column_stack([a, hidden, np.ones(600)])
    instruments = np.column_stack([z if roles else a, regressors[:, 1:]])
    loading = np.linalg.solve(instruments.T @ regressors, instruments.T)
    oracle = loading @ table.y
    stderr = np.linalg.norm(loading[0] * (table.y - regressors @ oracle))
    assert found.average_effect["estimate"] == pytest.approx(oracle[0], abs=0.02)
    assert found.average_effect["stderr"] == pytest.approx(stderr, rel=0.05)
    assert built_in.average_effect["estimate"] > 1.5
    assert set(PartiallyLinear(learner=learner).settings()) == {"varying"}


def groups(seed, strength=(1.0, 1.0), slopes=(1.0, 1.2), rows=500):
    rng = np.random.default_rng(seed)
    (z, hidden, noise), group = rng.standard_normal((3, rows)), rng.integers(len(slopes), size=rows)
    a = np.take(strength, group) * z + hidden
    y = np.take(slopes, group) * a + group / len(slopes) + hidden + noise
    return pd.DataFrame({"y": y, "a": a, "z": z, "group": np.take([*"xyabcdefghijklmn"], group)})


def by_group(estimate, table):
    """The fit, and the effect in the groups x and y: each with its interval."""
    fields, roles = {"modifiers": ("group",)}, {"instruments": "z", "covariates": "group"}
    orders = pd.DataFrame(AT), pd.DataFrame(AT).iloc[[2, 3, 0, 1]]
    fits = [estimate(table, fields, at=at, **roles) for at in orders]
    return fits[0], [(f.effect[1] - f.effect[0], *f.difference_interval[1]) for f in fits]


def test_a_weak_interaction_is_that_of_least_squares_in_each_group(estimate):
    held = []
    for seed in range(8):
        found, effects = by_group(estimate, table := groups(seed))
        pairs = zip(table.groupby("group"), effects, (1.0, 1.2), strict=True)
        for (_, own), (effect, low, high), truth in pairs:
            assert effect == pytest.approx(own.y.cov(own.z) / own.a.cov(own.z), abs=0.01)
            held.append(low < truth < high < low + 0.6)
        assert "constant_effect" not in found.diagnostics
    assert sum(held) >= 14


def test_many_interactions_are_shrunk_with_the_bias_in_the_interval(estimate):
    slopes = (0.75, 1.25, *np.linspace(0.8, 1.2, 14))
    _, effects = by_group(estimate, groups(0, [1.0] * 16, slopes, rows=1000))
    assert effects[0][0] != pytest.approx(effects[1][0], abs=1e-3)
    assert all(low < truth < high for (_, low, high), truth in zip(effects, slopes, strict=False))


def test_an_instrument_that_moves_one_group_only_shows_one_effect_and_says_so(estimate):
    found, effects = by_group(estimate, groups(0, strength=(1.0, 0.0)))
    assert effects[0][0] == pytest.approx(effects[1][0])
    assert found.diagnostics["constant_effect"] is True
