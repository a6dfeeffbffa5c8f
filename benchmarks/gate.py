"""How often the verdict ships one of 20 candidates, when it shouldn't and when it should.

    python -m benchmarks.gate [bandit|episodes] [--runs 200]

Each candidate always takes an action of its own, so their errors are nearly independent, which is
the hardest case. The baseline takes action 0, and the margin is 0.1.
"""

import argparse
from collections import Counter

import numpy as np
import pandas as pd

import ivope

CANDIDATES, MARGIN = 20, 0.1


def always(action):
    return lambda x: np.full(len(x), action)


def decide(kind, seed, best, size=4000):
    """Candidates lose just over the margin, but the first gains `best` if that is given."""
    rng, steps = np.random.default_rng(seed), 1 if kind == "bandit" else 3
    gains = np.append(0, np.full(CANDIDATES, -1.001 * MARGIN))
    gains[1] = gains[1] if best is None else best
    # The baseline logged half of the rows, so little of the error is shared through it.
    chances = np.append(0.5, np.full(CANDIDATES, 0.5 / CANDIDATES))
    x, a = rng.integers(2, size=size * steps), rng.choice(len(gains), size * steps, p=chances)
    reward = (x + gains[a]) / steps + (rng.gamma(4, 0.5, len(a)) - 2) / steps
    table = pd.DataFrame({"obs": x, "action": a, "reward": reward})
    policies = {str(k): always(k) for k in range(len(gains))}
    asked = {"margin": MARGIN, "baseline": "0", "seed": seed}
    if kind == "bandit":
        roles = {"outcome": "reward", "treatment": "action", "covariates": "obs"}
        table["propensity"] = chances[a]
        return ivope.evaluate_bandit(table, policies, **roles, **asked)
    table["episode"], table["step"] = np.divmod(np.arange(len(a)), steps)
    return ivope.evaluate(table, policies, horizon=steps, **asked)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=["bandit", "episodes"])
    parser.add_argument("--runs", type=int, default=200)
    given = parser.parse_args()
    for kind in given.kinds:
        for best, runs in ((None, given.runs), (0.1, given.runs // 4), (0.3, given.runs // 4)):
            tally = Counter()  # "alone" counts the runs in which some one interval would pass.
            for seed in range(runs):
                result = decide(kind, seed, best)
                shipped = result.decision["policy"]
                tally["right" if best and shipped == "1" else "wrong"] += shipped is not None
                tally["alone"] += any(
                    (c.interval[0] > -MARGIN if c.other == "0" else c.interval[1] < MARGIN)
                    for c in result.comparisons
                    if c.other and "0" in (c.policy, c.other) and (best is None)
                )
            print(f"{kind}, best gain {best}, {runs} runs: {dict(tally)}", flush=True)


if __name__ == "__main__":
    main()
