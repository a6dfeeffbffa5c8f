"""Bounds under hidden confounding, against a closed form and linear programs."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import ivope
from benchmarks import sensitivity
from tests.decisions.test_pages import page
from tests.marks import slow

ROLES = {"outcome": "y", "treatment": "a", "covariates": "x"}


def always(action):
    return lambda x: np.full(len(x), action)


def normal(rows=6000):
    """The effect is 1. The treated have twice the noise, and so have those with x = 1."""
    rng = np.random.default_rng(0)
    x, idle = rng.integers(2, size=rows), rng.normal(size=rows)
    a = 1 * (rng.random(rows) < np.where(x, 0.8, 0.2))
    y = x + a + (1 + a) * (1 + x) * rng.normal(0, 0.5, rows)
    return pd.DataFrame({"x": x, "idle": idle, "a": a, "y": y})


def reach(strength):
    """How far a bound lies from the mean of standard normal noise, in those who acted otherwise."""
    tau = strength / (strength + 1)
    return (1 - 1 / strength) * stats.norm.pdf(special.ndtri(tau)) / (1 - tau)


# The mean of (1 − e) σ for each arm, over both values of x.
DOUBT = (0.2 * 0.5 + 0.8 * 1) / 2, (0.8 * 1 + 0.2 * 2) / 2


@pytest.fixture(scope="module")
def effect():
    roles = ROLES | {"covariates": "x,idle"}
    return ivope.estimate_effect(
        normal(), sensitivity=2, by="x", method=["auto", "linear"], **roles
    )


def widths(found, value):
    return np.abs(np.subtract(found["bounds"], value))


def test_an_effects_bounds_match_the_closed_form(effect):
    for each in effect:
        found, value = each.sensitivity, each.average_effect["estimate"]
        assert widths(found, value) == pytest.approx([sum(DOUBT) * reach(2)] * 2, rel=0.07)
        assert found["interval"][0] < found["bounds"][0] < found["bounds"][1] < found["interval"][1]
        tipping = optimize.brentq(lambda x, value=value: sum(DOUBT) * reach(x) - value, 1.01, 50)
        assert found["tipping_point"] == pytest.approx(tipping, rel=0.08)
    own = effect.segments["1"]
    assert widths(own["sensitivity"], own["value"]) == pytest.approx([1.2 * reach(2)] * 2, rel=0.1)


def test_covariates_give_a_scale(effect, tmp_path):
    """Without x the odds would be even, and with it they are 4 to 1."""
    scale = effect.sensitivity["benchmarks"]
    assert (list(scale), scale["x"]) == (["x", "idle"], pytest.approx(4, rel=0.1))
    assert scale["idle"] < 1.3
    effect.save(tmp_path / "kept")
    assert "times as strong as `x`" in page(ivope.load_result(tmp_path / "kept"), tmp_path)


def test_on_the_treated_only_their_other_outcome_is_in_doubt():
    found = ivope.estimate_effect(normal(), sensitivity=2, treated=1, **ROLES)
    expected = (0.2 * 0.5 + 0.8 * 1) * reach(2)
    assert widths(found.sensitivity, found.average_effect["estimate"]) == pytest.approx(
        [expected] * 2, rel=0.1
    )


def test_weights_move_the_bounds_to_their_population():
    table = normal().assign(w=lambda t: 1 + 8 * t.x)
    found = ivope.estimate_effect(table, sensitivity=2, weights="w", **ROLES)
    expected = (0.1 * 0.9 + 0.9 * 1.2) * reach(2)
    assert widths(found.sensitivity, found.average_effect["estimate"]) == pytest.approx(
        [expected] * 2, rel=0.08
    )


def worst_mean(values, chances, propensity, strength, side):
    """The extreme mean over all likelihood ratios within Λ, by a linear program."""
    limits = {"A_eq": [chances], "b_eq": [1], "bounds": (1 / strength, strength)}
    others = -side * optimize.linprog(-side * chances * values, **limits).fun
    return propensity * chances @ values + (1 - propensity) * others


@pytest.mark.parametrize("outcomes", [[0, 1], [0, 1, 2, 10]], ids=["0 or 1", "counts"])
def test_a_bandits_bounds_match_a_linear_program(outcomes):
    rng, values = np.random.default_rng(1), np.array(outcomes, float)
    chances, logger = rng.dirichlet(np.full(len(values), 2), (2, 3)), rng.dirichlet([6] * 3, 2)
    x = rng.integers(2, size=20_000)
    a = (rng.random((20_000, 1)) > logger[x].cumsum(1)).sum(1)
    y = values[(rng.random((20_000, 1)) > chances[x, a].cumsum(1)).sum(1)]
    rule, old = np.array([[0.5, 0.5, 0], [0, 0, 1]]), np.array([[1, 0, 0], [0, 0, 1]])
    policies = {
        name: lambda x, t=t: 1.0 * t[x[:, 0].astype(int)]
        for name, t in (("new", rule), ("old", old))
    }
    table = {"x": x, "a": a, "y": y}
    found = ivope.evaluate_bandit(table, policies, sensitivity=2.5, baseline="old", **ROLES)

    def bound(shares, side):
        cells = zip(*np.nonzero(shares), strict=True)
        ends = (
            shares[c] * worst_mean(values, chances[c], logger[c], 2.5, side * np.sign(shares[c]))
            for c in cells
        )
        return sum(ends) / 2

    for own, shares in ((found.sensitivity, rule), (found.sensitivity["gain"], rule - old)):
        expected = [bound(shares, side) for side in (-1, 1)]
        assert own["bounds"] == pytest.approx(expected, abs=0.03 * y.std())


@pytest.mark.parametrize("summed", [{"horizon": 4}, {"horizon": 20}, {"discount": 0.8}])
def test_bounds_on_episodes_match_robust_dynamic_programming(summed):
    rng = np.random.default_rng(0)
    moves, logger = rng.dirichlet([1] * 3, (3, 2)), rng.dirichlet([6, 6], 3)
    pays, rule = rng.uniform(0, 2, (3, 2, 3)) + np.arange(3), rng.dirichlet([1, 1], 3)
    state, rows = np.zeros(2000, int), []
    for step in range(12):
        action = 1 * (rng.random(2000) < logger[state, 1])
        after = (rng.random((2000, 1)) > moves[state, action].cumsum(1)).sum(1)
        own = {
            "obs": state,
            "action": action,
            "reward": pays[state, action, after],
            "next_obs": after,
        }
        rows.append(pd.DataFrame({"episode": np.arange(2000), "step": step, "terminal": 0} | own))
        state = after
    found = ivope.evaluate(pd.concat(rows), lambda s: rule[s], sensitivity=2, **summed)

    def robust(side):
        values = np.zeros(3)
        for _ in range(summed.get("horizon", 40)):
            outcomes = pays + summed.get("discount", 1) * values
            q = [worst_mean(outcomes[c], moves[c], logger[c], 2, side) for c in np.ndindex(3, 2)]
            values = (rule * np.reshape(q, (3, 2))).sum(1)
        return values[0]

    low, high = robust(-1), robust(1)
    assert found.sensitivity["bounds"] == pytest.approx([low, high], abs=0.07 * (high - low))
    assert found.sensitivity["interval"][0] < low < high < found.sensitivity["interval"][1]
    assert "afresh at each step" in found.summary()


def test_at_one_the_bounds_are_the_estimate():
    table = normal(600).assign(episode=np.arange(600) // 2, step=np.arange(600) % 2)
    steps = {"observation_columns": "x", "action_columns": "a", "reward_column": "y", "horizon": 2}
    for found in (
        ivope.evaluate_bandit(table, always(1), sensitivity=1, **ROLES),
        ivope.evaluate(table, always(1), sensitivity=1, **steps),
    ):
        assert found.sensitivity["bounds"] == [found.value] * 2
        assert found.sensitivity["interval"] == list(found.interval)


@pytest.mark.parametrize("case", ["effect_skewed", "episodes_finite", slow("episodes_continuous")])
def test_the_interval_holds_the_truth_where_the_plain_one_does_not(case):
    found = sensitivity.run(case, 0)
    assert (found["plain"], found["holds"]) == (False, True)


def test_a_policy_ships_only_if_it_would_under_that_confounding():
    """Treating everyone gains 0.5 over the logs, which a Λ of about 2.9 erases."""
    table = normal(3000)

    def verdict(action, strength):
        found = ivope.evaluate_bandit(
            table, always(action), sensitivity=strength, margin=0, **ROLES
        )
        return found.decision["verdict"], found.decision["settled_by"]

    assert [verdict(1, x) for x in (1.5, 5)] == [("ship", None), ("undecided", "other logs")]
    assert [verdict(0, x) for x in (1.5, 8)] == [("keep", None), ("undecided", "other logs")]


def test_a_robustness_value_is_what_erases_the_effect():
    """A confounder is built that explains just that share of both residuals."""
    table = normal(400)
    share = ivope.estimate_effect(table, method="linear", **ROLES).robustness_value
    known = np.column_stack([np.ones(400), table.x, table.a, table.y, table.idle])
    basis, sizes = np.linalg.qr(known)
    a, y, other = (basis * np.sign(sizes.diagonal())).T[2:]
    rest = np.sqrt(share) * y + np.sqrt(1 - share) * other
    table["hidden"] = np.sqrt(share) * a + np.sqrt(1 - share) * rest
    erased = ivope.estimate_effect(table, method="linear", **ROLES | {"covariates": "x,hidden"})
    assert (share > 0.1, erased.average_effect["estimate"]) == (True, pytest.approx(0, abs=1e-5))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"sensitivity": 0.5}, "from 1 to"),
        ({"instruments": "idle"}, "Can't combine"),
        ({"treatment": "idle"}, "robustness value"),
        ({"covariates": None, "absorb": "x"}, "robustness value"),
    ],
)
def test_designs_without_such_bounds_are_refused(options, cause):
    with pytest.raises(ivope.InputError, match=cause):
        ivope.estimate_effect(normal(200), **ROLES | {"sensitivity": 2} | options)


def test_continuous_actions_are_refused():
    table = normal(200).assign(episode=np.arange(200) // 2, step=np.arange(200) % 2)
    steps = {"observation_columns": "x", "action_columns": "idle", "reward_column": "y"}
    with pytest.raises(ivope.InputError, match="continuous"):
        ivope.evaluate(table, lambda x: np.zeros((len(x), 1)), horizon=2, sensitivity=2, **steps)
    with pytest.raises(ivope.InputError, match="continuous"):
        ivope.evaluate_bandit(table, always(0.0), sensitivity=2, **ROLES | {"treatment": "idle"})
