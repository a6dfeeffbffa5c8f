"""The weighted estimators on eight-step episodes, and a bandit's cost at scale.

python -m benchmarks.weights episodes
python -m benchmarks.weights write table.parquet    # Then, so that its memory is its own:
python -m benchmarks.weights scale table.parquet
"""

import resource
import sys
import time

import numpy as np
import pandas as pd
from scipy import special

import ivope
from tests.weights.journeys import Journeys

ROWS, ACTIONS = 1_000_000, 100
TASTES = np.random.default_rng(0).normal(size=(5, ACTIONS)) / 2


def episodes() -> None:
    for methods, worlds in ((["ips", "snips", "dr", "auto"], 60), (["mwl"], 4)):
        rows = []
        for seed in range(1, 1 + worlds):
            world = Journeys(seed)
            logs, truth = world.logs(seed=seed), world.value()
            for e in ivope.evaluate(
                logs, world.policy(0.5), horizon=8, method=methods, checks=False
            ):
                low, high = np.array(e.interval) / truth - 1
                rows.append((e.method, abs(e.value / truth - 1), (high - low) / 2, low < 0 < high))
        table = pd.DataFrame(rows, columns=["method", "error", "half-width", "covers"])
        print(table.groupby("method").agg(["mean", "max"]).round(4))


def target(context: np.ndarray) -> np.ndarray:
    return special.softmax(context[:, :5].astype(float) @ TASTES, axis=1)


def write(path: str) -> None:
    rng, parts, truth = np.random.default_rng(1), [], []
    for _ in range(ROWS // 50_000):
        x, city = rng.normal(size=(50_000, 5)), rng.integers(20, size=50_000)
        rates = special.expit(x @ TASTES / 2 + city[:, None] / 20 - 4.5)
        chances = special.softmax(x @ TASTES[::-1] / 2, axis=1)
        rows, a = np.arange(len(x)), (np.log(chances) + rng.gumbel(size=rates.shape)).argmax(1)
        logged = {
            "item": a,
            "click": rng.random(len(x)) < rates[rows, a],
            "pscore": chances[rows, a],
        }
        parts.append(
            pd.DataFrame(x)
            .add_prefix("x_")
            .assign(city=np.char.add("c", city.astype(str)), **logged)
        )
        truth.append((target(x) * rates).sum(1).mean())
    pd.concat(parts).to_parquet(path, index=False)
    print(f"truth {np.mean(truth):.5f}")


def scale(path: str, propensities: str = "pscore") -> None:
    result = ivope.evaluate_bandit(
        path, target, outcome="click", treatment="item", covariates="x_*,city",
        propensity_column=propensities,
    )  # fmt: skip
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(result.summary(), f"\n{time.process_time():.0f} CPU seconds, {peak:.2f} GiB")


if __name__ == "__main__":
    {"episodes": episodes, "write": write, "scale": scale}[sys.argv[1]](*sys.argv[2:])
