"""What is made of any estimator's value of a policy: its bounds, and its parts by segment."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ivope.data.logs.segments import Segments
from ivope.errors import FitError
from ivope.estimators.assessment import Assessment
from ivope.estimators.episodes import PolicyValue
from ivope.inference.answer import Answer
from ivope.inference.segments import among_episodes, around, segment_values
from ivope.problems.bellman import Bellman
from ivope.problems.problem import FEW_GROUPS


class Segment(NamedTuple):
    """The value from some of the starts."""

    answer: Answer[float]
    episodes: int


def within_reach(
    problem: Bellman, assessed: Assessment[Bellman, float]
) -> Assessment[Bellman, float]:
    """Holds a sum up to a horizon within what so many of the logged rewards can add up to."""
    found = assessed.outcome
    if isinstance(found, FitError):
        return assessed
    return assessed._replace(outcome=replace(found, answer=_bounded(problem, found.answer)))


def by_segment(
    question: PolicyValue, assessed: Assessment[Bellman, float], segments: Segments
) -> dict[str, Segment]:
    """The value within each segment. One of few episodes has no errors, so no interval."""
    found, problem, masks = assessed.outcome, question.problem, list(segments.masks.values())
    if isinstance(found, FitError):
        return {}
    if found.fitted and not found.weighted:
        try:
            values = segment_values(problem, found.fitted.fit, masks, segments.observed)
        except FitError:
            return {}
        answers = around(found.answer, values, [mask.mean() for mask in masks])
    elif found.weighted and len(found.answer.samples.get("episodes", ())) == len(masks[0]):
        answers = [among_episodes(found.answer, problem.start_groups[mask]) for mask in masks]
    else:
        return {}
    return {
        label: Segment(_bounded(problem, each if size >= FEW_GROUPS else Answer(each.value)), size)
        for label, each, size in zip(
            segments.masks, answers, map(int, map(np.sum, masks)), strict=True
        )
    }


def _bounded(problem: Bellman, answer: Answer[float]) -> Answer[float]:
    if problem.countdown is None:
        return answer
    low, high = problem.possible_returns()
    check = answer.check and _bounded(problem, answer.check)
    return replace(answer, value=min(max(answer.value, low), high), bounds=(low, high), check=check)
