"""Horizons, step tables, metrics and segments, against answers that are known.

python -m benchmarks.questions finite|coverage|customers|cartpole [SEEDS]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import ivope
from tests.worlds import Finite


def holds(interval, truth):
    return interval[0] <= truth <= interval[1]


def finite(seeds=50):
    """A new MDP for each seed, with 2,000 episodes cut at 30 steps."""
    for discount in (1.0, 0.9):
        for horizon in (1, 10, 100):
            errors, covered, warned = [], 0, 0
            for seed in range(seeds):
                world = Finite(seed)
                world.discount, world.ends = discount, 0 * world.ends
                logs = world.logs(episodes=2000, length=30, seed=seed)
                found = ivope.evaluate(logs, world.policy(), horizon=horizon, discount=discount)
                truth = world.value_over(horizon, world.table())
                errors.append(abs(found.value / truth - 1))
                covered += holds(found.interval, truth)
                warned += bool(found.warnings)
            print(
                f"horizon {horizon}, discount {discount}: mean error {np.mean(errors):.2%}, worst "
                f"{max(errors):.2%}, covered {covered} of {seeds}, warned {warned}",
                flush=True,
            )


def coverage(seeds=240):
    """The same with 200 episodes, and fresh logs for every run, so that misses are independent."""
    covered = 0
    for seed in range(seeds):
        world, horizon = Finite(1000 + seed), (1, 10, 100)[seed % 3]
        world.discount, world.ends = (1.0, 0.9)[seed % 2], 0 * world.ends
        logs = world.logs(episodes=200, length=30, seed=seed)
        found = ivope.evaluate(logs, world.policy(), horizon=horizon, discount=world.discount)
        covered += holds(found.interval, world.value_over(horizon, world.table()))
    print(f"covered {covered} of {seeds}")


def customers(seeds=3):
    """The guide's command, on a shuffled CSV file of 3,000 customers and 8 weeks."""
    for seed in range(seeds):
        drawn, began = ivope.generate_customers(seed=seed), time.process_time()
        with tempfile.TemporaryDirectory() as folder:
            drawn.table.to_csv(path := Path(folder, "customers.csv"), index=False)
            result = ivope.evaluate(
                path,
                "columns:p_*",
                episode_column="customer",
                step_column="week",
                observation_columns="plan,age,usage",
                action_columns="offer",
                reward_column="revenue,cost",
                horizon=8,
                by="plan",
            )
        for e in result:
            truth = drawn.truth[e.reward]
            inside = holds(e.interval, truth["all"])
            covered = sum(holds(s["interval"], truth[plan]) for plan, s in e.segments.items())
            print(
                f"seed {seed}, {e.reward}: error {e.value / truth['all'] - 1:+.2%}, "
                f"±{np.ptp(e.interval) / 2 / e.value:.1%}, covered {inside}"
                f", {covered} of 3 segments covered, {e.grade}, {[w.code for w in e.warnings]}"
            )
        print(f"{time.process_time() - began:.0f} CPU seconds", flush=True)


def balancer(slip):
    """Balances the pole, but pushes at random with chance `slip`."""

    def policy(observations):
        right = observations @ [0.02, 0.1, 1.0, 0.3] > 0
        return (1 - slip) * np.eye(2)[right.astype(int)] + slip / 2

    return policy


def cartpole(seeds=1):
    """Gym scores, from the mixed logs of three policies. Those at 0 and 0.6 never logged."""
    policies = {f"slip {slip}": balancer(slip) for slip in (0.0, 0.5, 0.6, 0.7)}
    truths = {
        name: ivope.true_value("CartPole-v1", policy, horizon=500, episodes=400)
        for name, policy in policies.items()
    }
    for seed in range(seeds):
        parts = [
            ivope.record("CartPole-v1", balancer(slip), episodes=episodes, seed=3 * seed + k)
            for k, (slip, episodes) in enumerate([(0.2, 60), (0.5, 120), (0.7, 200)])
        ]
        began, logs = time.process_time(), ivope.Logs.joined(parts)
        for e in ivope.evaluate(logs, policies, horizon=500):
            print(
                f"seed {seed}, {e.policy}: {e.value:.0f} [{e.interval[0]:.0f}, {e.interval[1]:.0f}]"
                f" for {truths[e.policy][0]:.0f} ± {truths[e.policy][1]:.0f}, {e.grade}, "
                f"{[w.code for w in e.warnings]}"
            )
        print(
            f"{len(logs):,} transitions, {time.process_time() - began:.0f} CPU seconds", flush=True
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (finite, coverage, customers, cartpole)}
    parts[sys.argv[1]](*map(int, sys.argv[2:]))
