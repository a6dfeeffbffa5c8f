"""A policy's value within groups of episodes, from any estimator's fitted Q."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ivope.core.rows import chunks, take
from ivope.inference.answer import Answer
from ivope.inference.influence import answer
from ivope.inference.plain import plain_solve
from ivope.methods.parts.base import Fit
from ivope.methods.parts.two_stage import Counted
from ivope.problems.bellman import Bellman


def segment_values(
    problem: Bellman, fit: Fit, segments: Sequence[np.ndarray], observed: bool
) -> list[Answer[float]]:
    """The value from the starts that each mask flags.

    It is the mean of Q there, corrected by a solve on the residuals of those episodes alone. That
    makes it right even for a group that Q can't tell from the others.

    Args:
        problem: What was estimated.
        fit: Its Q.
        segments: The masks.
        observed: Whether the observation tells the groups apart, so that a table can pool them.
    """
    tabular, base = isinstance(fit, Counted), np.zeros(len(problem.start_groups))
    rows = problem.rows._replace(traces=None)
    if not tabular:
        base = fit.function(problem.target)
        residuals = [chunk.residual(fit.function) for chunk in chunks(rows, 1 << 16)]
        rows = rows._replace(outcome=np.concatenate(residuals))
    found = []
    for among in segments:
        episodes = np.isin(np.arange(problem.groups.max() + 1), problem.start_groups[among])
        by_start, terms = base[among], np.zeros(len(problem))
        if (tabular and observed) or episodes.any():
            own = replace(problem, rows=rows, target=take(problem.target, among))
            correction, terms = plain_solve(own, episodes | (tabular and observed), tabular)
            by_start = by_start + correction
        starts = np.zeros(len(among))
        starts[among] = (by_start - by_start.mean()) / among.mean()
        value = problem.level + problem.spread * float(by_start.mean())
        found.append(answer(problem, value, terms, starts))
    return found


def around(
    overall: Answer[float], values: Sequence[Answer[float]], shares: Sequence[float]
) -> list[Answer[float]]:
    """Moves the segments' values to average to the overall one, whose other errors they take on."""
    pairs = list(zip(values, shares, strict=True))
    mean = sum(share * each.value for each, share in pairs)
    noise = {key: sum(s * each.samples[key] for each, s in pairs) for key in values[0].samples}

    def moved(whole: Answer[float], own: Answer[float]) -> Answer[float]:
        gaps = {key: own.samples[key] - noise[key] for key in noise}
        samples = {k: whole.samples.get(k, 0) + gaps.get(k, 0) for k in {**whole.samples, **gaps}}
        return replace(
            whole,
            value=whole.value + own.value - mean,
            samples=samples if whole.has_errors else {},
            check=whole.check and moved(whole.check, own),
        )

    return [moved(overall, own) for own in values]


def among_episodes(overall: Answer[float], episodes: np.ndarray) -> Answer[float]:
    """A weighted value within some episodes: the mean of their own terms."""
    errors = overall.samples["episodes"]
    scale, own = len(errors) / len(episodes), np.zeros(len(errors))
    own[episodes] = scale * (errors[episodes] - errors[episodes].mean())
    return replace(
        overall,
        value=overall.value + scale * float(errors[episodes].sum()),
        samples={"episodes": own},
        check=overall.check and among_episodes(overall.check, episodes),
        unseen=(scale * overall.unseen[0], scale * overall.unseen[1]),
    )
