"""The default on learned states: its candidates, their weights, and what must not move it."""

import numpy as np
import pytest

import ivope
from ivope.auto import modelled, simulation
from ivope.auto.blend import Candidate, combine
from ivope.estimands.base import Estimation
from ivope.inference.answer import Answer
from tests.worlds import Cart, Slider, Valley, first_action, steps

WORLD = Slider()
LOGS, TRUTH = WORLD.logs(), WORLD.value()


def evaluate(logs=LOGS, policy=None, **options):
    return ivope.evaluate(logs, policy or WORLD.policy(), discount=0.9, **options)


@pytest.fixture(scope="module")
def alone():
    return evaluate()


def test_the_answer_is_its_candidates_by_their_weights(alone):
    assert LOGS["rewards"].mean() * 10 < 0.9 * TRUTH
    assert alone.interval[0] < TRUTH < alone.interval[1]
    assert np.ptp(alone.interval) < 0.1 * TRUTH
    assert (alone.grade, alone.warnings) == ("solid", ())
    assert [c["name"] for c in alone.candidates] == ["traces", "iv", "model"]
    values, weights = ([c[key] for c in alone.candidates] for key in ("value", "weight"))
    assert values == pytest.approx([TRUTH] * 3, rel=0.02)
    assert (sum(weights), np.dot(values, weights)) == pytest.approx((1, alone.value))
    assert alone.summary().startswith("Pick push: it earns 22.")
    assert "backtest" in alone.summary()


@pytest.fixture
def trained(monkeypatch):
    """The length of each run of the small models, which get enough updates to be tried early."""
    lengths, run = [], simulation.ModelFit.run
    monkeypatch.setattr(modelled, "_model_steps", lambda *_: 1600)
    monkeypatch.setattr(simulation.ModelFit, "run", lambda x: lengths.append(x.steps) or run(x))
    return lengths


@pytest.mark.parametrize(("spoiled", "lengths"), [(0, [400]), (0.3, [400, 1200])])
def test_models_train_on_only_if_the_first_ones_leave_doubt(trained, monkeypatch, spoiled, lengths):
    honest = simulation.try_in_models

    def at_first_too_high(*arguments):
        trial = honest(*arguments)
        return trial._replace(values=trial.values * (1 + spoiled * (len(trained) == 1)))

    monkeypatch.setattr(simulation, "try_in_models", at_first_too_high)
    result = evaluate()
    assert trained == lengths
    assert result.diagnostics["model_value"] == pytest.approx(TRUTH, rel=0.02)


@pytest.mark.slow
def test_a_checkpoint_of_models_that_trained_in_one_go_is_taken_up(trained, tmp_path):
    whole = evaluate(settings={"model_steps": 1600}, checkpoints=tmp_path)
    assert evaluate(checkpoints=tmp_path).value == pytest.approx(whole.value)
    assert set(trained) == {1600}


@pytest.mark.parametrize("seed", range(20))
def test_a_blend_stays_within_its_candidates_and_distance_earns_no_weight(seed):
    rng = np.random.default_rng(seed)
    values, errors = rng.normal(100, 10, 3), rng.lognormal(size=3)

    def mixed(values):
        answers = (Answer(v, unpaired={"own": e}) for v, e in zip(values, errors, strict=True))
        return combine({k: Candidate(Estimation(answer=x)) for k, x in enumerate(answers)}, 1).found

    near, far = mixed(values), mixed([*values[:2], -1000.0])
    weights = [each["weight"] for each in far.reported["candidates"]]
    assert values.min() <= near.answer.value <= values.max()
    # The value is clipped to that range, so only the mean itself can show wrong weights.
    assert near.answer.value == pytest.approx(np.average(values, weights=errors**-2))
    assert far.answer.value == pytest.approx(np.average([*values[:2], -1000], weights=errors**-2))
    assert weights == pytest.approx(errors**-2 / np.sum(errors**-2))
    assert far.answer.half_width > 1000 * np.sqrt(weights[2] * (1 - weights[2]))


@pytest.mark.slow
def test_an_interval_holds_an_outweighed_model_that_disagrees(alone, monkeypatch):
    error = 3 * max(candidate["error"] for candidate in alone.candidates[:2])
    real = simulation.try_in_models

    def misled(*facts):
        trial = real(*facts)
        backtest = trial.backtest._replace(missed=np.zeros(2), unsure=error)
        return trial._replace(values=np.full(2, TRUTH - 40 * error), backtest=backtest, noise=0.0)

    monkeypatch.setattr(simulation, "try_in_models", misled)
    result = evaluate()
    model = result.candidates[2]
    assert 0.025 < model["weight"] < 0.15
    assert result.interval[0] < model["value"] - error < TRUTH < result.interval[1]
    assert ([w.code for w in result.warnings], result.grade) == (["methods_disagree"], "rough")


@pytest.mark.slow
def test_a_value_is_the_same_in_any_company(alone):
    result = evaluate(policy={"other": WORLD.policy(0.4), "same": WORLD.policy()})
    assert (result["same"].value, result["same"].interval) == (alone.value, alone.interval)


@pytest.mark.slow
@pytest.mark.parametrize(("scale", "shift"), [(1, 1000), (1e-3, -5)])
def test_other_units_of_reward_move_the_interval_with_the_value(alone, scale, shift):
    moved = evaluate(LOGS | {"rewards": scale * LOGS["rewards"] + shift})
    back = (np.array([moved.value, *moved.interval]) - 10 * shift) / scale
    assert back == pytest.approx([alone.value, *alone.interval], abs=0.1 * np.ptp(alone.interval))


@pytest.mark.slow
def test_irrelevant_columns_leave_no_bias_unmeasured(alone):
    result = evaluate(Slider(idle=300).logs())
    assert [c["name"] for c in result.candidates] == ["traces", "iv"]
    assert result.value == pytest.approx(TRUTH, rel=0.03)
    assert result.interval[0] < TRUTH < result.interval[1]
    assert np.ptp(result.interval) > np.ptp(alone.interval)


@pytest.mark.slow
def test_a_sharp_reward_among_many_columns_is_not_rounded_off():
    world = Valley(20, power=0.5, discount=0.95)
    options = {"discount": world.discount, "settings": {"model": False}}
    result = ivope.evaluate(world.logs(1000, 60, seed=2), world.policy(), **options)
    truth = world.value()
    assert result.diagnostics["network_value"] != pytest.approx(truth, rel=0.04)
    assert result.diagnostics["iv_value"] == pytest.approx(truth, rel=0.025)
    assert result.interval[0] < truth < result.interval[1]


@pytest.mark.slow
def test_a_policy_is_found_among_other_agents_and_covered_by_its_own_logs():
    world, rng = Cart(), np.random.default_rng(0)
    strengths = np.repeat([1.0, 0.1, 0.0], 150)[:, None]
    states, actions = [rng.standard_normal((450, 2))], []
    for _ in range(40):
        actions.append(strengths * world.policy()(states[-1]))
        moved = states[-1] @ world.drift.T + actions[-1] * world.push
        states.append(moved + world.noise * rng.standard_normal((450, 2)))
    s, a, cut = np.stack(states, 1), np.stack(actions, 1), np.tile(np.arange(40) == 39, (450, 1))
    rewards = -(s[:, :-1] ** 2).sum(2) - a[..., 0] ** 2 / 10
    logs = steps(s[:, :-1], a, rewards, s[:, 1:], cut & False, cut)
    policies = {"own": world.policy(), "wild": lambda x: 3 + 0 * x[:, :1]}
    result = evaluate(logs, policies, settings={"model": False})
    assert result.logged_return < 1.5 * world.value()
    assert result["own"].interval[0] < world.value() < result["own"].interval[1]
    assert result["own"].diagnostics["thin_share"] < 0.02
    assert "low_coverage" not in {w.code for w in result["own"].warnings}
    assert "low_coverage" in {w.code for w in result["wild"].warnings}
    assert result["wild"].grade == "unsupported"
    assert {c.verdict for c in result.comparisons if "wild" in (c.policy, c.other)} == {"unclear"}
    assert "can't tell what wild would earn" in result.advice()


@pytest.mark.slow
def test_a_deterministic_policy_on_mixed_logs_of_a_pole():
    def follow(column, noise):
        return lambda x: (1 - noise) * np.eye(2)[(x[:, column] > 0).astype(int)] + noise / 2

    parts = [
        ivope.record("CartPole-v1", follow(column, noise), episodes=episodes, seed=episodes)
        for column, noise, episodes in [(3, 0.1, 30), (3, 0.5, 30), (2, 0.2, 80)]
    ]
    truth, noise = ivope.true_value("CartPole-v1", follow(3, 0), discount=0.99, episodes=60)
    result = ivope.evaluate(ivope.Logs.joined(parts), follow(3, 0), discount=0.99, effort="quick")
    assert result.value == pytest.approx(truth, rel=0.04)
    assert result.interval[0] - 2 * noise < truth < result.interval[1] + 2 * noise


QUICK = {"settings": {"model": False, "steps": 200}}


def test_a_few_starts_far_from_the_logs_are_warned_of():
    starts = np.where(np.arange(200) < 30, 40.0, np.linspace(-0.5, 0.5, 200))[:, None]
    assert "low_coverage" in {w.code for w in evaluate(starts=starts, **QUICK).warnings}


@pytest.mark.slow
@pytest.mark.parametrize("episodes", [9, 12, 20])
def test_even_small_logs_cover_the_policy_that_made_them(episodes):
    result = evaluate(WORLD.logs(episodes, 10), lambda x: np.full((len(x), 2), 0.5), **QUICK)
    assert "low_coverage" not in {w.code for w in result.warnings}


def test_without_a_discount_a_policy_that_never_ends_is_unsupported():
    """Only action 1 can reach the goal, whose reward is all there is. Standing still earns 0."""
    rng = np.random.default_rng(0)
    a = rng.integers(2, size=(100, 40))
    s = np.cumsum(np.column_stack([rng.random(100) / 10, a * rng.random(a.shape) / 4]), 1)
    ends = s[:, 1:] > 1
    logs = steps(s[:, :-1, None], a, 1.0 * ends, s[:, 1:, None], ends, ends & False)
    policies = {"still": first_action, "moving": lambda x: 1 + first_action(x)}
    still, moving = ivope.evaluate(logs, policies, discount=1, **QUICK)
    assert (still.grade, moving.value) == ("unsupported", pytest.approx(1, abs=0.02))
    assert "extrapolation" not in {w.code for w in moving.warnings}
