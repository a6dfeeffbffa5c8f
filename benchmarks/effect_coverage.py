"""How often the default's 95% intervals hold a known effect, over fresh tables.

python -m benchmarks.effect_coverage [--draws 200] [--first-seed 0] [WORLD ...]
"""

import argparse
import collections
import time
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pandas as pd

import ivope

ROWS = 1000


class World(NamedTuple):
    """A table, its roles and points, the true average effect, and the true curve at the points."""

    table: pd.DataFrame
    roles: dict[str, Any]
    average: float
    curve: np.ndarray


def zero(rng: np.random.Generator) -> World:
    """No effect. A curve in the covariates moves the outcome and the instrument, whose F is 30."""
    x1, x2, x3, hidden, own, *noise = rng.standard_normal((7, ROWS))
    curve = np.sin(2 * x1) + x2**2 / 2 + x1 * x3 / 2
    z = curve / 2 + own
    a = z / 4 + curve + hidden + noise[0]
    table = {"y": 2 * curve + hidden + noise[1], "a": a, "z": z, "x1": x1, "x2": x2, "x3": x3}
    roles = {"instruments": "z", "covariates": "x*", "at": [0, 1, 2]}
    return World(pd.DataFrame(table), roles, 0.0, np.zeros(3))


def curve(rng: np.random.Generator) -> World:
    """A confounded curve, whose mean slope over a treatment with a variance of 3 is known."""
    z, hidden, *noise = rng.standard_normal((4, ROWS))
    a, at = 1.75**0.5 * z + hidden + noise[0] / 2, np.array([-2.0, -1, 0, 1, 2])

    def effect(dose: np.ndarray) -> np.ndarray:
        return np.sin(dose) + dose**2 / 4

    table = pd.DataFrame({"y": effect(a) + hidden + noise[1] / 2, "a": a, "z": z})
    return World(table, {"instruments": "z", "at": at}, float(np.exp(-1.5)), effect(at))


def panel(rng: np.random.Generator) -> World:
    """200 units over 5 years, with effects of both, and shocks that persist and differ in size."""
    unit, year = np.divmod(np.arange(ROWS), 5)
    z, hidden, noise, x = rng.standard_normal((4, ROWS // 5, 5)).cumsum(2).reshape(4, ROWS) / 1.5
    own, size = rng.standard_normal(ROWS // 5)[unit], rng.uniform(0.5, 1.5, ROWS // 5)[unit]
    z = z + own + year / 4
    a = z / 2 + own + x / 2 + hidden + rng.standard_normal(ROWS) / 2
    y = a / 2 + x + 2 * own + np.sin(year) + (hidden + noise) * size
    table = pd.DataFrame({"y": y, "a": a, "z": z, "x": x, "unit": unit, "year": year})
    roles = {"instruments": "z", "covariates": "x", "absorb": "unit,year", "cluster": "unit"}
    return World(table, roles | {"at": [0, 1, 2]}, 0.5, np.array([0, 0.5, 1]))


def proxies(rng: np.random.Generator) -> World:
    """A treatment of 0 or 1, a hidden cause with two noisy proxies, and a curved covariate."""
    x, hidden, *noise = rng.standard_normal((6, ROWS))
    z, w = hidden + x / 2 + noise[0], hidden + np.cos(x) + noise[1]
    a = 1 * (hidden + z / 3 + (x**2 - 1) / 3 + noise[2] > 0)
    table = pd.DataFrame({"y": a + 2 * hidden + x**2 + noise[3], "a": a, "z": z, "w": w, "x": x})
    roles = {"treatment_proxies": "z", "outcome_proxies": "w", "covariates": "x"}
    return World(table, roles, 1.0, np.array([0.0, 1]))


def back_door(rng: np.random.Generator) -> World:
    """A risk, and a treatment of 0 or 1, that both follow curves in the covariates."""
    x1, x2 = rng.uniform(-2, 2, (2, ROWS))
    a = 1 * (rng.random(ROWS) < 0.25 + 0.1 * x1**2 + 0.1 * np.sin(2 * x2))
    risk = 0.15 + 0.1 * x1**2 + 0.1 * np.sin(2 * x2) + a * (0.1 + 0.025 * x2)
    table = pd.DataFrame({"y": 1 * (rng.random(ROWS) < risk), "a": a, "x1": x1, "x2": x2})
    return World(table, {"covariates": "x*"}, 0.1, np.array([0, 0.1]))


WORLDS = {world.__name__: world for world in (zero, curve, panel, proxies, back_door)}


def measure(name: str, seeds: range) -> str:
    """A row of the table."""
    errors, stderrs, held, bands, began = [], [], [], [], time.process_time()
    warned: collections.Counter[str] = collections.Counter()
    for seed in seeds:
        world = WORLDS[name](np.random.default_rng(seed))
        found = ivope.estimate_effect(world.table, outcome="y", treatment="a", **world.roles)
        (low, high), gaps = found.average_effect["interval"], world.curve[1:] - world.curve[0]
        errors.append(found.average_effect["estimate"] - world.average)
        stderrs.append(found.average_effect["stderr"])
        held.append(low <= world.average <= high)
        ends = found.difference_interval[1:]
        bands.append(np.mean((ends[:, 0] <= gaps) & (gaps <= ends[:, 1])))
        warned.update({warning.code for warning in found.warnings})
    cells = [
        name,
        f"{np.mean(held):.1%}",
        f"{np.mean(bands):.1%}",
        f"{np.mean(errors):+.4f} ± {np.std(errors, ddof=1) / len(seeds) ** 0.5:.4f}",
        f"{np.std(errors, ddof=1):.3f}",
        f"{np.median(stderrs):.3f}",
        ", ".join(f"`{code}` {count}" for code, count in warned.items()),
        f"{(time.process_time() - began) / len(seeds):.2f}",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("worlds", nargs="*", default=list(WORLDS))
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    print(
        "| world | average effect held | differences held | mean error | spread of estimates "
        "| median standard error | warnings | CPU seconds a fit |"
    )
    # The naive curve is only drawn beside the answer, and would take most of the time.
    with mock.patch("ivope.api.effect._naive", return_value=None):
        for name in options.worlds:
            seeds = range(options.first_seed, options.first_seed + options.draws)
            print(measure(name, seeds), flush=True)


if __name__ == "__main__":
    main()
