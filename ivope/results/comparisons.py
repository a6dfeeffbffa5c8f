"""Paired comparisons among policies, and with the behaviour policy."""

import itertools
from collections.abc import Iterable, Mapping

from ivope.estimands.base import Estimation
from ivope.inference.answer import Answer
from ivope.results.estimate import Comparison


def unique_names(names: Iterable[str]) -> list[str]:
    """Numbers the names that repeat, so that each policy has its own."""
    found: list[str] = []
    for name in names:
        numbered = (f"{name} ({k})" for k in itertools.count(2))
        found.append(next(n for n in itertools.chain([name], numbered) if n not in found))
    return found


def compare(
    policies: Mapping[str, Estimation], level: float, lower_is_better: bool
) -> list[Comparison]:
    """Sets each of one method's policies against the behaviour policy and those ranked below it."""

    def pair(policy: str, other: str | None, theirs: Answer[float]) -> Comparison:
        own, gap = policies[policy], policies[policy].number - theirs
        return Comparison(
            method=own.method,
            policy=policy,
            other=other,
            difference=gap.value,
            interval=gap.interval(level) if own.number.has_errors else None,
            supported=all(policies[name].findings.supported for name in (policy, other) if name),
            lower_is_better=lower_is_better,
        )

    values = {name: each.answer.value for name, each in policies.items() if each.answer}
    ranked = sorted(values, key=values.__getitem__, reverse=not lower_is_better)
    logged = [pair(name, None, x) for name in values if (x := policies[name].behaviour)]
    return logged + [pair(a, b, policies[b].number) for a, b in itertools.combinations(ranked, 2)]
