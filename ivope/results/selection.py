"""The best of several policies, allowing for the winner's curse."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from ivope.inference.answer import LEVEL
from ivope.results.estimate import Comparison, Estimate

_Pairs = Mapping[tuple[str, str | None], Comparison]
_SHORTLIST = 3  # About as many as a team will try live.
_DRAWS = 4000  # Their own noise is then about 1% of a standard error.


@dataclass(frozen=True, kw_only=True)
class Best:
    """The policy with the best estimate, of those that the logs support.

    Attributes:
        tied: The others that may be the best, in order. With `policy`, they hold the true best as
            often as the level says, however many were tried.
        value: Its estimate, made worse by `luck`.
        luck: The winner's curse: how much too good the best of so many close estimates tends to be.
        interval: Its interval, with the worse end moved out to hold for all of those at once.
        verdict: Whether it is `better` or `worse` than the behaviour policy, or `unclear`, allowing
            for that. None if the behaviour policy has no value.
    """

    policy: str
    tied: tuple[str, ...]
    value: float
    luck: float
    interval: tuple[float, float] | None
    verdict: str | None


def best_of(
    estimates: Sequence[Estimate],
    comparisons: Sequence[Comparison],
    level: float = LEVEL,
    lower_is_better: bool = False,
) -> Best | None:
    """Goes by the first method. None if no estimate of it is supported."""
    method, sign, tail = estimates[0].method, -1 if lower_is_better else 1, (1 - level) / 2
    own = {e.policy: e for e in estimates if e.method == method and e.grade != "unsupported"}
    gains = {name: sign * e.value for name, e in own.items() if e.value is not None}
    if not gains:
        return None

    def stretch(tries: int) -> float:
        """How much longer one side of an interval must be to hold in each of several tries."""
        return float(special.ndtri(tail / tries) / special.ndtri(tail))

    def leads(pair: Comparison | None, tries: int) -> bool:
        if pair is None or pair.interval is None or pair.verdict != "better":
            return False
        margin = abs(pair.difference - pair.interval[lower_is_better])
        return abs(pair.difference) > stretch(tries) * margin

    pairs = {(c.policy, c.other): c for c in comparisons if c.method == method}
    best, *others = sorted(gains, key=lambda name: -gains[name])
    tied = [name for name in others if not leads(pairs.get((best, name)), len(others))]
    close, interval, verdict = [best, *tied], own[best].interval, None
    curse = _winners_curse(close, np.array([gains[name] for name in close]), pairs, tail, interval)
    if interval and tied:
        worse, better = (sign * end for end in interval[::sign])
        worse = gains[best] - max(stretch(len(close)) * (gains[best] - worse), curse)
        interval = (-better, -worse) if lower_is_better else (worse, better)
    if logged := pairs.get((best, None)):
        doubtful = logged.verdict == "better" and not leads(logged, len(close))
        verdict = "unclear" if doubtful else logged.verdict
    value = sign * (gains[best] - curse)
    return Best(
        policy=best, tied=tuple(tied), value=value, luck=curse, interval=interval, verdict=verdict
    )


def shortlist(ranking: Sequence[str], found: Best | None) -> list[str]:
    """The few policies to try live, best first. It is empty if the logs settle the pick.

    An unsupported policy is never picked, but one that is ranked above the pick is worth a trial.
    """
    if found is None:
        return list(ranking[:_SHORTLIST]) if len(ranking) > 1 else []
    ahead = ranking[: ranking.index(found.policy)]
    # If the logging policy beats the pick, only those ahead of it can be worth a trial.
    close = [] if found.verdict == "worse" else [found.policy, *found.tied]
    if not ahead and len(close) < 2:
        return []
    # The pick keeps its place, since the others' values are guesses.
    return [*ahead[: _SHORTLIST - bool(close)], *close][:_SHORTLIST]


def _winners_curse(
    names: Sequence[str],
    values: np.ndarray,
    pairs: _Pairs,
    tail: float,
    interval: tuple[float, float] | None,
) -> float:
    """The mean error of the winner, in contests simulated with the errors of the paired leads.

    An error that all policies share favours none, and the leads leave it out. The curse is the
    error of the one that did win, whose `interval` is given, so no rival counts as vaguer than it.
    """
    size = len(names)
    variances = np.zeros((size, size))
    for i, j in itertools.combinations(range(size), 2):
        if (pair := pairs.get((names[i], names[j]))) and pair.interval:
            width = pair.interval[1] - pair.interval[0]
            width = min(width, 2 * (interval[1] - interval[0])) if interval else width
            variances[i, j] = variances[j, i] = (width / 2 / special.ndtri(tail)) ** 2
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
