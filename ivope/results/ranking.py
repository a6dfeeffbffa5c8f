"""Paired comparisons among policies, and with the logging policy."""

import itertools
from collections.abc import Container, Iterable, Mapping

from ivope.inference.answer import Answer
from ivope.results.evaluation import Comparison


def unique_names(names: Iterable[str]) -> list[str]:
    """Numbers the names that repeat, so that each policy has its own."""
    found: list[str] = []
    for name in names:
        numbered = (f"{name} ({k})" for k in itertools.count(2))
        found.append(next(n for n in itertools.chain([name], numbered) if n not in found))
    return found


def compare(
    method: str,
    answers: Mapping[str, Answer[float]],
    logging: Answer[float] | None,
    unsupported: Container[tuple[str, str | None]] = (),
) -> list[Comparison]:
    """Sets each of one method's policies against the logging policy and those ranked below it.

    `unsupported` holds the (method, policy) of each estimate with that grade.
    """

    def pair(policy: str, other: str | None, theirs: Answer[float]) -> Comparison:
        gap = answers[policy] - theirs
        interval = gap.interval if answers[policy].has_errors else None
        return Comparison(
            method=method,
            policy=policy,
            other=other,
            difference=gap.value,
            interval=interval,
            supported=(method, policy) not in unsupported and (method, other) not in unsupported,
        )

    ranked = sorted(answers, key=lambda policy: -answers[policy].value)
    pairs = [pair(a, b, answers[b]) for a, b in itertools.combinations(ranked, 2)]
    return [pair(policy, None, logging) for policy in answers if logging] + pairs
