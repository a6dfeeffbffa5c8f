"""The sentence that opens an evaluation: which policy to pick, or that the data can't tell."""

from collections.abc import Sequence

from ivope.results.estimate import Estimate
from ivope.results.selection import Best
from ivope.results.text import number, span

_MOST_NAMED = 4


def _listed(names: Sequence[str]) -> str:
    if len(names) > _MOST_NAMED:
        names = [*names[: _MOST_NAMED - 1], f"{len(names) - _MOST_NAMED + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def advice(estimates: Sequence[Estimate], found: Best | None, shortlist: Sequence[str]) -> str:
    """Goes by the first method. An unsupported estimate is never picked."""
    return _verdict(estimates, found) + (f" Try {_listed(shortlist)} live." if shortlist else "")


def _verdict(estimates: Sequence[Estimate], found: Best | None) -> str:
    own = {e.policy: e for e in estimates if e.method == estimates[0].method}
    left_out = [name for name, e in own.items() if e.value is None or e.grade == "unsupported"]
    if found is None:
        return f"The logs can't tell what {_listed(left_out)} would earn: see the warnings."
    best, verdict = own[found.policy], found.verdict
    others = [name for name in own if name != best.policy and name not in left_out]
    worth = f"{number(best.value, best.interval)} {span(best.interval)}"
    if verdict == "worse":
        said = f"Keep the logging policy: it beats {best.policy}, which earns {worth}."
    elif found.tied:
        said = (
            f"The logs can't tell which policy is best: {best.policy} leads with {worth}, but "
            f"{_listed(found.tied)} may do as well."
        )
        if found.luck:
            said += (
                f" Allowing for the winner's curse among {len(found.tied) + 1}, expect "
                f"{number(found.value, found.interval)} {span(found.interval)} of it."
            )
    elif verdict == "unclear":
        lead = f"{best.policy} is the best of these, but the" if others else "The"
        said = (
            f"{lead} logs can't tell whether {best.policy}, at {worth}, beats the logging policy."
        )
    else:
        beaten = ["the logging policy"] * bool(verdict) + others
        beats = f", and beats {_listed(beaten)}" if beaten else ""
        said = f"Pick {best.policy}: it earns {worth}{beats}."
    return said + (f" The logs can't tell what {_listed(left_out)} would earn." if left_out else "")
