"""What a result rests on that no data can test, in words for the person who decides."""

from collections.abc import Iterable
from typing import Any

GRADES = {
    "solid": "The data supports this estimate, and its interval is narrow enough to act on.",
    "rough": "The interval should hold, but it is wide, or it rests on a model or an assumption.",
    "unsupported": "This is an extrapolation, or an assumption has failed. Don't act on it.",
}
_BY_WARNING = {
    "drop_out": "People who were lost would have gone on as those like them did.",
    "missing_outcomes": "Whether an outcome was recorded doesn't depend on what it was.",
    "dropped_rows": "The rows that were left out for empty cells are like the others.",
}
_PROXIES = "What was hidden shows in the proxies, and those act in no other way than was declared."


def _listed(names: Iterable[str]) -> str:
    *most, last = (names := list(names))[:6]
    if len(names) > 6:
        most, last = [*most, last], f"{len(names) - 6} more"
    return " and ".join(filter(None, [", ".join(most), last]))


def _from_warnings(result: Any) -> list[str]:
    codes = {notice.code for entry in result for notice in entry.warnings}
    return [words for code, words in _BY_WARNING.items() if code in codes]


def of_evaluation(result: Any) -> list[str]:
    """Goes by what accounted for the logged choices."""
    facts, episodes = result[0].diagnostics, result.discount is not None
    weighted = result[0].method in ("ips", "snips", "dr") or not episodes
    if "plain_value" in facts or result.data.get("outcome_proxies"):
        choices = _PROXIES
    elif facts.get("propensities") == "logged" and weighted:
        choices = "The logged propensities are those with which the actions were really chosen."
    else:
        seen = "the observations" if episodes else "the covariates"
        choices = f"Nothing hidden moved both the logged actions and their results, beyond {seen}."
    unit = "episode" if episodes else "row"
    return [
        choices,
        "The world will behave as it did while the logs were made, for the same kind of cases.",
        f"What is done in one {unit} doesn't change what happens in another.",
        *_from_warnings(result),
    ]


def of_effect(result: Any) -> list[str]:
    """Goes by what identifies the effect."""
    data = result.data
    treatment, outcome = _listed(data["treatment"]), data["outcome"]
    known = [*data.get("covariates", ()), *data.get("absorbed", ())]
    beyond = f", beyond {_listed(known)}" if known else ""
    if result.design == "instruments":
        names = _listed(data["instruments"])
        first = [
            f"Nothing hidden moved both {names} and {outcome}{beyond}.",
            f"The only way from {names} to {outcome} is through {treatment}.",
        ]
    elif result.design == "mediators":
        names = _listed(data["mediators"])
        first = [
            f"All that {treatment} does to {outcome} passes through {names}.",
            f"Nothing hidden moved both {names} and either of those two{beyond}.",
        ]
    elif result.design == "proxies":
        first = [
            f"Nothing hidden moved both {treatment} and {outcome}, but what the proxies show.",
            _PROXIES,
        ]
    else:
        first = [f"Nothing hidden moved both {treatment} and {outcome}{beyond}."]
    before = [f"The covariates were settled before {treatment} was."] * bool(data.get("covariates"))
    apart = "One row's treatment doesn't change another's outcome."
    return [*first, *before, apart, *_from_warnings(result)]
