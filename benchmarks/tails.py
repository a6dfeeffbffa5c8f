"""Chances of failure and of low returns, and the worst tenth, against simulated truths.

    python -m benchmarks.tails [WORLD ...] [--seeds 2] [--first-seed 0]

LunarLander needs `pip install "gymnasium[box2d]"`. Each world is asked about the chance of a return
under the lower quartile of its policies' true returns.
"""

import argparse
import functools
import time
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import ivope
from benchmarks import missing
from benchmarks.questions import balancer
from tests.worlds import Corridor, Finite, steps

STATISTICS = ("failure", "below", "quantile", "cvar")
TAIL = 0.1


class World(NamedTuple):
    """`episodes` gives a policy's own, from which its truth follows."""

    logs: Any
    policies: dict
    episodes: Any
    options: dict


def slipping(choose, actions, slip):
    return lambda x: (1 - slip) * np.eye(actions)[choose(x)] + slip / actions


def gym_world(name, policy, logged, slips, horizon, seed, truths=2000):
    def record(slip, episodes, seed):
        return ivope.record(name, policy(slip), episodes=episodes, time_limit=horizon, seed=seed)

    parts = [record(slip, n, 10 * seed + k) for k, (slip, n) in enumerate(logged.items())]
    logs = ivope.Logs.joined(parts).to_arrays() | {"propensities": None}
    policies = {slip: policy(slip) for slip in slips}
    return World(logs, policies, lambda slip: record(slip, truths, 999), {"horizon": horizon})


def cartpole(seed):
    return gym_world("CartPole-v1", balancer, {0.5: 400}, (0.3, 0.4, 0.5, 0.6), 200, seed)


def cartpole_mixed(seed):
    logged = {0.2: 60, 0.5: 120, 0.7: 200}
    return gym_world("CartPole-v1", balancer, logged, (0.1, 0.35, 0.45), 500, seed)


def lander(x):
    """Leans towards the pad, and holds a height that falls as it gets nearer."""
    turn = 0.5 * ((0.5 * x[:, 0] + x[:, 2]).clip(-0.4, 0.4) - x[:, 4]) - x[:, 5]
    lift = 0.5 * (0.55 * abs(x[:, 0]) - x[:, 1] - x[:, 3])
    down = x[:, 6:].any(1)
    turn, lift = np.where(down, 0, turn), np.where(down, -0.5 * x[:, 3], lift)
    return np.select([(lift > abs(turn)) & (lift > 0.05), turn < -0.05, turn > 0.05], [2, 3, 1])


def lunar_lander(seed):
    policy = functools.partial(slipping, lander, 4)
    return gym_world("LunarLander-v3", policy, {0.3: 400}, (0.15, 0.3, 0.4), 300, seed, 1000)


def frozen_lake(seed):
    best = np.array([0, 3, 3, 3, 0, 0, 0, 0, 3, 1, 0, 0, 0, 2, 1, 0])
    policy = functools.partial(slipping, best.take, 4)
    return gym_world("FrozenLake-v1", policy, {0.5: 2000}, (0.0, 0.2), 20, seed, 10_000)


def finite(seed):
    """A new MDP for each seed, with a discount and no horizon, from episodes that are cut short."""
    world = Finite(seed)

    def episodes(greed):
        return ivope.load_logs(world.logs(10_000, 80, 999, world.table(greed)))

    policies = {greed: world.policy(greed) for greed in (0.3, 0.9)}
    return World(world.logs(seed=seed), policies, episodes, {"discount": world.discount})


def corridor(seed):
    world = Corridor()
    policies = {bold: world.policy(bold) for bold in (0.3, 0.9)}

    def episodes(bold):
        return ivope.load_logs(world.logs(20_000, 6, 999, bold))

    return World(world.logs(seed=seed), policies, episodes, {"horizon": 6})


def ledge(seed):
    """Speed pays, and shakes a walker towards a ledge. Actions are continuous."""

    def run(policy, episodes, seed):
        rng = np.random.default_rng(seed)
        states, actions, rewards = [rng.normal(0, 0.2, (episodes, 3))], [], []
        for _ in range(30):
            actions.append(policy(states[-1], rng))
            shake = (0.1 + 0.15 * abs(actions[-1])) * rng.normal(size=(episodes, 3))
            states.append(0.8 * states[-1] + 0.1 * np.roll(states[-1], 1, 1) + shake)
            rewards.append((1 + actions[-1][:, 0]) * rng.gamma(2, 0.5, episodes))
        s, a, r = (np.stack(x, 1) for x in (states, actions, rewards))
        ends, cut = s[:, 1:, 0] > 0.9, np.tile(np.arange(30) == 29, (episodes, 1))
        return steps(s[:, :-1], a, r - 10 * ends, s[:, 1:], ends, cut)

    def pace(speed, spread=0.1):
        return lambda x, rng: speed - 0.2 * x[:, :1] + spread * rng.normal(size=(len(x), 1))

    policies = {speed: pace(speed) for speed in (0.35, 0.9)}

    def episodes(speed):
        return ivope.load_logs(run(policies[speed], 20_000, 999))

    return World(run(pace(0.6, 0.4), 1000, seed), policies, episodes, {"horizon": 30})


def patients(seed):
    """A policy in the columns of a table, with continuous states and drop-out."""
    world = missing.Cohort(seed, 3)

    def episodes(_):
        whole = ivope.load_logs(world.table(50_000, always=True, seed=9), **missing.STEPS)
        return whole.with_every_step()

    options = missing.STEPS | {"horizon": 6, "lower_is_better": True}
    return World(world.table(4000, leave=0.2), {"treat": "columns:p_*"}, episodes, options)


WORLDS = [cartpole, cartpole_mixed, lunar_lander, frozen_lake, finite, corridor, ledge, patients]


@functools.cache
def _episodes(world, seed, name):
    made = world(seed)
    logs = made.episodes(name)
    return logs.returns(made.options.get("discount", 1.0)), np.bincount(
        logs.episode, logs.terminals
    )


def truth(returns, failed, below, sign):
    worst = np.sort(sign * returns)[: round(TAIL * len(returns))]
    return failed.mean(), np.mean(returns < below), sign * worst[-1], sign * worst.mean()


def run(world, seed):
    made, began = world(seed), time.process_time()
    same = world not in (finite, patients)
    true = {name: _episodes(world, 0 if same else seed, name) for name in made.policies}
    below = np.quantile(np.concatenate([x for x, _ in true.values()]), 0.25) + 1e-6
    asked = {"failure": "horizon" in made.options, "below": below, "tail": TAIL, "seed": seed}
    result = ivope.evaluate(made.logs, made.policies, **made.options, **asked)
    for found, (returns, failed) in zip(result, true.values(), strict=True):
        sign = -1 if result.lower_is_better else 1
        for name, wanted in zip(STATISTICS, truth(returns, failed, below, sign), strict=True):
            if own := found.statistics.get(name):
                unit, (low, high) = returns.std() if name in STATISTICS[2:] else 1, own["interval"]
                yield {
                    **{"world": world.__name__, "seed": seed, "policy": found.policy},
                    **{"statistic": name, "truth": wanted, "value": own["value"]},
                    "error": abs(own["value"] - wanted) / (unit or 1),
                    "half_width": (high - low) / 2 / (unit or 1),
                    "holds": low - 1e-9 <= wanted <= high + 1e-9,
                    "grade": own["grade"],
                    "seconds": time.process_time() - began,
                }


def main():
    worlds = {world.__name__: world for world in WORLDS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("worlds", nargs="*", default=list(worlds))
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--first-seed", type=int, default=0)
    given, rows = parser.parse_args(), []
    for name in given.worlds:
        for seed in range(given.first_seed, given.first_seed + given.seeds):
            rows += (own := list(run(worlds[name], seed)))
            print(pd.DataFrame(own).round(3).to_string(header=False), flush=True)
    rows = pd.DataFrame(rows).query("grade != 'unsupported'")
    summary = {"error": "median", "half_width": "median", "holds": ["sum", "size"]}
    print(rows.groupby(["world", "statistic"]).agg(summary).round(3).to_string())
    print(rows.groupby("statistic").agg(summary).round(3).to_string())


if __name__ == "__main__":
    main()
