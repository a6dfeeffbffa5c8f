"""Which sum of rewards is asked for: its discount, and its horizon."""

from typing import Any

import numpy as np

from ivope.data.logs.logs import Logs
from ivope.errors import InputError

MAX_HORIZON = 100_000


def check_discount(discount: float, logs: Logs | None = None) -> None:
    """Refuses a discount under which no logs, or these, define a value."""
    if not (isinstance(discount, int | float | np.number) and 0 <= discount <= 1):
        raise InputError(f"The discount is {discount!r}. Give a number from 0 to 1, such as 0.99.")
    if discount == 1 and logs and not logs.terminals.any():
        raise InputError(
            "The discount is 1, but no logged episode terminates, so the sum of rewards has no "
            "end. Give --horizon, or a discount below 1, or mark the true endings in `terminals`."
        )


def check_horizon(horizon: Any, discount: float | None) -> float:
    """Refuses a horizon that is no number of steps, and gives the discount: by default, 1."""
    if horizon is None and discount is None:
        raise InputError(
            "Say which sum to value: over a number of steps, as with --horizon 8, or discounted, "
            "as with --discount 0.99."
        )
    is_whole = isinstance(horizon, int | np.integer) and not isinstance(horizon, bool)
    if horizon is not None and not (is_whole and 1 <= horizon <= MAX_HORIZON):
        raise InputError(f"The horizon is {horizon!r}. Give 1 to {MAX_HORIZON:,} whole steps.")
    discount = 1.0 if discount is None else discount
    check_discount(discount)
    return float(discount)
