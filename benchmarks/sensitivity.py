"""Bounds in worlds with a real hidden confounder of known strength, and what they cost.

    python -m benchmarks.sensitivity [CASE ...] [--seeds 40] [--first-seed 0]

The confounder is 0 or 1, and moves the odds of action 1 by exactly 1/Λ or Λ. The seed draws Λ, from
1.5 to 3, and the coefficients. In a worst case, the confounder also decides whether an outcome lies
beyond the quantile that the bound turns on.
"""

import argparse
import time

import numpy as np
import pandas as pd
from scipy import special

import ivope


def confounded(chance, strength, rng):
    """A hidden cause, and actions that have some overall `chance`."""
    tau = strength / (strength + 1)
    hidden = rng.random(len(chance)) < chance * tau + (1 - chance) * (1 - tau)
    odds = chance / (1 - chance) * np.where(hidden, strength, 1 / strength)
    return hidden, 1 * (rng.random(len(chance)) < odds / (1 + odds))


def worst_noise(hidden, action, strength, rng):
    """It is normal among those who take the action, and the hidden cause marks its upper part."""
    split = np.where(action, 1, strength) / (strength + 1)
    share = rng.random(len(hidden))
    return special.ndtri(np.where(hidden, split + (1 - split) * share, split * share))


def people(seed, strength, kind, rows=4000):
    """A table, and each row's outcome under both actions."""
    slopes = np.random.default_rng(seed).normal(size=(3, 3))
    rng = np.random.default_rng([seed, rows])
    x = rng.normal(size=(rows, 3))
    hidden, action = confounded(special.expit(0.4 * x @ slopes[0]), strength, rng)
    level, spread = np.sin(x) @ slopes[1] / 2, np.exp(0.2 * x @ slopes[2])

    def outcome(arm):
        if kind == "binary":
            return 1.0 * (rng.random(rows) < special.expit(level + 0.5 * arm + 2 * hidden - 1))
        if kind == "worst":
            return level + arm + spread * worst_noise(hidden, arm, strength, rng)
        return level + arm + spread * (1.5 * hidden + rng.gamma(2, 0.5, rows))

    both = np.column_stack([outcome(0), outcome(1)])
    table = pd.DataFrame(x, columns=["x0", "x1", "x2"])
    return table.assign(a=action, y=both[np.arange(rows), action]), both


ROLES = {"outcome": "y", "treatment": "a", "covariates": "x*"}


def effect(kind):
    def case(seed, strength):
        table, both = people(seed, strength, kind)[0], people(seed, strength, kind, 400_000)[1]

        def ask(**more):
            found = ivope.estimate_effect(table, seed=seed, **ROLES, **more)
            return found.average_effect["interval"], found.sensitivity

        return np.mean(both[:, 1] - both[:, 0]), ask

    return case


def mostly_one(x):
    return 1 * (np.reshape(x, (len(x), -1))[:, 0] > -1)


def bandit(seed, strength):
    table, (world, both) = (
        people(seed, strength, "skewed")[0],
        people(seed, strength, "skewed", 400_000),
    )

    def ask(**more):
        found = ivope.evaluate_bandit(table, mostly_one, seed=seed, **ROLES, **more)
        return found.interval, found.sensitivity

    return both[np.arange(len(both)), mostly_one(world.x0.to_numpy())].mean(), ask


def journeys(seed, strength, kind, episodes, policy=None, steps=10):
    """The hidden cause is drawn afresh at each step, and raises both the reward and the state."""
    slope, lift = np.random.default_rng(seed).uniform(0.3, 0.8, 2)
    rng, rows = np.random.default_rng([seed, episodes]), []
    x = rng.normal(size=episodes) if kind == "continuous" else rng.integers(3, size=episodes)
    for step in range(steps):
        hidden, action = confounded(special.expit(slope * (x - x.mean().round())), strength, rng)
        action = action if policy is None else policy(x)
        reward = (
            1 + x / 2 + 0.3 * action + hidden + (kind != "worst") * rng.normal(0, 0.5, episodes)
        )
        rows.append(
            pd.DataFrame(
                {
                    "episode": np.arange(episodes),
                    "step": step,
                    "obs": x,
                    "action": action,
                    "reward": reward,
                }
            )
        )
        if kind == "continuous":
            x = (
                0.7 * x
                + lift * (hidden - 0.5)
                + 0.2 * (action - 0.5)
                + rng.normal(0, 0.4, episodes)
            )
        else:
            moves = kind == "worst" or rng.random(episodes) < lift
            x = (x + moves * (2 * hidden - 1)).clip(0, 2)
    return pd.concat(rows)


def episodes(kind):
    def case(seed, strength):
        table = journeys(seed, strength, kind, 2000)

        def ask(**more):
            found = ivope.evaluate(table, mostly_one, horizon=10, seed=seed, **more)
            return found.interval, found.sensitivity

        return journeys(seed, strength, kind, 100_000, mostly_one).reward.mean() * 10, ask

    return case


CASES = {f"effect_{kind}": effect(kind) for kind in ("skewed", "binary", "worst")} | {
    "bandit": bandit
}
CASES |= {f"episodes_{kind}": episodes(kind) for kind in ("finite", "worst", "continuous")}


def run(name, seed):
    strength = np.random.default_rng([seed, 9]).uniform(1.5, 3)
    (truth, ask), seconds = CASES[name](seed, strength), []
    for asked in ({}, {"sensitivity": strength}):
        began = time.process_time()
        plain, found = ask(**asked)
        seconds.append(time.process_time() - began)
    (low, high), interval = found["bounds"], found["interval"]
    return {
        "plain": plain[0] <= truth <= plain[1],
        "holds": interval[0] <= truth <= interval[1],
        "place": (truth - low) / (high - low),
        "cost": seconds[1] / seconds[0],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--seeds", type=int, default=40)
    parser.add_argument("--first-seed", type=int, default=0)
    given = parser.parse_args()
    print("| Case | Plain interval holds | That of the bounds | The truth's place | Cost |")
    for name in given.cases:
        rows = pd.DataFrame(run(name, given.first_seed + k) for k in range(given.seeds))
        print(
            f"| `{name}` | {rows.plain.sum()} of {len(rows)} | {rows.holds.sum()} of {len(rows)} "
            f"| {rows.place.mean():.3f} ± {rows.place.sem():.3f} | {rows.cost.median():.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
