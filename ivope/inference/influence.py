"""How each episode moves a policy's estimated value, which is what its interval is built from.

A linear IV estimate is a weighted mean of the rewards. Its implied weights w estimate how much
more often the policy takes each step than the logs do, and mean(w · residual) is its error. The
same sum over rows that a fit never saw corrects it, which is how streamed logs are used in full.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np

from ivope.core.features import Features, Function, Linear
from ivope.core.moments import sum_moments
from ivope.core.rows import Rows, chunks, count, instrumented, select
from ivope.core.tabular import Tabular
from ivope.inference.answer import Answer
from ivope.methods.parts.base import Solved
from ivope.methods.parts.induction import Induction
from ivope.methods.parts.two_stage import Induced
from ivope.problems.bellman import Bellman, reweighted
from ivope.problems.finite_horizon import StepsLeft
from ivope.problems.problem import Problem
from ivope.training.sweep import Sums, Sweep


def residuals(rows: Rows, function: Function) -> np.ndarray:
    """Each row's residual, worked out in chunks to spare memory."""
    return np.concatenate([chunk.residual(function) for chunk in chunks(rows, 1 << 16)])


def equations(problem: Bellman, base: Function | None = None) -> Bellman:
    """What a solve is given: the rows under their weights, less what a `base` Q explains."""
    if base is not None:
        rows = problem.rows._replace(outcome=residuals(problem.rows, base), traces=None)
        problem = replace(problem, rows=rows)
    return reweighted(problem, problem)


def _summed(problem: Problem, x: Features) -> np.ndarray:
    return np.sum([x.design(chunk).sum(0) for chunk in chunks(problem.target)], axis=0)


def implied_weights(problem: Problem, solved: Solved) -> Linear:
    """The weight that a solve gives to a row's outcome, as a function of the row's Z."""
    mean = _summed(problem, solved.x) / count(problem.target)
    return Linear(solved.z, solved.solution.dual(mean))


def answer(
    problem: Bellman, terms: np.ndarray, by_start: np.ndarray, value: float | None = None
) -> Answer[float]:
    """Clusters an estimate's errors by episode.

    Args:
        problem: What was estimated.
        terms: w · residual for each row, in the problem's units.
        by_start: The value of each start state, times its weight, in the problem's units.
        value: The estimate, if it isn't the mean of those.
    """
    value = problem.level + problem.spread * float(by_start.mean()) if value is None else value
    episodes = problem.spread * np.bincount(problem.blocks, terms) / len(terms)
    starts = problem.spread * (by_start - problem.start_weights * by_start.mean()) / len(by_start)
    # An episode's start and its steps are one draw, unless the episode was cut into blocks.
    if problem.blocks is not problem.groups:
        return Answer(value, {f"runs of {problem.sample}": episodes, "starts": starts})
    logged, copies = problem.start_groups >= 0, problem.copies
    episodes += np.bincount(problem.start_groups[logged], starts[logged], len(episodes))
    scores = {problem.sample: episodes if copies is None else episodes / np.sqrt(copies)}
    return Answer(value, scores | ({} if logged.all() else {"starts": starts * ~logged}))


def unfitted(residuals: np.ndarray, coefficients: int) -> np.ndarray:
    """Puts back the noise that a solve with so many dense features absorbed."""
    return residuals / np.sqrt(1 - min(coefficients / len(residuals), 0.75))


def solved_terms(problem: Bellman, solved: Solved) -> tuple[np.ndarray, np.ndarray]:
    """w · residual, and w, for each row of the `equations` that a solve was done on."""
    if isinstance(solved, Induced):
        errors = solved.induction.errors(problem, fitted=True) / problem.spread
        return _by_row(problem, errors) * len(problem), _visits(problem, solved.induction)
    weights = instrumented(problem.rows, implied_weights(problem, solved))
    left = residuals(problem.rows, solved.function)
    if not isinstance(solved.z, Tabular):
        return weights * unfitted(left, solved.x.size), weights * problem.row_weights
    counts = solved.z.counts[solved.z.counts > 0]
    seen = solved.z.predict(problem.rows.instrument, counts.astype(float)).round()
    left *= np.sqrt(seen / np.maximum(seen - 1, 1))
    # A cell that was seen once fits exactly, so it borrows the noise of the other rare cells.
    once = seen == 1
    if once.any() and not once.all():
        rare = ~once & (seen <= np.quantile(seen[~once], 0.1))
        signs = np.random.default_rng(0).choice([-1, 1], once.sum())
        left[once] = signs * np.sqrt(np.mean(left[rare] ** 2))
    return weights * left, weights * problem.row_weights


def _by_row(problem: Bellman, errors: np.ndarray) -> np.ndarray:
    """Hands each logged step's error to its first copy or, if it has none, to the step before."""
    kept, row = np.unique(cast(StepsLeft, problem.finite_horizon).source, return_index=True)
    heir = row[(np.searchsorted(kept, np.arange(len(errors)), "right") - 1).clip(0)]
    return np.bincount(heir, errors, len(problem))


def _visits(problem: Bellman, induction: Induction) -> np.ndarray:
    """The implied weights of backward induction: each row's share of the visits to its cell."""
    cells, instrument = induction.cells, problem.rows.instrument
    stage, cell = cells.stages(instrument), cells.design(instrument) @ np.arange(cells.size)
    cell = cell.round().astype(np.int64)
    _, pair, copies = np.unique(stage * cells.size + cell, return_inverse=True, return_counts=True)
    weights = induction.visits[stage, cell] / copies[pair]
    reached = np.bincount(stage, weights, len(induction.visits)).clip(1e-300)
    return weights * (induction.visits.sum(1) / reached)[stage] * len(problem)


@dataclass(frozen=True, eq=False)
class Influence:
    """Fits to a sample, as they apply to any piece of the logs.

    Attributes:
        fits: Pairs of a Q and its implied weights, which take the episodes in turn.
        base: A Q that those were added to, if any.
        induction: In place of implied weights, the solve up to a horizon and its number of rows.
        features: Those of f and of the instrument, if their moments are wanted too.
    """

    fits: Sequence[tuple[Function, Function | None]]
    base: Function | None = None
    induction: tuple[Induction, int] | None = None
    features: tuple[Features, Features] | None = None

    def at_starts(self, problem: Bellman) -> np.ndarray:
        """Q at the starts of some `equations`."""
        own = np.mean([q(problem.target) for q, _ in self.fits], axis=0)
        return own if self.base is None else own + self.base(problem.target)

    def __call__(self, piece: Bellman) -> Sums:
        """The number of rows, a column of sums for each episode, and any moments."""
        piece, terms = equations(piece, self.base), np.zeros(len(piece))
        if self.induction:
            errors = self.induction[0].errors(piece, fitted=False) / piece.spread
            terms = _by_row(piece, errors) * self.induction[1]
        for k, (q, w) in enumerate(self.fits):
            own = np.flatnonzero(piece.groups % len(self.fits) == k)
            for index in chunks(own, 1 << 16) if w else ():
                chunk = select(piece.rows, index)
                terms[index] = instrumented(chunk, cast(Function, w)) * chunk.residual(q)
        # A start that has no usable step goes with the last episode.
        size, own_starts = piece.episodes.num_episodes, piece.own_starts
        by_start = own_starts * np.array([self.at_starts(piece), piece.start_weights])
        scale = _mean_weight(piece)
        starts = [np.bincount(piece.start_groups % size, scale * x, size) for x in by_start]
        copies = np.ones(size) if piece.copies is None else piece.copies
        sums = (len(piece), [np.array([np.bincount(piece.groups, terms, size), *starts, copies])])
        if self.features is None:
            return sums
        moments = sum_moments(piece.rows, np.arange(len(piece)), *self.features)
        return (*sums, moments, own_starts * scale * _summed(piece, self.features[0]))


def _mean_weight(piece: Bellman) -> float:
    """What `start_weights` were divided by, which differs between pieces."""
    weights = piece.episodes.start_weights if piece.weighted and piece.own_starts else None
    return 1.0 if weights is None else float(weights.mean())


def corrected(problem: Bellman, sweep: Sweep, influence: Influence) -> Answer[float]:
    """The doubly robust estimate over all rows: one step of the solve, from the sample's Q."""
    return _corrected(problem, influence, sweep.total(problem, influence))[0]


def _corrected(problem: Bellman, influence: Influence, sums: Sums) -> tuple[Answer[float], float]:
    """That estimate, and the part of it that is the correction."""
    terms, earned, weights, copies = np.hstack(sums[1])
    errors, scores = terms / sums[0], {}
    correction = problem.spread * float(errors.sum())
    if problem.own_starts:
        mean = earned.sum() / weights.sum()
        errors = errors + (earned - mean * weights) / weights.sum()
    else:
        by_start = influence.at_starts(problem)
        mean = by_start.mean()
        scores["starts"] = problem.spread * (by_start - mean) / len(by_start)
    scores[f"all {problem.sample}"] = problem.spread * errors / np.sqrt(copies)
    return Answer(problem.level + problem.spread * float(mean) + correction, scores), correction


class ClosedForm(NamedTuple):
    """A solve over all the logs, its answer, and the implied weights of the sample's rows."""

    fit: Solved
    answer: Answer[float]
    weights: np.ndarray


def closed_form(
    problem: Bellman, fit: Solved, sweep: Sweep | None, base: Function | None = None
) -> ClosedForm:
    """Completes a solve of `equations(problem, base)`. A `sweep` reaches beyond the sample."""
    posed, induced = equations(problem, base), fit.induction if isinstance(fit, Induced) else None
    terms, weights = solved_terms(posed, fit)
    influence = Influence([(fit.function, None if induced else implied_weights(posed, fit))], base)
    found = answer(problem, terms, influence.at_starts(posed))
    if sweep and induced:
        found = corrected(problem, sweep, replace(influence, induction=(induced, len(problem))))
    elif sweep:
        sums = sweep.total(problem, replace(influence, features=(fit.x, fit.z)))
        found, correction = _corrected(problem, influence, sums)
        # The moments give the solve itself, of which that correction is the first step.
        theta, fit = fit.function.theta, fit.redone(sums[2])
        starts = _summed(posed, fit.x) / count(posed.target)
        starts = sums[3] / np.hstack(sums[1])[2].sum() if problem.own_starts else starts
        moved = problem.spread * float(starts @ (fit.function.theta - theta))
        found = replace(found, value=found.value - correction + moved)
    stuck = problem.spread * min(induced.stuck, 1.0) if induced else 0.0
    return ClosedForm(fit, found.with_bias({"unlogged transitions": stuck}), weights)
