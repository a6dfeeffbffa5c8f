"""The error of curves under one strong instrument and strong confounding, on random curves."""

from typing import Any

import click
import numpy as np
import pandas as pd

import ivope

ROWS = 5000


def world(seed: int) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
    """A table, points over the middle 90% of its treatment, and the true curve there."""
    rng = np.random.default_rng(seed)
    hidden, own, noise = rng.normal(size=(3, ROWS))
    z = rng.normal(size=ROWS) if rng.random() < 0.5 else rng.uniform(-1.73, 1.73, ROWS)
    moved = z + rng.choice([0, 0, 0.4]) * np.sin(2 * z) + rng.choice([0, 0, 0.2]) * z**2
    spread = rng.uniform(0.5, 1.0) * np.exp(rng.choice([0, 0, 0.2]) * z)
    x = moved + spread * (0.9 * hidden + 0.44 * own)
    center, scale, shift, (a, b) = x.mean(), x.std(), rng.normal(0, 0.5), rng.normal(size=2)
    pace, confounding = rng.uniform(1, 2.5), rng.uniform(1, 2) * rng.choice([-1, 1])
    shape = (
        lambda t: np.sin(pace * t) + 0.3 * a * t,
        lambda t: np.tanh(pace * t),
        lambda t: 0.4 * t**2 + 0.5 * a * t,
        lambda t: 2 * np.exp(-pace * t**2 / 2),
        lambda t: np.log1p(np.exp(2 * t)) + 0.3 * b * np.cos(pace * t),
        lambda t: t + 0.2 * b * np.sin(t),
    )[seed % 6]

    def curve(values: np.ndarray) -> np.ndarray:
        return shape((values - center) / scale + shift)

    bent = rng.choice([0, 0, 0.3]) * (hidden**2 - 1)
    y = curve(x) + confounding * (hidden + bent) + rng.uniform(0.2, 1) * noise
    points = np.linspace(*np.quantile(x, [0.05, 0.95]), 41)
    return {"y": y, "x": x, "z": z}, points, curve(points)


def measure(seed: int, method: str) -> dict[str, Any]:
    table, points, truth = world(seed)
    roles = {"outcome": "y", "treatment": "x", "instruments": "z"}
    found = ivope.estimate_effect(table, **roles, at={"x": points}, method=method)
    low, high = np.transpose(found.interval)
    error, held = np.mean((found.effect - truth) ** 2), np.mean((low <= truth) & (truth <= high))
    return {"seed": seed, "method": method, "error": error, "held": held}


@click.command(help=__doc__)
@click.option("--first", default=0, help="The first seed.")
@click.option("--worlds", default=12)
@click.option("--method", "methods", multiple=True, default=["auto", "kiv", "dfiv", "agmm"])
def main(first: int, worlds: int, methods: list[str]) -> None:
    rows = pd.DataFrame(measure(s, m) for s in range(first, first + worlds) for m in methods)
    click.echo(rows.pivot(index="seed", columns="method", values="error").round(4).to_string())
    figures = {"error": ["mean", "median", "max"], "held": "mean"}
    click.echo(rows.groupby("method").agg(figures).round(4).to_string())


if __name__ == "__main__":
    main()
