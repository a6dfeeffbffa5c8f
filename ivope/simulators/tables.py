"""Generated tables whose true effect is known."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ivope.data.limits import MAX_GENERATED_ROWS, check_whole
from ivope.errors import InputError
from ivope.simulators import sprites

Rng = np.random.Generator
MAX_IMAGE_ROWS = 100_000


class KnownPolicy(NamedTuple):
    """A bandit policy, the columns that it reads, and its true value."""

    function: Callable[..., np.ndarray]
    context: tuple[str, ...]
    value: float


@dataclass(frozen=True, eq=False)
class Generated:
    """A table and the answers that a method should find in it.

    Attributes:
        table: A DataFrame or, where there are images, a mapping of arrays.
        roles: Keywords for `estimate_effect` that name the columns.
        at: The test points.
        truth: The true effect at each of them.
        policies: Bandit policies by name, for tables with proxies.
    """

    table: Any
    roles: Mapping[str, Any]
    at: Any
    truth: np.ndarray
    policies: Mapping[str, KnownPolicy] = field(default_factory=dict)


def _ticket(rows: int, rng: Rng) -> Generated:
    demand = rng.choice([-0.5, 0, 0.5], rows) + rng.normal(0, 0.1**0.5, rows)
    fuel = rng.normal(5, 0.2, rows)
    price = fuel + demand
    table = pd.DataFrame({"sales": 10 - price + 2 * demand, "price": price, "fuel": fuel})
    roles = {"outcome": "sales", "treatment": "price", "instruments": "fuel"}
    grid = np.linspace(4, 6, 21)
    return Generated(table, roles, pd.DataFrame({"price": grid}), 10 - grid)


def _curve(shape: Callable[[np.ndarray], np.ndarray], rows: int, rng: Rng) -> Generated:
    size = rows + 2000
    z, hidden = rng.uniform(-3, 3, (size, 2)), rng.standard_normal(size)
    x = z[:, 0] + hidden + rng.normal(0, 0.1, size)
    y = shape(x) + 2 * hidden + rng.normal(0, 0.1, size)
    table = pd.DataFrame({"y": y, "x": x, "z1": z[:, 0], "z2": z[:, 1]})[:rows]
    roles = {"outcome": "y", "treatment": "x", "instruments": ["z1", "z2"]}
    return Generated(table, roles, pd.DataFrame({"x": x[rows:]}), shape(x[rows:]))


def _season(t: np.ndarray) -> np.ndarray:
    return 2 * ((t - 5) ** 4 / 600 + np.exp(-4 * (t - 5) ** 2) + t / 10 - 2)


def _demand(rows: int, rng: Rng, correlation: float = 0.5) -> Generated:
    def sales(price: Any, time: Any, group: Any) -> np.ndarray:
        return np.asarray(100 + (10 + price) * group * _season(time) - 2 * price)

    group, time = rng.integers(1, 8, rows), rng.uniform(0, 10, rows)
    cost, shock, noise = rng.standard_normal((3, rows))
    price = 25 + (cost + 3) * _season(time) + shock
    y = sales(price, time, group) + correlation * shock + (1 - correlation**2) ** 0.5 * noise
    table = pd.DataFrame({"sales": y, "price": price, "cost": cost, "time": time, "group": group})
    roles = {
        "outcome": "sales",
        "treatment": "price",
        "instruments": "cost",
        "covariates": ["time", "group"],
    }
    axes = {"price": np.linspace(10, 25, 20), "time": np.linspace(0, 10, 20), "group": range(1, 8)}
    at = pd.MultiIndex.from_product(list(axes.values()), names=list(axes)).to_frame(index=False)
    return Generated(table, roles, at, sales(at.price, at.time, at.group))


def _back_door(rows: int, rng: Rng) -> Generated:
    age, wealth = rng.standard_normal((2, rows))
    dose = 0.8 * age + rng.standard_normal(rows)
    y = np.sin(dose) + 0.5 * dose * wealth + 2 * age + 0.5 * (age**2 - 1) + rng.normal(0, 0.5, rows)
    table = pd.DataFrame({"y": y, "dose": dose, "age": age, "wealth": wealth})
    roles = {"outcome": "y", "treatment": "dose", "covariates": ["age", "wealth"]}
    grid = np.linspace(-1.5, 1.5, 21)
    return Generated(table, roles, pd.DataFrame({"dose": grid}), np.sin(grid))


def _front_door(rows: int, rng: Rng) -> Generated:
    hidden = rng.standard_normal(rows)
    dose = 0.8 * hidden + rng.normal(0, 0.6, rows)
    level = 0.5 * dose + rng.standard_normal(rows)
    y = 0.5 * level**2 - level + 2 * hidden + rng.normal(0, 0.5, rows)
    table = pd.DataFrame({"y": y, "dose": dose, "level": level})
    roles = {"outcome": "y", "treatment": "dose", "mediators": "level"}
    grid = np.linspace(-1.5, 1.5, 21)
    return Generated(table, roles, pd.DataFrame({"dose": grid}), (grid**2 / 4 + 1 - grid) / 2)


def _market(rows: int, rng: Rng) -> tuple[pd.DataFrame, Callable[[Any], np.ndarray]]:
    """Logged prices and proxies, and the revenue that each row would bring at any price."""
    hidden, noise = rng.uniform(0, 10, rows), rng.standard_normal((4, rows))
    demand = _season(hidden)
    first = 2 * np.sin(np.pi * hidden / 5) + noise[0]
    second = 2 * np.cos(np.pi * hidden / 5) + noise[1]
    views = 7 * demand + 45 + noise[2]
    price = 35 + (first + 3) * demand + second + noise[3]
    table = pd.DataFrame({"price": price, "cost1": first, "cost2": second, "views": views})
    return table, lambda p: p * np.minimum(np.exp((views - p) / 10), 5) - 5 * demand


def cost_policy(context: np.ndarray) -> np.ndarray:
    """Prices by the two fuel costs."""
    return 23 + context[:, 0] * context[:, 1]


def price_policy(context: np.ndarray) -> np.ndarray:
    """Takes 30% off the logged price, down to 10."""
    return np.maximum(0.7 * context[:, 0], 10)


def _proxy_demand(rows: int, rng: Rng) -> Generated:
    table, revenue = _market(rows, rng)
    table.insert(0, "revenue", revenue(table.price.to_numpy()) + rng.standard_normal(rows))
    roles = {
        "outcome": "revenue",
        "treatment": "price",
        "treatment_proxies": ["cost1", "cost2"],
        "outcome_proxies": "views",
    }
    grid, truth, policies = _market_truths()
    return Generated(table, roles, pd.DataFrame({"price": grid}), truth.copy(), dict(policies))


@cache
def _market_truths() -> tuple[np.ndarray, np.ndarray, dict[str, KnownPolicy]]:
    """A million fixed draws put each truth within about 0.03."""
    population, revenue = _market(1_000_000, np.random.default_rng(0))

    def known(policy: Callable[..., np.ndarray], *context: str) -> KnownPolicy:
        value = revenue(policy(population[list(context)].to_numpy())).mean()
        return KnownPolicy(policy, context, float(value))

    grid = np.linspace(10, 30, 10)
    truth = np.array([revenue(price).mean() for price in grid])
    policies = {"cost": known(cost_policy, "cost1", "cost2"), "price": known(price_policy, "price")}
    return grid, truth, policies


def _sprites(rows: int, rng: Rng, proxies: bool = False) -> Generated:
    if rows > MAX_IMAGE_ROWS:
        raise InputError(f"{rows:,} images are too many. Ask for at most {MAX_IMAGE_ROWS:,}.")
    size, turn, across, down = (rng.integers(steps, size=rows) for steps in sprites.STEPS)
    images = sprites.with_noise(sprites.hearts(size, turn, across, down), rng)
    table = {"image": images, "scale": 0.5 + size / 10, "angle": turn * np.pi / 19.5}
    table["x"] = across / 31
    shown, score, noise = ["scale", "angle", "x"], sprites.score(images), rng.normal(0, 0.5, rows)
    roles: dict[str, Any] = {"outcome": "y", "treatment": "image"}
    if proxies:
        marker = sprites.hearts(*np.broadcast_arrays(3, 0, 16, down))
        table["marker"] = sprites.with_noise(marker, rng)
        table["y"] = score * (down - 15.5) ** 2 / 85.25 + noise
        roles |= {"treatment_proxies": shown, "outcome_proxies": "marker"}
    else:
        table["y"] = score + down - 16 + noise
        roles["instruments"] = shown
    tests = sprites.test_hearts()
    return Generated(table, roles, {"image": tests}, sprites.score(tests))


GENERATORS: dict[str, Callable[[int, Rng], Generated]] = {
    "ticket": _ticket,
    "abs": partial(_curve, np.abs),
    "sin": partial(_curve, np.sin),
    "linear": partial(_curve, np.positive),
    "step": partial(_curve, lambda x: np.where(x < 0, 1.0, 2.5)),
    "demand": _demand,
    "sprites": _sprites,
    "back_door": _back_door,
    "front_door": _front_door,
    "proxy_demand": _proxy_demand,
    "proxy_sprites": partial(_sprites, proxies=True),
}


def generate_table(name: str, rows: int = 5000, seed: int = 0) -> Generated:
    """Draws a table with a known effect.

    Args:
        name: With instruments: `ticket`, `abs`, `sin`, `linear`, `step`, `demand` or `sprites`.
            With proxies: `proxy_demand` or `proxy_sprites`. Also `back_door` and `front_door`.
        rows: How many rows to draw.
        seed: Seeds the draws.

    Examples:
        >>> import ivope
        >>> ivope.generate_table("ticket", rows=100).roles["outcome"]
        'sales'
    """
    if name not in GENERATORS:
        raise InputError(f"Unknown table {name!r}. Choose from: {', '.join(GENERATORS)}.")
    check_whole("rows", rows, 1, MAX_GENERATED_ROWS)
    check_whole("seed", seed, 0, 2**63)
    return GENERATORS[name](rows, np.random.default_rng(seed))
