"""The best of several policies, allowing for the luck that the highest of many estimates has."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from ivope.inference.answer import LEVEL

if TYPE_CHECKING:
    from ivope.results.evaluation import Comparison, Estimate

_Pairs = Mapping[tuple[str, str | None], "Comparison"]
_TAIL = (1 - LEVEL) / 2
_DRAWS = 4000


@dataclass(frozen=True, kw_only=True)
class Best:
    """The policy with the highest estimate, of those that the logs support.

    Attributes:
        tied: The others that may be the best, highest first. With `policy`, they hold the true best
            at least 95% of the time, however many were tried.
        value: Its estimate less `luck`.
        luck: By how much the highest of so many close estimates is expected to be too high.
        interval: Its 95% interval, with the low end moved down to hold for all of those at once.
        verdict: Whether it is `better` or `worse` than the logging policy, or `unclear`, allowing
            for that luck. None if the logging policy has no value.
    """

    policy: str
    tied: tuple[str, ...]
    value: float
    luck: float
    interval: tuple[float, float] | None
    verdict: str | None


def best_of(estimates: "Sequence[Estimate]", comparisons: "Sequence[Comparison]") -> Best | None:
    """Goes by the first method. None if no estimate of it is supported."""
    method = estimates[0].method
    own = {e.policy: e for e in estimates if e.method == method and e.grade != "unsupported"}
    values = {name: e.value for name, e in own.items() if e.value is not None}
    if not values:
        return None
    pairs = {(c.policy, c.other): c for c in comparisons if c.method == method}
    best, *others = sorted(values, key=lambda name: -values[name])
    tied = [name for name in others if not _leads(pairs.get((best, name)), len(others))]
    close, interval, verdict = [best, *tied], own[best].interval, None
    luck = _luck(close, np.array([values[name] for name in close]), pairs)
    if interval:
        low = values[best] - _stretch(len(close)) * (values[best] - interval[0])
        interval = (min(low, values[best] - luck) if tied else interval[0]), interval[1]
    if logger := pairs.get((best, None)):
        lucky = logger.verdict == "better" and not _leads(logger, len(close))
        verdict = "unclear" if lucky else logger.verdict
    return Best(
        policy=best,
        tied=tuple(tied),
        value=values[best] - luck,
        luck=luck,
        interval=interval,
        verdict=verdict,
    )


def _stretch(tries: int) -> float:
    """How much longer one side of an interval must be to hold in each of several tries."""
    return float(special.ndtri(_TAIL / tries) / special.ndtri(_TAIL))


def _leads(pair: "Comparison | None", tries: int) -> bool:
    if pair is None or pair.interval is None or pair.verdict != "better":
        return False
    return pair.difference > _stretch(tries) * (pair.difference - pair.interval[0])


def _luck(names: Sequence[str], values: np.ndarray, pairs: _Pairs) -> float:
    """The mean error of the winner, in contests simulated with the errors of the paired leads.

    An error that all policies share favours none, and the leads leave it out.
    """
    size = len(names)
    variances = np.zeros((size, size))
    for i, j in itertools.combinations(range(size), 2):
        if (pair := pairs.get((names[i], names[j]))) and pair.interval:
            width = pair.interval[1] - pair.interval[0]
            variances[i, j] = variances[j, i] = (width / 2 / special.ndtri(_TAIL)) ** 2
    if not (variances.any() and np.isfinite(variances).all()):
        return 0.0
    centring = np.eye(size) - 1 / size
    sizes, axes = np.linalg.eigh(-centring @ variances @ centring / 2)
    sizes, apart = sizes.clip(min=0), values - values.mean()
    errors = np.random.default_rng(0).standard_normal((_DRAWS, size)) @ (axes * np.sqrt(sizes)).T
    errors = np.vstack([errors, -errors])
    # Errors spread the estimates further than the true values lie.
    truths = apart * np.sqrt(max(1 - sizes.sum() / (apart @ apart or np.inf), 0))
    return max(float(errors[np.arange(len(errors)), (truths + errors).argmax(1)].mean()), 0.0)
