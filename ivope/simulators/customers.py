"""A generated table of customers and weekly offers, as a business would export it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ivope.data.limits import MAX_GENERATED_ROWS, check_whole
from ivope.data.policies.policy import draw_from
from ivope.errors import InputError

PLANS = np.array(["basic", "plus", "pro"])
OFFERS = np.array(["None", "discount", "gift"])
_ROLLOUTS = 400_000

_Chances = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]  # Of plan, age and usage.


@dataclass(frozen=True, eq=False)
class Customers:
    """A shuffled table with a row for each customer and week, and the answers in it.

    Attributes:
        table: Its columns are `customer`, `week`, `plan`, `age`, `usage`, `offer`, `revenue` and
            `cost`, and a new policy's probabilities as `p_None`, `p_discount` and `p_gift`.
        truth: That policy's `revenue` and `cost` over all the weeks, with a row for each plan and
            one for `all`. They are means of 400,000 rollouts.
    """

    table: pd.DataFrame
    truth: pd.DataFrame


def generate_customers(customers: int = 3000, weeks: int = 8, seed: int = 0) -> Customers:
    """Draws the table. A discount earns less at once but raises usage, and a gift suits the young.

    The age of 15% of the customers is missing.

    Examples:
        >>> import ivope
        >>> customers = ivope.generate_customers(customers=10, weeks=2)
        >>> len(customers.table), list(customers.truth.columns)
        (20, ['revenue', 'cost'])
    """
    for name, value, low in (("customers", customers, 1), ("weeks", weeks, 1), ("seed", seed, 0)):
        check_whole(name, value, low)
    if customers * weeks > MAX_GENERATED_ROWS or weeks > 520:
        raise InputError(f"Ask for at most 520 weeks, and {MAX_GENERATED_ROWS:,} rows in all.")
    rng = np.random.default_rng(seed)
    steps = pd.concat(map(pd.DataFrame, _weeks(customers, weeks, _old_policy, rng)))
    chances = _new_policy(*(steps[name].to_numpy() for name in ("plan", "age", "usage")))
    table = steps.assign(
        customer="C" + steps["customer"].astype(str).str.zfill(5),
        plan=PLANS[steps["plan"]],
        offer=OFFERS[steps["offer"]],
        **{f"p_{offer}": chances[:, k] for k, offer in enumerate(OFFERS)},
    )
    sums = np.zeros((_ROLLOUTS, 2))
    for week in _weeks(_ROLLOUTS, weeks, _new_policy, np.random.default_rng(2**32)):
        sums += np.column_stack([week["revenue"], week["cost"]])
    truth = pd.DataFrame(sums, columns=["revenue", "cost"]).groupby(PLANS[week["plan"]]).mean()
    truth.loc["all"] = sums.mean(0)
    return Customers(table.iloc[rng.permutation(len(table))].reset_index(drop=True), truth)


def _weeks(
    size: int, weeks: int, policy: _Chances, rng: np.random.Generator
) -> Iterator[dict[str, np.ndarray]]:
    plan, age = rng.choice(3, size, p=[0.5, 0.3, 0.2]), rng.integers(18, 71, size)
    known = np.where(rng.random(size) < 0.15, np.nan, age)
    usage = (4 + plan + rng.normal(0, 1.2, size)).clip(0).round(2)
    for week in range(1, weeks + 1):
        offer = draw_from(policy(plan, known, usage), rng)
        discount, gift = offer == 1, offer == 2
        spend = (2 + plan) * usage * (1 - 0.1 * discount) * rng.gamma(16, 1 / 16, size)
        cost = (0.08 * spend + 0.5) * discount + gift * rng.uniform(2, 4, size)
        yield {
            "customer": np.arange(size),
            "week": np.full(size, week),
            "plan": plan,
            "age": known,
            "usage": usage,
            "offer": offer,
            "revenue": spend.round(2),
            "cost": cost.round(2),
        }
        lift = 1.2 * discount / (1 + usage / 5) + gift * (1.2 - age / 60)
        usage = (0.75 * usage + 0.8 + 0.2 * plan + lift + rng.normal(0, 0.6, size)).clip(0).round(2)


def _old_policy(plan: np.ndarray, age: np.ndarray, usage: np.ndarray) -> np.ndarray:
    return np.where((usage < 4)[:, None], [0.45, 0.35, 0.2], [0.6, 0.2, 0.2])


def _new_policy(plan: np.ndarray, age: np.ndarray, usage: np.ndarray) -> np.ndarray:
    return 0.1 + 0.7 * np.eye(3)[np.where(age < 35, 2, np.where(usage < 5 + plan, 1, 0))]
