"""History and memory, in a world where a message pays less after another."""

import functools
from types import SimpleNamespace

import dm_env
import numpy as np
import pandas as pd
import pytest
from dm_env import specs

import ivope
from ivope.checks.history import check_past
from ivope.inference.answer import Answer
from ivope.inference.past_shift import Shifts

STEPS = 6


def paid(sent, last):
    return 1.0 + sent * (2 - 1.5 * last)


@functools.cache
def arrays(episodes=1500):
    rng = np.random.default_rng(0)
    sent = (rng.random((episodes, STEPS)) < 0.4).astype(int)
    last = np.pad(sent[:, :-1], [(0, 0), (1, 0)])
    step = np.tile(np.arange(STEPS), episodes)
    return {
        "observations": step[:, None],
        "actions": sent.ravel(),
        "rewards": paid(sent, last).ravel(),
        "terminals": step == STEPS - 1,
    }


def earned(sent):
    return paid(np.array(sent), np.array([0, *sent[:-1]])).sum()


def always(observations):
    assert observations.shape[1:] == (1,)
    return np.ones(len(observations), int)


def alternate(observations, state):
    state = np.ones(len(observations), int) if state is None else 1 - state
    return state, state


def after_a_rest(observations, state, last_action):
    """Sends half of the time, but never twice running."""
    chance = 0.5 * (1 - last_action)
    return np.column_stack([1 - chance, chance]), np.zeros(len(observations))


class Alternating:
    def observe_first(self, timestep):
        self.last = 0

    def select_action(self, observation):
        return 1 - self.last

    def observe(self, action, next_timestep):
        self.last = int(action)


class Inbox(dm_env.Environment):
    def reset(self):
        self.step_number = self.last = 0
        return dm_env.restart(np.array([0]))

    def step(self, action):
        reward, self.last = paid(int(action), self.last), int(action)
        self.step_number += 1
        make = dm_env.termination if self.step_number == STEPS else dm_env.transition
        return make(reward, np.array([self.step_number]))

    def observation_spec(self):
        return specs.Array((1,), int)

    def action_spec(self):
        return specs.DiscreteArray(2)


def evaluate(policy, logs=None, **options):
    return ivope.evaluate(logs or arrays(), policy, **{"discount": 1} | options)


def test_without_history_the_value_is_wrong_and_the_warning_says_what_to_try():
    found = evaluate(always)
    assert found.value > 1.3 * earned([1] * STEPS)
    (warning,) = found.warnings
    assert warning.code == "hidden_state"
    assert "Try `history=" in warning.message
    assert found.grade != "solid"


@pytest.mark.parametrize(("history", "length"), [(1, 1), ("2", 2), ("auto", 1)])
def test_history_gives_the_true_value(history, length):
    found = evaluate(always, history=history)
    assert found.value == pytest.approx(earned([1] * STEPS), rel=1e-4)
    assert (found.warnings, found.diagnostics["history"]) == ((), length)


def test_a_whole_state_needs_no_history():
    logs = arrays() | {"rewards": paid(arrays()["actions"], 0)}
    assert evaluate(always, logs, history="auto").diagnostics["history"] == 0


def test_history_with_a_horizon_and_other_starts():
    found = evaluate(always, history=1, horizon=3, starts=[[0], [0]])
    assert found.value == pytest.approx(earned([1] * 3), rel=1e-4)


def test_a_window_reaches_neither_into_another_episode_nor_before_the_logs_begin():
    step = arrays()["observations"][:, 0]
    episode = np.arange(len(step)) // STEPS
    kept = (episode % 2 == 0) | (step >= 2)
    logs = {key: x[kept] for key, x in (arrays() | {"step": step, "episode": episode}).items()}
    found = evaluate(always, logs, history=1)
    assert found.value == pytest.approx(earned([1] * STEPS), rel=1e-4)
    assert "unknown_past" in {warning.code for warning in found.warnings}


@pytest.mark.parametrize("history", [-1, 65, "long", 1.5, True])
def test_a_bad_history_is_refused(history):
    with pytest.raises(ivope.InputError, match="0 to 64, or auto"):
        evaluate(always, history=history)


@pytest.mark.parametrize("policy", [alternate, Alternating()], ids=["function", "actor"])
def test_a_policy_with_memory_is_run_along_the_episodes(policy):
    truth = earned([1, 0] * 3)
    assert evaluate(policy, history=1).value == pytest.approx(truth, rel=1e-4)
    assert ivope.true_value(Inbox, policy, discount=1, episodes=70) == pytest.approx((truth, 0))


def test_a_random_policy_that_reads_the_last_action_beside_one_without_memory():
    chance, truth = 0.0, 0.0
    for _ in range(STEPS):
        chance = 0.5 * (1 - chance)
        truth += 1 + 2 * chance
    found = evaluate([after_a_rest, always], history=1)
    assert [each.value for each in found] == pytest.approx([truth, earned([1] * STEPS)], rel=1e-4)
    rolled, error = ivope.true_value(Inbox, after_a_rest, discount=1, episodes=500)
    assert abs(rolled - truth) < 3 * error


def test_a_function_that_keeps_its_own_state_is_refused():
    seen = {}

    def rising(observations):
        last = seen.get(len(observations), observations)
        seen[len(observations)] = observations
        return (observations > last)[:, 0] * 1

    with pytest.raises(ivope.InputError, match=r"policy\(observations, state\)"):
        evaluate(rising)


def test_a_function_that_draws_for_itself_is_not_taken_for_one_with_a_state():
    rng, logs = np.random.default_rng(0), ivope.load_logs(arrays(200))
    for _ in range(20):
        assert not ivope.bind_policy(lambda x: rng.random(len(x)) < x[:, 0] / 6, logs).remembers


def test_a_policy_that_remembers_its_own_draws_is_refused():
    def sticky(observations, state, rng):
        drawn = rng.integers(2, size=len(observations))
        chosen = drawn if state is None else np.where(rng.random(len(drawn)) < 0.7, state, drawn)
        return chosen, chosen

    with pytest.raises(ivope.InputError, match="own random draws"):
        evaluate(sticky)


def test_memory_needs_whole_episodes_and_no_proxies():
    steps = arrays() | {"next_observations": arrays()["observations"] + 1}
    order = np.random.default_rng(0).permutation(len(steps["actions"]))
    apart = {key: x[order] for key, x in steps.items()} | {"episode": np.arange(len(order))}
    with pytest.raises(ivope.InputError, match="logged in order"):
        evaluate(alternate, apart)
    with pytest.raises(ivope.InputError, match="a policy with memory"):
        evaluate(alternate, outcome_proxies=0)
    with pytest.raises(ivope.InputError, match="has memory"):
        ivope.make_learner(arrays(), alternate, discount=1)


def test_the_generated_fatigue_has_the_values_of_its_own_logs():
    tiring = ivope.generate_episodes("fatigue", episodes=20_000, steps=3)
    sent = tiring.logs.actions.reshape(-1, 3).all(1)
    assert tiring.logs.returns(1)[sent].mean() == pytest.approx(tiring.truth["always"], rel=0.02)


def coin_flips(drop=lambda step, episode: step < 0):
    """The same world, seen through an observation that doesn't tell the step."""
    step = arrays()["observations"][:, 0]
    episode = np.arange(len(step)) // STEPS
    logs = arrays() | {"step": step, "episode": episode, "terminals": 0 * step}
    logs["observations"] = np.random.default_rng(0).integers(2, size=(len(step), 1))
    return {key: x[~drop(step, episode)] for key, x in logs.items()}


@pytest.mark.parametrize(
    "drop",
    [
        lambda step, episode: (step < 2) & (episode % 4 > 0),
        lambda step, episode: (step == 3) & (episode % 4 > 0),
    ],
    ids=["logged late", "a gap"],
)
def test_a_row_whose_past_is_missing_does_not_pass_for_a_start(drop):
    found = evaluate(always, coin_flips(drop), history=1, discount=0.5)
    assert found.value == pytest.approx(3 + 1.5, rel=1e-4)


def test_the_last_action_alone_is_memory_and_comes_by_its_name():
    logs = coin_flips()
    table = pd.DataFrame({key: x.ravel() for key, x in logs.items()})
    table["actions"] = np.array(["rest", "send"])[logs["actions"]]

    def policy(observations, last_action):
        return np.where(last_action == "send", "rest", "send")

    found = ivope.evaluate(table, policy, horizon=4, history=1)
    assert found.value == pytest.approx(earned([1, 0, 1, 0]), rel=1e-4)


def test_memory_that_shows_only_in_chances_or_after_a_rare_event():
    class Cautious(Alternating):
        rng = np.random.default_rng(0)

        def select_action(self, observation):
            return int(self.rng.random() < (0.3 if self.last else 0.6))

    class Quitter(Alternating):
        def observe(self, action, next_timestep):
            self.last |= next_timestep.reward < 0

    logs = coin_flips()
    logs["rewards"][2000::50] = -1
    for actor in (Cautious(), Quitter()):
        assert ivope.bind_policy(actor, ivope.load_logs(logs)).remembers


def test_policies_that_only_look_as_if_they_had_memory():
    class Deaf(Alternating):
        def observe(self, action, next_timestep):
            raise RuntimeError("no replay")

    def seeded(observations):
        return np.random.default_rng(0).random(len(observations)) < 0.5

    logs = ivope.load_logs(arrays(200))
    for policy in (seeded, lambda x, state: state.integers(2, size=len(x)), Deaf()):
        assert not ivope.bind_policy(policy, logs).remembers
    assert [notice.code for notice in ivope.bind_policy(Deaf(), logs).notices] == ["observe_failed"]
    assert ivope.true_value(Inbox, Deaf(), discount=1, episodes=2)[0] == earned([1] * STEPS)


@pytest.mark.parametrize(
    ("shift", "confounding", "share", "warned"),
    [(1, 2, 0.05, False), (1, 5, 0.05, True), (5, 0, 0, False), (8, 0, 0, True)],
)
def test_with_a_network_hidden_state_must_show_beyond_noise(shift, confounding, share, warned):
    """Every standard error is 1, and the value is 400."""
    noise = {"units": np.resize([0.1, -0.1], 100)}
    past = SimpleNamespace(
        steps=30_000,
        of_value=lambda *_: Shifts(Answer(shift, noise), Answer(confounding, noise), share),
        behaviour_remembers=lambda _: True,
    )
    problem = SimpleNamespace(spread=10.0, policy=SimpleNamespace(discrete=False))
    found = check_past(problem, past, None, Answer(400.0, noise), exact=False)
    assert (bool(found.notices), found.biases["hidden state"] > 0) == (warned, warned)
