"""The sentence that opens an evaluation: which policy to pick, or that the data can't tell."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ivope.results.text import number, span

if TYPE_CHECKING:
    from ivope.results.evaluation import Comparison, Estimate

_MOST_NAMED = 4


def _listed(names: Sequence[str]) -> str:
    if len(names) > _MOST_NAMED:
        names = [*names[: _MOST_NAMED - 1], f"{len(names) - _MOST_NAMED + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def advice(estimates: "Sequence[Estimate]", comparisons: "Sequence[Comparison]") -> str:
    """Goes by the first method. An unsupported estimate is never picked."""
    method = estimates[0].method
    own = {e.policy: e for e in estimates if e.method == method}
    values = {
        n: e.value for n, e in own.items() if e.value is not None and e.grade != "unsupported"
    }
    left_out = [name for name in own if name not in values]
    if not values:
        return f"The logs can't tell what {_listed(left_out)} would earn: see the warnings."
    best = max(values, key=values.__getitem__)
    verdicts = {c.other: c.verdict for c in comparisons if (c.method, c.policy) == (method, best)}
    tied = [name for name in values if name != best and verdicts.get(name) != "better"]
    worth = f"{number(values[best], own[best].interval)} {span(own[best].interval)}"
    logger = verdicts.get(None)
    if logger == "worse":
        said = f"Keep the logging policy: it beats {best}, which earns {worth}."
    elif tied:
        said = (
            f"The logs can't tell which policy is best: {best} leads with {worth}, but "
            f"{_listed(tied)} may do as well."
        )
    elif logger == "unclear":
        lead = f"{best} is the best of these, but the" if len(values) > 1 else "The"
        said = f"{lead} logs can't tell whether {best}, at {worth}, beats the logging policy."
    else:
        beaten = ["the logging policy"] * bool(logger) + [n for n in values if n != best]
        said = f"Pick {best}: it earns {worth}{f', and beats {_listed(beaten)}' if beaten else ''}."
    return said + (f" The logs can't tell what {_listed(left_out)} would earn." if left_out else "")
