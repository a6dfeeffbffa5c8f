"""How each episode moves a policy's estimated value, which is what its interval is built from.

A linear IV estimate is a weighted mean of the rewards. Its implied weights w estimate how much
more often the policy takes each step than the logs do, and mean(w · residual) is its error.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from ivope.core.features import Function, Linear
from ivope.core.rows import chunks, count, instrumented, take
from ivope.core.tabular import Tabular
from ivope.inference.answer import Answer
from ivope.methods.parts.base import Solved
from ivope.methods.parts.induction import Induction
from ivope.methods.parts.two_stage import Induced
from ivope.problems.bellman import Bellman
from ivope.problems.problem import Problem
from ivope.training.sweep import Probe, Sweep

_Solved = TypeVar("_Solved", bound=Solved)


def implied_weights(problem: Problem, solved: Solved) -> Linear:
    """The weight that a solve gives to a row's outcome, as a function of the row's Z."""
    total = np.sum([solved.x.design(chunk).sum(0) for chunk in chunks(problem.target)], axis=0)
    return Linear(solved.z, solved.solution.dual(total / count(problem.target)))


def answer(
    problem: Bellman, value: float, terms: np.ndarray, by_start: np.ndarray
) -> Answer[float]:
    """Clusters an estimate's errors by episode.

    Args:
        problem: What was estimated.
        value: The estimate.
        terms: w · residual for each row, in the problem's units.
        by_start: The value of each start state, in the problem's units.
    """
    episodes = problem.spread * np.bincount(problem.blocks, terms) / len(terms)
    starts = problem.spread * (by_start - by_start.mean()) / len(by_start)
    # An episode's start and its steps are one draw, unless the episode was cut into blocks.
    if problem.blocks is problem.groups and (problem.start_groups >= 0).all():
        episodes += np.bincount(problem.start_groups, starts, len(episodes))
        return Answer(value, {"episodes": episodes})
    return Answer(value, {"episodes": episodes, "starts": starts})


def sandwich(problem: Bellman, solved: Solved) -> tuple[Answer[float], np.ndarray]:
    """Gives the answer of a solve on all the problem's rows, and each row's implied weight."""
    function = solved.function
    if isinstance(solved, Induced):
        by_start = function(problem.target)
        terms, weights = induced_terms(problem, solved.induction)
        found = answer(problem, problem.value(function), terms, by_start)
        stuck = problem.spread * min(solved.induction.stuck, 1.0)
        return replace(found, unshared=stuck), weights
    weights = instrumented(problem.rows, implied_weights(problem, solved))
    residuals = unfitted_residuals(problem, np.arange(len(problem)), solved)
    by_start = function(problem.target)
    value = problem.level + problem.spread * float(by_start.mean())
    return answer(problem, value, weights * residuals, by_start), weights


def induced_terms(
    problem: Bellman, induction: Induction, used: np.ndarray | slice = slice(None)
) -> tuple[np.ndarray, np.ndarray]:
    """The error terms and the weights of backward induction on the `used` logged steps, by row."""
    countdown, cells, instrument = problem.countdown, induction.cells, problem.rows.instrument
    if countdown is None:
        raise TypeError("Backward induction needs a horizon.")
    errors, source = np.zeros(len(countdown.logs)), countdown.source
    errors[used] = induction.errors
    # A step that no row copies hands its error to the one before it.
    kept, row = np.unique(source, return_index=True)
    heir = row[(np.searchsorted(kept, np.arange(len(errors)), "right") - 1).clip(0)]
    terms = np.bincount(heir, errors, len(source)) * len(source)
    stage, cell = cells.stages(instrument), cells.design(instrument) @ np.arange(cells.size)
    cell = cell.round().astype(np.int64)
    _, pair, copies = np.unique(stage * cells.size + cell, return_inverse=True, return_counts=True)
    weights = induction.visits[stage, cell] / copies[pair]
    reached = np.bincount(stage, weights, len(induction.visits)).clip(1e-300)
    return terms, weights * (induction.visits.sum(1) / reached)[stage] * len(source)


def unfitted(residuals: np.ndarray, coefficients: int) -> np.ndarray:
    """Puts back the noise that a solve with so many dense features absorbed."""
    return residuals / np.sqrt(1 - min(coefficients / len(residuals), 0.75))


def unfitted_residuals(problem: Problem, index: np.ndarray, solved: Solved) -> np.ndarray:
    """The residuals of the rows that a solve was done on, with the noise it absorbed put back."""
    function = solved.function
    pieces = (take(problem.rows, part).residual(function) for part in chunks(index, 1 << 16))
    residuals = np.concatenate(list(pieces))
    if not isinstance(solved.z, Tabular):
        return unfitted(residuals, solved.x.size)
    counts = solved.z.counts[solved.z.counts > 0]
    seen = solved.z.predict(take(problem.rows.instrument, index), counts.astype(float)).round()
    residuals *= np.sqrt(seen / np.maximum(seen - 1, 1))
    # A cell that was seen once fits exactly, so it borrows the noise of the other rare cells.
    once = seen == 1
    if once.any() and not once.all():
        rare = ~once & (seen <= np.quantile(seen[~once], 0.1))
        signs = np.random.default_rng(0).choice([-1, 1], once.sum())
        residuals[once] = signs * np.sqrt(np.mean(residuals[rare] ** 2))
    return residuals


def _over_all_logs(
    problem: Bellman, sweep: Sweep, qs: Sequence[Function], episodes: np.ndarray
) -> Answer[float]:
    by_start = problem.spread * np.mean([q(problem.target) for q in qs], axis=0)
    samples = {
        "all episodes": problem.spread * episodes / sweep.archive.counts["transitions"],
        "all starts": (by_start - by_start.mean()) / len(by_start),
    }
    return Answer(problem.level + float(by_start.mean()), samples)


def corrected(problem: Bellman, sweep: Sweep, probes: Sequence[Probe]) -> Answer[float]:
    """The doubly robust estimate over all rows: one step of the solve, from each probe's Q."""
    found = _over_all_logs(problem, sweep, [q for q, _ in probes], sweep.episodes(problem, probes))
    return replace(found, value=found.value + found.samples["all episodes"].sum())


def closed_form(
    problem: Bellman, fit: _Solved, sweep: Sweep
) -> tuple[_Solved, Answer[float], np.ndarray]:
    """A solve on fixed features over all the logs, its answer, and the sample's implied weights."""
    complete, whole = sweep.archive.complete, None
    if not complete or len(sweep.archive.sources) > 1:
        probes = [] if complete else [(fit.function, implied_weights(problem, fit))]
        moments, episodes = sweep.moments(problem, fit.x, fit.z, probes)
        fit = fit.redone(moments)
        whole = None if complete else _over_all_logs(problem, sweep, [fit.function], episodes)
    found, weights = sandwich(problem, fit)
    return fit, whole or found, weights
