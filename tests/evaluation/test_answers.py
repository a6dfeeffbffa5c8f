"""Estimates against values that are known exactly."""

import numpy as np
import pytest

import ivope
from tests.marks import slow
from tests.promises.releases import lost_keys
from tests.worlds import Cart, Finite, chain, first_action, steps

# These worlds are small. Fits that agree in their steps, widths and shapes are compiled only once.
SHORT = {"steps": 2000, "widths": (32,)}


def short(*methods):
    settings = {f"{method}.{key}": value for method in methods for key, value in SHORT.items()}
    if "deepiv" in methods:
        settings |= {"model_steps": 3000, "model_widths": (32,), "model_learning_rate": 0.02}
    return settings


def values(logs, policy, discount, method, **options):
    result = ivope.evaluate(logs, policy, discount=discount, method=method, checks=False, **options)
    return {estimate.method: estimate.value for estimate in result}


@pytest.mark.parametrize(
    ("rewards", "terminates", "discount", "truth"),
    [
        ([1] * 5, False, 0.9, 10),
        ([1, 2, 3], True, 0.5, 2.75),
        ([1e6, 2e6, 3e6], True, 0.5, 2.75e6),
        ([1, 2, 3], True, 1, 6),
        ([1, 2, 3], True, 0, 1),
    ],
)
@pytest.mark.parametrize("methods", [["auto", "lstd"], slow(["dfiv", "fqe"])], ids=" ".join)
def test_chains(rewards, terminates, discount, truth, methods):
    settings = short(*methods) | {"refresh": 20} if "fqe" in methods else {}
    found = values(chain(rewards, terminates), first_action, discount, methods, settings=settings)
    assert found == pytest.approx(dict.fromkeys(methods, truth), rel=0.03)


@pytest.mark.parametrize("method", ["auto", "lstd", "kiv", slow("fqe")])
def test_a_finite_mdp_gives_what_dynamic_programming_gives(method):
    world = Finite()
    assert world.value(greed=0) < 0.9 * world.value()
    found = values(world.logs(), world.policy(), world.discount, method)
    assert found[method] == pytest.approx(world.value(), rel=0.03)


@pytest.mark.parametrize("method", ["dfiv", "deepiv", "deepgmm", "agmm", "asem", "fqe", "dfqe"])
def test_so_do_the_slower_networks(method):
    world, options = Finite(), {"method": method, "settings": short(method), "checks": False}
    (found,) = ivope.evaluate(world.logs(), world.policy(), discount=world.discount, **options)
    assert found.value == pytest.approx(world.value(), rel=0.03)
    assert lost_keys("cart", found) == set()


@pytest.mark.slow
@pytest.mark.parametrize(("method", "setting"), [("deepiv", "rollouts"), ("agmm", "refit")])
def test_a_closing_step_mends_a_q_that_was_barely_trained(method, setting):
    world, settings = Finite(), short(method) | {f"{method}.steps": 20}
    without, mended = (
        values(world.logs(), world.policy(), 0.9, method, settings=settings | {setting: on})[method]
        for on in (False, True)
    )
    assert without != pytest.approx(world.value(), rel=0.08)
    assert mended == pytest.approx(world.value(), rel=0.03)


@pytest.mark.slow
def test_continuous_states_and_actions():
    world, methods = Cart(), ["auto", "lstd", "kiv", "fqe"]
    assert world.value(0.4) < 1.15 * world.value()
    logs = world.logs(episodes=600)
    # The starts are a sample, so their own spread is taken out by giving many more.
    starts = np.random.default_rng(0).standard_normal((20_000, 2))
    settings = {"size": 100, "fqe.steps": 3000}
    found = values(logs, world.policy(), world.discount, methods, starts=starts, settings=settings)
    assert found == pytest.approx(dict.fromkeys(methods, world.value()), rel=0.05)


def test_quadratic_features_are_exact_where_q_is_quadratic():
    world, settings = Cart(), {"features": "polynomial", "degree": 2}
    starts = np.random.default_rng(0).standard_normal((50_000, 2))
    found = values(world.logs(3000), world.policy(), 0.9, "lstd", starts=starts, settings=settings)
    assert found["lstd"] == pytest.approx(world.value(), rel=0.02)


@pytest.mark.parametrize("trained", [[], slow(["dfiv", "agmm", "deepiv"])], ids=["lstd", "trained"])
def test_the_bellman_residual_is_confounded_and_instruments_undo_it(trained):
    """A coin keeps or flips the state, and state 1 pays 1. Episodes start there."""
    keep, discount, rng = 0.8, 0.8, np.random.default_rng(0)
    flips = np.column_stack([np.zeros(300, int), rng.random((300, 60)) > keep])
    states, cut = (1 + flips.cumsum(1)) % 2, np.tile(np.arange(60) == 59, (300, 1))
    now = states[:, :-1]
    logs = steps(now, 0 * now, 1.0 * now, states[:, 1:], cut & False, cut)
    # V = m ± d. The Bellman equation sets d = (1 / 2) / (1 − γρ), where ρ = 2 · keep − 1.
    # The squared residual E(±1/2 − d(±1 − γx′))² is least at (1 − γρ) / 2 / (1 − 2γρ + γ²).
    mean, carried = 0.5 / (1 - discount), discount * (2 * keep - 1)
    truth = mean + 0.5 / (1 - carried)
    confounded = mean + 0.5 * (1 - carried) / (1 - 2 * carried + discount**2)
    assert confounded < 0.85 * truth
    trained = ["dbrm", *trained]
    found = values(logs, first_action, discount, ["lstd", *trained], settings=short(*trained))
    assert found.pop("dbrm") == pytest.approx(confounded, rel=0.03)
    assert found == pytest.approx(dict.fromkeys(found, truth), rel=0.03)


@pytest.mark.parametrize("seed", range(3))
def test_units_of_reward_only_rescale_the_value(seed):
    world = Finite(seed)
    logs, scale = world.logs(100, seed=seed), 10.0 ** (4 * seed - 5)
    plain = values(logs, world.policy(), 0.9, "auto")["auto"]
    scaled = values(logs | {"rewards": scale * logs["rewards"]}, world.policy(), 0.9, "auto")
    assert scaled["auto"] == pytest.approx(scale * plain, rel=1e-5)


def test_a_policy_that_draws_matches_one_that_gives_probabilities():
    world = Finite()

    def drawing(observations, rng):
        cumulative = world.policy()(observations).cumsum(1)
        return (cumulative[:, :-1] < rng.random((len(cumulative), 1))).sum(1)

    found = values(world.logs(), drawing, 0.9, "auto")["auto"]
    assert found == pytest.approx(values(world.logs(), world.policy(), 0.9, "auto")["auto"], 0.005)


@pytest.mark.slow
def test_images_are_read_by_a_convolution():
    world, rng = Finite(states=4), np.random.default_rng(0)
    corners = np.kron(np.eye(4).reshape(4, 2, 2), np.ones((6, 6)))
    logs = world.logs(200)
    noise = 0.1 * rng.standard_normal((len(logs["rewards"]) + 1, 12, 12))
    logs["observations"] = corners[logs["observations"]] + noise[:-1]
    logs["next_observations"] = corners[logs["next_observations"]] + noise[1:]

    def policy(images):
        return world.policy()(np.einsum("nij,sij->ns", images, corners).argmax(1))

    found = values(logs, policy, world.discount, "fqe", settings={"steps": 600, "batch_size": 64})
    assert found["fqe"] == pytest.approx(world.value(), rel=0.05)
