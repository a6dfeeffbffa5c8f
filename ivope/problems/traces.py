"""How much logged steps resemble a policy's own, and the traces that follow from that.

Nothing here needs the logger's probabilities. All of it depends only on an episode's past, so
however rough it is, the policy's Q still solves the moment condition.
"""

import numpy as np

from ivope.core.rows import Query, Rows
from ivope.core.traces import Traces, onwards

WIDTH = 0.5
SHARP = 0.3
MEMORY = 0.98
FLOOR = 0.05
FOCUS = 0.15


def distances(logged: Query, own: Query) -> np.ndarray:
    """How much further each logged action lies from the policy's mean than its own would.

    It is a squared distance, as a share of the logged actions' variance. Its mean is 0 on the
    policy's own logs. Discrete actions are one-hot vectors.
    """
    if logged.weights.shape[2] > 1:
        taken, chances = logged.weights[:, 0], _chances(own)
        excess = 2 * ((chances - taken) * chances).sum(1)
        return excess
    if len(own.inputs) == 1 or own.inputs[-1].ndim != 3:
        return np.zeros(len(own.weights))
    draws = own.inputs[-1]
    spread = draws.var(1, ddof=1) * (1 + 1 / own.draws) if own.draws > 1 else 0
    return ((logged.inputs[-1][:, 0] - draws.mean(1)) ** 2 - spread).mean(1)


def _chances(query: Query) -> np.ndarray:
    weights = query.weights[:, 0]
    return weights / weights.sum(1, keepdims=True)


def running(values: np.ndarray, follows: np.ndarray) -> np.ndarray:
    carry = MEMORY * follows
    return onwards(carry, values.astype(float)) / onwards(carry, np.ones(len(values)))


def traces_of(rows: Rows, own: Query, follows: np.ndarray, discount: float) -> Traces:
    """`own` holds the policy's actions at each row's state."""
    apart = distances(rows.instrument, own)
    lately = running(apart, follows).clip(min=0)
    if rows.instrument.weights.shape[2] > 1:
        chances = _chances(own)
        alike = np.sqrt((chances * rows.instrument.weights[:, 0]).sum(1) / chances.max(1))
    else:
        alike = np.exp(-apart.clip(min=0) / (2 * WIDTH**2) - lately / (2 * SHARP**2))
    nearest = np.quantile(lately, 0.1)
    weight = FLOOR + (1 - FLOOR) * np.exp(-(lately - nearest).clip(min=0) / (FOCUS + nearest))
    return Traces(
        (discount * follows * alike).astype(np.float32), weight.astype(np.float32), ~follows
    )
