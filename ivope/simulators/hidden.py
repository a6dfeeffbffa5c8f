"""Generated episodes with a hidden state, and policies whose values in them are known."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from ivope.data.limits import MAX_GENERATED_ROWS, check_whole
from ivope.data.logs.logs import Logs
from ivope.errors import InputError
from ivope.simulators.pomdp import FinitePOMDP, cut_episodes

_ROLLOUTS = 50_000
_DISCOUNT = 0.9

_Policy = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Episodes:
    """Logs, and the answers in them.

    Attributes:
        logs: The episodes.
        policies: Policies by name, which read the observation alone.
        truth: Their values.
        question: The keywords of `evaluate` that say which sum those are.
        remedy: The keywords that deal with the hidden state.
    """

    logs: Logs
    policies: dict[str, _Policy]
    truth: dict[str, float]
    question: dict[str, float]
    remedy: dict[str, object]


def _treating(chance: Callable[[np.ndarray], np.ndarray | float]) -> _Policy:
    """The policy that takes action 1 with a chance that follows from the first column."""

    def policy(observations: np.ndarray) -> np.ndarray:
        treated = chance(observations[:, 0]) + np.zeros(len(observations))
        return np.column_stack([1 - treated, treated])

    return policy


def ward(confounding: float) -> FinitePOMDP:
    """Three levels of illness, a test that is right 8 times in 10, and a treatment that helps."""
    untreated = [[0.75, 0.2, 0.05], [0.1, 0.65, 0.25], [0.02, 0.13, 0.85]]
    treated = [[0.85, 0.13, 0.02], [0.35, 0.55, 0.1], [0.08, 0.32, 0.6]]
    chances = 0.5 + 0.3 * confounding * np.array([-1.0, 0, 1])
    return FinitePOMDP(
        start=np.full(3, 1 / 3),
        moves=np.stack([untreated, treated], axis=1),
        rewards=np.array([[3.0, 2.6], [2.0, 1.8], [0.5, 0.6]]),
        emissions=0.1 + 0.7 * np.eye(3),
        observations=np.arange(3)[:, None],
        behaviour=np.column_stack([1 - chances, chances]),
    )


def _ward(episodes: int, steps: int, confounding: float, seed: int) -> Episodes:
    world = ward(confounding)
    policies = {
        "never": _treating(lambda test: 0),
        "if_worst": _treating(lambda test: 1.0 * (test == 2)),
        "always": _treating(lambda test: 1),
    }
    truth = {name: world.value(f(world.observations), _DISCOUNT) for name, f in policies.items()}
    logs = world.logs(episodes, steps, seed)
    return Episodes(logs, policies, truth, {"discount": _DISCOUNT}, {"outcome_proxies": [0]})


def _level(episodes: int, steps: int, confounding: float, seed: int) -> Episodes:
    def play(policy: _Policy | None, count: int, length: int, seed: int) -> list[np.ndarray]:
        rng = np.random.default_rng([seed, policy is None])
        level, rows = rng.normal(0, 1, count), []
        for _ in range(length):
            seen = (level + rng.normal(0, 0.6, count))[:, None]
            chance = policy(seen)[:, 1] if policy else special.expit(-confounding * level)
            action = (rng.random(count) < chance).astype(int)
            rows.append((seen, action, 2 + level - 0.5 * action + rng.normal(0, 0.5, count)))
            level = 0.7 * level + 0.8 * (action - 0.5) + rng.normal(0, 0.6, count)
        return [np.array(column) for column in zip(*rows, strict=True)]

    policies = {
        "seldom": _treating(lambda gauge: 0.1),
        "if_low": _treating(lambda gauge: special.expit(-2 * gauge)),
        "mostly": _treating(lambda gauge: 0.9),
    }
    weights = _DISCOUNT ** np.arange(80)
    truth = {
        name: float(weights @ play(policy, _ROLLOUTS, len(weights), 0)[2].mean(1))
        for name, policy in policies.items()
    }
    seen, actions, rewards = play(None, episodes, steps + 1, seed)
    logs = cut_episodes(seen, actions[:-1], rewards[:-1])
    return Episodes(logs, policies, truth, {"discount": _DISCOUNT}, {"outcome_proxies": [0]})


def _fatigue(episodes: int, steps: int, confounding: float, seed: int) -> Episodes:
    decay, rng = 0.5, np.random.default_rng(seed)

    def response(group: np.ndarray, sent: np.ndarray, tired: np.ndarray) -> np.ndarray:
        return (1 + 0.5 * group + sent) * np.exp(-0.5 * tired)

    group, sent = rng.integers(3, size=episodes), (rng.random((steps, episodes)) < 0.5).astype(int)
    since = np.subtract.outer(np.arange(steps), np.arange(steps))
    fading = np.tril(decay ** (since - 1.0).clip(0), -1)
    rewards = response(group, sent, fading @ sent) + rng.normal(0, 0.3, sent.shape)
    chances, truth = {"seldom": 0.2, "always": 1.0}, {}
    for name, chance in chances.items():
        # Messages are sent independently, so the mean of what they do is a product.
        alert = np.prod(1 - chance + chance * np.exp(-0.5 * fading), axis=1)
        truth[name] = float(response(np.array(1), np.array(chance), np.array(0)) * alert.sum())
    policies = {name: _treating(lambda _, c=chance: c) for name, chance in chances.items()}  # type: ignore[misc]
    logs = cut_episodes(np.tile(group[:, None], (steps + 1, 1, 1)), sent, rewards)
    return Episodes(logs, policies, truth, {"horizon": steps}, {"history": "auto"})


_WORLDS = {"ward": _ward, "level": _level, "fatigue": _fatigue}


def generate_episodes(
    world: str, episodes: int = 4000, steps: int = 20, confounding: float = 1.0, seed: int = 0
) -> Episodes:
    """Draws logs in which the observation is not the whole state.

    Args:
        world: "ward", where the sickest are treated most and a test reads their illness with
            error; "level", where a pump is run when a level is low and a gauge reads that with
            noise; or "fatigue", where messages are sent at random and tire their readers unseen.
            The values of "level" are means of 50,000 rollouts, and the others are exact.
        episodes: How many to log.
        steps: After how many steps each is cut.
        confounding: From 0 to 1, how far actions in the first two follow the hidden state.
        seed: Seeds the logs.

    Examples:
        >>> import ivope
        >>> ward = ivope.generate_episodes("ward", episodes=10)
        >>> sorted(ward.policies)
        ['always', 'if_worst', 'never']
    """
    if world not in _WORLDS:
        raise InputError(f"Unknown world {world!r}. Choose from: {', '.join(_WORLDS)}.")
    for name, value, low in (("episodes", episodes, 1), ("steps", steps, 2), ("seed", seed, 0)):
        check_whole(name, value, low)
    if episodes * steps > MAX_GENERATED_ROWS or steps > 1000:
        raise InputError(
            f"Ask for at most 1,000 steps an episode, and {MAX_GENERATED_ROWS:,} in all."
        )
    if not (isinstance(confounding, int | float) and 0 <= confounding <= 1):
        raise InputError(f"`confounding` is {confounding!r}. Give a number from 0 to 1.")
    return _WORLDS[world](episodes, steps, confounding, seed)
